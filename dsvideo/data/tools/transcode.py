"""One video, re-encoded into the form that decodes fastest."""

from fractions import Fraction
from functools import partial
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from dsvideo.data.decode.read import with_reader
from dsvideo.data.decode.reader import Reader
from dsvideo.data.decode.span import ROUNDING, Span
from dsvideo.data.decode.worker import heartbeat
from dsvideo.data.video import Video

X264 = {
    "crf": "23",
    "preset": "veryfast",
    "tune": "fastdecode",
    "threads": "1",
    # A keyframe is always near, and nothing refers to seven frames in eight, so a clip skips most.
    "x264-params": "keyint=33:scenecut=0:bframes=7:b-adapt=0:b-pyramid=none",
}
FINE_TICK = Fraction(1, 10_000)  # in seconds, for frames that come at uneven times


def transcode(
    video: Video, output: BinaryIO, short_side: int, fps: float | None = None, tags: dict[str, str] | None = None
) -> None:
    """Write an MP4 of the same frames at the same times: upright, silent, and shrunk to `short_side` if larger.

    With `fps`, it holds the frames that are on show at that rate.
    """
    with_reader(video, partial(_encode, output=output, short_side=short_side, tags=tags or {}), fps=fps)


def _encode(reader: Reader, span: Span, output: BinaryIO, short_side: int, tags: dict[str, str]) -> None:
    output.seek(0)
    output.truncate()  # Another reader may have failed halfway.
    rate = Fraction(span.fps or reader.fps).limit_denominator(1001)
    tick, stamps = _timestamps(span, rate)
    numbers, repeats = np.unique(span.frames(range(len(span))), return_counts=True)
    scaler = VideoReformatter()
    flags = Interpolation.BICUBIC | Interpolation.ACCURATE_RND
    with av.open(output, "w", format="mp4") as file:
        file.metadata.update(tags)
        stream = file.add_stream("libx264", rate, options=X264)
        encoder = stream.codec_context
        encoder.time_base = tick
        written = 0
        for image, count in zip(reader.read(numbers.tolist()), repeats, strict=True):
            if not written:
                encoder.height, encoder.width = _shrunk(image.shape[:2], short_side)
            source = av.VideoFrame.from_numpy_buffer(image, "rgb24")
            frame = scaler.reformat(source, encoder.width, encoder.height, "yuv420p", interpolation=flags, threads=1)
            for pts in stamps[written : written + count].tolist():
                frame.pts, frame.time_base = pts, tick
                file.mux(stream.encode(frame))
                heartbeat()
            written += count
        file.mux(stream.encode())


def _timestamps(span: Span, rate: Fraction) -> tuple[Fraction, np.ndarray]:
    """The length of a tick, and the tick at which each frame is shown."""
    indices = np.arange(len(span))
    times = np.array([span.time(index) for index in range(len(span))]) - span.start
    if np.abs(times - indices / float(rate)).max() <= 2 * ROUNDING:
        return 1 / rate, indices
    ticks = np.round(times / float(FINE_TICK)).astype(np.int64)
    return FINE_TICK, np.maximum.accumulate(ticks - indices) + indices  # No two frames may share a tick.


def _shrunk(sides: tuple[int, ...], short_side: int) -> list[int]:
    """The encoder needs even sides."""
    scale = min(1, short_side / min(sides))
    return [2 * max(1, round(side * scale / 2)) for side in sides]
