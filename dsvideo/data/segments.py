"""Cuts long recordings into segments, so that an epoch follows the hours of footage and not the number of files."""

import math
import statistics
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from dsvideo.data.decode.length import duration, extent
from dsvideo.data.decode.pool import Pool, WorkerLost
from dsvideo.data.decode.span import ROUNDING
from dsvideo.data.footage import STRETCH, joined
from dsvideo.data.index import VideoIndex
from dsvideo.data.texts import batches, numbered
from dsvideo.data.video import Video, sample
from dsvideo.errors import UnreadableVideo, UserError

MAX_SEGMENTS = 10_000_000
LONG_SECONDS = 60

_SAMPLED = 8


def cut_into_segments(index: VideoIndex, seconds: float, workers: int = 0) -> VideoIndex:
    """Each `seconds` of each video as a video of its own, with the same label and columns.

    A remainder of less than half a segment joins the last one. A video that is short or unreadable stays as it is.
    `workers` processes look up the lengths; with 0, this process does.
    """
    extents = np.array(list(_extents(index, seconds, workers))).reshape(-1, 2)
    counts = np.maximum(1, np.floor((extents[:, 1] - extents[:, 0]) / seconds + 0.5))
    if counts.sum() > MAX_SEGMENTS:
        raise UserError(
            f"--segment_seconds {seconds:g} makes {counts.sum():,.0f} segments, which is over the limit of "
            f"{MAX_SEGMENTS:,}. Give a longer one."
        )

    def segments() -> Iterator[Video]:
        for video, (start, end), count in zip(index, extents, counts, strict=True):
            if count == 1:
                yield video
                continue
            cuts = [round(start + number * seconds, 9) for number in range(1, int(count))]
            for first, last in zip([start, *cuts], [*cuts, end], strict=True):
                yield Video(video.path, start_time=first, end_time=last)

    return index.select_ranges(np.repeat(np.arange(len(index)), counts.astype(np.int64)), segments())


def sampled_seconds(index: VideoIndex, most: int) -> list[float]:
    """The lengths of a few evenly spread videos, as far as they are readable."""
    lengths = []
    for video in map(index.__getitem__, sample(len(index), most)):
        with suppress(UnreadableVideo):
            lengths.append(duration(video) if video.end_time is None else video.end_time - video.start_time)
    return lengths


def typical_seconds(index: VideoIndex) -> float | None:
    lengths = sampled_seconds(index, 101)
    return round(statistics.median(lengths), 3) if lengths else None


def long_files_note(index: VideoIndex) -> str | None:
    """Advice to use segments, if the videos turn out to be long."""
    lengths = sampled_seconds(index, _SAMPLED)
    if not lengths or statistics.mean(lengths) < LONG_SECONDS:
        return None
    return (
        f"The videos last about {statistics.mean(lengths) / 60:.1f} minutes each, and an epoch takes only one clip "
        "from each. With --segment_seconds 10, every ten seconds count as one video."
    )


def join_overlaps(index: VideoIndex) -> VideoIndex:
    """Ranges of one recording that overlap become one range, so that each moment is there once."""
    keys = numbered(index.paths())
    rows = zip(index, keys, np.bincount(keys)[keys], strict=True)
    shown = np.fromiter(((key, *_bounds(video, exactly=count > 1)) for video, key, count in rows), STRETCH)
    wholes, places = joined(shown, ROUNDING)
    by_start, parts = np.argsort(shown, kind="stable"), np.bincount(places)
    firsts = np.sort(by_start[np.unique(places[by_start], return_index=True)[1]])

    def whole(row: int) -> Video:
        _, start, end = wholes[places[row]].tolist()
        return Video("", start_time=start, end_time=end if end < math.inf else None)

    return index.select_ranges(firsts, (whole(row) if parts[places[row]] > 1 else index[row] for row in firsts))


def _bounds(video: Video, exactly: bool) -> tuple[float, float]:
    """In seconds. A range in frames costs a look into the file, and gets it only if asked `exactly`."""
    if video.is_counted and exactly:
        with suppress(UnreadableVideo):
            return extent(video)
    return video.start_time, video.end_time or math.inf


def _extents(index: VideoIndex, seconds: float, workers: int) -> Iterator[tuple[float, float]]:
    """Where each video starts and ends in its recording. The end is 0 where there is nothing to cut."""
    with Pool(workers) as pool:
        for videos in batches(index):
            lookups = [_lookup(video, seconds) for video in videos]
            jobs = {lookup: pool.submit(extent, lookup) for lookup in dict.fromkeys(lookups) if lookup}
            for video, lookup in zip(videos, lookups, strict=True):
                start = end = 0.0
                if lookup:
                    with suppress(UnreadableVideo, WorkerLost):
                        start, end = jobs[lookup].result()
                yield max(start, video.start_time), min(end, video.end_time or math.inf)


def _lookup(video: Video, seconds: float) -> Video | None:
    """What to ask the length of. The timed ranges of a recording share one lookup, and a short one needs none."""
    if video.end_time is not None and video.end_time - video.start_time < 1.5 * seconds:
        return None
    return video if video.is_counted else video.whole
