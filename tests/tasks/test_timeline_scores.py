"""The scores of a timeline, against cases worked out by hand and against frame-by-frame references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, average_precision_score, cohen_kappa_score

from dsvideo.data.recordings import AnnotatedRecording, joined
from dsvideo.parts.timeline import TimelineHead
from dsvideo.scores.timeline import Compared, Scorer
from dsvideo.tasks.timeline.annotation import bout_rules, class_weights
from dsvideo.tasks.timeline.steps import decide


def recording(text, row=0, classes="ab"):
    """A letter for each second: a class, "." for background, "?" for not annotated, "*" for both classes."""

    def ranges(letters):
        return joined([(second, second + 1) for second, letter in enumerate(text) if letter in letters])

    return AnnotatedRecording(row, 0, len(text), [ranges(name + "*") for name in classes], ranges("?"))


def compared(truth, prediction, row=0):
    present = np.array([[letter in name + "*" for name in "ab"] for letter in prediction])
    starts = np.arange(len(prediction), dtype=float)
    return Compared.of(recording(truth, row), starts, starts + 1, present.astype(np.float32), present)


@pytest.mark.parametrize(
    ("truth", "prediction", "f1"),
    [
        ("..aaaa..bb", "..aaaa..bb", (100, 100, 100)),
        ("aaaa......", "..aa......", (100, 100, 100)),  # The overlap is exactly a half.
        ("aaaa......", "..aaa.....", (100, 100, 0)),  # 2 of 5
        ("aaaaa.....", "....aaaaaa", (100, 0, 0)),  # 1 of 10
        ("aaaa......", "bbbb......", (0, 0, 0)),
        ("aaaa......", "....aaaa..", (0, 0, 0)),  # They only touch.
        ("aaaaaaaaaa", "aaaaa.aaaa", (200 / 3, 200 / 3, 200 / 3)),  # A bout is matched once.
        ("aaaaaaaaaa", "aa.aaa.aaa", (50, 50, 0)),  # Shreds are false bouts.
        ("aaa.aaaaaa", "aaaaaaaaaa", (200 / 3, 200 / 3, 200 / 3)),  # One of two true bouts is missed.
        ("aa..bb....", "aa......bb", (50, 50, 50)),
        ("aa**bb....", "aaaabb....", (100, 100, 100)),  # b is found for 2 of its 4 seconds.
        ("aa??????..", "aa..bbbb..", (100, 100, 100)),  # Nobody knows what happened there.
        ("aaa??aaa..", "aaaaaaaa..", (100, 100, 100)),  # The gap parts both alike.
    ],
)
def test_bout_scores_worked_out_by_hand(truth, prediction, f1):
    scores = Scorer(compared(truth, prediction)).scores()
    assert [scores[f"f1_at_{overlap}"] for overlap in (10, 25, 50)] == pytest.approx(f1, abs=1e-3)


def test_bouts_end_with_their_recording_and_baselines_know_only_the_annotation():
    both = Compared.joined([compared("...a", "...a"), compared("a.....", "......", row=1)])
    scores = Scorer(both).scores()
    assert scores["f1_at_50"] == pytest.approx(200 / 3, abs=1e-3)
    assert (scores["frame_accuracy"], scores["majority_frame_accuracy"], scores["chance_frame_map"]) == (90, 80, 20)
    assert scores["kappa"] == pytest.approx((0.9 - 0.74) / (1 - 0.74), abs=1e-6)
    assert scores["majority_f1_at_10"] == 0


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_frame_scores_equal_those_of_scikit_learn_on_every_frame(seed):
    rng = np.random.default_rng(seed)
    text = "ab" + "".join(str(letter) * int(rng.integers(1, 6)) for letter in rng.choice(list("ab.*?"), 12))
    starts = np.arange(0, len(text), 3.0)  # Steps of three frames do not line up with the annotation.
    probabilities = rng.integers(5, size=(len(starts), 2)).astype(np.float32) / 4  # They have many ties.
    steps = starts, np.minimum(starts + 3, len(text)), probabilities, probabilities > 0.5
    scores = Scorer(Compared.of(recording(text), *steps)).scores()

    frames = [frame for frame, letter in enumerate(text) if letter != "?"]
    truth = np.array([[text[frame] in name + "*" for name in "ab"] for frame in frames])
    given_ = probabilities[np.array(frames) // 3]
    sets = [marks @ [1, 2] for marks in (truth, given_ > 0.5)]
    assert scores["frame_map"] == pytest.approx(100 * average_precision_score(truth, given_), abs=1e-3)
    assert scores["frame_accuracy"] == pytest.approx(100 * accuracy_score(*sets), abs=1e-3)
    assert scores["kappa"] == pytest.approx(cohen_kappa_score(*sets), abs=1e-5)


def test_the_interval_resamples_groups_and_not_moments():
    good, poor = ("aaaa....", "aaaa...."), ("aaaa....", "aa....aa")
    parts = Compared.joined([compared(*(good if row < 8 else poor), row=row) for row in range(16)])
    scorer = Scorer(parts)
    by_recording, by_subject = (scorer.intervals(parts.rows // size)["frame_accuracy_interval"] for size in (1, 4))
    # The standard error of a mean of 8 times 100 and 8 times 50 is 6.45, and Student's t is 2.13.
    assert by_recording == pytest.approx([75 - 13.76, 75 + 13.76], abs=0.8)
    assert by_subject[0] < by_recording[0] - 20
    assert scorer.intervals(parts.rows * 0) == {}


@pytest.mark.parametrize(
    ("raw", "mended"),
    [
        ("..a...aaa.aaa..", "......aaaaaaa.."),
        ("..aaabaaa...bbb", "..aaaaaaa...bbb"),
        ("..aaabbbaaa....", "..aaabbbaaa...."),
        ("a.....bbb..bbb.", "a.....bbb..bbb."),  # A bout that the start cuts short stays, and so does a real pause.
    ],
)
def test_bouts_and_pauses_under_the_shortest_are_mended(raw, mended):
    head = TimelineHead(classes=("a", "b"), shortest_bouts=(1.5, 1.5))
    logits, starts = np.array([[5 if letter == name else -5 for name in "ab"] for letter in raw]), np.arange(len(raw))
    present = decide(head, starts, starts + 1, logits).present
    assert "".join(".ab"[number] for number in present @ [1, 2]) == mended


def test_the_rules_and_the_weights_follow_the_annotation():
    exclusive = [recording("aaaa....aaaa" + "." * 18 + "bb" + "?" * 9)]
    assert bout_rules(exclusive) == {"overlapping": False, "shortest_bouts": [2, 1]}
    assert bout_rules([recording("a*b")])["overlapping"]
    weights, frequencies = class_weights(exclusive, False), np.array([22, 8, 2]) / 32
    assert weights[2] / weights[1] == pytest.approx(2) and weights @ frequencies == pytest.approx(1)
