import random
from dataclasses import replace

import numpy as np
import pytest

from dsvideo.data.sampling.clips import ClipSpec, finetune_clips, pretrain_clips, timed_windows, view_clips
from dsvideo.data.video import Video
from dsvideo.settings.values import Size
from tests.data.decode.films import write

DENSE = ClipSpec(num_frames=4, sampling_rate=3, input_size=16)
SEGMENTS = DENSE.but(sampling="segments")


def ramp(path, frames, width=64, height=32):
    """Red is 6 times the frame's number, green 4 times the column, and blue 4 times the row."""
    images = 4 * np.indices((frames, height, width)).transpose(1, 2, 3, 0)[..., [0, 2, 1]]
    images[..., 0] = images[..., 0] // 4 * 6
    lossless = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"qp": "0"}}
    return Video(str(write(path, images=images.astype(np.uint8), **lossless)))


def times(clips):
    return np.rint(clips[:, 0].mean(axis=(2, 3)) / 6).astype(int).tolist()


def centres(clips):
    """Each clip's centre in the source, as (x, y)."""
    return np.rint(clips[:, 1:].mean(axis=(2, 3, 4)) / 4 + 0.5).astype(int).tolist()


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return ramp(tmp_path_factory.mktemp("clips") / "ramp.mkv", 40)


@pytest.mark.parametrize("clips", [pretrain_clips, finetune_clips])
def test_training_clips_are_pure_and_repeats_share_their_frames(video, clips):
    result = clips(video, DENSE, (1, 2), 4)
    assert (result.shape, result.dtype) == ((4, 3, 4, 16, 16), np.uint8)
    assert times(result) == times(result)[:1] * 4
    assert len(np.unique(result, axis=0)) > 2
    assert np.ptp(result[:, 1:], axis=2).max() <= 1  # one crop for all frames
    assert np.array_equal(clips(video, DENSE, (1, 2)), result[:1])
    assert not np.array_equal(clips(video, DENSE, (2, 1), 4), result)


@pytest.mark.parametrize("clips", [pretrain_clips, finetune_clips])
def test_dense_windows_start_anywhere_that_they_fit(video, clips):
    windows = {tuple(times(clips(replace(video, total=16), DENSE, (seed,)))[0]) for seed in range(40)}
    assert windows == {tuple(range(start, start + 12, 3)) for start in range(5)}
    assert times(clips(replace(video, total=5), DENSE, (0,))) == [[0, 3, 4, 4]]
    assert times(clips(replace(video, total=1), DENSE, (0,))) == [[0, 0, 0, 0]]


def test_segment_sampling_draws_from_all_of_each_part(video):
    draws = np.array([times(finetune_clips(replace(video, total=12), SEGMENTS, (s,)))[0] for s in range(30)])
    assert [set(part) for part in draws.T.tolist()] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10, 11}]


def test_flips_and_erasing_happen_at_their_rates(video):
    for spec, flipped, erased in [(DENSE, 0, 0), (DENSE.but(hflip=True, reprob=0.25), 0.5, 0.25)]:
        clips = finetune_clips(video, spec, (0,), 300)
        assert (clips[:, 1, 0, :, 0].sum(1) > clips[:, 1, 0, :, -1].sum(1)).mean() == pytest.approx(flipped, rel=0.2)
        assert (np.ptp(clips[:, 1], axis=1) > 1).any(axis=(1, 2)).mean() == pytest.approx(erased, rel=0.25)


def test_rand_augment_follows_the_seed_alone(video):
    spec = DENSE.but(aa="rand-m7-n4-mstd0.5-inc1")
    first = finetune_clips(video, spec, (3,), 4)
    random.random(), np.random.random()
    assert np.array_equal(finetune_clips(video, spec, (3,), 4), first)
    assert not np.array_equal(finetune_clips(video, DENSE, (3,), 4), first)


def test_one_view_is_the_centre(video):
    clips = view_clips(video, DENSE)
    assert (times(clips), centres(clips)) == ([[15, 18, 21, 24]], [[32, 16]])
    assert times(view_clips(video, SEGMENTS)) == [[5, 15, 25, 35]]
    zoomed = view_clips(video, DENSE.but(short_side_size=32))
    assert zoomed[0, 1, 0, 0].tolist() == [4 * x for x in range(24, 40)]


