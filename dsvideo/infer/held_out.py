"""Finds the videos to score, and leaves out those that the model was trained on."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.content import UNREADABLE
from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.read import read_index
from dsvideo.data.segments import cut_into_segments
from dsvideo.data.splits.groups import group_numbers
from dsvideo.data.splits.read import Holdout, read_splits
from dsvideo.errors import UserError
from dsvideo.infer.options import EvaluateOptions
from dsvideo.runs.origins import Origins
from dsvideo.settings.reading import Reading, ReadingFlags
from dsvideo.settings.rows import GIVEN_IN_PYTHON
from dsvideo.system import run_files as names


@dataclass(frozen=True)
class TestSet:
    index: VideoIndex
    group_by: str | None  # the column that marks related videos
    trained_on: int  # how many rows overlap labelled training
    seen: np.ndarray  # which videos of `index` do. Only --val_share 0 leaves any in.
    caveats: list[str]  # what must stand beside the scores
    folds: np.ndarray | None = None  # each video's fold, if the answers are pooled

    @property
    def marks(self) -> dict[str, np.ndarray]:
        """Further columns of a table of answers."""
        marks = {"trained_on": self.seen.astype(int) if self.seen.any() else None, "fold": self.folds}
        return {heading: values for heading, values in marks.items() if values is not None}


def find_test_set(options: EvaluateOptions, origins: Origins) -> TestSet:
    if origins.config and _asks_for_a_split(options, origins) and (origins.config.val_share or origins.config.fold):
        raise UserError(
            f"{options.weights} held out other videos than that, and a split is never dealt again. "
            "Leave out --val_share and --fold to score those."
        )
    index = _held_out(options, origins) or _read(options, origins)
    seen = origins.provenance.trained_on(index)
    count, caveats = index.count(seen), []
    if count and options.val_share == 0:
        caveats.append(f"{count:,} of the scored videos were trained on, so the scores say little about new ones.")
    elif count == index.count(index.has_truth) > 0:
        was = "was" if origins.provenance.complete else "may have been"
        raise UserError(
            f"{options.weights} {was} trained on all {count:,} of these videos, so their scores would say nothing "
            "about new ones. Give other videos as --data_path, or train with --val_share 0.2. To score the training "
            "videos on purpose, give --val_share 0."
        )
    elif count:
        index, seen = index.select(~seen), seen[~seen]
        caveats.append(f"{count:,} videos overlap what was trained on, and are left out.")
    group_by = _group_column(index, options, origins)
    if index.has_truth.any():
        caveats += origins.provenance.caveats(index, group_by)
    return TestSet(index, group_by, count, seen, [*caveats, *filter(None, [origins.unfinished()])])


def _held_out(options: EvaluateOptions, origins: Origins) -> VideoIndex | None:
    """The videos that the run held out, unless the user asks for others or they have moved."""
    path, config = origins.folder / names.HELD_OUT, origins.config
    if not config or options.data_path or options.val_share == 0:
        return None
    if not origins.weights.provenance and (config.val_share or config.fold):
        if not (origins.splits and origins.splits.val):
            raise UserError(
                f"{options.weights} is from a version that kept no record of its split, and its data has changed or "
                "moved since. Give the data as it was, or videos that it has never seen, as --data_path."
            )
        return _in_segments(origins.splits.val, origins)
    if path.is_file() and not (options.label_column or options.data_root):
        with suppress(UserError):
            index = read_index([path], _reading(options, origins), classes=origins.weights.architecture.classes)
            if (index.stretches["key"] != UNREADABLE).any():
                index.notes = [_note_on_edits(path, [config.located(source) for source in config.data_path])]
                return index
    return None


def _note_on_edits(held_out: Path, sources: list[str]) -> str:
    note = "These are the videos that the run held out, with the labels that they had then."
    for source in filter(os.path.isfile, sources):
        if Path(source).stat().st_mtime > held_out.stat().st_mtime:
            return f"{note} To score {source} as it is now, give it as --data_path."
    return note


def _asks_for_a_split(options: EvaluateOptions, origins: Origins) -> bool:
    """Flags that repeat the run's own ask for nothing new."""
    runs_own = origins.config and (origins.config.val_share, origins.config.fold)
    return bool(options.val_share or options.fold) and (options.val_share, options.fold) != runs_own


def _read(options: EvaluateOptions, origins: Origins) -> VideoIndex:
    config = origins.config
    sources: list[Any] = list(options.data_path)
    if config and not sources:
        wants_training_data = options.val_share is not None or options.fold
        sources = list(
            map(config.located, config.data_path if wants_training_data else config.val_path or config.data_path)
        )
    if not sources or any(str(source).endswith(GIVEN_IN_PYTHON) for source in sources if isinstance(source, str)):
        raise UserError(f"{options.weights} does not name the files of its videos. Give --data_path.")
    try:
        index = _choose(sources, _reading(options, origins), options, origins)
    except UserError:
        if not (config and options.data_path and config.reading_flags):
            raise
        index = _choose(
            sources, options.reading(origins.label_kind), options, origins
        )  # Other data has other headings.
    return _in_segments(index, origins)


def _in_segments(index: VideoIndex, origins: Origins) -> VideoIndex:
    if seconds := origins.config and origins.config.segment_seconds:
        index = cut_into_segments(index, seconds)
        index.notes.append(f"As in training, each {seconds:g} s of a recording count as one video.")
    return index


def _reading(options: EvaluateOptions, origins: Origins) -> Reading:
    """The run's way of reading, where no flag overrules it."""
    inherited = origins.config.reading_flags if origins.config else {}
    given = options.model_dump(include=set(ReadingFlags.model_fields), exclude_unset=True)
    return Reading(**inherited | given, label_kind=origins.label_kind)


def _choose(sources: list[Any], reading: Reading, options: EvaluateOptions, origins: Origins) -> VideoIndex:
    """The test split of `sources`, or else their validation split, or else all."""
    classes, knows_training = origins.weights.architecture.classes, origins.provenance.labelled
    if _asks_for_a_split(options, origins) and not knows_training:
        # Without a record, the flags that training had are the only way to its held-out videos.
        holdout = Holdout(
            (), options.val_share, options.fold, options.group_by, by_content=not origins.weights.stored.architecture
        )
        held_out = read_splits(sources, reading, holdout, classes=classes).val
        assert held_out is not None
        return held_out
    split = None if options.val_share == 0 and not options.data_path else "test"
    try:
        return read_index(sources, reading, classes=classes, split=split)
    except UserError:
        # Weights that only number their classes take the data's names, if it has as many.
        if not all(name.isdecimal() for name in classes):
            raise
        index = read_index(sources, reading, split=split)
        if len(index.classes) != len(classes) or all(name.isdecimal() for name in index.classes):
            raise
    index.notes.append("The weights only number their classes, so they are taken to be the data's, in order.")
    return index


def _group_column(index: VideoIndex, options: EvaluateOptions, origins: Origins) -> str | None:
    column = options.group_by or (origins.config.group_by if origins.config else None)
    try:
        group_numbers(index, column)
    except UserError:
        if options.group_by:
            raise
        index.notes.append(f"The run's --group_by {column} does not fit these videos, so each recording is a group.")
        return None
    return column
