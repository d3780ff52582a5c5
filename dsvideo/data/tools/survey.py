"""Reads every recording of a data set once, to find the broken and the repeated."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from dsvideo.data.decode.pool import Pool, WorkerLost
from dsvideo.data.index import VideoIndex
from dsvideo.data.tools.inspection import Inspection, Part, Recording, inspect
from dsvideo.data.tools.jobs import as_finished
from dsvideo.data.video import NO_LABEL, Video
from dsvideo.errors import UnreadableVideo

_PART = np.dtype([("frames", "i8"), ("start", "f8"), ("end", "f8"), ("overhangs", "?")])


class Survey:
    """What the videos of one split hold. A place is a row's number in `index`."""

    def __init__(self, index: VideoIndex) -> None:
        self.index = index
        self.parts = np.zeros(len(index), _PART)  # A row of zeros is unreadable.
        self.unreadable: dict[int, str] = {}  # the reason, by place
        self.recordings: dict[str, Recording] = {}  # the readable ones, by path

    def record(self, place: int, part: Part | str, recording: Recording | None) -> None:
        if isinstance(part, str):
            self.unreadable[place] = part
        else:
            assert recording is not None
            self.parts[place] = part
            self.recordings[self.index[place].path] = recording

    def identities(self) -> Iterator[bytes | str]:
        """For each row, what it has in common with every copy of its file."""
        for path in self.index.paths():
            yield self.recordings[path].content if path in self.recordings else path

    def label(self, place: int) -> Hashable:
        """A row's class. A label of another kind may be in any of its other cells."""
        label = self.index[place].label
        return tuple(self.index.other_cells(place)) if label == NO_LABEL else label

    def repeats(self) -> dict[int, int]:
        """The places that have the path or content of an earlier one, and the same range, each with that place."""
        firsts: dict[Hashable, int] = {}
        repeats = {}
        for place, (identity, video) in enumerate(zip(self.identities(), self.index, strict=True)):
            footage = identity, _range(video)
            first = firsts.setdefault(footage, place)
            if first != place:
                twin = firsts.setdefault((footage, self.label(place)), place)  # One with its label comes first.
                repeats[place] = first if twin == place else twin
        return repeats

    def shared_with(self, other: "Survey") -> dict[int, int]:
        """The places whose footage `other` has too, wholly or in part, each with a place there."""
        places_there = defaultdict(list)
        for place, identity in enumerate(other.identities()):
            places_there[identity].append(place)
        shared = {}
        for place, identity in enumerate(self.identities()):
            if identity in places_there:
                candidates = places_there[identity]
                here, there = self.parts[place], other.parts[candidates]
                meeting = np.flatnonzero((there["start"] < here["end"]) & (here["start"] < there["end"]))
                if len(meeting):
                    shared[place] = candidates[meeting[0]]
                elif isinstance(identity, str):  # The file is unreadable, so only its name can tell.
                    shared[place] = candidates[0]
        return shared

    def frame_rates(self) -> Counter[float]:
        """How many videos there are at each rate, to a tenth. Some state none."""
        rates = (recording.fps for recording in self._recording_of_each())
        return Counter(round(rate, 1) for rate in rates if rate)

    def summary(self) -> dict[str, Any]:
        index, parts = self.index, self.parts[self.parts["frames"] > 0]
        labels = index.labels
        counts = np.bincount(labels[labels != NO_LABEL], minlength=len(index.classes))
        sizes = Counter((recording.width, recording.height) for recording in self._recording_of_each())
        commonest_first = sorted(sizes, key=lambda size: (-sizes[size], size))
        seconds = parts["end"] - parts["start"]
        return {
            "videos": len(index),
            "unlabelled": len(index) - int(counts.sum()),
            "classes": dict(zip(index.classes, counts.tolist(), strict=True)),
            "sizes": {f"{width}x{height}": sizes[width, height] for width, height in commonest_first},
            "frame_rates": {f"{rate:g}": count for rate, count in self.frame_rates().most_common()},
            "frames": _spread(parts["frames"]),
            "seconds": _spread(seconds),
            "hours": round(float(seconds.sum()) / 3600, 4),
            "bytes": sum(recording.size for recording in self.recordings.values()),
        }

    def _recording_of_each(self) -> Iterator[Recording]:
        """One for each readable row."""
        return (self.recordings[path] for place, path in enumerate(self.index.paths()) if place not in self.unreadable)


def survey(
    indexes: Mapping[str, VideoIndex], decoder: str, workers: int, advance: Callable[[int], None]
) -> dict[str, Survey]:
    """A survey of each split. `advance` is told how many more rows are done."""
    surveys = {split: Survey(index) for split, index in indexes.items()}
    rows_by_path: dict[str, list[tuple[Survey, int]]] = defaultdict(list)
    for split in surveys.values():
        for place, path in enumerate(split.index.paths()):
            rows_by_path[path].append((split, place))

    with Pool(min(workers, len(rows_by_path))) as pool:
        jobs = (
            (pool.submit(inspect, [split.index[place] for split, place in rows], decoder), rows)
            for rows in rows_by_path.values()
        )
        for future, rows in as_finished(jobs, workers):
            try:
                inspection = future.result()
            except (UnreadableVideo, WorkerLost) as error:
                inspection = Inspection(None, [error.reason] * len(rows))
            for (split, place), part in zip(rows, inspection.parts, strict=True):
                split.record(place, part, inspection.recording)
            advance(len(rows))
    return surveys


def _range(video: Video) -> tuple[float | None, ...]:
    return video.start, video.total, video.start_time, video.end_time


def _spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    points = np.percentile(values, [0, 50, 100]).round(2).tolist()
    return dict(zip(("min", "median", "max"), points, strict=True))
