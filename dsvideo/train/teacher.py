"""A second set of weights, which a task keeps frozen beside the model that trains."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from dsvideo.data.provenance import Provenance
from dsvideo.distributed.world import World
from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.runs.origins import Origins
from dsvideo.settings.load import Settings
from dsvideo.weights.fit.matching import Match
from dsvideo.weights.load import Weights, match, open_weights


def open_teacher(settings: Settings) -> Weights:
    try:
        return open_weights(str(settings.recipe.second_weights), {"tubelet_size": settings.recipe.tubelet_size})
    except UserError as error:
        raise UserError(_about_the_teacher(str(error))) from None


def _about_the_teacher(text: str) -> str:
    if "--encoder_num_heads" in text:
        text += " Here that would change the student, so give it to `dsvideo export`, and teach with the export."
    return f"The teacher: {text}"


@dataclass
class Teacher:
    """Every rank knows its shape and its fingerprint. Only rank 0 opens it."""

    architecture: Architecture
    fingerprint: str
    provenance: Provenance = field(default_factory=Provenance)  # A student learns what its teacher has seen.
    _opened: Weights | None = None
    _matched: Match | None = None

    @classmethod
    def find(cls, settings: Settings, world: World) -> "Teacher | None":
        if not settings.recipe.second_weights:
            return None
        with world.together():
            opened = open_teacher(settings) if world.rank == 0 else None
            provenance = Origins(opened).passed_on() if opened else Provenance()
            known = (opened.architecture.stored(), opened.fingerprint) if opened else ({}, "")
        shape, fingerprint = world.from_first(lambda: known)
        return cls(Architecture.from_stored(shape), fingerprint, provenance, opened)

    def match(self, used: Architecture) -> str:
        """Make ready to `read` the part that is `used`, and say what that is."""
        if not self._opened:
            return ""
        with torch.device("meta"):
            shapes = {name: parameter.shape for name, parameter in used.build().named_parameters()}
        self._matched = match(self._opened, used, shapes)
        if missing := shapes.keys() - self._matched.tensors.keys():
            raise UserError(f"{self._opened.source} lacks {min(missing)}. Give a whole model as --teacher.")
        return _about_the_teacher(self._matched.summary)

    def read(self, name: str) -> Tensor:
        assert self._matched
        return self._matched.tensors[name].read()

    def release(self) -> None:
        self._opened = self._matched = None
