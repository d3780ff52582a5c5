"""How long a video lasts, found without reading all of it where its container allows."""

import math
from contextlib import closing, suppress
from pathlib import Path

import av

from dsvideo.data.decode.demux import INDEXED, Demuxer
from dsvideo.data.decode.read import with_reader
from dsvideo.data.decode.reader import DecodeError, end_of
from dsvideo.data.video import Video


def duration(video: Video) -> float:
    """The seconds of footage in a video's range. Raises `UnreadableVideo`."""
    start, end = extent(video)
    return end - start


def extent(video: Video) -> tuple[float, float]:
    """Where a video's range starts and ends in its recording, in seconds. Raises `UnreadableVideo`."""
    if not video.is_counted:
        listed_end = math.inf if video.end_time is None else video.end_time
        end = min(listed_end, _end_from_last_packets(Path(video.path)))
        if video.start_time < end:
            return video.start_time, end
    return with_reader(video, lambda _, span: (span.start, span.end))


def _end_from_last_packets(path: Path) -> float:
    """The end of an MP4 or Matroska file, or 0 if only a scan can tell.

    The header's duration will not do: it covers the sound too, and still holds what a truncated file has lost.
    """
    with suppress(av.FFmpegError, DecodeError, ValueError), closing(Demuxer(path.absolute())) as demuxer:
        stream, stated = demuxer.stream, demuxer.file.duration
        if demuxer.container not in INDEXED or stream.start_time is None or not stream.time_base or not stated:
            return 0
        if not demuxer.clocked or demuxer.lead(stream.start_time):
            return 0
        tick = float(stream.time_base)
        demuxer.file.seek(stream.start_time + round(stated / av.time_base / tick), stream=stream)
        shown = [packet.pts for packet in demuxer.packets() if packet.pts is not None and not packet.is_discard]
        if shown:
            return end_of((max(shown) - stream.start_time) * tick, demuxer.fps)
    return 0
