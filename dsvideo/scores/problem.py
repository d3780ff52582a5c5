"""What every problem type offers: its answers, its scores and how to show them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsvideo.data.index import VideoIndex
from dsvideo.settings.reading import LabelKind

Scores = dict[str, float | None]  # None stands for a score that these videos cannot give.


@dataclass(frozen=True)
class Score:
    """How to read and show one of a problem's scores."""

    key: str
    title: str
    form: str  # A format string for the value.
    baseline: str | float  # The key of the baseline, or its value if that never changes.
    guess: str  # The model that gets the baseline.
    higher_is_better: bool = True

    def baseline_in(self, scores: Mapping[str, Any]) -> float | None:
        return scores.get(self.baseline) if isinstance(self.baseline, str) else self.baseline

    def beats_baseline(self, scores: Mapping[str, Any]) -> bool:
        value, baseline = scores[self.key], self.baseline_in(scores)
        if baseline is None:
            return True
        return value > baseline if self.higher_is_better else value < baseline


class Scoring:
    """Which scores a kind of model has, and how they are shown."""

    headline: tuple[Score, ...]  # The first is the one that people quote.
    class_columns: Mapping[str, str]  # The keys of `per_class` that are worth showing, with their format strings.
    gives_probabilities = True
    unit = "videos"

    def written(self, output: float) -> float:
        """An output with the digits that a file keeps of it."""
        return rounded(output)

    def shown(self, scores: Mapping[str, Any]) -> list[Score]:
        """Those of `headline` that have a value."""
        return [score for score in self.headline if scores.get(score.key) is not None]

    def hardest(self, rows: Sequence[Mapping[str, Any]], count: int) -> list[Mapping[str, Any]]:
        """The rows of `per_class` that score lowest in the first of `class_columns`."""
        key = next(iter(self.class_columns))
        return sorted(rows, key=lambda row: row.get(key) or 0)[:count]

    def class_cells(self, row: Mapping[str, Any]) -> list[str]:
        """A row of `per_class` as text, under `class_columns`."""
        return ["" if row.get(key) is None else form.format(row[key]) for key, form in self.class_columns.items()]

    def describe(self, scores: Mapping[str, Any]) -> list[str]:
        """Each score in words, with its interval if it has one, and its baseline."""
        lines = []
        for score in self.shown(scores):
            remarks = []
            if interval := scores.get(f"{score.key}_interval"):
                remarks.append("95% interval " + " to ".join(map(score.form.format, interval)))
            if (baseline := score.baseline_in(scores)) is not None:
                remarks.append(f"{score.guess} gets {score.form.format(baseline)}")
            line = f"{score.title} {score.form.format(scores[score.key])}"
            lines.append(f"{line} ({'; '.join(remarks)})" if remarks else line)
        return lines


class Problem(Scoring, ABC):
    """`truth` has one entry for each video: a class number, a 0/1 row with a column per class, or a row of numbers."""

    label_kind: LabelKind  # How a list's labels are read.

    def truth(self, index: VideoIndex, places: int | np.ndarray) -> np.ndarray:
        return index.targets(places)

    @abstractmethod
    def outputs(self, logits: np.ndarray) -> np.ndarray:
        """The probability of each class, or the value of each number. The shape stays (clips, classes)."""

    def condense(self, outputs: np.ndarray) -> np.ndarray:
        """The answers: the part of each row of `outputs` that the scores need."""
        return outputs

    @abstractmethod
    def scores(self, truth: np.ndarray, answers: np.ndarray, class_count: int) -> Scores:
        """The scores of one or more labelled videos, and their baselines."""

    @abstractmethod
    def per_class(self, truth: np.ndarray, answers: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
        """A row of scores for each class that has videos."""

    def intervals(self, truth: np.ndarray, answers: np.ndarray, groups: np.ndarray) -> dict[str, list[float] | None]:
        """95% intervals of scores, under `<key>_interval`. Videos with the same number in `groups` are related."""
        return {}

    def confusions(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray | None:
        """Each video's true and predicted class, if this problem has a confusion matrix."""
        return None

    @abstractmethod
    def errors(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """How badly wrong each answer is, or 0 if it is right."""

    @abstractmethod
    def present(self, outputs: np.ndarray) -> np.ndarray:
        """Which classes the model sees in each clip, as booleans in the shape of `outputs`."""

    @abstractmethod
    def name_truth(self, truth: Any, classes: Sequence[str]) -> str:
        """One video's label in words."""

    @abstractmethod
    def name_answer(self, answer: np.ndarray, classes: Sequence[str]) -> str:
        """One video's answer in words."""

    @abstractmethod
    def headings(self, classes: Sequence[str]) -> list[str]:
        """The columns of a table of answers. The first three are always prediction, probability and correct."""

    @abstractmethod
    def cells(self, truth: Any, answer: np.ndarray, classes: Sequence[str]) -> list[Any]:
        """One video's cells under `headings`. `truth` is None for a video without a label."""


def percent(share: float) -> float:
    return round(100 * float(share), 4)


def rounded(value: float) -> float:
    """To the seven digits that fp32 holds."""
    return float(f"{value:.7g}")
