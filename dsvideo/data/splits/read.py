"""The training and the held-out videos of the user's data, the same for every command."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.footage import Footage
from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.folders import find_splits
from dsvideo.data.lists.join import join_listings
from dsvideo.data.lists.prepared import Prepared, read_prepared
from dsvideo.data.lists.read import each_source, read_index, read_source
from dsvideo.data.lists.steps import Source
from dsvideo.data.splits.groups import group_values
from dsvideo.data.splits.holdout import Holdout, held_out
from dsvideo.data.tables.headings import find_heading
from dsvideo.data.texts import some
from dsvideo.data.video import UNANNOTATED
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading


@dataclass(frozen=True)
class Splits:
    train: VideoIndex
    val: VideoIndex | None
    notes: list[str]
    test: VideoIndex | None = None  # The data's test split, unless it stands in for `val` or cannot be read.


def read_splits(
    sources: Any,
    reading: Reading | None = None,
    holdout: Holdout | None = None,
    *,
    classes: Sequence[str] | None = None,
    or_test: bool = False,
    same_classes: bool = True,
) -> Splits:
    """The videos to train on, and those to validate and to test on if there are any.

    A list's test rows stand in for missing val rows. With `or_test`, a folder's test split does too.
    Without `same_classes`, labels are not needed, and the held-out videos may have classes that training lacks.
    """
    reading, holdout = reading or Reading(), holdout or Holdout()
    reading = reading.but(before_0_3=not holdout.by_content)
    reading, given = reading.needing_labels(same_classes or bool(reading.needs_labels)), classes or ()
    read = [(source, part) for source in each_source(sources) for part in read_source(source, reading, given, "train")]
    train = join_listings([listing for _, listing in read], reading, given, "train")
    with_val = [*{source: None for source, listing in read if "val" in listing.splits}]
    with_test = [*{source: None for source, listing in read if "test" in listing.splits}]
    if holdout.flag and with_val:
        raise UserError(
            f"{holdout.flag} divides data that has no validation videos, and this data has its own. "
            "Leave the flag out, or give the training videos alone."
        )

    val, test, notes = None, None, list(train.notes)
    known = train.classes if same_classes else None
    if holdout.flag:
        train, val, notes = _divide(train, holdout)
    elif len(holdout.val_path) or with_val:
        val = read_index(holdout.val_path if len(holdout.val_path) else with_val, reading, classes=known, split="val")
        notes += val.notes
    if with_test:
        stands_in = val is None and (or_test or not all(map(has_split_folders, with_test)))
        try:  # Test videos often come without labels, or have not been downloaded. That must not stop training.
            test = read_index(with_test, reading, classes=known, split="val" if stands_in else "test")
            if stands_in and train.labelled.all() and not or_test:
                test.require_labels()
        except UserError as error:
            test = None
            failing = "stand in for validation videos" if stands_in else "be read"
            notes.append(f"The test videos cannot {failing}. {error}")
        if stands_in and test:
            val, test = test, None
            notes += val.notes
    if holdout.group_by and not (val or test or holdout.of_all):
        notes.append("--group_by changes nothing without --val_share, --fold or a split.")
    return Splits(train, val, list(dict.fromkeys(notes)), test)


def shared_notes(splits: Splits, group_by: str | None) -> Iterator[str]:
    """What a held-out split has in common with training, and so makes its scores too good."""
    trained = Footage(splits.train.stretches) if splits.val or splits.test else Footage()
    for name, part in (("validation", splits.val), ("test", splits.test)):
        if part is None:
            continue
        by_content = compress(part.recordings(), trained.shares_recording(part.stretches))
        shared = {"recording": sorted({*by_content, *_shared(splits.train.recordings(), part.recordings())})}
        if group_by:
            train_values = group_values(splits.train, group_by)
            if find_heading(group_by, part.other_columns):
                shared[group_by] = _shared(train_values, group_values(part, group_by))
            else:
                yield f"The {name} videos have no column {group_by}, so groups on both sides cannot be looked for."
        for kind, names in shared.items():
            if names:
                yield f"Training and {name} share the {kind} {some(names)}, so the {name} scores will be too good."


def split_names(source: Any, reading: Reading | None = None) -> tuple[str, ...]:
    """Those of "train", "val" and "test" that the source has, as folders, as lists or in a column."""
    names: set[str] = set()
    for part in each_source([source] if isinstance(source, str | os.PathLike) else source):
        folder_splits = find_splits(part) if isinstance(part, Path) else {}
        listings = read_source(part, reading or Reading(), (), None) if len(folder_splits) < 2 else ()
        names.update([split for listing in listings for split in listing.splits] or folder_splits)
    return tuple(name for name in ("train", "val", "test") if name in names)


def has_split_folders(source: Source) -> bool:
    """A prepared folder answers for the data that it was made from."""
    if not (isinstance(source, Path) and len(find_splits(source)) > 1):
        return False
    with suppress(UserError):
        return not (read_prepared(source) or Prepared()).from_tables
    return True


def _divide(index: VideoIndex, holdout: Holdout) -> tuple[VideoIndex, VideoIndex, list[str]]:
    chosen = held_out(index, holdout)
    train, val = index.select(~chosen), index.select(chosen)
    kept_together = f", keeping each {holdout.group_by} on one side" if holdout.group_by else ""
    notes = [*index.notes, f"{holdout.flag} holds out {val.count():,} of {index.count():,} videos{kept_together}."]
    if index.label_kind in ("class", "events"):
        for side, part in (("training", train), ("held-out", val)):
            labels = np.setdiff1d(index.labels[index.labelled], part.labels)
            if absent := [index.classes[label] for label in labels if index.classes[label] != UNANNOTATED]:
                notes.append(f"No {side} video is of the class {some(absent)}. It has too few recordings or groups.")
    return train, val, notes


def _shared(many: Iterable[str], few: Iterable[str]) -> list[str]:
    return sorted(set(few).intersection(many))
