"""The training and the held-out videos of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dsvideo.data.index import VideoIndex
from dsvideo.data.segments import cut_into_segments, long_files_note
from dsvideo.data.splits.read import Holdout, read_splits
from dsvideo.settings.fields import Options, Recipe

_LENGTH_WORKERS = 2  # processes on each rank that look up how long the recordings are


@dataclass(frozen=True)
class Datasets:
    train: VideoIndex
    val: VideoIndex | None
    notes: Sequence[str] = ()
    probe: VideoIndex | None = None  # labelled videos by which a task without labels watches its progress
    test: VideoIndex | None = None


def read_datasets(
    recipe: Recipe,
    options: Options,
    classes: Sequence[str] | None = None,
    same_classes: bool = True,
    by_content: bool = True,
) -> Datasets:
    """Recordings are cut into segments after the split, so that all of a recording stays on one side."""
    reading = options.reading(recipe.label_kind).needing_labels(recipe.uses_labels)
    holdout = Holdout(options.val_path, recipe.val_share, recipe.fold, recipe.group_by, by_content, bool(recipe.folds))
    if recipe.folds:  # Whatever a fold would refuse is refused now.
        read_splits(options.data_path, reading, replace(holdout, fold=f"1/{recipe.folds}"), classes=classes)
    splits = read_splits(options.data_path, reading, holdout, classes=classes, same_classes=same_classes)
    train, val, test, notes = splits.train, splits.val, splits.test, list(splits.notes)
    train.require_clock(always=bool(recipe.fps))
    if recipe.label_kind == "events":  # The rows describe whole recordings, and are not what training draws.
        return Datasets(train, val, notes, test=test)
    if repeated := train.duplicates():
        notes.append(f"Duplicate lines: {repeated:,}. Those videos are drawn more often; `dsvideo check` lists them.")
    if recipe.segment_seconds:
        workers = _LENGTH_WORKERS if options.num_workers is None else options.num_workers
        train = cut_into_segments(train, recipe.segment_seconds, workers)
        val = val and cut_into_segments(val, recipe.segment_seconds, workers)
        test = test and cut_into_segments(test, recipe.segment_seconds, workers)
    elif long_files := long_files_note(train):
        notes.append(long_files)
    return Datasets(train, val, list(dict.fromkeys(notes)), test=test)
