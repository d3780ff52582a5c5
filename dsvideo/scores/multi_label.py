"""Each video has any number of classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsvideo.scores.problem import Problem, Score, Scores, percent

THRESHOLD = 0.5  # One of several labels counts as present from this probability on.


class MultiLabel(Problem):
    """An answer holds the probability of every class."""

    headline = (Score("map", "mean average precision", "{:.2f}%", "constant_map", "one answer for all videos"),)
    class_columns = {"average_precision": "{:.1f}", "recall": "{:.1f}", "precision": "{:.1f}", "videos": "{:,}"}  # noqa: RUF012
    label_kind = "classes"

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        return expit(logits)

    def scores(self, truth: np.ndarray, answers: np.ndarray, class_count: int) -> Scores:
        """A class that no video has cannot be ranked, and is left out of the mean."""
        from sklearn.metrics import average_precision_score

        seen = np.flatnonzero(truth.any(axis=0))
        if not len(seen):
            return {"map": None, "constant_map": None}
        precisions = [average_precision_score(truth[:, number], answers[:, number]) for number in seen]
        return {"map": percent(np.mean(precisions)), "constant_map": percent(truth[:, seen].mean())}

    def per_class(self, truth: np.ndarray, answers: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
        from sklearn.metrics import average_precision_score, precision_score, recall_score

        has, present = truth.astype(bool), self.present(answers)
        return [
            {
                "class": classes[number],
                "videos": int(has[:, number].sum()),
                "average_precision": percent(average_precision_score(has[:, number], answers[:, number])),
                "precision": percent(precision_score(has[:, number], present[:, number], zero_division=0)),
                "recall": percent(recall_score(has[:, number], present[:, number])),
            }
            for number in np.flatnonzero(has.any(axis=0)).tolist()
        ]

    def errors(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        wrong = self.present(answers) != truth.astype(bool)
        return np.where(wrong, np.abs(answers - truth), 0).max(axis=1)

    def present(self, outputs: np.ndarray) -> np.ndarray:
        return outputs >= THRESHOLD

    def name_truth(self, truth: Any, classes: Sequence[str]) -> str:
        return ";".join(classes[number] for number in np.flatnonzero(truth).tolist())

    def name_answer(self, answer: np.ndarray, classes: Sequence[str]) -> str:
        present = np.flatnonzero(self.present(answer)).tolist()
        names = [f"{classes[number]} ({answer[number]:.1%})" for number in present]
        return ", ".join(names) or "no label"

    def headings(self, classes: Sequence[str]) -> list[str]:
        return ["prediction", "probability", "correct", *(f"probability_{name}" for name in classes)]

    def cells(self, truth: Any, answer: np.ndarray, classes: Sequence[str]) -> list[Any]:
        present = self.present(answer)
        correct = None if truth is None else int(np.array_equal(present, truth))
        return [self.name_truth(present, classes), None, correct, *(round(value, 6) for value in answer.tolist())]
