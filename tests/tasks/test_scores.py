import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from dsvideo.scores import PROBLEMS, interval
from dsvideo.scores.interval import accuracy_interval

SINGLE, MULTI, NUMBERS = PROBLEMS.values()


def score(problem, truth, logits):
    logits = np.array(logits, np.float32)
    return problem.scores(np.array(truth), problem.condense(problem.outputs(logits)), logits.shape[1])


def test_always_saying_the_larger_class_is_no_better_than_its_baselines():
    scores = score(SINGLE, [0] * 10 + [1] * 2, [[2, 0]] * 12)
    assert scores["top1"] == scores["majority_top1"] == pytest.approx(83.3333)
    assert (scores["balanced_accuracy"], scores["macro_f1"], scores["auc"]) == (50, pytest.approx(45.4545), 0.5)
    assert not any(shown.beats_baseline(scores) for shown in SINGLE.shown(scores))
    lines = SINGLE.describe(scores)
    assert lines[0] == "top-1 83.33% (always guessing the largest class gets 83.33%)"
    assert "top-5" not in "".join(lines)


def test_single_label_scores_are_those_of_the_whole_probabilities():
    rng = np.random.default_rng(0)
    truth = rng.choice(8, 200, p=np.arange(1, 9) / 36)
    logits = rng.normal(size=(200, 8)) + 1.5 * np.eye(8)[truth]
    scores, guesses = score(SINGLE, truth, logits), logits.argmax(1)
    assert scores["top5"] == pytest.approx(100 * metrics.top_k_accuracy_score(truth, logits, k=5))
    assert scores["balanced_accuracy"] == pytest.approx(100 * metrics.balanced_accuracy_score(truth, guesses), abs=1e-4)
    assert "top-5" in SINGLE.describe(scores)[1]
    rows = SINGLE.per_class(truth, SINGLE.condense(SINGLE.outputs(logits)), "abcdefgh")
    expected = metrics.classification_report(truth, guesses, target_names=list("abcdefgh"), output_dict=True)
    for row in rows:
        theirs = expected[row["class"]]
        wanted = (100 * theirs["precision"], 100 * theirs["recall"], theirs["support"])
        assert (row["precision"], row["recall"], row["videos"]) == pytest.approx(wanted, abs=1e-4)


def test_auc_ranks_saturated_answers_and_needs_both_classes():
    assert score(SINGLE, [0, 0, 1, 1], [[0, 30], [0, 31], [0, 40], [0, 41]])["auc"] == 1
    assert "auc" not in score(SINGLE, [1, 1], [[0, 1], [1, 0]])


def test_several_labels():
    truth = [[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 0, 0]]
    scores = score(MULTI, truth, [[3, 2, 0], [2, 1, 0], [1, -1, 0], [-1, -2, 0]])
    assert scores == {"map": (100 + 50) / 2, "constant_map": (50 + 25) / 2}
    assert score(MULTI, truth, np.zeros((4, 3)))["map"] == scores["constant_map"]


def test_numbers():
    truth = [[1.0], [2.0], [3.0], [10.0]]
    assert score(NUMBERS, truth, [[2], [1], [3], [10]]) == {"mae": 0.5, "median_mae": 2.5, "r2": 0.96, "spearman": 0.8}
    assert score(NUMBERS, truth, [[4]] * 4) == {"mae": 3, "median_mae": 2.5, "r2": 0, "spearman": 0}
    assert score(NUMBERS, [[1.0]], [[1]])["r2"] is None


def test_the_interval_resamples_groups_not_rows():
    correct = np.repeat([True] * 7 + [False] * 3, 40)
    by_row, by_group = (accuracy_interval(correct, groups) for groups in (np.arange(400), np.arange(400) // 40))
    assert by_row == pytest.approx([100 * bound for bound in binomtest(280, 400).proportion_ci()], abs=1e-3)
    assert by_group[0] <= 40 and by_group[1] >= 90
    assert accuracy_interval(correct, np.zeros(400)) is None


def test_the_interval_covers_the_truth_when_recordings_differ(monkeypatch):
    monkeypatch.setattr(interval, "_RESAMPLES", 100)
    rng, groups, covered = np.random.default_rng(0), np.arange(150) // 30, 0
    for _ in range(200):
        low, high = accuracy_interval(rng.random(150) < rng.beta(4, 1, 5)[groups], groups)
        covered += low <= 80 <= high
    assert covered >= 185


def test_a_perfect_score_on_few_recordings_is_not_certain():
    assert accuracy_interval(np.ones(300, bool), np.arange(300) // 100) == [
        pytest.approx(100 * 0.025 ** (1 / 3), abs=1e-3),
        100,
    ]


def test_torch_is_not_imported():
    code = "import sys, dsvideo.scores; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
