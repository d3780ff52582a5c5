"""The weights that a run starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from dsvideo.data.provenance import Provenance
from dsvideo.distributed.world import World
from dsvideo.parts import Architecture
from dsvideo.runs.origins import Origins
from dsvideo.settings.load import Settings
from dsvideo.system.run_files import WEIGHTS
from dsvideo.tasks.task import Task
from dsvideo.train.console import Console
from dsvideo.train.resolve import stated_model
from dsvideo.weights.files.native import read_metadata
from dsvideo.weights.load import Weights, match, open_weights


def open_named_weights(settings: Settings) -> Weights:
    return open_weights(str(settings.options.finetune), stated_model(settings), settings.recipe.trains_everything)


@dataclass
class StartingWeights:
    """Every rank knows their shape and their fingerprint. Only rank 0 opens them."""

    architecture: Architecture | None = None  # None for random weights
    fingerprint: str | None = None
    licence: str | None = None  # on rank 0
    _opened: Weights | None = None
    _read: Callable[[str], Tensor] | None = None

    @classmethod
    def find(cls, settings: Settings, start: dict[str, Any] | None, world: World) -> "StartingWeights":
        """`start` is the record of the checkpoint that the run continues from, if there is one."""
        weights = cls()
        if settings.options.finetune or (start and start["identity"]["finetune"]):
            shape, weights.fingerprint = world.from_first(lambda: weights._open(settings, start))
            weights.architecture = Architecture.from_stored(shape)
        return weights

    def _open(self, settings: Settings, start: dict[str, Any] | None) -> tuple[dict[str, Any], str]:
        source = settings.options.finetune
        self.licence = start.get("licence") if start else None
        # A run that continues no longer needs its starting weights, so they may be gone or out of reach.
        if start and (not source or (source == start["started_from"] and not Path(source).exists())):
            return start["identity"]["architecture"], start["identity"]["finetune"]
        self._opened = open_named_weights(settings)
        model, self.licence = self._opened.architecture, self._opened.licence
        if start:  # The run keeps what it inherited then, even if its starting weights would now load otherwise.
            then = Architecture.from_stored(start["identity"]["architecture"]).encoder
            model = model.but(**{name: getattr(then, name) for name in then.inherited})
        return model.stored(), self._opened.fingerprint

    def provenance(self, settings: Settings, start: dict[str, Any] | None) -> Provenance:
        """What the run has learnt from before this process. Call it on rank 0."""
        if not start:
            return Origins(self._opened).passed_on() if self._opened else Provenance()
        # The header is enough, and a fold's checkpoint would not open as a model.
        if stored := read_metadata(Path(start["path"], WEIGHTS)).get("provenance"):
            return Provenance.from_stored(stored, start["path"])
        return Origins(open_weights(start["path"]), settings.options.data_path).provenance

    def match(self, task: Task, start: dict[str, Any] | None, console: Console) -> None:
        """Make ready to `read`, unless the run continues from a checkpoint."""
        shapes = task.published_shapes() | task.parameter_shapes()
        matched = match(self._opened, task.architecture, shapes) if self._opened and not start else None
        if matched:
            console.say(matched.summary)

        def read(name: str) -> Tensor:
            stored = matched.get(name) if matched else None
            return task.initial_value(name, shapes[name]) if stored is None else stored

        self._read = read

    def read(self, name: str) -> Tensor:
        """A parameter's stored value or else a new one, on rank 0."""
        assert self._read
        return self._read(name)

    def release(self) -> None:
        """Free the file that the weights came from."""
        self._opened = self._read = None
