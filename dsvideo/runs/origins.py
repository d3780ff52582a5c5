"""What is known of the run that made some weights: what it learnt from, and whether it had ended."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dsvideo.data.index import VideoIndex
from dsvideo.data.provenance import Provenance
from dsvideo.data.segments import cut_into_segments
from dsvideo.data.splits.read import Holdout, Splits, read_splits
from dsvideo.errors import UserError
from dsvideo.runs import checkpoints, videos
from dsvideo.runs.config import Config, read_config
from dsvideo.settings.reading import LabelKind, Reading
from dsvideo.system import run_files as names
from dsvideo.weights.load import Weights, open_weights


@dataclass
class Origins:
    """Weights before version 0.3 have no record. For them it is worked out from the run's data, if that is there."""

    weights: Weights
    moved_to: Any = ()  # other sources in which to look for the data of such a run
    reading_flags: dict[str, Any] | None = None  # what the user says about reading it

    @property
    def folder(self) -> Path:
        return names.folder_of(self.weights.path)

    @property
    def label_kind(self) -> LabelKind:
        return self.weights.architecture.head.label_kind

    @cached_property
    def config(self) -> Config | None:
        return read_config(self.folder)

    @cached_property
    def provenance(self) -> Provenance:
        if self.weights.provenance:
            return self.weights.provenance
        with_labels = bool(self.weights.architecture.classes)
        if not self.config or self.training_videos is None:
            return Provenance(complete=not with_labels)
        record = self._inherited().after(self.training_videos, with_labels, self.config.group_by)
        return record if self.splits or not with_labels else replace(record, complete=False)

    @cached_property
    def splits(self) -> Splits | None:
        """The run's own splits, found again only if its data is unchanged."""
        if not self.config:
            return None
        holdout = Holdout((), self.config.val_share, self.config.fold, self.config.group_by, by_content=False)
        found = (self._read(sources, holdout) for sources in (self._sources, self.moved_to))
        return next((splits for splits in found if splits and self._is_unchanged(splits.train)), None)

    @cached_property
    def training_videos(self) -> VideoIndex | None:
        """Those of the run or, if its data has changed, all that it could have trained on."""
        splits = self.splits or self._read(self._sources, Holdout())
        return splits.train if splits else None

    def unfinished(self) -> str | None:
        """A sentence, if the run had updates left. The best weights are judged by their run, others by themselves."""
        step, updates = self.weights.progress
        if self.config and not updates:
            newest = checkpoints.newest_record(self.folder / names.CHECKPOINTS) or {}
            step = names.step_of(self.weights.path.parent.name) or newest.get("step")
            updates = step if newest.get("ended_early") else self.config.resolved.plan.updates
        if step and updates and step < updates:
            return f"The run is unfinished: it had made {step:,} of its {updates:,} updates."
        return None

    @property
    def _sources(self) -> list[str]:
        return [self.config.located(source) for source in self.config.data_path] if self.config else []

    def _read(self, sources: Any, holdout: Holdout) -> Splits | None:
        if not self.config or not len(sources):
            return None
        reading = Reading(**self.config.reading_flags | (self.reading_flags or {}), label_kind=self.label_kind)
        try:
            splits = read_splits(sources, reading, holdout, same_classes=bool(self.weights.architecture.classes))
        except UserError:
            return None
        seconds = self.config.segment_seconds
        return replace(splits, train=cut_into_segments(splits.train, seconds)) if seconds else splits

    def _is_unchanged(self, train: VideoIndex) -> bool:
        assert self.config
        if self.config.resolved.identity.get("data_path") != videos.describe_names(train):
            return False
        newest = checkpoints.newest_record(self.folder / names.CHECKPOINTS)
        sample = newest and newest.get("videos", {}).get("data_path")
        return not (sample and videos.describe_change("data_path", train, sample))

    def _inherited(self) -> Provenance:
        """From the weights that the run started from, if they are still here."""
        assert self.config
        source = self.config.located(str(self.config.settings.get("finetune")))
        if not Path(source).exists() or names.folder_of(Path(source, names.WEIGHTS)).samefile(self.folder):
            return Provenance()
        try:
            start = open_weights(source)
        except UserError:
            return Provenance()
        return Origins(start).passed_on()

    def passed_on(self) -> Provenance:
        """The record that a run starts with. That of published weights is empty, as they saw their makers' data."""
        return self.provenance if self.weights.provenance or self.weights.stored.architecture else Provenance()
