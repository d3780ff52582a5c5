"""The frames of one video file through decord, for the kinds of file on which it is exact."""

import importlib.util
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType

from dsvideo.data.decode.demux import INDEXED
from dsvideo.data.decode.pixels import display_matrix
from dsvideo.data.decode.reader import LONG_FRAMES, DecodeError, first_bytes
from dsvideo.data.decode.track import Track

BATCH = 16  # frames held at full size
CODECS = {"h264", "hevc", "mpeg4", "vp9"}
COLOUR_SPACES = {1, 2, 5, 6}  # BT.709, unstated, and BT.601 twice

_stderr = threading.Lock()


class Declined(Exception):
    """decord cannot help with this file. Its own messages mislead, so none is passed on."""


class DecordTrack:
    def __init__(self, path: Path) -> None:
        if importlib.util.find_spec("decord") is None:
            raise Declined
        self.track = track = _vetted_track(path)
        self.clocked = track is None or track.clocked
        with _guarded():
            import decord

            decord.logging.set_level(decord.logging.QUIET)
            self._reader = decord.VideoReader(str(path), num_threads=1)
            self.frames: int = len(self._reader)
            if track is None:
                starts = self._reader.get_frame_timestamp(range(self.frames))[:, 0].astype(float)
                self.fps: float = self._reader.get_avg_fps()
                self.times: np.ndarray = starts - starts[0]
        if track is not None:
            if self.frames != track.frames:
                raise Declined
            self.fps, self.times = track.fps, track.times

    def read(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        for first in range(0, len(indices), BATCH):
            with _guarded():
                batch = self._reader.get_batch(indices[first : first + BATCH]).asnumpy()
            yield from batch

    def close(self) -> None:
        del self._reader  # Left alive, it goes on decoding in the background.


def _vetted_track(path: Path) -> Track | None:
    """What PyAV knows of a file that decord may read. None for a file that only decord can open."""
    try:
        with closing(Track(path)) as track:
            # decord lists a file's packets each time that it opens it, which is too slow for a long one.
            if track.frames <= LONG_FRAMES and _is_exact(track):
                return track
    except av.FFmpegError:
        # decord forgives more in a header. Only in Matroska does the order of frames not depend on it.
        if _is_matroska(path):
            return None
    except DecodeError:
        pass
    raise Declined


def _is_matroska(path: Path) -> bool:
    with suppress(OSError):
        return first_bytes(path).startswith(b"\x1a\x45\xdf\xa3")
    return False


def _is_exact(track: Track) -> bool:
    """decord seeks wrongly in AVI and MPEG-TS, counts hidden frames and ignores the shape of pixels."""
    table, description = track.table, track.table.description
    if description.container not in INDEXED or description.codec not in CODECS:
        return False
    if not description.stamped or description.headers_change:
        return False
    hides_frames = track.frames != len(table.sizes)
    # In a closed group of pictures, no frame is shown before the keyframe that is stored before it.
    groups_are_closed = np.array_equal(table.keyframes.frame, table.keyframes.packet)
    if hides_frames or not groups_are_closed:
        return False
    try:
        plain = all(len(frames) == 1 and _is_plain(frames[0], description.size) for frames in _keyframes(track))
    except av.FFmpegError:
        return False
    # FFmpeg corrects a container that calls every frame a keyframe, but decord believes it.
    claimed_keyframes = sum(entry.is_keyframe for entry in track.demuxer.stream.index_entries)
    return plain and claimed_keyframes <= len(table.keyframes.packet)


def _keyframes(track: Track) -> Iterator[list[av.VideoFrame]]:
    """What each packet that claims to be a keyframe gives on its own. Only there can size and format change."""
    demuxer = track.demuxer
    demuxer.restart()
    for packet in demuxer.packets():
        if packet.is_keyframe:
            yield demuxer.decoder.decode(packet) + demuxer.decoder.decode(None)
            demuxer.decoder.flush_buffers()


def _is_plain(frame: av.VideoFrame, size: Sequence[int]) -> bool:
    return (
        frame.pict_type == PictureType.I
        and [frame.width, frame.height] == list(size)
        and frame.format.name in ("yuv420p", "yuvj420p")
        and frame.colorspace in COLOUR_SPACES
        and not frame.interlaced_frame
        and frame.width % 2 == frame.height % 2 == 0
        and np.sign(display_matrix(frame)).tolist() == [1, 0, 0, 1]
    )


@contextmanager
def _guarded() -> Iterator[None]:
    """Turns failures into `Declined`, and mutes what decord's C++ writes straight to standard error."""
    with _stderr, Path(os.devnull).open("w") as null:
        saved = os.dup(2)
        os.dup2(null.fileno(), 2)
        try:
            yield
        except Exception as error:
            raise Declined from error
        finally:
            os.dup2(saved, 2)
            os.close(saved)
