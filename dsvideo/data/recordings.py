"""Whole recordings with their annotation: what happens when, and which time nobody has looked at."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dsvideo.data.decode.length import extent
from dsvideo.data.index import VideoIndex
from dsvideo.data.video import UNANNOTATED, Video
from dsvideo.errors import UnreadableVideo, UserError

_MOST_SAMPLED = 50


@dataclass(frozen=True)
class AnnotatedRecording:
    """Times are the seconds that a player shows, rounded to milliseconds as files have them."""

    row: int  # the first of its rows in the index
    start: float
    end: float
    bouts: Sequence[np.ndarray]  # for each class, rows of start and end, in order and apart
    unannotated: np.ndarray


def event_classes(index: VideoIndex) -> tuple[str, ...]:
    return tuple(name for name in index.classes if name != UNANNOTATED)


def rows_by_recording(index: VideoIndex) -> list[list[int]]:
    rows: dict[str, list[int]] = {}
    for row, path in enumerate(index.paths()):
        rows.setdefault(path, []).append(row)
    return list(rows.values())


def whole_recordings(index: VideoIndex) -> VideoIndex:
    """Each recording once, without a range."""
    firsts = [rows[0] for rows in rows_by_recording(index)]
    return index.select_ranges(firsts, (index[row].whole for row in firsts))


@lru_cache(maxsize=4)
def read_recordings(index: VideoIndex) -> list[AnnotatedRecording]:
    """Raises `UnreadableVideo` unless every one can be measured."""
    return [annotated(index, rows, *extent(index[rows[0]].whole)) for rows in rows_by_recording(index)]


def annotated(index: VideoIndex, rows: Sequence[int], start: float, end: float) -> AnnotatedRecording:
    """The recording that these rows describe. It lasts from `start` to `end`."""
    ranges: dict[str, list[tuple[float, float]]] = {name: [] for name in (*index.classes, UNANNOTATED)}
    for video in map(index.__getitem__, rows):
        if video.label < 0:
            continue
        first, last = _seconds(video, end)
        if first >= end:
            raise UserError(
                f'"{video.path}" ends at {end:g} s, but its {index.classes[video.label]} starts at {first:g} s. '
                "Check that this is the annotated file, and name the unit of the times with --range_unit."
            )
        ranges[index.classes[video.label]].append((max(first, start), min(last, end)))
    bouts = [joined(ranges[name]) for name in event_classes(index)]
    return AnnotatedRecording(rows[0], round(start, 3), round(end, 3), bouts, joined(ranges[UNANNOTATED]))


def joined(ranges: Sequence[tuple[float, float]] | np.ndarray) -> np.ndarray:
    """Ranges that touch or overlap become one."""
    bouts: list[list[float]] = []
    for start, end in sorted(np.round(ranges, 3).tolist()):
        if bouts and start <= bouts[-1][1]:
            bouts[-1][1] = max(bouts[-1][1], end)
        elif start < end:
            bouts.append([start, end])
    return np.array(bouts).reshape(-1, 2)


def covered(bouts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Which of `times` lie in one of `bouts`."""
    return np.searchsorted(bouts.ravel(), times, "right") % 2 == 1


def cut_at_changes(recording: AnnotatedRecording, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The annotated time, cut at `edges` and wherever a class begins or ends: starts, ends and (pieces, classes)."""
    cuts = np.unique(np.concatenate([edges, *(bouts.ravel() for bouts in (*recording.bouts, recording.unannotated))]))
    starts, ends = cuts[:-1], cuts[1:]
    kept = ~covered(recording.unannotated, starts)
    truth = np.stack([covered(bouts, starts[kept]) for bouts in recording.bouts], axis=1)
    return starts[kept], ends[kept], truth


def leaves_gaps(index: VideoIndex) -> bool:
    """Whether its rows are ranges that leave more than a twentieth of their recordings out."""
    inside = total = 0.0
    recordings = rows_by_recording(index) if index.has_ranges else []
    for rows in recordings[:: len(recordings) // _MOST_SAMPLED + 1]:
        try:
            start, end = extent(index[rows[0]].whole)
            ranges = joined([_seconds(index[row], end) for row in rows]).clip(start, end)
        except UnreadableVideo:
            continue
        inside, total = inside + np.diff(ranges).sum(), total + end - start
    return bool(inside < 0.95 * total)


def _seconds(video: Video, end: float) -> tuple[float, float]:
    return extent(video) if video.is_counted else (video.start_time, video.end_time or end)
