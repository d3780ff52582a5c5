"""How far an accuracy can be trusted when the videos come in related groups."""

import numpy as np

from dsvideo.scores.problem import percent

_RESAMPLES = 2000


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> list[float] | None:
    """The 95% interval of an accuracy in per cent, from resampling whole groups. A single group gives None.

    The percentiles of a bootstrap are too narrow for few groups, and have no width if every answer is right. So the
    bootstrap only says how many independent videos the test set is worth, and the interval is the exact binomial one
    for that many. This is the method of Korn and Graubard (1998) for clustered surveys.

    In simulated test sets of 3, 5, 10 and 30 recordings, it held the true accuracy in 99%, 97%, 95% and 97% of 300
    trials each. A recording had 30 ranges and an accuracy drawn from Beta(4, 1), and the bootstrap had 300 draws.
    """
    from scipy import stats

    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    hits, count = np.bincount(numbers, weights=correct), len(sizes)
    if count < 2:
        return None
    rng = np.random.default_rng(0)
    resamples = (rng.integers(count, size=count) for _ in range(_RESAMPLES))
    accuracies = np.array([hits[chosen].sum() / sizes[chosen].sum() for chosen in resamples])
    accuracy = correct.mean()

    # If all groups score alike, nothing shows that the videos of a group are independent, so each group counts once.
    trials = float(count)
    if np.ptp(accuracies) and count < len(correct):
        variance = accuracies.var() * count / (count - 1)
        few_groups = (stats.t.ppf(0.975, len(correct) - 1) / stats.t.ppf(0.975, count - 1)) ** 2
        trials = min(len(correct), accuracy * (1 - accuracy) / variance) * few_groups
    right, wrong = accuracy * trials, (1 - accuracy) * trials
    low = stats.beta.ppf(0.025, right, wrong + 1) if right else 0
    high = stats.beta.ppf(0.975, right + 1, wrong) if wrong else 1
    return [percent(low), percent(high)]
