"""The videos of a data set, with their labels, their ranges and whatever else their lists say."""

import copy
import hashlib
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from dsvideo.data.decode.read import states_no_rate
from dsvideo.data.decode.span import NEEDS_RATE
from dsvideo.data.footage import stretches_of
from dsvideo.data.lists.listing import ALL_FRAMES, CUT_FRAMES, CUT_FROM, Listing
from dsvideo.data.lists.locate import sample
from dsvideo.data.shared_footage import (
    STRAY_SHARE,
    added_up,
    contradicting,
    describe_contradictions,
    mixed,
    name_keys,
    repeats_any,
)
from dsvideo.data.texts import Texts, batches
from dsvideo.data.video import NO_LABEL, Video
from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind

Places = Sequence[int] | np.ndarray

_EVERY_FRAME = np.array([0, ALL_FRAMES], np.int32)
_EVERY_SECOND = np.array([0, math.inf])


class VideoIndex:
    """Videos in a fixed order. It is a few flat arrays, so that forked workers share it and never copy it."""

    def __init__(
        self,
        listings: Sequence[Listing],
        classes: Sequence[str],
        label_kind: LabelKind = "class",
        recorded_fps: float | None = None,
    ) -> None:
        """The labels of `listings` must already follow `classes`."""
        counts = [len(listing.names) for listing in listings]
        self.classes = tuple(classes)
        self.label_kind, self._recorded_fps = label_kind, recorded_fps
        self.sources = tuple(listing.source for listing in listings)
        self.marked_splits = {split for listing in listings for split in listing.splits}
        self.notes = [note for listing in listings for note in listing.notes]
        self._unlabelled = next((part.unlabelled for part in listings if NO_LABEL in part.labels), "")

        self._roots, names = zip(*map(_below_one_folder, listings), strict=True)
        self.names = Texts.join(names)  # Each is relative to the deepest folder above all videos of its source.
        self._root_places = np.repeat(np.arange(len(listings), dtype=np.min_scalar_type(len(listings))), counts)
        self._spans = _join_ranges([listing.spans for listing in listings], counts, _EVERY_FRAME)
        self._times = _join_ranges([listing.times for listing in listings], counts, _EVERY_SECOND)
        self.columns = _join_columns(listings)

        if label_kind == "class":
            self._targets = None
            self._label_places = np.concatenate([listing.labels for listing in listings], dtype=np.int64)
        else:
            self._targets, self._label_places = _join_targets(listings)
        self._listed = self._targets, self._label_places  # The labels before those of shared footage are added.

        self._contradiction = ""
        if label_kind == "classes" and (CUT_FRAMES in self.columns or repeats_any(name_keys(listings))):
            self._add_up()
        elif label_kind == "class" and self.classes:
            keys = mixed(name_keys(listings), self._spans, self._times)
            if len(pairs := contradicting(keys, self._label_places)):
                self.notes.append(describe_contradictions(pairs, listings))
                self._contradiction = self.notes[-1] if len(pairs) > STRAY_SHARE * len(self) else ""

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, place: int) -> Video:
        label = int(self._label_places[place]) if self._targets is None else NO_LABEL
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

    @property
    def labels(self) -> np.ndarray:
        """Each video's class number. It is NO_LABEL throughout unless the labels are single classes."""
        return self._label_places if self._targets is None else np.full(len(self), NO_LABEL)

    @property
    def labelled(self) -> np.ndarray:
        return self._label_places != NO_LABEL

    def targets(self, places: int | Places | None = None) -> np.ndarray:
        """A value for each of `classes` and each video: 0 or 1, or the number. It is NaN without a label."""
        label_places = np.asarray(self._label_places if places is None else self._label_places[places])[..., None]
        if self._targets is None:
            values = label_places == np.arange(len(self.classes))
        else:
            values = self._targets[label_places[..., 0]]
        return np.where(label_places == NO_LABEL, np.nan, values)

    def require_labels(self) -> None:
        """Raises `UserError` unless every video has a label of the kind that was asked for, and no other."""
        if not self.labelled.all():
            raise UserError(self._unlabelled)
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
        part = copy.copy(self)
        vars(part).pop("fingerprint", None)
        part._targets, part._label_places = self._listed
        return part

    @property
    def has_ranges(self) -> bool:
        return bool((self._spans != _EVERY_FRAME).any()) or self.has_times

    @property
    def has_times(self) -> bool:
        return bool((self._times != _EVERY_SECOND).any())

    @property
    def other_columns(self) -> tuple[str, ...]:
        """The headings of the columns that give no path, label, range or split."""
        return tuple(self.columns)

    def other_cells(self, place: int) -> list[str]:
        return [column[place] for column in self.columns.values()]

    def select(self, places: Places) -> Self:
        """An index of the videos at `places`, in that order. A mask of booleans also works."""
        places = np.asarray(places) if len(places) else np.zeros(0, np.intp)
        part = copy.copy(self)
        vars(part).pop("fingerprint", None)
        if "stretches" in vars(self):
            part.stretches = self.stretches[places]
        part.notes = list(self.notes)
        part.names = self.names.select(places)
        part.columns = {heading: column.select(places) for heading, column in self.columns.items()}
        part._root_places = self._root_places[places]
        part._label_places = self._label_places[places]
        targets, listed = self._listed
        part._listed = targets, part._label_places if listed is self._label_places else listed[places]
        part._spans = self._spans[places]
        part._times = self._times[places]
        return part

    def select_ranges(self, places: Places, ranges: Iterable[Video]) -> Self:
        """As `select`, but each video takes its range from the entry of `ranges` in the same position."""
        part = self.select(places)
        vars(part).pop("stretches", None)
        for place, video in enumerate(ranges):
            part._spans[place] = video.start, ALL_FRAMES if video.total is None else video.total
            part._times[place] = video.start_time, math.inf if video.end_time is None else video.end_time
        part.require_clock()
        if self.label_kind == "classes":
            part._add_up()
        return part

    def duplicates(self) -> int:
        """How many entries repeat the path and the range of an earlier one."""
        keys = np.fromiter(map(hash, self.paths()), np.int64, len(self))
        return len(self) - len(np.unique(mixed(keys, self._spans, self._times)))

    @cached_property
    def stretches(self) -> np.ndarray:
        """What each video shows, by content. The first use reads a little of every file."""
        return stretches_of(self, self.paths())

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the names, the order, the labels and the ranges, but not when the data set is moved."""
        digest = hashlib.sha256()
        for batch in batches(self.names.all_raw()):
            text = os.fsdecode(b"\0".join(batch) + b"\0")
            digest.update(os.fsencode(unicodedata.normalize("NFC", text)))  # macOS may respell the accents.
        digest.update(self._label_places.astype("<i4").tobytes())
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

    def _add_up(self) -> None:
        """A copy that `prepare` cut stands for those frames of its original."""
        targets, places = self._listed
        assert targets is not None
        blank = Texts.blank(len(self))
        originals, cuts = (self.columns.get(heading, blank) for heading in (CUT_FROM, CUT_FRAMES))
        recordings = (hash(original or path) for original, path in zip(originals, self.paths(), strict=True))
        spans, times = np.array(self._spans), np.array(self._times)
        for row in np.flatnonzero(cuts.filled()).tolist():
            if cut := re.fullmatch(r"(\d{1,9}) (-1|\d{1,9})", cuts[row]):
                spans[row], times[row] = (int(cut[1]), int(cut[2])), _EVERY_SECOND
        self._targets, self._label_places = added_up(np.fromiter(recordings, np.int64), spans, times, targets, places)


def _below_one_folder(listing: Listing) -> tuple[str, Texts]:
    """The deepest folder above all the videos, and their names below it."""
    root, names = f"{listing.root}/".replace("//", "/"), listing.names
    if all(name.startswith("/") for name in names):
        root = ""
    elif any(name.startswith(("/", "../")) for name in names):
        names = [os.path.normpath(name if name.startswith("/") else root + name) for name in names]
        root = ""
    # What the first and the last name in sorted order share, all share.
    first, last = min(names), max(names)
    shared = first[: first.rfind("/") + 1]
    while not last.startswith(shared):
        shared = shared[: shared.rfind("/", 0, -1) + 1]
    below = (name[len(shared) :] for name in names)
    return root + shared, Texts(b"".join(os.fsencode("\0".join(batch) + "\0") for batch in batches(below)))


def _join_ranges(parts: Sequence[np.ndarray | None], counts: Sequence[int], whole: np.ndarray) -> np.ndarray:
    if all(part is None for part in parts):
        return np.broadcast_to(whole, (sum(counts), 2))  # This takes no memory.
    filled = [np.tile(whole, (count, 1)) if part is None else part for part, count in zip(parts, counts, strict=True)]
    return filled[0] if len(filled) == 1 else np.concatenate(filled)


def _join_columns(listings: Sequence[Listing]) -> dict[str, Texts]:
    headings = dict.fromkeys(heading for listing in listings for heading in listing.columns)
    return {
        heading: Texts.join([listing.columns.get(heading) or Texts.blank(len(listing.names)) for listing in listings])
        for heading in headings
    }


def _join_targets(listings: Sequence[Listing]) -> tuple[np.ndarray, np.ndarray]:
    """One table of targets, and each video's row in it."""
    tables, rows, offset = [], [], 0
    for listing in listings:
        assert listing.targets is not None
        tables.append(listing.targets)
        rows.append(np.where(listing.labels == NO_LABEL, NO_LABEL, listing.labels + offset))
        offset += len(listing.targets)
    spare = np.zeros((1, tables[0].shape[1]), tables[0].dtype)  # NO_LABEL picks this last row.
    return np.concatenate([*tables, spare]), np.concatenate(rows)
