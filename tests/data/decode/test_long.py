"""Long recordings, which are scanned once and then read by offset. Here a recording counts as long from 20 frames."""

import os
import shutil
from contextlib import closing

import av
import numpy as np
import psutil
import pytest

from dsvideo.data.decode import decord_track, scan, track
from dsvideo.data.decode.cache import TABLES
from dsvideo.data.decode.read import read_frames, with_reader
from dsvideo.data.decode.track import Track
from dsvideo.data.video import Video
from tests.data.decode.films import NO_B_FRAMES, numbers, probe, write
from tests.data.decode.test_decode import ODD, odd_file

FILES = [name for name, (_, shown) in ODD.items() if len(shown) > 20 and name != "frames"]
FROM_THE_START = "decoded from the start"
SEARCHED = "searched for"
SLOW = {
    "intra_refresh.mp4": FROM_THE_START,
    "not_coded_frame.avi": FROM_THE_START,
    "animated.gif": "keyframes are 40 frames apart",
    "odd_420.webm": "keyframes are 40 frames apart",
    "b_frames.ts": SEARCHED,
    "begun_midway.ts": SEARCHED,
    "joined.ts": SEARCHED,
    "stamped_on_arrival.ts": SEARCHED,
    "mpeg2.mpg": SEARCHED,
    "headers_sent_once.flv": SEARCHED,
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    TABLES.folder.mkdir(parents=True)


@pytest.fixture
def everything_is_long(monkeypatch):
    for module in (scan, track, decord_track):
        monkeypatch.setattr(module, "LONG_FRAMES", 20)


def why_slow(video):
    def after_a_clip(reader, span):
        list(reader.read([len(span) - 3]))
        return reader.why_slow()

    return with_reader(video, after_a_clip)


@pytest.mark.parametrize("name", FILES)
def test_long_files_give_the_pixels_of_a_plain_decode(tmp_path_factory, everything_is_long, name):
    path, shown = odd_file(tmp_path_factory, name), ODD[name][1]
    video = Video(str(path))
    with closing(Track(path, careful=True)) as careful:
        truth = np.stack(list(careful.read(range(len(shown)))))
    for start in range(0, len(shown), 3):
        assert np.array_equal(read_frames(video, lambda count, start=start: range(start, count, 17)), truth[start::17])
    reason = why_slow(video)
    assert SLOW[name] in reason if name in SLOW else reason is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_after_its_first_use_a_clip_reads_only_its_own_packets(tmp_path, monkeypatch, name):
    video = Video(str(write(tmp_path / name, 1500, size=(32, 16), options=NO_B_FRAMES)))
    assert probe(video).frames == 1500
    monkeypatch.delattr(av, "open")  # No demuxer may be opened, and so no index parsed.
    before = psutil.Process().io_counters().read_chars
    assert numbers(read_frames(video, lambda _: [1300, 1304])) == [20, 24]
    assert psutil.Process().io_counters().read_chars - before < (tmp_path / name).stat().st_size / 10
    assert not [area for area in psutil.Process().memory_maps() if str(tmp_path) in area.path]


def test_short_files_leave_nothing_in_the_cache(tmp_path):
    probe(Video(str(write(tmp_path / "a.mp4"))))
    assert not list(TABLES.folder.iterdir())


def test_a_replaced_file_is_scanned_again_even_with_its_old_date(tmp_path, everything_is_long):
    path = write(tmp_path / "a.mp4")
    old = path.stat()
    assert numbers(read_frames(Video(str(path)), lambda count: [count - 1])) == [39]
    os.utime(write(path, 50, first=100), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert numbers(read_frames(Video(str(path)), lambda count: [count - 1])) == [149]
    assert len(list(TABLES.folder.iterdir())) == 1


def test_a_damaged_entry_is_made_again(tmp_path, everything_is_long):
    video = Video(str(write(tmp_path / "a.mp4")))
    probe(video)
    (entry,) = TABLES.folder.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:50], whole[:-100], b"[1]\n"):
        entry.write_bytes(damaged)
        assert numbers(read_frames(video, lambda _: [7, 38])) == [7, 38]
        assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_only_speed(tmp_path, everything_is_long):
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("in the way")
    video = Video(str(write(tmp_path / "a.mp4")))
    assert numbers(read_frames(video, lambda _: [7, 38])) == [7, 38]
    assert "set XDG_CACHE_HOME" in why_slow(video)
