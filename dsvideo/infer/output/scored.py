"""From a model's answers to the scores, the table and the picture of an evaluation."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.splits.groups import group_numbers, group_values
from dsvideo.infer.held_out import TestSet
from dsvideo.infer.output import tables
from dsvideo.infer.output.pictures import save_figure
from dsvideo.scores import Problem
from dsvideo.system import run_files as names
from dsvideo.system.outputs import Outputs

FORMAT_VERSION = 2
FILES = (names.PREDICTIONS, names.EVALUATION, names.CONFUSION)
_KEPT_MISTAKES = 12
_KEPT_EXAMPLES = 20
_MOST_GROUPS = 1000  # More groups get no scores of their own.


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, Any]  # What evaluation.json holds.
    examples: list[str]  # The first few answers, in words.
    files: list[str]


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
        summary = {
            **self._summary(),
            "trained_on": self._test_set.trained_on,
            "caveats": self._test_set.caveats,
            "unreadable": len(unreadable),
            **facts,
            "output_dir": str(folder),
            "format_version": FORMAT_VERSION,
        }
        self._write_table(outputs, folder / names.PREDICTIONS, unreadable)
        outputs.write_text(folder / names.EVALUATION, json.dumps(summary, indent=2) + "\n")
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
        group_by, folds = self._test_set.group_by, self._test_set.folds
        if folds is not None:
            parts = folds[self._labelled_places]
            summary["folds"] = [{"fold": int(fold), **self._headline(parts == fold)} for fold in np.unique(parts)]
        if (group_by or folds is not None) and summary["groups"] <= _MOST_GROUPS:
            titles = list(group_values(self._index, group_by) if group_by else self._index.recordings())
            numbers, firsts = np.unique(groups, return_index=True)
            summary["group_by"] = group_by
            summary["per_group"] = [
                {"group": titles[self._labelled_places[first]], **self._headline(groups == number)}
                for number, first in zip(numbers, firsts, strict=True)
            ]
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
        seen = self._test_set.seen
        marks = {"trained_on": seen.astype(int) if seen.any() else None, "fold": self._test_set.folds}
        marked = {heading: values for heading, values in marks.items() if values is not None}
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
