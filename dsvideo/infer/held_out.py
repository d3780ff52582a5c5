"""Finds the videos to score. By default they are those that the run which made the weights did not train on."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dsvideo.data.sources.groups import group_numbers
from dsvideo.data.sources.index import VideoIndex
from dsvideo.data.sources.read import read_index
from dsvideo.data.sources.segments import cut_into_segments
from dsvideo.data.sources.splits import Holdout, read_splits
from dsvideo.errors import UserError
from dsvideo.infer.options import EvaluateOptions
from dsvideo.runs import names
from dsvideo.settings.architecture import Architecture
from dsvideo.settings.load import migrate
from dsvideo.settings.reading import Reading
from dsvideo.settings.yaml_file import read_yaml
from dsvideo.system.text import read_small_text
from dsvideo.tasks.finetune.scores import PROBLEMS

_ROWS_ENDING = "rows given in Python>"  # A run stores this in place of a table that has no file.


class Training(BaseModel):
    """What a run's config.yaml says about its data. For weights from elsewhere, everything is empty."""

    data_path: list[Any] = []
    val_path: list[Any] = []
    data_root: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    val_share: float | None = None
    fold: str | None = None
    group_by: str | None = None
    segment_seconds: float | None = None
    resolved: dict[str, Any] = {}

    @classmethod
    def of(cls, weights: Path) -> "Training":
        in_checkpoint = weights.parent.parent.name == names.CHECKPOINTS
        path = (weights.parents[2] if in_checkpoint else weights.parent) / names.CONFIG
        if not path.is_file() or "format_version" not in read_small_text(path):  # It may be another program's.
            return cls()
        config = read_yaml(path)
        try:
            training = cls.model_validate(migrate(config, path) if isinstance(config, dict) else {})
        except ValidationError as error:
            raise UserError(f"{path} is damaged at {error.errors()[0]['loc'][0]}. Restore it, or move it.") from None
        training.data_path = [training._located(source) for source in training.data_path]
        training.val_path = [training._located(source) for source in training.val_path]
        training.data_root = training._located(training.data_root)
        return training

    def _located(self, path: Any) -> Any:
        """A relative path starts from the folder in which the run was started, unless the data has left it."""
        if not isinstance(path, str):
            return path
        from_there = os.path.join(str(self.resolved.get("working_folder", "")), path)  # noqa: PTH118
        return from_there if os.path.exists(from_there) else path  # noqa: PTH110

    def used(self, index: VideoIndex) -> bool:
        """Whether these are the training videos, wherever they lie now."""
        identity = self.resolved.get("identity")
        return isinstance(identity, dict) and index.fingerprint in str(identity.get("data_path"))

    def names(self, sources: list[Any]) -> bool:
        """Whether `sources` are the paths that training was given."""
        if not all(isinstance(source, str) for source in [*sources, *self.data_path]):
            return False
        return list(map(_real_path, sources)) == list(map(_real_path, self.data_path))


def find_test_set(options: EvaluateOptions, weights: Path, architecture: Architecture) -> tuple[VideoIndex, str | None]:
    """The videos, and the column that marks related ones. A flag overrules what the run was trained with."""
    training = Training.of(weights)
    sources = list(options.data_path) or training.val_path or training.data_path
    if not sources or any(isinstance(source, str) and source.endswith(_ROWS_ENDING) for source in sources):
        raise UserError(f"{options.weights} does not name the files of its videos. Give --data_path.")
    is_runs_data = not options.data_path or training.names(sources)
    label_kind = PROBLEMS[architecture.problem_type].label_kind
    flagged = options.reading(label_kind)
    inherited = Reading(
        data_root=options.data_root or (training.data_root if is_runs_data else None),
        path_column=options.path_column or training.path_column,
        label_column=options.label_column or training.label_column,
        label_kind=label_kind,
    )
    try:
        index = _choose(sources, inherited, options, training, architecture.classes)
    except UserError:
        if is_runs_data or inherited == flagged:
            raise
        index = _choose(sources, flagged, options, training, architecture.classes)  # Other data has other headings.
    if training.segment_seconds:
        index = cut_into_segments(index, training.segment_seconds)
        index.notes.append(f"As in training, each {training.segment_seconds:g} s of a recording count as one video.")
    if training.used(index):
        index.notes.append("warning: The model was trained on these videos, so the scores say little about new ones.")
    return index, _group_column(index, options, training)


def _choose(
    sources: list[Any], reading: Reading, options: EvaluateOptions, training: Training, classes: tuple[str, ...]
) -> VideoIndex:
    if options.val_share or options.fold:
        holdout = Holdout(
            val_share=options.val_share, fold=options.fold, group_by=options.group_by or training.group_by
        )
        splits = read_splits(sources, reading, holdout, classes=classes)
        assert splits.val is not None
        splits.val.notes = splits.notes
        if training.names(sources) and not _is_runs_split(splits.train, training):
            splits.notes.append("warning: The run held out other videos, so it may have been trained on some of these.")
        return splits.val

    holdout = Holdout(val_share=training.val_share, fold=training.fold, group_by=training.group_by)
    if not holdout.flag:
        return _read_named(sources, reading, classes)
    if options.val_share == 0:
        index = _read_named(sources, reading, classes)
        if training.names(sources):
            index.notes.append("warning: The model was trained on most of these videos.")
        return index
    held_out = _held_out_again(sources, reading, holdout, training, classes)
    if held_out is not None:
        return held_out
    index = _read_named(sources, reading, classes)
    index.notes.append(f"These are not the videos that the run divided with {holdout.flag}, so none is left out.")
    return index


def _held_out_again(
    sources: list[Any], reading: Reading, holdout: Holdout, training: Training, classes: tuple[str, ...]
) -> VideoIndex | None:
    """The videos that training held out, or None if `sources` are other data."""
    same_paths = training.names(sources)
    try:
        splits = read_splits(sources, reading, holdout, classes=classes)
    except UserError:
        if same_paths:
            raise
        return None
    if not _is_runs_split(splits.train, training):
        if not same_paths:
            return None
        splits.notes.append("warning: The data has changed since the run, so it may have trained on some of these.")
    assert splits.val is not None
    splits.val.notes = splits.notes
    return splits.val


def _is_runs_split(train: VideoIndex, training: Training) -> bool:
    if training.segment_seconds:
        train = cut_into_segments(train, training.segment_seconds)
    return training.used(train)


def _read_named(sources: list[Any], reading: Reading, classes: tuple[str, ...]) -> VideoIndex:
    """Weights that only number their classes take the data's names, if it has as many."""
    try:
        return read_index(sources, reading, classes=classes, split="test")
    except UserError:
        if not all(name.isdecimal() for name in classes):
            raise
        index = read_index(sources, reading, split="test")
        if len(index.classes) != len(classes) or all(name.isdecimal() for name in index.classes):
            raise
    index.notes.append("The weights only number their classes, so they are taken to be the data's, in order.")
    return index


def _group_column(index: VideoIndex, options: EvaluateOptions, training: Training) -> str | None:
    column = options.group_by or training.group_by
    try:
        group_numbers(index, column)
    except UserError:
        if options.group_by:
            raise
        index.notes.append(f"The run's --group_by {column} does not fit these videos, so each recording is a group.")
        return None
    return column


def _real_path(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
