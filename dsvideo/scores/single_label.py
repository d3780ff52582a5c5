"""Each video has one class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsvideo.data.index import VideoIndex
from dsvideo.scores.interval import accuracy_interval
from dsvideo.scores.problem import Problem, Score, Scores, percent, rounded

RANKED = 5  # A single-label answer keeps this many of the likeliest classes.


class SingleLabel(Problem):
    """An answer holds the numbers of the likeliest classes, then their probabilities."""

    headline = (
        Score("top1", "top-1", "{:.2f}%", "majority_top1", "always guessing the largest class"),
        Score("top5", "top-5", "{:.2f}%", "majority_top5", "always guessing the five largest"),
        Score("balanced_accuracy", "balanced accuracy", "{:.2f}%", "majority_balanced_accuracy", "guessing one class"),
        Score("macro_f1", "macro F1", "{:.2f}%", "majority_macro_f1", "always guessing the largest class"),
        Score("auc", "AUC", "{:.3f}", 0.5, "chance"),
    )
    class_columns = {"recall": "{:.1f}", "precision": "{:.1f}", "videos": "{:,}"}  # noqa: RUF012
    label_kind = "class"

    def truth(self, index: VideoIndex, places: int | np.ndarray) -> np.ndarray:
        return index.labels[places]

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return softmax(logits, axis=-1)

    def condense(self, outputs: np.ndarray) -> np.ndarray:
        likeliest = np.argsort(-outputs, axis=-1, kind="stable")[..., :RANKED]
        probabilities = np.take_along_axis(outputs, likeliest, axis=-1)
        return np.concatenate([likeliest, probabilities], axis=-1, dtype=np.float32)

    def scores(self, truth: np.ndarray, answers: np.ndarray, class_count: int) -> Scores:
        from sklearn.metrics import accuracy_score, f1_score, recall_score, roc_auc_score

        ranked, probabilities = _ranked(answers)
        seen, sizes = np.unique(truth, return_counts=True)

        def of(guesses: np.ndarray) -> Scores:
            # Balanced accuracy is the mean recall. `balanced_accuracy_score` would build a matrix of classes squared.
            return {
                "top1": percent(accuracy_score(truth, guesses)),
                "balanced_accuracy": percent(recall_score(truth, guesses, labels=seen, average="macro")),
                "macro_f1": percent(f1_score(truth, guesses, average="macro", zero_division=0)),
            }

        largest_class = np.full_like(truth, seen[sizes.argmax()])
        scores = of(ranked[:, 0])
        scores |= {f"majority_{key}": value for key, value in of(largest_class).items()}
        scores["top5"] = percent((ranked == truth[:, None]).any(axis=1).mean())
        if class_count > RANKED:
            scores["majority_top5"] = percent(np.sort(sizes)[-RANKED:].sum() / len(truth))
        if class_count == len(seen) == 2:
            # The log of the odds still ranks the videos whose probability has been rounded to 1.
            logs = np.log(probabilities.astype(np.float64) + 1e-300)
            scores["auc"] = rounded(roc_auc_score(truth, logs[ranked == 1] - logs[ranked == 0]))
        return scores

    def shown(self, scores: Mapping[str, Any]) -> list[Score]:
        """With five classes or fewer, top-5 is always 100% and has no baseline."""
        return [score for score in super().shown(scores) if score.key != "top5" or "majority_top5" in scores]

    def per_class(self, truth: np.ndarray, answers: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
        from sklearn.metrics import precision_recall_fscore_support

        ranked, _ = _ranked(answers)
        seen = np.unique(truth)
        precision, recall, _, sizes = precision_recall_fscore_support(
            truth, ranked[:, 0], labels=seen, average=None, zero_division=0
        )
        among_five = np.bincount(truth, weights=(ranked == truth[:, None]).any(axis=1))
        return [
            {
                "class": classes[number],
                "videos": int(sizes[row]),
                "top5": percent(among_five[number] / sizes[row]),
                "precision": percent(precision[row]),
                "recall": percent(recall[row]),
            }
            for row, number in enumerate(seen)
        ]

    def intervals(self, truth: np.ndarray, answers: np.ndarray, groups: np.ndarray) -> dict[str, list[float] | None]:
        return {"top1_interval": accuracy_interval(answers[:, 0] == truth, groups)}

    def confusions(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.stack([truth, _ranked(answers)[0][:, 0]], axis=1)

    def errors(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        ranked, probabilities = _ranked(answers)
        return np.where(ranked[:, 0] == truth, 0, probabilities[:, 0])

    def present(self, outputs: np.ndarray) -> np.ndarray:
        return np.arange(outputs.shape[-1]) == outputs.argmax(axis=-1, keepdims=True)

    def name_truth(self, truth: Any, classes: Sequence[str]) -> str:
        return classes[truth]

    def name_answer(self, answer: np.ndarray, classes: Sequence[str]) -> str:
        ranked, probabilities = _ranked(answer)
        return f"{classes[ranked[0]]} ({probabilities[0]:.1%})"

    def headings(self, classes: Sequence[str]) -> list[str]:
        ranks = range(2, min(RANKED, len(classes)) + 1)
        runners_up = [f"{name}_{rank}" for rank in ranks for name in ("prediction", "probability")]
        return ["prediction", "probability", "correct", *runners_up]

    def cells(self, truth: Any, answer: np.ndarray, classes: Sequence[str]) -> list[Any]:
        ranked, probabilities = _ranked(answer)
        cells: list[Any] = []
        for number, probability in zip(ranked, probabilities, strict=True):
            cells += [classes[number], round(float(probability), 6)]
        cells.insert(2, None if truth is None else int(ranked[0] == truth))
        return cells


def _ranked(answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers, probabilities = np.split(answers, 2, axis=-1)
    return numbers.astype(np.int64), probabilities
