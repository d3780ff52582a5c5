import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from dsvideo.data.sampling.augment import MEAN, STD, Box, Resize, erase, multiscale_box, rand_augment, resized_crop_box
from dsvideo.errors import UserError
from dsvideo.settings.values import Size

rng = np.random.default_rng
SQUARE = Size(224, 224)
AA = "rand-m7-n4-mstd0.5-inc1"


@pytest.mark.parametrize("box", [Box(13, 7, 168, 192), Box(0, 0, 224, 224), Box(1, 1, 630, 539), Box(3, 5, 61, 224)])
def test_resize_gives_pillows_pixels(box):
    image = rng(0).integers(256, size=(540, 631, 3), dtype=np.uint8)  # noise shows any aliasing
    truth = np.asarray(Image.fromarray(box.cut(image)).resize((224, 224), Image.Resampling.BILINEAR))
    error = np.abs(np.dstack(Resize(224, 224)(box.cut(image))).astype(int) - truth)
    assert error[1:-1, 1:-1].max() <= 1  # on the rim swscale repeats the edge, where Pillow reweights
    assert error.mean() < 0.3


sizes = st.builds(Size, st.integers(1, 300), st.integers(1, 300))


@given(source=sizes, size=sizes.filter(lambda size: min(size) >= 8))
@example(source=Size(2160, 3840), size=Size(8, 8))
def test_resize_takes_any_shape(source, size):
    resized = np.dstack(Resize(size.width, size.height)(np.full((*source, 3), (10, 120, 250), np.uint8)))
    assert resized.shape == (*size, 3)
    assert np.abs(resized.astype(int) - (10, 120, 250)).max() <= 1


@given(picture=sizes, size=sizes, seed=st.integers(0, 99))
def test_a_crop_for_any_clip_lies_within_any_picture(picture, size, seed):
    height, width = picture
    for box in (multiscale_box(width, height, size, rng(seed)), resized_crop_box(width, height, 0.08, size, rng(seed))):
        assert 0 <= box.left < box.left + box.width <= width
        assert 0 <= box.top < box.top + box.height <= height


def test_multiscale_boxes_are_the_published_ones_equally_often():
    generator = rng(0)
    boxes = [multiscale_box(340, 256, SQUARE, generator) for _ in range(13_000)]
    sides = [256, 224, 192, 168]
    shapes = Counter((box.width, box.height) for box in boxes)
    assert set(shapes) == {(sides[i], sides[j]) for i in range(4) for j in range(4) if abs(i - j) <= 1}
    places = Counter((b.left / ((340 - b.width) // 4), b.top / 8) for b in boxes if b.height == 224)
    quarters = {(1, 1), (1, 3), (3, 1), (3, 3)}
    assert set(places) == {(x, y) for x in (0, 2, 4) for y in (0, 2, 4)} | quarters
    for counts in (shapes, places):
        assert max(counts.values()) < 1.35 * min(counts.values())


def test_resized_crops_cover_the_published_range():
    generator = rng(0)
    left, top, width, height = np.array([resized_crop_box(300, 300, 0.08, SQUARE, generator) for _ in range(2000)]).T
    area, aspect = width * height / 300**2, width / height
    assert (area.min(), area.max()) == pytest.approx((0.08, 1), rel=0.05)
    assert (aspect.min(), aspect.max()) == pytest.approx((0.75, 1.333), abs=0.02)
    assert (left.min(), top.min(), (left + width).max(), (top + height).max()) == (0, 0, 300, 300)
    assert resized_crop_box(1000, 30, 0.9, SQUARE, generator) == Box(480, 0, 40, 30)


def test_erasing_fills_one_box_with_fresh_normal_noise():
    clip = np.zeros((3, 8, 96, 96), np.uint8)
    erase(clip, rng(0))
    erased = clip.any(axis=(0, 1))
    assert 0.02 <= erased.mean() <= 1 / 3
    assert erased.sum() == erased.any(0).sum() * erased.any(1).sum()
    noise = (clip[:, :, erased].T - MEAN) / STD
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.06)
    assert not np.array_equal(clip[:, 0], clip[:, 1])


def test_rand_augment_treats_frames_alike_and_leaves_global_state_alone():
    frames = rng(0).integers(256, size=(1, 32, 32, 3), dtype=np.uint8).repeat(3, axis=0)
    before = random.getstate(), np.random.get_state()[1].tolist()
    results = np.array([rand_augment(frames, AA, rng(seed)) for seed in range(10)])
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    assert (results == results[:, :1]).all()
    assert len(np.unique(results, axis=0)) > 7
    with pytest.raises(UserError, match="RandAugment"):
        rand_augment(frames, "rand-q7", rng(0))
