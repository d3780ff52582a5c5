"""The scores of a run with folds: every video, answered by the model that had not seen it."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.lists.read import read_index
from dsvideo.errors import UserError
from dsvideo.infer.held_out import TestSet
from dsvideo.infer.output.compared import write_comparison
from dsvideo.infer.output.evaluation import Evaluation
from dsvideo.infer.output.scored import Scored
from dsvideo.parts import Architecture
from dsvideo.parts.timeline import TimelineHead
from dsvideo.runs import answers
from dsvideo.runs.config import Config, read_config
from dsvideo.runs.records import Damaged
from dsvideo.scores import problem_of
from dsvideo.scores.timeline import Compared
from dsvideo.settings.reading import Reading
from dsvideo.system import run_files as names
from dsvideo.system.outputs import Outputs

_PROBLEM = re.compile(r'"(?P<path>.*)" is unreadable: (?P<reason>.*)', re.DOTALL)


def pool_folds(
    run: Path, config: Config, outputs: Outputs, folder: Path, group_by: str | None = None, data_root: str | None = None
) -> Evaluation:
    """Writes the evaluation into `folder`. It needs no weights, and the videos only to tell copies from each other."""
    architecture = Architecture.from_stored(config.resolved.identity["architecture"])
    folds = [names.fold(run, number + 1) for number in range(config.folds or 0)]
    try:
        records, given = zip(*map(answers.read, folds), strict=True)
    except Damaged as error:
        raise UserError(f"{error} Run the training command again, which scores that fold anew.") from None

    recorded_fps = config.reading_flags.get("recorded_fps")
    reading = Reading(data_root=data_root, recorded_fps=recorded_fps, label_kind=architecture.head.label_kind)
    index = read_index([fold / names.HELD_OUT for fold in folds], reading, classes=architecture.classes)
    sizes = [record["videos"] for record in records]
    starts = np.cumsum(sizes) - sizes
    columns = {key: np.concatenate([part[key].numpy() for part in given]) for key in given[0]}
    columns["rows"] += np.repeat(starts, [len(part["rows"]) for part in given])
    caveats = [caveat for fold, record in zip(folds, records, strict=True) for caveat in _caveats(fold, record["step"])]
    numbers = np.repeat(np.arange(len(folds)) + 1, sizes)
    test_set = TestSet(index, group_by or config.group_by, 0, np.zeros(len(index), bool), caveats, numbers)
    problems = [_PROBLEM.fullmatch(problem) for record in records for problem in record["problems"]]
    facts: dict[str, Any] = {
        "problems": [problem.groupdict() for problem in problems if problem],
        "precision": config.resolved.plan.precision,
        "weights": str(run),
    }
    if isinstance(architecture.head, TimelineHead):
        return write_comparison(Compared(**columns), test_set, outputs, folder, facts)
    facts["test_num_segment"], facts["test_num_crop"] = architecture.clip.views
    missing = np.setdiff1d(np.arange(len(index)), columns["rows"]).tolist()
    unreadable = dict(zip(missing, (problem["reason"] for problem in facts["problems"]), strict=False))
    scored = Scored(problem_of(architecture.head), test_set, columns["rows"], columns["answers"])
    return scored.write(outputs, folder, unreadable, facts)


def _caveats(fold: Path, step: int) -> list[str]:
    config = read_config(fold)
    if not config:
        return []
    updates = config.resolved.plan.updates
    unfinished = [f"It answered after {step:,} of its {updates:,} updates."] * (step < updates)
    return [f"Fold {fold.name}: {caveat}" for caveat in (*config.resolved.caveats, *unfinished)]
