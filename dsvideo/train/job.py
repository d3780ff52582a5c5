"""A run as it stands once everything that can be refused has been checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from dsvideo.data.index import VideoIndex
from dsvideo.data.provenance import Provenance
from dsvideo.distributed.world import World
from dsvideo.plan.planner import Plan
from dsvideo.runs import answers, checkpoints
from dsvideo.settings.load import Settings
from dsvideo.tasks.datasets import Datasets
from dsvideo.tasks.task import Shapes, Task
from dsvideo.train.console import Console
from dsvideo.train.start import StartingWeights
from dsvideo.train.teacher import Teacher


@dataclass(frozen=True)
class Job:
    settings: Settings
    task: Task
    data: Datasets
    plan: Plan
    folder: Path
    identity: dict[str, Any]  # all that decides the updates, as it is stored with each checkpoint
    start: dict[str, Any] | None  # the record of the checkpoint that the run continues from
    weights: StartingWeights
    teacher: Teacher | None
    world: World
    console: Console
    provenance: Provenance
    caveats: list[str]  # what a reader of the validation scores must know
    fold_of: "Job | None" = None  # the job on all the data, if this one is a fold of it

    @property
    def done(self) -> int:
        """The number of updates that were made before this process started."""
        return self.start["step"] if self.start else 0

    @property
    def last(self) -> int:
        """The update after which this process stops."""
        if self.start and self.start.get("ended_early") and not self.settings.options.allow_changes:
            return self.done
        updates = len(self.plan.schedule)
        return min(updates, self.settings.options.max_steps or updates)

    def size(self, index: VideoIndex | None) -> int:
        """In the task's unit, such as videos."""
        return self.plan.workload.size(self.plan.recipe, index) if index else 0

    @property
    def has_ended(self) -> bool:
        return bool(self.start) and self.done >= self.last

    def has_answered(self) -> bool:
        """Whether a fold has stored the answers of the model that it continues from. Call it on rank 0."""
        return answers.step_of(self.folder) == self.done

    def read(self, name: str) -> Tensor:
        """The value that a parameter starts with, on rank 0. A fold borrows all that it has not stored."""
        if self.start and (not self.fold_of or name in self._stored):
            return self._from_checkpoint(name)
        return self.fold_of.read(name) if self.fold_of else self.weights.read(name)

    @cached_property
    def _from_checkpoint(self) -> Callable[[str], Tensor]:
        assert self.start
        return checkpoints.weights_reader(Path(self.start["path"]))

    @cached_property
    def _stored(self) -> Shapes:
        return self.task.trained_shapes() | self.frozen_shapes

    @property
    def checkpoint_bytes(self) -> int:
        return 12 * self.plan.workload.trained_parameters

    @property
    def published_shapes(self) -> Shapes:
        """A fold is there for its answers, so it publishes nothing."""
        return {} if self.fold_of else self.task.published_shapes()

    @property
    def frozen_shapes(self) -> Shapes:
        """What is stored once, beside the checkpoints. For a fold that is only what it has measured."""
        trained, shapes = self.task.trained_shapes(), self.task.published_shapes()
        kept = "standardise." if self.fold_of else ""
        return {name: shape for name, shape in shapes.items() if name not in trained and name.startswith(kept)}

    @property
    def other_bytes(self) -> int:
        """Of the frozen weights, and of the published ones if those are not a checkpoint's."""
        frozen = sum(map(math.prod, self.frozen_shapes.values()))
        is_a_link = self.task.published_shapes() == self.task.trained_shapes()
        return 0 if is_a_link else 4 * (frozen + self.plan.architecture.parameters)
