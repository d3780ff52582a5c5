"""Each video has one or more numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsvideo.scores.problem import Problem, Score, Scores, rounded
from dsvideo.settings.units import show_number


class Regression(Problem):
    """The "classes" name the numbers. Truth and answers are in the labels' own units."""

    headline = (
        Score("mae", "mean absolute error", "{:.4g}", "median_mae", "always guessing the median", False),
        Score("r2", "R²", "{:.3f}", 0.0, "always guessing the mean"),
        Score("spearman", "Spearman's correlation", "{:.3f}", 0.0, "chance"),
    )
    class_columns = {"r2": "{:.3f}", "spearman": "{:.3f}", "mae": "{:.4g}", "median_mae": "{:.4g}"}  # noqa: RUF012
    label_kind = "numbers"
    gives_probabilities = False

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def scores(self, truth: np.ndarray, answers: np.ndarray, class_count: int) -> Scores:
        """Each score is the mean over the numbers."""
        rows = self.per_class(truth, answers, [""] * class_count)
        scores: Scores = {}
        for key in self.class_columns:
            values = [row[key] for row in rows if row[key] is not None]
            scores[key] = rounded(np.mean(values)) if values else None
        return scores

    def per_class(self, truth: np.ndarray, answers: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
        from scipy.stats import spearmanr
        from sklearn.metrics import mean_absolute_error, r2_score

        rows = []
        for name, true, predicted in zip(classes, truth.T.astype(float), answers.T.astype(float), strict=True):
            row: dict[str, Any] = {"class": name, "videos": len(true), "r2": None, "spearman": None}
            row["mae"] = rounded(mean_absolute_error(true, predicted))
            row["median_mae"] = rounded(mean_absolute_error(true, np.full_like(true, np.median(true))))
            if np.ptp(true):  # Neither score means anything if all the labels are equal.
                row["r2"] = rounded(r2_score(true, predicted))
                row["spearman"] = rounded(spearmanr(true, predicted).statistic) if np.ptp(predicted) else 0.0
            rows.append(row)
        return rows

    def errors(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        spread = truth.std(axis=0)
        return (np.abs(answers - truth) / np.where(spread > 0, spread, 1)).mean(axis=1)

    def present(self, outputs: np.ndarray) -> np.ndarray:
        return np.zeros(outputs.shape, bool)

    def written(self, output: float) -> float:
        return float(f"{output:.13g}")  # Times since 1970 need their milliseconds.

    def name_truth(self, truth: Any, classes: Sequence[str]) -> str:
        return ";".join(f"{value:.15g}" for value in truth)

    def name_answer(self, answer: np.ndarray, classes: Sequence[str]) -> str:
        return ", ".join(f"{name} {show_number(value)}" for name, value in zip(classes, answer, strict=True))

    def headings(self, classes: Sequence[str]) -> list[str]:
        each = [f"prediction_{name}" for name in classes] if len(classes) > 1 else []
        return ["prediction", "probability", "correct", *each]

    def cells(self, truth: Any, answer: np.ndarray, classes: Sequence[str]) -> list[Any]:
        values = [self.written(value) for value in answer]
        return [None, None, None, *values] if len(values) > 1 else [values[0], None, None]
