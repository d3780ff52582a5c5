"""A recording's time steps: where they lie, and what the model's votes make of them."""

import math
from typing import NamedTuple, Self

import numpy as np

from dsvideo.data.recordings import AnnotatedRecording, cut_at_changes
from dsvideo.parts import Architecture
from dsvideo.parts.timeline import TimelineHead


class Clock(NamedTuple):
    """Windows adjoin, from a recording's first frame on. Each is a whole number of steps."""

    fps: float
    stride: int
    frames: int  # in a window
    tubelet: int  # frames in a step

    @classmethod
    def of(cls, architecture: Architecture) -> Self:
        clip = architecture.clip
        assert clip.fps
        return cls(clip.fps, clip.sampling_rate, clip.num_frames, architecture.encoder.tubelet_size)

    @property
    def steps(self) -> int:
        """In a window."""
        return self.frames // self.tubelet

    @property
    def step_seconds(self) -> float:
        return self.tubelet * self.stride / self.fps

    def edges(self, start: float, end: float) -> np.ndarray:
        """Of the steps of a recording. The last step ends with it."""
        count = math.ceil(max(1, round((end - start) * self.fps)) / (self.tubelet * self.stride))
        return np.append(start + np.arange(count) * self.step_seconds, end).round(3)

    def windows(self, start: float, end: float) -> int:
        return math.ceil((len(self.edges(start, end)) - 1) / self.steps)

    def annotated_windows(self, recording: AnnotatedRecording) -> np.ndarray:
        """The numbers of those that somebody has looked at, at least in part."""
        edges = self.edges(recording.start, recording.end)
        starts, _, _ = cut_at_changes(recording, edges)
        return np.unique((np.searchsorted(edges, starts, "right") - 1) // self.steps)


class Steps(NamedTuple):
    """What a model says of one recording. The steps of a window that could not be read are missing."""

    starts: np.ndarray
    ends: np.ndarray
    probabilities: np.ndarray  # (steps, classes)
    present: np.ndarray  # likewise


def decide(head: TimelineHead, starts: np.ndarray, ends: np.ndarray, logits: np.ndarray) -> Steps:
    """For adjoining steps. Where classes exclude each other, the threshold is on that of anything happening."""
    from scipy.special import expit, softmax

    if head.overlapping:
        probabilities = expit(logits)
        present = probabilities >= head.threshold
    else:
        probabilities = softmax(np.pad(logits, ((0, 0), (1, 0))), axis=1)[:, 1:]
        likeliest = np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
        present = likeliest & (probabilities.sum(axis=1, keepdims=True) >= head.threshold)

    # A flicker of another class is first a short bout, and once that is gone, a short pause.
    for mend in (_bridge, _drop, _bridge):
        for number, shortest in enumerate(head.shortest_bouts):
            free = np.ones(len(present), bool) if head.overlapping else ~present.any(axis=1)
            mend(present[:, number], free, np.append(starts, ends[-1]), shortest)
    return Steps(starts, ends, probabilities.astype(np.float32), present)


def _runs(present: np.ndarray) -> np.ndarray:
    """Rows of each run's first step, and the step after its last."""
    return np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2)


def _bridge(present: np.ndarray, free: np.ndarray, edges: np.ndarray, shortest: float) -> None:
    for first, stop in _runs(present).ravel()[1:-1].reshape(-1, 2):
        if edges[stop] - edges[first] < shortest and free[first:stop].all():
            present[first:stop] = True


def _drop(present: np.ndarray, free: np.ndarray, edges: np.ndarray, shortest: float) -> None:
    """A bout at either end stays, since it may have gone on outside the recording."""
    for first, stop in _runs(present):
        if edges[stop] - edges[first] < shortest and first > 0 and stop < len(present):
            present[first:stop] = False
