"""A timeline as the engine and the loop see it."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dsvideo.data.index import VideoIndex
from dsvideo.data.recordings import event_classes, read_recordings
from dsvideo.data.sampling.loader import Batch
from dsvideo.data.sampling.sampler import HeldOutOrder
from dsvideo.data.sampling.samples import Samples, Source
from dsvideo.errors import UserError
from dsvideo.models import Model
from dsvideo.models.heads.timeline import TokenTimeline, tally
from dsvideo.parts.timeline import TimelineHead
from dsvideo.scores.timeline import TIMELINE, Compared, Scorer
from dsvideo.settings.fields import Options
from dsvideo.tasks.datasets import Datasets, read_datasets
from dsvideo.tasks.labelled import TuningTask
from dsvideo.tasks.task import BestScore, Forward, Measured, Observed, Validation
from dsvideo.tasks.timeline.annotation import bout_rules
from dsvideo.tasks.timeline.recipe import TimelineRecipe
from dsvideo.tasks.timeline.samples import ChosenWindows, ContextSamples, WindowSamples
from dsvideo.tasks.timeline.steps import Clock
from dsvideo.tasks.timeline.votes import count_votes


class TimelineTask(TuningTask[TimelineRecipe]):
    """Its data has a row for each annotated range, and training draws the windows of the recordings that they name."""

    samples_type = ContextSamples

    @classmethod
    def read_data(cls, recipe: TimelineRecipe, options: Options, by_content: bool = True) -> Datasets:
        data = read_datasets(recipe, options)
        for index in (data.train, data.val):
            if index and index.has_ranges:
                index.require_labels()
        if not any(len(bouts) for recording in read_recordings(data.train) for bouts in recording.bouts):
            raise UserError(
                "No training recording has an event. Give a list with a start, an end and a label in each row."
            )
        if data.val:
            read_recordings(data.val)  # What is wrong with them is refused now.
        return data

    @classmethod
    def fitted(cls, recipe: TimelineRecipe, data: Datasets) -> dict[str, Any]:
        return {"classes": event_classes(data.train), **bout_rules(read_recordings(data.train))}

    @property
    def _head(self) -> TimelineHead:
        assert isinstance(self.architecture.head, TimelineHead)
        return self.architecture.head

    @property
    def _clock(self) -> Clock:
        return Clock.of(self.architecture)

    def build_model(self) -> Model:
        return TokenTimeline(self.architecture) if self.encoder else self.build_published()

    def samples(self, index: VideoIndex, options: Options) -> Samples:
        windows = ChosenWindows.annotated(index, self._clock)
        source = Source(windows.index, self.order(windows.index), options)
        return ContextSamples(self.recipe, self.architecture, source, self.encoder).over(windows)

    def every_video(self, index: VideoIndex, options: Options, view: int, most: int | None = None) -> Samples:
        return self._one_by_one(ChosenWindows.annotated(index, self._clock), options, most)

    def _one_by_one(self, windows: ChosenWindows, options: Options, most: int | None = None) -> Samples:
        source = Source(windows.index, HeldOutOrder(len(windows.index), most), options, views=(1, 1))
        return WindowSamples(self.recipe, self.architecture, source, self.encoder).over(windows)

    def losses(self, model: Forward, batch: Batch) -> Tensor:
        inputs, outcomes = self.inputs(batch), batch["outcomes"]
        paths = batch["paths"].repeat_interleave(inputs.shape[1], dim=0) if "paths" in batch else None
        votes = model(inputs.flatten(0, 1), paths, votes=True).float()
        logits = tally(votes.unflatten(0, inputs.shape[:2]).flatten(1, 2), batch["bounds"])
        if self._head.overlapping:
            return -(outcomes * F.logsigmoid(torch.stack([-logits, logits], dim=2))).sum(dim=(1, 2)).mean(dim=1)
        return -(outcomes * F.pad(logits, (1, 0)).log_softmax(dim=2)).sum(dim=(1, 2))

    def notes(self, data: Datasets, options: Options) -> list[str]:
        recordings, head = read_recordings(data.train), self._head
        total = sum(recording.end - recording.start - np.diff(recording.unannotated).sum() for recording in recordings)
        seconds = [sum(np.diff(recording.bouts[n]).sum() for recording in recordings) for n in range(len(head.classes))]
        shares = ", ".join(f"{name} {time / total:.1%}" for name, time in zip(head.classes, seconds, strict=True))
        kind = "may overlap" if head.overlapping else "exclude each other"
        notes = [
            f"{len(recordings):,} recordings have {total:,.0f} annotated seconds: {shares}. All other time is "
            f"background. The classes {kind}, and a step lasts {self._clock.step_seconds:.2f} s."
        ]
        bouts = np.concatenate([np.diff(bouts).ravel() for recording in recordings for bouts in recording.bouts])
        if np.median(bouts) < 2 * self._clock.step_seconds:
            notes.append("Most bouts are shorter than two steps. A lower --sampling_rate gives finer steps.")
        return notes + self.starting_notes(data, options)

    @property
    def best_score(self) -> BestScore:
        return BestScore("val_frame_map")

    def validations(self, data: Datasets, options: Options) -> list[Validation]:
        if not data.val:
            return []
        recordings = read_recordings(data.val)
        chosen = set(HeldOutOrder(len(recordings), options.val_videos).rows)
        counts = [self._clock.windows(one.start, one.end) * (n in chosen) for n, one in enumerate(recordings)]
        windows = ChosenWindows.of(data.val, recordings, list(map(np.arange, counts)))
        score, answers = partial(self._scores, windows), partial(self._answers, windows)
        return [Validation(self._one_by_one(windows, options), self._observe, score, _describe, answers=answers)]

    def _observe(self, model: Forward, batch: Batch) -> Observed:
        return {"votes": model(self.inputs(batch), votes=True).float()}

    def _compared(self, windows: ChosenWindows, observed: Observed) -> Compared:
        rows, votes, parts = observed["rows"].numpy(), observed["votes"].numpy(), []
        owners, firsts = np.unique(windows.owners[rows], return_index=True)
        for owner, part in zip(owners, np.split(np.arange(len(rows)), firsts[1:]), strict=True):
            recording, numbers = windows.recordings[owner], windows.numbers[rows[part]]
            steps = count_votes(self._head, self._clock, recording.start, recording.end, numbers, votes[part])
            parts.append(Compared.of(recording, *steps))
        return Compared.joined(parts)

    def _answers(self, windows: ChosenWindows, observed: Observed) -> Observed:
        return {key: torch.from_numpy(values) for key, values in self._compared(windows, observed)._asdict().items()}

    def _scores(self, windows: ChosenWindows, observed: Observed) -> Measured:
        compared = self._compared(windows, observed)
        scores = {"loss": compared.log_loss, **Scorer(compared).scores(), "videos": len(np.unique(compared.rows))}
        return {f"val_{key}": float(value) for key, value in scores.items() if value is not None}


def _describe(scores: Measured) -> str:
    plain = {key.removeprefix("val_"): value for key, value in scores.items()}
    return "\n  ".join(
        ["held-out loss {loss:.4f} on {videos:,.0f} recordings".format(**plain), *TIMELINE.describe(plain)]
    )
