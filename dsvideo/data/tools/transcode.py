"""One video, re-encoded into the form that decodes fastest."""

from fractions import Fraction
from functools import partial
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from dsvideo.data.decode.demux import NO_RATE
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
    with_reader(
        video,
        partial(_encode, whole=not video.is_counted, output=output, short_side=short_side, tags=tags or {}),
        fps=fps,
    )


def _encode(reader: Reader, span: Span, whole: bool, output: BinaryIO, short_side: int, tags: dict[str, str]) -> None:
    output.seek(0)
    output.truncate()  # Another reader may have failed halfway.
    rate = Fraction(span.fps or span.rate).limit_denominator(1001)
    lead = span.start if whole else 0.0
    tick, stamps = _timestamps(lead + span.offsets(), rate)
    numbers, repeats = np.unique(span.frames(range(len(span))), return_counts=True)
    scaler = VideoReformatter()
    flags = Interpolation.BICUBIC | Interpolation.ACCURATE_RND
    with av.open(output, "w", format="mp4") as file:
        file.metadata.update(tags if span.clocked else tags | NO_RATE)
        stream = file.add_stream("libx264", rate, options=X264)
        encoder = stream.codec_context
        encoder.time_base = tick
        # A player's clock starts with the sound, so a moment of silence keeps a late picture as late as it was.
        sound = file.add_stream("aac", 8000, layout="mono") if lead else None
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
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*sound.encode(silence), *sound.encode()])


def _timestamps(times: np.ndarray, rate: Fraction) -> tuple[Fraction, np.ndarray]:
    """The length of a tick, and the tick at which each frame is shown."""
    indices = np.arange(len(times))
    if np.abs(times - indices / float(rate)).max() <= 2 * ROUNDING:
        return 1 / rate, indices
    ticks = np.round(times / float(FINE_TICK)).astype(np.int64)
    return FINE_TICK, np.maximum.accumulate(ticks - indices) + indices  # No two frames may share a tick.


def _shrunk(sides: tuple[int, ...], short_side: int) -> list[int]:
    """The encoder needs even sides."""
    scale = min(1, short_side / min(sides))
    return [2 * max(1, round(side * scale / 2)) for side in sides]