def test_views_spread_over_time_and_the_long_side(video, tmp_path):
    clips = view_clips(video, DENSE, 5, 3)
    assert [frames[0] for frames in times(clips)] == np.repeat([0, 6, 15, 21, 30], 3).tolist()
    assert centres(clips) == [[16, 16], [32, 16], [48, 16]] * 5
    assert times(view_clips(video, SEGMENTS, 2, 3)) == [[0, 10, 20, 30]] * 3 + [[5, 15, 25, 35]] * 3
    tall = view_clips(ramp(tmp_path / "tall.mkv", 2, 32, 64), DENSE, 2, 3)
    assert (times(tall), centres(tall)) == ([[0, 1, 1, 1]] * 6, [[16, 16], [16, 32], [16, 48]] * 2)


def test_a_rectangle_is_cut_from_the_picture_without_distortion(video):
    wide = DENSE.but(input_size=Size(16, 48))  # It is wider than the picture, so its views lie above each other.
    views = view_clips(video, wide, 1, 3)
    assert views.shape == (3, 3, 4, 16, 48)
    assert centres(views) == [[32, 11], [32, 16], [32, 21]]
    for clips in (pretrain_clips, finetune_clips):
        crops = clips(video, wide, (0,), 40)[:, 1:, 0]
        across, down = np.ptp(crops, axis=(2, 3)).T
        assert crops.shape[2:] == (16, 48) and np.median(across / down) == pytest.approx(3, rel=0.15)


def test_windows_tile_the_video(video):
    clips, places, total = timed_windows(video, DENSE, 1, 5)
    assert (times(clips), total) == ([[12, 15, 18, 21], [24, 27, 30, 33]], 3)
    assert places == [(12, 0.48, 0.96), (24, 0.96, 1.44)]
    assert centres(clips) == [[32, 16]] * 2
    assert [timed_windows(replace(video, total=n), DENSE, 0, 1).total for n in (1, 21, 22)] == [1, 1, 2]
    clips, places, total = timed_windows(video, DENSE, 3, 2)
    assert (len(clips), places, total) == (0, [], 3)


def test_windows_of_segments_last_as_long_as_the_training_videos(video):
    spec = DENSE.but(sampling="segments", window_seconds=0.32)
    clips, places, total = timed_windows(replace(video, start_time=0.4, end_time=1.4), spec, 0, 9)
    assert times(clips) == [[11, 13, 15, 17], [19, 21, 23, 25], [27, 29, 31, 33]]
    assert (places[0], places[-1], total) == ((10, 0.4, 0.72), (26, 1.04, 1.36), 3)


@pytest.mark.parametrize(("frames", "starts"), [(5, [0]), (24, [0, 12]), (23, [0, 12]), (27, [0, 12, 15])])
def test_the_last_window_can_reach_the_end(video, frames, starts):
    places = timed_windows(replace(video, total=frames), DENSE, 0, 9, cover_tail=True).places
    assert [place.start_frame for place in places] == starts
    assert places[-1].end_time == pytest.approx(frames / 25)


@pytest.mark.parametrize("clips", [pretrain_clips, finetune_clips])
def test_a_files_own_rate_changes_nothing_and_another_keeps_the_time(video, clips):
    part = replace(video, start_time=0.13, end_time=1.37)
    for seed in range(4):
        assert np.array_equal(clips(part, DENSE.but(fps=25), (seed,)), clips(part, DENSE, (seed,)))
        assert np.diff(times(clips(video, DENSE.but(fps=12.5), (seed,)))).tolist() == [[6, 6, 6]]


def test_views_and_windows_follow_the_rate(video):
    fast = DENSE.but(fps=75)
    assert np.diff(times(view_clips(video, fast))).tolist() == [[1, 1, 1]]
    clips, places, total = timed_windows(video, fast, 1, 1)
    assert (times(clips), places, total) == ([[4, 5, 6, 7]], [(4, 0.16, 0.32)], 10)
