"""From a timeline beside its annotation to the files of an evaluation."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.recordings import event_classes
from dsvideo.data.splits.groups import group_numbers
from dsvideo.errors import UserError
from dsvideo.infer.held_out import TestSet
from dsvideo.infer.output import tables
from dsvideo.infer.output.evaluation import Evaluation, fold_and_group_scores, write_summary
from dsvideo.scores.problem import rounded
from dsvideo.scores.timeline import Compared, Scorer
from dsvideo.system import run_files as names
from dsvideo.system.outputs import Outputs


def write_comparison(
    compared: Compared, test_set: TestSet, outputs: Outputs, folder: Path, facts: dict[str, Any]
) -> Evaluation:
    """`facts` say how the timeline came about."""
    index, classes = test_set.index, event_classes(test_set.index)
    if not len(compared.rows):
        raise UserError("No time of these recordings is annotated, so there is nothing to score. Use dsvideo predict.")
    groups, scorer = group_numbers(index, test_set.group_by)[compared.rows], Scorer(compared)
    changes = [0, *np.flatnonzero(np.diff(compared.rows)) + 1, len(compared.rows)]
    recordings = [compared.part(slice(first, stop)) for first, stop in pairwise(changes)]

    def headline(chosen: np.ndarray) -> dict[str, Any]:
        part = compared.part(chosen)
        return {"videos": len(np.unique(part.rows)), **_known(Scorer(part).scores())}

    summary = {
        "videos": len(recordings),
        "labelled": len(recordings),
        "seconds": round(compared.seconds.sum(), 3),
        **_known(scorer.scores()),
        **scorer.intervals(groups),
        "groups": len(np.unique(groups)),
        "per_class": [{"class": name, **_of_class(compared, recordings, n)} for n, name in enumerate(classes)],
        **fold_and_group_scores(test_set, compared.rows, groups, headline),
        "per_recording": [{"path": index[one.rows[0]].path, **_of_recording(one, classes)} for one in recordings],
    }
    _write_table(compared, test_set, outputs, folder / names.PREDICTIONS)
    summary = write_summary(outputs, folder, summary, test_set, facts | {"problem_type": "timeline"})
    return Evaluation(summary, [], [names.PREDICTIONS, names.EVALUATION])


def _of_class(compared: Compared, recordings: list[Compared], number: int) -> dict[str, Any]:
    true = np.array([one.seconds @ one.truth[:, number] for one in recordings])
    errors = np.array([one.seconds @ one.present[:, number] for one in recordings]) - true
    times = {
        "seconds": true.sum(),
        "predicted_seconds": true.sum() + errors.sum(),
        "error_seconds": errors.sum(),
        "mean_error_seconds": np.abs(errors).mean(),  # of one recording's total, in either direction
    }
    scores = _known(Scorer(compared.of_class(number)).scores())
    return {"videos": int((true > 0).sum()), **scores, **{key: round(time, 3) for key, time in times.items()}}


def _of_recording(one: Compared, classes: tuple[str, ...]) -> dict[str, Any]:
    def ranges(marks: np.ndarray) -> list[list[float]]:
        return [[one.starts[first], one.ends[last]] for first, last in one.bouts(marks)]

    def by_class(marks: np.ndarray) -> dict[str, list[list[float]]]:
        return {name: ranges(column) for name, column in zip(classes, marks.T, strict=True) if column.any()}

    return {
        **_known(Scorer(one).scores()),
        "scored": ranges(np.ones(len(one.rows), bool)),
        "annotated": by_class(one.truth),
        "predicted": by_class(one.present),
    }


def _write_table(compared: Compared, test_set: TestSet, outputs: Outputs, path: Path) -> None:
    classes, marks = np.array(event_classes(test_set.index)), test_set.marks
    headings = tables.with_unique(["path", "start", "end", "label", "prediction", *marks], classes.tolist(), "class_")
    with tables.table(outputs, path, headings) as add_row:
        for row, start, end, truth, present, probabilities in zip(*compared, strict=True):
            labels = ("; ".join(classes[chosen]) for chosen in (truth, present))
            marked = (values[row] for values in marks.values())
            add_row([test_set.index[row].path, start, end, *labels, *marked, *map(rounded, probabilities)])


def _known(scores: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in scores.items() if value is not None}
