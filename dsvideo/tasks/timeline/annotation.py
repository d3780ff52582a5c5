"""What training takes from the annotation: each step's target, the weights of the classes, and the rules for bouts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsvideo.data.recordings import AnnotatedRecording, cut_at_changes

_SLOPPY_SECONDS = 0.25  # Two classes that overlap for less only adjoin, since nobody marks edges better.


def step_targets(recording: AnnotatedRecording, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share of each step's annotated time, and each step's annotated seconds."""
    starts, ends, truth = cut_at_changes(recording, edges)
    steps, seconds = np.searchsorted(edges, starts, "right") - 1, ends - starts
    in_class, annotated = np.zeros((len(edges) - 1, truth.shape[1])), np.bincount(steps, seconds, len(edges) - 1)
    np.add.at(in_class, steps, truth * seconds[:, None])
    return in_class / annotated.clip(min=1e-9)[:, None], annotated


def class_weights(recordings: Sequence[AnnotatedRecording], overlapping: bool) -> np.ndarray:
    """One over the root of each outcome's frequency, scaled to a mean of 1 over the annotated time.

    The outcomes are background and the classes. Where classes overlap, they are each one's absence and presence.
    """
    seconds, truth = _pieces(recordings)
    shares = seconds @ truth / seconds.sum()
    frequencies = np.stack([1 - shares, shares]) if overlapping else np.append(max(0, 1 - shares.sum()), shares)
    frequencies = frequencies.clip(min=1e-4)
    return (frequencies**-0.5 / np.sqrt(frequencies).sum(axis=0)).astype(np.float32)


def bout_rules(recordings: Sequence[AnnotatedRecording]) -> dict[str, Any]:
    """Settings of the head. A bout or a pause is noise below half the length that 95% of the annotated ones reach."""
    seconds, truth = _pieces(recordings)
    shortest = []
    for number in range(truth.shape[1]):
        lengths = np.concatenate([np.diff(recording.bouts[number].ravel()) for recording in recordings])
        shortest.append(round(float(np.quantile(lengths, 0.05)) / 2, 3) if len(lengths) else 0.0)
    overlaps = seconds[truth.sum(axis=1) > 1]
    return {"overlapping": bool((overlaps > _SLOPPY_SECONDS).any()), "shortest_bouts": shortest}


def _pieces(recordings: Sequence[AnnotatedRecording]) -> tuple[np.ndarray, np.ndarray]:
    """The seconds and the classes of all stretches in which nothing changes."""
    pieces = (cut_at_changes(recording, np.array([recording.start, recording.end])) for recording in recordings)
    starts, ends, truth = map(np.concatenate, zip(*pieces, strict=True))
    return ends - starts, truth
