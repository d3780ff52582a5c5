"""Ranges in seconds, and frames counted at another rate."""

import os

import pytest

from dsvideo.data.decode.length import duration, extent
from dsvideo.data.decode.read import read_frames
from dsvideo.data.decode.track import Track
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo
from tests.data.decode.films import NO_B_FRAMES, numbers, probe, stamped_on_arrival, write
from tests.data.decode.test_decode import DECODERS, FINE, ODD

# In 25ths of a second: ten frames at the full rate, ten at a fifth of it, a pause, and the full rate again.
UNEVEN = [*range(10), *range(10, 60, 5), *range(100, 120)]


def shown(path, start=0.0, end=None, decoder="auto", fps=None):
    return numbers(read_frames(Video(str(path), start_time=start, end_time=end), range, decoder, fps=fps))


@pytest.mark.parametrize("decoder", DECODERS[1:])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv", "a.avi"])
def test_a_range_follows_the_files_own_timestamps(tmp_path, name, decoder):
    settings = {"codec": "mpeg4", "options": FINE} if name == "a.avi" else {}
    path = write(tmp_path / name, times=UNEVEN, **settings)
    assert shown(path, 0.2, 1.0, decoder) == [5, 6, 7, 8, 9, 10, 11, 12]
    assert shown(path, 1.0, 4.1, decoder) == list(range(13, 23))
    assert shown(path, 4.7, 99, decoder) == [38, 39]
    assert shown(path, 3.0, 3.5, decoder) == [19]  # the frame that stays on show


@pytest.mark.parametrize("name", ["b_frames.avi", "joined.ts", "mpeg2.mpg", "animated.gif", "stamped_on_arrival.mp4"])
def test_files_that_are_counted_have_times_too(tmp_path, name):
    ODD[name][0](tmp_path / name)
    assert shown(tmp_path / name, 0.6, 1.0) == list(range(15, 25))


def test_time_starts_at_the_first_frame_that_is_shown(tmp_path):
    ODD["cut_by_copy.mp4"][0](tmp_path / "cut.mp4")
    assert shown(tmp_path / "cut.mp4", 0.2, 0.3) == [22, 23, 24]
    assert shown(write(tmp_path / "late.mkv", times=range(500, 540)), 0.2, 0.3) == [5, 6, 7]


def test_adjoining_ranges_share_no_frame_and_lose_none(tmp_path):
    path = write(tmp_path / "a.mkv", rate=30)  # Its times are rounded to milliseconds.
    assert [shown(path, n / 30, (n + 2) / 30) for n in range(0, 40, 2)] == [[n, n + 1] for n in range(0, 40, 2)]


@pytest.mark.parametrize(
    ("start", "end", "reason"),
    [(1.6, 3, "starts at 1.6 s, but the recording ends at 1.6 s"), (1, 0.5, "not after its start at 1 s")],
)
def test_a_range_outside_the_recording_gets_its_reason(tmp_path, start, end, reason):
    video = Video(str(write(tmp_path / "a.mp4")), start_time=start, end_time=end)
    for measure in (probe, duration):
        with pytest.raises(UnreadableVideo, match=reason):
            measure(video)


def test_another_rate_shows_what_a_player_would(tmp_path):
    assert shown(write(tmp_path / "60.mkv", rate=60), fps=30) == list(range(0, 40, 2))
    assert shown(write(tmp_path / "15.mkv", 4, rate=15), fps=30) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert shown(write(tmp_path / "ntsc.mp4", rate="30000/1001"), fps=30) == list(range(40))
    uneven = write(tmp_path / "uneven.mp4", times=UNEVEN)
    assert shown(uneven, 0, 4.4, fps=2.5) == [1, 10, 12, 14, 16, 18, 19, 19, 19, 19, 21]
    assert shown(uneven, 3.6, 4.12, fps=25) == [19] * 10 + [20, 21, 22]


@pytest.mark.parametrize(
    "name",
    ["plain.mp4", "plain.mkv", "cut_by_copy.mp4", "variable_rate.mp4", "still_first.mkv", "joined.ts", "one.mp4"],
)
def test_the_quick_duration_is_that_of_the_frames(tmp_path, name):
    ODD[name][0](tmp_path / name)
    track = Track(tmp_path / name)
    track.close()
    assert duration(Video(str(tmp_path / name))) == pytest.approx(track.times[-1] + 1 / track.fps)


@pytest.mark.parametrize(("name", "muxer"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", None)])
def test_a_truncated_file_lasts_as_long_as_what_is_left(tmp_path, name, muxer):
    path = write(tmp_path / name, 200, muxer=muxer, options=NO_B_FRAMES)
    os.truncate(path, path.stat().st_size // 2)
    video = Video(str(path))
    assert duration(video) == pytest.approx(probe(video).frames / 25)


def test_the_extent_of_a_range(tmp_path):
    path = str(stamped_on_arrival(tmp_path / "a.mp4"))
    assert extent(Video(path, start=5, total=10)) == pytest.approx((0.2, 0.6))
    assert extent(Video(path, start_time=1, end_time=9)) == pytest.approx((1, 1.6))
    with pytest.raises(UnreadableVideo, match="no such file"):
        extent(Video(path + "x"))
