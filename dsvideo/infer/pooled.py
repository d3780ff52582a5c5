"""The scores of a run with folds: every video, answered by the model that had not seen it."""

from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.lists.read import read_index
from dsvideo.errors import UserError
from dsvideo.infer.held_out import TestSet
from dsvideo.infer.output.scored import Evaluation, Scored
from dsvideo.parts import Architecture
from dsvideo.runs import answers
from dsvideo.runs.config import Config, read_config
from dsvideo.runs.records import Damaged
from dsvideo.scores import problem_of
from dsvideo.settings.reading import Reading
from dsvideo.system import run_files as names
from dsvideo.system.outputs import Outputs


def pool_folds(run: Path, config: Config, outputs: Outputs, folder: Path, group_by: str | None = None) -> Evaluation:
    """Writes the evaluation into `folder`. It needs neither the videos nor the weights."""
    architecture = Architecture.from_stored(config.resolved.identity["architecture"])
    folds = [names.fold(run, number + 1) for number in range(config.folds or 0)]
    try:
        records, given = zip(*map(answers.read, folds), strict=True)
    except Damaged as error:
        raise UserError(f"{error} Run the training command again, which scores that fold anew.") from None

    reading = Reading(recorded_fps=config.reading_flags.get("recorded_fps"), label_kind=architecture.head.label_kind)
    index = read_index([fold / names.HELD_OUT for fold in folds], reading, classes=architecture.classes)
    sizes = [record["videos"] for record in records]
    starts = np.cumsum(sizes) - sizes
    places = np.concatenate([start + part["rows"].numpy() for start, part in zip(starts, given, strict=True)])
    caveats = [f"Fold {fold.name}: {caveat}" for fold in folds for caveat in _caveats(fold)]
    test_set = TestSet(
        index,
        group_by or config.group_by,
        0,
        np.zeros(len(index), bool),
        caveats,
        np.repeat(range(len(folds)), sizes) + 1,
    )
    scored = Scored(
        problem_of(architecture.head), test_set, places, np.concatenate([part["answers"] for part in given])
    )
    missing = np.setdiff1d(np.arange(len(index)), places).tolist()
    reasons = (problem.partition(" is unreadable: ")[2] for record in records for problem in record["problems"])
    unreadable = dict(zip(missing, reasons, strict=False))
    facts: dict[str, Any] = {
        "problems": [{"path": index[place].path, "reason": reason} for place, reason in unreadable.items()],
        "problem_type": architecture.settings["problem_type"],
        **dict(zip(("test_num_segment", "test_num_crop"), architecture.clip.views, strict=True)),
        "precision": config.resolved.plan.precision,
        "weights": str(run),
    }
    return scored.write(outputs, folder, unreadable, facts)


def _caveats(fold: Path) -> list[str]:
    config = read_config(fold)
    return config.resolved.caveats if config else []
