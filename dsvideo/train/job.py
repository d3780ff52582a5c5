"""A run as it stands once everything that can be refused has been checked."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsvideo.data.provenance import Provenance
from dsvideo.distributed.world import World
from dsvideo.plan.planner import Plan
from dsvideo.settings.load import Settings
from dsvideo.tasks.datasets import Datasets
from dsvideo.tasks.task import Shapes, Task
from dsvideo.train.console import Console


@dataclass(frozen=True)
class Job:
    settings: Settings
    task: Task
    data: Datasets
    plan: Plan
    folder: Path
    identity: dict[str, Any]  # all that decides the updates, as it is stored with each checkpoint
    start: dict[str, Any] | None  # the record of the checkpoint that the run continues from
    world: World
    console: Console
    provenance: Provenance
    caveats: list[str]  # what a reader of the validation scores must know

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

    @property
    def checkpoint_bytes(self) -> int:
        return 12 * self.plan.workload.trained_parameters

    @property
    def frozen_shapes(self) -> Shapes:
        trained = self.task.trained_shapes()
        return {name: shape for name, shape in self.task.published_shapes().items() if name not in trained}

    @property
    def other_bytes(self) -> int:
        """Of the frozen weights, and of the published ones if those are not a checkpoint's."""
        frozen = sum(map(math.prod, self.frozen_shapes.values()))
        return 4 * (frozen + self.plan.architecture.parameters) if frozen else 0
