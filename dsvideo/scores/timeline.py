"""How well a timeline matches its annotation. Every moment counts alike, so the frame rate changes no score."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dsvideo.data.recordings import AnnotatedRecording, cut_at_changes
from dsvideo.scores.problem import Score, Scores, Scoring, percent

_OVERLAPS = (10, 25, 50)  # per cent
_RESAMPLES = 1000


class TimelineScoring(Scoring):
    headline = (
        Score("frame_map", "frame mAP", "{:.1f}", "chance_frame_map", "guessing"),
        Score("frame_accuracy", "frame accuracy", "{:.1f}%", "majority_frame_accuracy", "always the commonest answer"),
        Score("kappa", "kappa", "{:.3f}", "chance_kappa", "guessing"),
        *(
            Score(f"f1_at_{k}", f"F1@{k}", "{:.1f}", f"majority_f1_at_{k}", "always the commonest answer")
            for k in _OVERLAPS
        ),
    )
    class_columns = {  # noqa: RUF012
        "frame_map": "{:.1f}",
        "kappa": "{:.2f}",
        "f1_at_50": "{:.1f}",
        "seconds": "{:,.1f}",
        "predicted_seconds": "{:,.1f}",
        "mean_error_seconds": "{:,.2f}",
    }
    unit = "recordings"


TIMELINE = TimelineScoring()


class Compared(NamedTuple):
    """Annotation beside prediction, in pieces of time in which neither changes. They are in order, by recording."""

    rows: np.ndarray  # the first row of each piece's recording in its index
    starts: np.ndarray
    ends: np.ndarray
    truth: np.ndarray  # (pieces, classes)
    present: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def of(
        cls,
        recording: AnnotatedRecording,
        starts: np.ndarray,
        ends: np.ndarray,
        probabilities: np.ndarray,
        present: np.ndarray,
    ) -> Self:
        """From a model's steps. Time that lacks either an annotation or a step is left out."""
        firsts, lasts, truth = cut_at_changes(recording, np.append(starts, ends))
        steps = np.searchsorted(starts, firsts, "right") - 1
        kept = (steps >= 0) & (firsts < ends[steps])
        rows, steps = np.full(kept.sum(), recording.row), steps[kept]
        return cls(rows, firsts[kept], lasts[kept], truth[kept], present[steps], probabilities[steps])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def of_class(self, number: int) -> Self:
        chosen = {key: getattr(self, key)[:, [number]] for key in ("truth", "present", "probabilities")}
        return self._replace(**chosen)

    def part(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(*(column[chosen] for column in self))

    @property
    def seconds(self) -> np.ndarray:
        return self.ends - self.starts

    @property
    def log_loss(self) -> float | None:
        given = np.where(self.truth, self.probabilities, 1 - self.probabilities).clip(min=1e-7)
        return np.average(-np.log(given).mean(axis=1), weights=self.seconds) if len(given) else None

    def bouts(self, marks: np.ndarray) -> np.ndarray:
        """Rows of the first and the last piece of each run of marked pieces that adjoin."""
        adjoins = (self.starts[1:] == self.ends[:-1]) & (self.rows[1:] == self.rows[:-1])
        goes_on = marks[1:] & marks[:-1] & adjoins
        firsts, lasts = marks & ~np.append(False, goes_on), marks & ~np.append(goes_on, False)
        return np.stack([np.flatnonzero(firsts), np.flatnonzero(lasts)], axis=1)


class Scorer:
    """The slow work is done once, so that scoring each resample of the recordings is quick."""

    def __init__(self, compared: Compared) -> None:
        self._compared = compared
        self._ranked = np.argsort(-compared.probabilities, axis=0, kind="stable").T
        # Each distinct set of classes, the empty one too, is one answer.
        both = np.concatenate([compared.truth, compared.present])
        self._sets, answers = np.unique(both, axis=0, return_inverse=True)
        self._truth, self._answers = answers.reshape(2, -1)
        self._bouts = _match_bouts(compared)

    def scores(self) -> Scores:
        """The scores, and their baselines."""
        compared = self._compared
        if not len(compared.rows):
            return {}
        seconds = np.bincount(self._truth, compared.seconds)
        shares = compared.seconds @ compared.truth / seconds.sum()
        always = np.broadcast_to(self._sets[seconds.argmax()], compared.present.shape)
        ones = np.ones(len(compared.rows))
        return {
            **self._weighted(ones),
            "chance_frame_map": percent(shares[shares > 0].mean()) if shares.any() else None,
            "majority_frame_accuracy": percent(seconds.max() / seconds.sum()),
            "chance_kappa": 0.0,
            **{f"majority_{k}": f1 for k, f1 in _f1(_match_bouts(compared._replace(present=always)), ones).items()},
        }

    def intervals(self, groups: np.ndarray) -> dict[str, list[float]]:
        """95% intervals, from resampling the `groups` that the pieces are in.

        A bootstrap's percentiles are too narrow for few groups, so this takes its deviation, with Student's t.
        """
        from scipy import stats

        names, groups = np.unique(groups, return_inverse=True)
        count, rng = len(names), np.random.default_rng(0)
        if count < 2:
            return {}
        draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
        resamples = [self._weighted(drawn[groups]) for drawn in draws]
        factor, intervals = stats.t.ppf(0.975, count - 1) * np.sqrt(count / (count - 1)), {}
        for key, value in self._weighted(np.ones(len(groups))).items():
            others = [resample[key] for resample in resamples if resample[key] is not None]
            if value is not None and (reach := factor * np.std(np.array(others))):
                limits = (-1, 1) if key == "kappa" else (0, 100)
                intervals[f"{key}_interval"] = np.clip([value - reach, value + reach], *limits).round(4).tolist()
        return intervals

    def _weighted(self, counts: np.ndarray) -> Scores:
        """As if each piece had been seen `counts` times."""
        compared = self._compared
        seconds = compared.seconds * counts
        precisions = [
            _average_precision(compared.truth[order, n], compared.probabilities[order, n], seconds[order])
            for n, order in enumerate(self._ranked)
            if seconds[compared.truth[:, n]].any()
        ]
        shares = seconds / seconds.sum()
        agreed = shares[self._truth == self._answers].sum()
        by_chance = np.bincount(self._truth, shares, len(self._sets)) @ np.bincount(
            self._answers, shares, len(self._sets)
        )
        return {
            "frame_map": percent(sum(precisions) / len(precisions)) if precisions else None,
            "frame_accuracy": percent(agreed),
            "kappa": round(float((agreed - by_chance) / (1 - by_chance)), 6) if by_chance < 1 - 1e-9 else None,
            **_f1(self._bouts, counts),
        }


class _Bouts(NamedTuple):
    """Each is known by its first piece."""

    true_and_predicted: np.ndarray
    hits: dict[int, list[int]]  # the predicted ones that are right, at each overlap


def _match_bouts(compared: Compared) -> _Bouts:
    """As in Lea et al. (2017), a predicted bout is right if the true one that it overlaps most is still unmatched."""
    every, clock = [], np.append(0, np.round(1000 * compared.seconds).cumsum())
    hits: dict[int, list[int]] = {overlap: [] for overlap in _OVERLAPS}
    for truth, present in zip(compared.truth.T, compared.present.T, strict=True):
        true, predicted = compared.bouts(truth), compared.bouts(present)
        every += [true[:, 0], predicted[:, 0]]
        starts, ends, matched = clock[true[:, 0]], clock[true[:, 1] + 1], set()
        for first, last in predicted:
            start, end = clock[first], clock[last + 1]
            near = np.arange(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
            shared = np.minimum(ends[near], end) - np.maximum(starts[near], start)
            per_cent = 100 * shared / (np.maximum(ends[near], end) - np.minimum(starts[near], start))
            for overlap in _OVERLAPS:
                if per_cent.max(initial=0) >= overlap and (key := (overlap, near[per_cent.argmax()])) not in matched:
                    matched.add(key)
                    hits[overlap].append(first)
    return _Bouts(np.concatenate(every), hits)


def _f1(bouts: _Bouts, counts: np.ndarray) -> Scores:
    total = counts[bouts.true_and_predicted].sum()
    return {f"f1_at_{k}": percent(2 * counts[hits].sum() / total) if total else None for k, hits in bouts.hits.items()}


def _average_precision(truth: np.ndarray, probabilities: np.ndarray, seconds: np.ndarray) -> float:
    """For pieces from the likeliest down. It equals scikit-learn's, which would sort them for every resample."""
    thresholds = np.flatnonzero(np.diff(probabilities, append=-1))
    found, said = (seconds * truth).cumsum()[thresholds], seconds.cumsum()[thresholds]
    return float(np.diff(found, prepend=0) @ (found / said.clip(min=1e-9)) / found[-1])
