"""From a model's answers to the scores, the table and the picture of an evaluation."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.splits.groups import group_numbers
from dsvideo.infer.held_out import TestSet
from dsvideo.infer.output import tables
from dsvideo.infer.output.evaluation import Evaluation, fold_and_group_scores, write_summary
from dsvideo.infer.output.pictures import save_figure
from dsvideo.scores import PROBLEMS, Problem
from dsvideo.system import run_files as names
from dsvideo.system.outputs import Outputs

_KEPT_MISTAKES = 12
_KEPT_EXAMPLES = 20


class Scored:
    """The answers for the readable videos, set beside the labels of those that have one."""

    def __init__(self, problem: Problem, test_set: TestSet, places: np.ndarray, answers: np.ndarray) -> None:
        self._problem, self._test_set = problem, test_set
        self._index = index = test_set.index
        self._places, self._answers = np.array(places), answers
        has_label = index.labelled[self._places]
        self._labelled_places = self._places[has_label]
        self._labelled_answers = np.array(answers[has_label])
        self._truth = problem.truth(index, self._labelled_places)

    def write(self, outputs: Outputs, folder: Path, unreadable: dict[int, str], facts: dict[str, Any]) -> Evaluation:
        """`facts` say how the answers came about."""
        kind = next(name for name, problem in PROBLEMS.items() if problem is self._problem)
        summary = write_summary(outputs, folder, self._summary(), self._test_set, facts | {"problem_type": kind})
        self._write_table(outputs, folder / names.PREDICTIONS, unreadable)
        pictures = self._write_confusion(outputs, folder / names.CONFUSION)
        return Evaluation(summary, self._examples(), [names.PREDICTIONS, names.EVALUATION, *pictures])

    def _summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "videos": len(self._places),
            "labelled": len(self._truth),
            "per_class": [],
            "mistakes": [],
        }
        if not len(self._truth):
            return summary
        problem, classes = self._problem, self._index.classes
        groups = group_numbers(self._index, self._test_set.group_by)[self._labelled_places]
        summary |= problem.scores(self._truth, self._labelled_answers, len(classes))
        summary |= problem.intervals(self._truth, self._labelled_answers, groups)
        summary["groups"] = len(np.unique(groups))
        summary["per_class"] = problem.per_class(self._truth, self._labelled_answers, classes)
        summary["mistakes"] = self._mistakes()
        summary |= fold_and_group_scores(self._test_set, self._labelled_places, groups, self._headline)
        return {key: value for key, value in summary.items() if value is not None}

    def _headline(self, chosen: np.ndarray) -> dict[str, Any]:
        """The score that people quote, on some of the labelled videos."""
        key = self._problem.headline[0].key
        scores = self._problem.scores(self._truth[chosen], self._labelled_answers[chosen], len(self._index.classes))
        return {"videos": int(chosen.sum()), key: scores.get(key)}

    def _examples(self) -> list[str]:
        firsts = zip(self._places[:_KEPT_EXAMPLES], self._answers, strict=False)
        return [
            f"{self._index[place].path}: {self._problem.name_answer(answer, self._index.classes)}"
            for place, answer in firsts
        ]

    def _write_table(self, outputs: Outputs, path: Path, unreadable: dict[int, str]) -> None:
        problem, index = self._problem, self._index
        answer_headings = problem.headings(index.classes)
        range_headings = tables.range_headings(index)
        headings = ["path", "label", *answer_headings[:3], "error", *answer_headings[3:], *range_headings]
        marked = self._test_set.marks
        headings += marked
        answers = dict(zip(self._places.tolist(), self._answers, strict=True))
        truths = dict(zip(np.flatnonzero(index.labelled).tolist(), problem.truth(index, index.labelled), strict=True))
        with tables.table(outputs, path, tables.with_unique(headings, index.other_columns, "list_")) as add_row:
            for place, video in enumerate(index):
                truth = truths.get(place)
                label = None if truth is None else problem.name_truth(truth, index.classes)
                cells = [None] * len(answer_headings)
                if place in answers:
                    cells = problem.cells(truth, answers[place], index.classes)
                bounds = map(tables.range_cells(video).get, range_headings)
                error = unreadable.get(place)
                more = [*bounds, *(values[place] for values in marked.values()), *index.other_cells(place)]
                add_row([video.path, label, *cells[:3], error, *cells[3:], *more])

    def _write_confusion(self, outputs: Outputs, path: Path) -> list[str]:
        """Returns the name of the picture, if there is one."""
        pairs = self._problem.confusions(self._truth, self._labelled_answers)
        if pairs is None or not len(pairs):
            return []
        from dsvideo.infer.output.confusion import draw_confusion  # matplotlib takes a while to import.

        with outputs.open(path) as file:
            save_figure(file, lambda: draw_confusion(pairs, self._index.classes, int(self._test_set.seen.sum())))
        return [path.name]

    def _mistakes(self) -> list[dict[str, Any]]:
        errors = self._problem.errors(self._truth, self._labelled_answers)
        worst = [row for row in np.argsort(-errors, kind="stable")[:_KEPT_MISTAKES] if errors[row] > 0]
        return [
            {
                **asdict(self._index[self._labelled_places[row]]),
                "label": self._problem.name_truth(self._truth[row], self._index.classes),
                "prediction": self._problem.name_answer(self._labelled_answers[row], self._index.classes),
            }
            for row in worst
        ]
