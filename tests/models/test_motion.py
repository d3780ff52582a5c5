"""Which tokens count as moving, on clips whose motion is known."""

import numpy as np
import pytest
import torch

from dsvideo.models.layers.motion import blended, distances, moving_tokens, strongest
from dsvideo.models.layers.tokens import cut
from tests.weights.tiny import AUTOENCODER, CLASSIFIER, clips_for, make

MODEL = CLASSIFIER.but(patch_size=4, num_frames=16, input_size=56)  # the published 8 x 14 x 14 tokens, of fewer pixels
ENCODER = MODEL.encoder


def scene(seed, width=56):
    picture = torch.randint(200, (1, 3, 1, 56, width), dtype=torch.uint8, generator=torch.manual_seed(seed))
    return picture.repeat(1, 1, 16, 1, 1)


def with_walker(clip, row):
    """A white patch moves one place to the right at each time step."""
    clip = clip.clone()
    for step in range(8):
        clip[:, :, 2 * step : 2 * step + 2, 4 * row : 4 * row + 4, 4 * step : 4 * step + 4] = 255
    return clip


def as_grid(numbers):
    return torch.zeros(1568, dtype=torch.bool).scatter(0, numbers[0], True).view(8, 14, 14)


def chosen(clip, count=480):
    return as_grid(moving_tokens(clip, ENCODER, count))


def test_distances_are_those_of_each_tokens_pixels():
    clips = clips_for(MODEL, 2)
    pixels = cut(clips, ENCODER).view(2, 8, 14, 14, -1).numpy().astype(int)
    expected = np.abs(np.diff(pixels, axis=1)).sum(axis=-1)
    assert np.array_equal(distances(clips, ENCODER), expected[:, [0, *range(7)]])
    assert not distances(clips[:, :, :2], ENCODER).any()


def test_what_moves_is_chosen_first():
    places = chosen(with_walker(scene(0), row=5), count=16).nonzero().tolist()
    assert places == [[step, 5, max(step, 1) + back] for step in range(8) for back in (-1, 0)]


@pytest.mark.parametrize("count", [480, 941])
def test_a_still_clip_is_covered_evenly(count):
    tokens, share = chosen(scene(0), count).float(), count / 1568
    assert (tokens.mean(dim=(1, 2)) - share).abs().max() < 0.03
    assert (tokens.view(8, 2, 7, 2, 7).mean(dim=(2, 4)) - share).abs().max() < 0.1
    assert tokens.sum(dim=0).min() >= 1


@pytest.mark.parametrize("frame", [8, 9])
def test_a_cut_does_not_take_the_budget(frame):
    clip = torch.cat([scene(0)[:, :, :frame], scene(1)[:, :, frame:]], dim=2)
    tokens = chosen(with_walker(clip, row=5))
    assert tokens.sum(dim=(1, 2)).min() >= 40 and tokens.sum(dim=(1, 2)).max() <= 98
    assert all(tokens[step, 5, step] for step in (0, 1, 2, 3, 6, 7))


def test_a_moving_camera_keeps_the_texture_and_every_time_step():
    wide = scene(0, width=72)
    wide[:, :, :, :28] = 90  # a blank sky
    tokens = chosen(torch.stack([wide[:, :, frame, :, frame : frame + 56] for frame in range(16)], dim=2))
    assert not tokens[:, :7].any()
    assert tokens.sum(dim=(1, 2)).min() >= 30


def test_a_mixture_keeps_what_moves_in_the_parts_that_are_seen():
    own, partner = (distances(with_walker(scene(row), row), ENCODER) for row in (2, 10))

    def rows(mix, count):
        tokens = as_grid(strongest(blended(own, partner, mix, ENCODER), ENCODER, count))
        return set(tokens.nonzero()[:, 1].tolist())

    lower_half = torch.zeros(1, 56, 56)
    lower_half[:, 28:] = 1
    assert rows(torch.full((1, 56, 56), 0.3), 32) == rows(lower_half, 32) == {2, 10}
    assert rows(torch.ones(1, 56, 56), 16) == {10}
    assert not blended(own, partner, 1 - lower_half, ENCODER).any()


def test_the_choice_depends_on_the_clip_alone():
    clips = torch.cat([scene(0), clips_for(MODEL, 2)])
    assert torch.equal(
        moving_tokens(clips, ENCODER, 480), torch.cat([moving_tokens(c[None], ENCODER, 480) for c in clips])
    )


@pytest.mark.parametrize("architecture", [CLASSIFIER, AUTOENCODER])
def test_a_model_reads_only_the_tokens_that_it_keeps(architecture):
    model, clips = make(architecture.but(keep_tokens=0.25)), clips_for(architecture)
    clips[:, :, 2:, 8:] = clips[:, :, :2, 8:]  # Only the top row of tokens moves.
    other = clips.clone()
    other[:, :, :, 8:] //= 2
    assert torch.equal(model.features(clips), model.features(other))
    assert not torch.allclose(make(architecture).features(clips), make(architecture).features(other), atol=1e-3)
