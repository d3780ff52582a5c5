"""Reads every recording of a data set once."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import numpy as np

from dsvideo.data.decode.pool import Pool, WorkerLost
from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.labels import labels_in
from dsvideo.data.lists.listing import LISTED_LABELS
from dsvideo.data.recordings import joined
from dsvideo.data.texts import Texts
from dsvideo.data.tools.inspection import Inspection, Recording, inspect
from dsvideo.data.video import NO_LABEL, UNANNOTATED
from dsvideo.errors import UnreadableVideo

_PART = np.dtype([("frames", "i8"), ("start", "f8"), ("end", "f8"), ("overhangs", "?")])


class Survey:
    """What the videos of one split hold. A place is a row's number in `index`."""

    def __init__(self, index: VideoIndex) -> None:
        self.index = index
        self.parts = np.zeros(len(index), _PART)  # A row of zeros is unreadable.
        self.unreadable: dict[int, str] = {}  # the reason, by place
        self.recordings: dict[str, Recording] = {}  # the readable ones, by path

    def readable(self) -> list[Recording]:
        """The recording of each readable row."""
        return [self.recordings[path] for place, path in enumerate(self.index.paths()) if place not in self.unreadable]

    def frame_rates(self) -> Counter[float]:
        """How many videos there are at each rate, to a tenth. Some state none."""
        return Counter(round(recording.fps, 1) for recording in self.readable() if recording.fps)

    def summary(self) -> dict[str, Any]:
        index, parts = self.index, self.parts[self.parts["frames"] > 0]
        counts = np.bincount(index.labels[index.labelled], minlength=len(index.classes))
        sizes = Counter(sorted((recording.width, recording.height) for recording in self.readable()))
        seconds = parts["end"] - parts["start"]
        return {
            "videos": len(index),
            "unlabelled": len(index) - int(counts.sum()),
            "classes": dict(zip(index.classes, counts.tolist(), strict=True)),
            "sizes": {f"{width}x{height}": count for (width, height), count in sizes.most_common()},
            "frame_rates": {f"{rate:g}": count for rate, count in self.frame_rates().most_common()},
            "frames": _spread(parts["frames"]),
            "seconds": _spread(seconds),
            "hours": round(float(seconds.sum()) / 3600, 4),
            "bytes": sum(recording.size for recording in self.recordings.values()),
            **(self._events() if index.has_times or any(video.start for video in index) else {}),
        }

    def _events(self) -> dict[str, Any]:
        """What an annotation says, for a person to compare with the tool that made it."""
        lengths, ranges = defaultdict(list), defaultdict(list)
        listed = self.index.columns.get(LISTED_LABELS, Texts.blank(len(self.index)))
        for place, (video, cell) in enumerate(zip(self.index, listed, strict=True)):
            label = cell or (self.index.classes[video.label] if video.label != NO_LABEL else "")
            if not label or place in self.unreadable:
                continue
            _, start, end, _ = self.parts[place].tolist()
            if video.is_timed:  # The tool's times are not rounded to frames.
                start, end = video.start_time, min(video.end_time or math.inf, self.recordings[video.path].end)
            ranges[video.path, label.casefold() == UNANNOTATED].append((start, end))
            if label.casefold() != UNANNOTATED and (video.label != NO_LABEL or self.index.classes):
                for name in labels_in(label, set()) if cell else [label]:
                    lengths[name.strip()].append(end - start)

        def share(path: str, unannotated: bool) -> float:
            return round(np.diff(joined(ranges[path, unannotated])).sum() / self.recordings[path].end, 4)

        return {
            "events": {
                name: {"bouts": len(bouts), "seconds": round(sum(bouts), 3), "median": round(median(bouts), 3)}
                for name, bouts in sorted(lengths.items())
            },
            "recordings": {
                path: {"seconds": round(one.end, 3), "labelled": share(path, False), "unannotated": share(path, True)}
                for path, one in sorted(self.recordings.items())
            },
        }


def survey(
    indexes: Mapping[str, VideoIndex], decoder: str, workers: int, advance: Callable[[int], None]
) -> dict[str, Survey]:
    """A survey of each split. `advance` is told how many more rows are done."""
    surveys = {split: Survey(index) for split, index in indexes.items()}
    rows_of: dict[str, list[tuple[Survey, int]]] = defaultdict(list)
    for split in surveys.values():
        for place, path in enumerate(split.index.paths()):
            rows_of[path].append((split, place))

    with Pool(min(workers, len(rows_of))) as pool:
        jobs = (([split.index[place] for split, place in rows], decoder) for rows in rows_of.values())
        for (videos, _), outcome in pool.each(inspect, jobs):
            try:
                recording, parts = outcome.result()
            except (UnreadableVideo, WorkerLost) as error:
                recording, parts = Inspection(None, [error.reason] * len(videos))
            for (split, place), part in zip(rows_of[videos[0].path], parts, strict=True):
                if isinstance(part, str):
                    split.unreadable[place] = part
                elif recording:
                    split.parts[place], split.recordings[videos[0].path] = part, recording
            advance(len(videos))
    return surveys


def _spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    return dict(zip(("min", "median", "max"), np.percentile(values, [0, 50, 100]).round(2).tolist(), strict=True))
