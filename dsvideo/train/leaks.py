"""Keeping what a run learns from out of what it is scored on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsvideo.data.provenance import Provenance
from dsvideo.data.splits.read import Splits, shared_notes
from dsvideo.distributed.world import World
from dsvideo.errors import UserError
from dsvideo.runs.records import Record
from dsvideo.settings.load import Settings
from dsvideo.tasks.datasets import Datasets
from dsvideo.train.resume import began_before_0_3


class Screened(NamedTuple):
    data: Datasets
    provenance: Provenance  # of the weights to come. Only rank 0, which writes them, has the true one.
    caveats: list[str]


def screen(data: Datasets, settings: Settings, earlier: Provenance, start: Record | None, world: World) -> Screened:
    """Leaves out the validation videos that this run, or the weights that it starts from, saw with a label."""
    recipe, provenance = settings.recipe, earlier

    def on_first_rank() -> tuple[list[int], list[str], list[str]]:
        nonlocal provenance
        provenance = earlier.after(data.train, recipe.uses_labels, recipe.group_by)
        notes = list(shared_notes(Splits(data.train, data.val, [], data.test), recipe.group_by))
        if data.probe and (count := earlier.trained_on(data.probe).sum()):
            notes.append(f"The probe will look too good: the given weights learnt {count:,} of its videos' labels.")
        if not recipe.uses_labels:
            return [], notes, []
        if data.test and (count := data.test.count(provenance.trained_on(data.test))):
            notes.append(f"{count:,} test videos are trained on, so dsvideo evaluate will leave them out.")
        if recipe.folds and not start:
            seen = earlier.trained_on(data.train)
            _refuse(seen, seen, settings)
        if not data.val:
            return [], notes, []
        seen = provenance.trained_on(data.val)
        if not began_before_0_3(start):  # Such a run must go on, even if no video is left.
            _refuse(seen, earlier.trained_on(data.val), settings)
        if seen.any():
            example = data.val[int(seen.argmax())].path
            notes.append(
                f'Validation leaves out {data.val.count(seen):,} videos that are trained on, such as "{example}".'
            )
        return np.flatnonzero(seen).tolist(), notes, provenance.caveats(data.val.select(~seen), recipe.group_by)

    seen, notes, caveats = world.from_first(on_first_rank)
    if data.val and seen:
        data = replace(data, val=data.val.select(np.setdiff1d(np.arange(len(data.val)), seen)) or None)
    return Screened(replace(data, notes=[*data.notes, *notes, *caveats]), provenance, caveats)


def _refuse(seen: np.ndarray, seen_earlier: np.ndarray, settings: Settings) -> None:
    """A fold needs all of its videos, and any other validation at least one."""
    if seen_earlier.any() and (seen.all() or settings.recipe.fold or settings.recipe.folds):
        raise UserError(
            f"{settings.options.finetune or 'The model'} was trained on {seen_earlier.sum():,} of the {len(seen):,} "
            "videos that this run holds out, so its scores would be too good. Start from weights that have not seen "
            "their labels, or hold out other videos."
        )
    if seen.all():
        raise UserError(
            "Every validation video is also trained on, so its scores would be too good. "
            "Give other videos as --val_path, or hold some out with --val_share 0.2."
        )
