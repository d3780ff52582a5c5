"""What the decoding workers do for the commands on trained weights. Workers import this module, so it has no torch."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dsvideo.data.decode.length import extent
from dsvideo.data.sampling.clips import ClipSpec, Window, steady_windows, timed_windows, view_clips
from dsvideo.data.video import Video

CLIPS_PER_JOB = 24
_UNMEASURED = Window(0, 0.0, 0.0)


class VideoJob(NamedTuple):
    """A worker calls `function(video, spec, *args)` for the video at `place` in the index."""

    place: int
    function: Callable[..., Any]
    args: tuple = ()


class Taken(NamedTuple):
    """Each window gets one row of results, from an equal share of the clips."""

    clips: np.ndarray
    windows: list[Window]


class Extent(NamedTuple):
    windows: int  # Whole ones, or 1 for a video that is shorter.
    start_time: float
    end_time: float


def measure(video: Video, spec: ClipSpec) -> Extent:
    return Extent(timed_windows(video, spec, 0, 0).total, *extent(video))


def take_views(video: Video, spec: ClipSpec, segments: int, crops: int, window: Window = _UNMEASURED) -> Taken:
    return Taken(view_clips(video, spec, segments, crops), [window])


def take_windows(
    video: Video, spec: ClipSpec, first: int, count: int, views: tuple[int, int], cover_tail: bool
) -> Taken:
    """With `cover_tail`, what the last whole window leaves over gets a row too, from a clip that reaches back."""
    clips, windows, _ = timed_windows(video, spec, first, count + cover_tail, views, cover_tail)
    if cover_tail and len(windows) > 1:
        windows[-1] = windows[-1]._replace(start_time=windows[-2].end_time)
    return Taken(clips, windows)


def take_steady_windows(video: Video, spec: ClipSpec, first: int, count: int) -> Taken:
    """Their first frames are counted at the model's own rate."""
    windows = [_UNMEASURED._replace(start_frame=number * spec.span) for number in range(first, first + count)]
    return Taken(steady_windows(video, spec, first, count), windows)


def window_jobs(
    place: int, windows: int, views: tuple[int, int] = (1, 1), cover_tail: bool = False
) -> Iterator[VideoJob]:
    count = max(1, CLIPS_PER_JOB // math.prod(views))
    for first in range(0, windows, count):
        yield VideoJob(place, take_windows, (first, count, views, cover_tail and first + count >= windows))
