"""What `check` finds out about one recording and its ranges. This runs in a worker."""

import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsvideo.data.content import Origin, origin
from dsvideo.data.decode.decord_track import DecordTrack
from dsvideo.data.decode.frame_folder import FrameFolder
from dsvideo.data.decode.read import MISSING, with_reader
from dsvideo.data.decode.reader import LONG_FRAMES, DecodeError, Reader
from dsvideo.data.decode.span import OutOfRange, Span
from dsvideo.data.decode.track import Track
from dsvideo.data.decode.worker import heartbeat
from dsvideo.data.video import Video, sample
from dsvideo.errors import UnreadableVideo

WEIGHED_FRAMES = 16  # of a folder
COMPARED_FRAMES = 5
OVERHANG_SECONDS = 1  # Annotation tools round up, so a range may end this much too late without a note.


class Part(NamedTuple):
    """One readable row of a list."""

    frames: int
    start: float  # in seconds
    end: float
    overhangs: bool  # The list has it end after its recording does.


class Recording(NamedTuple):
    width: int
    height: int
    fps: float  # its true average, or 0 if that is not known
    end: float  # in seconds
    size: int  # in bytes
    origin: Origin
    misread: str | None  # how seeking in it differs from a plain decode
    slow: str | None  # why its clips cost more than those of a short file
    other_images: Sequence[str]  # one of the images in its folder that are not its frames


class Inspection(NamedTuple):
    recording: Recording | None  # None if no row is readable
    parts: list[Part | str]  # for each row, what it holds or why it is unreadable


def inspect(rows: Sequence[Video], decoder: str) -> Inspection:
    """`rows` share one path, which is opened once for all of them."""
    path = rows[0].path
    if not os.path.lexists(path):
        raise UnreadableVideo(path, MISSING)
    try:
        return with_reader(rows[0].whole, partial(_inspect, rows=rows), decoder)
    except OSError as error:
        raise UnreadableVideo(path, str(error.strerror)) from None


def _inspect(reader: Reader, whole: Span, rows: Sequence[Video]) -> Inspection:
    parts: list[Part | str] = []
    landmarks: set[int] = set()
    for video in rows:
        heartbeat()
        try:
            span = Span(reader, video)
            if isinstance(reader, FrameFolder):  # A damaged picture spoils only the ranges that hold it.
                list(reader.read(sorted(set(span.landmarks()))))
        except (OutOfRange, DecodeError) as error:
            parts.append(str(error))
        else:
            parts.append(Part(len(span), span.start, span.end, _overhangs(video, whole)))
            landmarks.update(span.landmarks())
    if not landmarks:
        return Inspection(None, parts)
    fps = reader.frames / (whole.end - whole.start) if whole.clocked else 0
    path = rows[0].path
    if isinstance(reader, FrameFolder):
        height, width, _ = next(reader.read([0])).shape
        sizes = [(reader.path / reader.names[frame]).stat().st_size for frame in sample(reader.frames, WEIGHED_FRAMES)]
        size, other_images = sum(sizes) * reader.frames // len(sizes), reader.other_images[:1]
        slow = "each clip lists the whole folder" if reader.frames > LONG_FRAMES else None
    else:
        ((height, width),) = {image.shape[:2] for image in reader.read(sorted(landmarks))}
        size, other_images = Path(path).stat().st_size, []
        slow = reader.why_slow() if isinstance(reader, Track) else None
    recording = Recording(width, height, fps, whole.end, size, origin(path), _misread(reader), slow, other_images)
    return Inspection(recording, parts)


def _overhangs(video: Video, whole: Span) -> bool:
    if video.end_time is not None:
        return video.end_time > whole.end + OVERHANG_SECONDS
    return video.total is not None and video.start + video.total > len(whole)


def _misread(reader: Reader) -> str | None:
    """Compares frames that are sought with those of a plain decode, within a stretch that is quick to decode."""
    last = min(reader.frames, LONG_FRAMES) - 1
    indices = np.unique(np.linspace(last // 2, last, COMPARED_FRAMES, dtype=int)).tolist()
    track = reader.track if isinstance(reader, DecordTrack) else reader
    if not isinstance(track, Track) or not len(track.table.keyframes.frame):
        return None  # Either PyAV cannot open it, or it is only ever decoded plainly.
    sought = list(reader.read(indices))
    with closing(track):
        try:
            same = all(map(np.array_equal, sought, track.read_plainly(indices)))
        except DecodeError:
            same = False
    return None if same else "seeking in it gives other frames than decoding it from the start"
