"""The videos of a data set, with their labels, their ranges and whatever else their lists say."""

import hashlib
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from dsvideo.data.decode.read import states_no_rate
from dsvideo.data.decode.span import NEEDS_RATE
from dsvideo.data.footage import STRETCH, Footage, joined, stretches_of
from dsvideo.data.texts import Texts, batches, numbered
from dsvideo.data.video import ALL_FRAMES, NO_LABEL, Video, sample
from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind

Places = Sequence[int] | np.ndarray

EVERY_FRAME = np.array([0, ALL_FRAMES], np.int32)
EVERY_SECOND = np.array([0, math.inf])
# In a list of copies, these columns name the recording that each was cut from, and which frames: "OFFSET TOTAL".
CUT_FROM, CUT_FRAMES = "cut_from", "cut_frames"
_BY_ROW = ("_root_places", "_spans", "_times", "_labels", "_own_labels")


@dataclass(eq=False, repr=False)
class VideoIndex:
    """Videos in a fixed order. It is a few flat arrays, so that forked workers share it and never copy it."""

    sources: tuple[Path, ...]
    names: Texts  # Each is relative to the deepest folder above all videos of its source.
    classes: tuple[str, ...]
    label_kind: LabelKind
    columns: dict[str, Texts]  # Those that give no path, label, range or split.
    marked_splits: set[str]
    notes: list[str]
    _roots: tuple[str, ...]
    _root_places: np.ndarray
    _spans: np.ndarray
    _times: np.ndarray
    _recorded_fps: float | None
    _labels: np.ndarray  # Places in `classes`, or rows of `_targets` where there are those.
    _targets: np.ndarray | None
    _unlabelled: str
    _contradiction: str = ""
    _own_labels: np.ndarray | None = None  # The labels before those of overlapping rows were added.

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, place: int) -> Video:
        label = int(self._labels[place]) if self._targets is None else NO_LABEL
        start, total = self._spans[place].tolist()
        start_time, end_time = self._times[place].tolist()
        return Video(
            self._roots[self._root_places[place]] + os.fsdecode(self.names.raw(place)),
            label,
            start,
            None if total == ALL_FRAMES else total,
            start_time,
            None if end_time == math.inf else end_time,
            self._recorded_fps,
        )

    def __iter__(self) -> Iterator[Video]:
        return map(self.__getitem__, range(len(self)))

    def paths(self) -> Iterator[str]:
        for root_place, name in zip(self._root_places.data, self.names.all_raw(), strict=True):
            yield self._roots[root_place] + os.fsdecode(name)

    def recordings(self) -> Iterator[str]:
        """Each video's file or, for a prepared copy, the file that it was cut from."""
        originals = self.columns.get(CUT_FROM, Texts.blank(len(self)))
        return (original or path for original, path in zip(originals, self.paths(), strict=True))

    @property
    def labels(self) -> np.ndarray:
        """Each video's class number. It is NO_LABEL throughout unless the labels are single classes."""
        return self._labels if self._targets is None else np.full(len(self), NO_LABEL)

    @property
    def labelled(self) -> np.ndarray:
        return self._labels != NO_LABEL

    @property
    def has_truth(self) -> np.ndarray:
        """Which rows can be trained on or scored. Among events all can, since no label says that nothing happens."""
        return self.labelled | (self.label_kind == "events")

    def count(self, chosen: np.ndarray | None = None) -> int:
        """How many videos these rows, or all, stand for. The events of one recording count once."""
        chosen = np.ones(len(self), bool) if chosen is None else chosen
        return len({*compress(self.paths(), chosen)}) if self.label_kind == "events" else int(chosen.sum())

    def targets(self, places: int | Places | None = None) -> np.ndarray:
        """A value for each of `classes` and each video: 0 or 1, or the number. It is NaN without a label."""
        label_places = np.asarray(self._labels if places is None else self._labels[places])[..., None]
        if self._targets is None:
            values = label_places == np.arange(len(self.classes))
        else:
            values = self._targets[label_places[..., 0]]
        return np.where(label_places == NO_LABEL, np.nan, values)

    def require_labels(self) -> None:
        """Raises `UserError` unless every video has a label of the kind that was asked for, and no other.

        Among events, a recording without a range needs none: nothing happens in it.
        """
        lacking = ~self.labelled
        if lacking.any() and (self.label_kind != "events" or self.select(lacking).has_ranges):
            raise UserError(self._unlabelled)
        if lacking.any() and lacking.all():
            raise UserError(f"{self.sources[0]} has no events. Give rows with a start, an end and a label.")
        if self._contradiction:
            raise UserError(self._contradiction)

    def require_clock(self, always: bool = False) -> None:
        """Refuses ranges in seconds, or `always` any video, in recordings that state no frame rate.

        One sampled file of each extension is opened. Any other such recording is unreadable later, for the same reason.
        """
        if self._recorded_fps:
            return
        sampled = (video.path for video in map(self.__getitem__, sample(len(self))) if always or video.is_timed)
        for path in {Path(path).suffix: path for path in sampled}.values():
            if states_no_rate(Path(path)):
                raise UserError(f'"{path}" cannot be read by the second: {NEEDS_RATE}.')

    def as_listed(self) -> Self:
        """Each row with its own classes alone, without those of the rows that it overlaps."""
        return self if self._own_labels is None else replace(self, _labels=self._own_labels, _own_labels=None)

    @property
    def has_ranges(self) -> bool:
        return bool((self._spans != EVERY_FRAME).any()) or self.has_times

    @property
    def has_times(self) -> bool:
        return bool((self._times != EVERY_SECOND).any())

    @property
    def other_columns(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def other_cells(self, place: int) -> list[str]:
        return [column[place] for column in self.columns.values()]

    def select(self, places: Places) -> Self:
        """An index of the videos at `places`, in that order. A mask of booleans also works."""
        places = np.asarray(places) if len(places) else np.zeros(0, np.intp)
        part = replace(
            self,
            names=self.names.select(places),
            columns={heading: column.select(places) for heading, column in self.columns.items()},
            notes=list(self.notes),
            **{name: rows[places] for name in _BY_ROW if (rows := getattr(self, name)) is not None},
        )
        if "stretches" in vars(self):
            part.stretches = self.stretches[places]
        return part

    def select_ranges(self, places: Places, ranges: Iterable[Video]) -> Self:
        """As `select`, but each video takes its range from the entry of `ranges` in the same position."""
        part = replace(self.as_listed()).select(places)  # A new index knows no stretches.
        for place, video in enumerate(ranges):
            part._spans[place] = video.start, ALL_FRAMES if video.total is None else video.total
            part._times[place] = video.start_time, math.inf if video.end_time is None else video.end_time
        part.require_clock()
        return part.added_up() if self.label_kind == "classes" else part

    def with_ranges(self, keys: np.ndarray) -> np.ndarray:
        """Mixes each row's range into its key, in place."""
        for bounds in (*self._spans.T, *self._times.T):
            if bounds.strides[0]:  # A constant adds nothing.
                keys ^= keys >> 29
                keys *= 6364136223846793005  # This wraps around.
                keys += bounds.view(np.int64) if bounds.dtype == float else bounds
        return keys

    def duplicates(self) -> int:
        """How many entries repeat the path and the range of an earlier one."""
        return len(self) - len(np.unique(self.with_ranges(np.fromiter(map(hash, self.paths()), np.int64, len(self)))))

    @cached_property
    def stretches(self) -> np.ndarray:
        """What each video shows, by content. The first use reads a little of every file.

        An event stands for its whole recording, since the time around it is background.
        """
        return stretches_of((video.whole for video in self) if self.label_kind == "events" else self, self.paths())

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the names, the order, the labels and the ranges, but not when the data set is moved."""
        digest = hashlib.sha256()
        for batch in batches(self.names.all_raw()):
            text = os.fsdecode(b"\0".join(batch) + b"\0")
            digest.update(os.fsencode(unicodedata.normalize("NFC", text)))  # macOS may respell the accents.
        digest.update(self._labels.astype("<i4").tobytes())
        digest.update(self._spans.astype("<i4").tobytes())
        # Checkpoints store the fingerprint, so times and targets count only where there are some.
        if self.has_times:
            digest.update(self._times.astype("<f8").tobytes())
        if self._targets is not None:
            digest.update(self._targets.astype(self._targets.dtype.newbyteorder("<")).tobytes())
        # Releases before 0.3 took folders for 30 frames a second and files for 25. Their runs go on at those rates.
        if self._recorded_fps and self._recorded_fps != (30 if os.path.isdir(self[0].path) else 25):  # noqa: PTH112
            digest.update(str(self._recorded_fps).encode())
        return digest.hexdigest()[:16]

    def added_up(self) -> Self:
        """Gives each row the classes of the rows that it overlaps.

        Ranges that share no more than a frame, or 0.05 s, only adjoin: that is how people round.
        """
        assert self._targets is not None
        spans, targets, labels = np.array(self._spans), self._targets, self._labels.copy()
        cuts, times = self.columns.get(CUT_FRAMES, Texts.blank(len(self))), np.array(self._times)
        for row in np.flatnonzero(cuts.filled()).tolist():  # A copy stands for those frames of its original.
            if cut := re.fullmatch(r"(\d{1,9}) (-1|\d{1,9})", cuts[row]):
                spans[row], times[row] = (int(cut[1]), int(cut[2])), EVERY_SECOND
        frames = np.stack([spans[:, 0], np.where(spans[:, 1] == ALL_FRAMES, math.inf, spans.sum(axis=1))], axis=1)
        recordings = numbered(self.recordings()) + 1  # The key 0 matches nothing.
        for bounds, others, slack in ((frames, times, 1000), (times, frames, 50)):  # Bounds count in thousandths.
            rows = np.flatnonzero((others == EVERY_SECOND).all(axis=1) & self.labelled)
            shown = np.asarray(np.rec.fromarrays([recordings[rows], *np.round(1000 * bounds[rows].T)], STRETCH))
            places = joined(shown, slack=1)[1]
            meets_another = np.bincount(places)[places] > 1
            rows, shown = rows[meets_another], shown[meets_another]
            own, classes = self._labels[rows], targets[labels[rows]]
            for number in np.flatnonzero(targets[np.unique(own)].any(axis=0)):
                classes[:, number] |= Footage(shown[targets[own, number]]).overlaps(shown, slack)
            grown = (classes != targets[labels[rows]]).any(axis=1)
            labels[rows[grown]] = len(targets) + np.arange(grown.sum())
            targets = np.concatenate([targets, classes[grown]])
        return replace(self, _labels=labels, _targets=targets, _own_labels=self._labels)
