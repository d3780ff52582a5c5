"""A sample of a timeline: a window between its two neighbours, and a target for each of their steps."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dsvideo.data.index import VideoIndex
from dsvideo.data.recordings import AnnotatedRecording, read_recordings
from dsvideo.data.sampling.clips import steady_windows
from dsvideo.data.sampling.sampler import Stream, random
from dsvideo.data.sampling.samples import Draw, Request, Sample, Samples, Slice
from dsvideo.tasks.drops import drop_factors, path_rates
from dsvideo.tasks.timeline.annotation import class_weights, step_targets
from dsvideo.tasks.timeline.recipe import TimelineRecipe
from dsvideo.tasks.timeline.steps import Clock


@dataclass(frozen=True)
class ChosenWindows:
    """Some windows of some recordings. They are the rows of `index`."""

    recordings: list[AnnotatedRecording]
    owners: np.ndarray  # each window's place in `recordings`
    numbers: np.ndarray  # each window's place in its recording
    index: VideoIndex

    @classmethod
    def of(cls, rows: VideoIndex, recordings: list[AnnotatedRecording], numbers: list[np.ndarray]) -> Self:
        owners = np.repeat(np.arange(len(recordings)), list(map(len, numbers)))
        index = rows.select(np.array([recording.row for recording in recordings])[owners])
        return cls(recordings, owners, np.concatenate(numbers), index)

    @classmethod
    def annotated(cls, rows: VideoIndex, clock: Clock) -> Self:
        recordings = read_recordings(rows)
        return cls.of(rows, recordings, [clock.annotated_windows(recording) for recording in recordings])


class WindowSamples(Samples[TimelineRecipe]):
    """Each window by itself, for encoding and for validation."""

    windows: ChosenWindows

    def over(self, windows: ChosenWindows) -> Self:
        self.windows = windows
        return self

    def requests(self, part: Slice, position: int, row: int) -> list[Request]:
        video, spec = self.source.index[row].whole, self.spec(part)
        jobs = (partial(steady_windows, spec=spec, first=number, count=1) for number in self._numbers(row))
        return [Request(video, job, repeats=True) for job in jobs]

    def _numbers(self, row: int) -> list[int]:
        return [int(self.windows.numbers[row])]

    def extras(self, part: Slice, draw: Draw, partner: Draw) -> Sample:
        return {}


class ContextSamples(WindowSamples):
    """A step counts in each sample that holds all of its neighbours. Its weight is shared out among those."""

    pieces = (3,)

    def over(self, windows: ChosenWindows) -> Self:
        clock, head = Clock.of(self.architecture), self.architecture.settings
        self._class_weights = class_weights(windows.recordings, head["overlapping"])
        self._targets, self._weights = [], []
        for owner, recording in enumerate(windows.recordings):
            targets, seconds = step_targets(recording, clock.edges(recording.start, recording.end))
            samples = np.zeros(len(seconds))
            for number in windows.numbers[slice(*np.searchsorted(windows.owners, [owner, owner + 1]))]:
                samples[self._counted(number, len(seconds))] += 1
            self._targets.append(targets.astype(np.float32))
            self._weights.append(seconds / samples.clip(min=1) / (clock.steps * clock.step_seconds))
        return super().over(windows)

    def _counted(self, number: int, steps: int) -> slice:
        """The steps that count in the sample around a window, of a recording with so many."""
        each, reach = self.architecture.grid[0], self.recipe.reach
        first, stop = (number - 1) * each, (number + 2) * each
        return slice(first + reach if first > 0 else 0, stop - reach if stop < steps else steps)

    def _numbers(self, row: int) -> list[int]:
        last = (len(self._targets[self.windows.owners[row]]) - 1) // self.architecture.grid[0]
        return np.clip(self.windows.numbers[row] + [-1, 0, 1], 0, last).tolist()

    def extras(self, part: Slice, draw: Draw, partner: Draw) -> Sample:
        each, classes = self.architecture.grid[0], len(self.architecture.classes)
        overlapping = self.architecture.settings["overlapping"]
        outcomes = np.zeros((3 * each, 2, classes) if overlapping else (3 * each, 1 + classes), np.float32)
        bounds = np.array([0, 3 * each - 1])
        if draw.row is not None:
            owner, number = self.windows.owners[draw.row], self.windows.numbers[draw.row]
            counted, first = self._counted(number, len(self._targets[owner])), (number - 1) * each
            weights, shares = self._weights[owner][counted], _outcomes(self._targets[owner][counted], overlapping)
            outcomes[counted.start - first : counted.stop - first] = (shares.T * weights).T * self._class_weights
            bounds = (np.array([0, len(self._targets[owner]) - 1]) - first).clip(*bounds)
        sample = {"outcomes": outcomes, "bounds": bounds}
        if self.recipe.drop_path:
            rng = random(self.recipe.seed, Stream.DROP, draw.position, draw.repeat)
            sample["paths"] = drop_factors(rng, path_rates(self.recipe.drop_path, self.architecture.encoder.depth))
        return sample


def _outcomes(targets: np.ndarray, overlapping: bool) -> np.ndarray:
    """The shares of each step's outcomes, in the order that `class_weights` has. They add up to 1 along axis 1."""
    if overlapping:
        return np.stack([1 - targets, targets], axis=1)
    targets = targets / targets.sum(axis=1, keepdims=True).clip(min=1)
    return np.concatenate([1 - targets.sum(axis=1, keepdims=True), targets], axis=1)
