"""A run as it stands once everything that can be refused has been checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsvideo.data.provenance import Provenance
from dsvideo.distributed.world import World
from dsvideo.plan.planner import Plan
from dsvideo.settings.load import Settings
from dsvideo.tasks.datasets import Datasets
from dsvideo.tasks.task import Task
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
        updates = len(self.plan.schedule)
        return min(updates, self.settings.options.max_steps or updates)

    @property
    def checkpoint_bytes(self) -> int:
        return 4 * self.plan.workload.parameters + 8 * self.plan.workload.trained_parameters
