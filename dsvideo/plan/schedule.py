"""The rate, the batch and the clip shape of every update, as a function of its number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dsvideo.settings.fields import Recipe
from dsvideo.settings.values import Size


@dataclass(frozen=True)
class Shape:
    frames: int
    size: Size
    batches: int = 1  # the update holds this many of the recipe's global batches
    rate: int = 1  # and its rate is multiplied by this


@dataclass(frozen=True)
class Update:
    step: int  # from 1
    shape: Shape
    position: int  # videos drawn before it
    videos: int
    lr: float
    epoch: int  # from 0
    epochs_done: int  # once it is over


@dataclass(frozen=True)
class Phase:
    """`shapes` in turn, `rounds` times."""

    shapes: tuple[Shape, ...]
    rounds: int

    @property
    def batches(self) -> int:
        return self.rounds * sum(shape.batches for shape in self.shapes)


class Schedule:
    """Time is counted in global batches drawn, which without multigrid is the number of updates."""

    def __init__(self, recipe: Recipe, videos: int, phases: Sequence[Phase] | None = None) -> None:
        """Without `phases`, every update of the recipe's epochs has the full shape."""
        self._batch = recipe.global_batch
        self.per_epoch = updates_per_epoch(recipe, videos)
        self.peak = recipe.lr * recipe.global_batch / 256
        self._floor = recipe.min_lr * recipe.global_batch / 256
        self.warmup = recipe.warmup_steps if recipe.warmup_steps >= 0 else round(recipe.warmup_epochs * self.per_epoch)
        self.full = Shape(recipe.num_frames, recipe.input_size)
        self._phases = phases or [Phase((self.full,), recipe.epochs * self.per_epoch)]
        self.batches = sum(phase.batches for phase in self._phases)

    def __len__(self) -> int:
        return sum(phase.rounds * len(phase.shapes) for phase in self._phases)

    def shapes(self) -> dict[Shape, int]:
        """How many updates each shape gets."""
        counts: dict[Shape, int] = {}
        for phase in self._phases:
            for shape in phase.shapes:
                counts[shape] = counts.get(shape, 0) + phase.rounds
        return counts

    def update(self, step: int) -> Update:
        left, drawn = step - 1, 0
        for phase in self._phases:
            rounds, turn = divmod(left, len(phase.shapes))
            if rounds < phase.rounds:
                drawn += Phase(phase.shapes, rounds).batches + Phase(phase.shapes[:turn], 1).batches
                shape = phase.shapes[turn]
                return Update(
                    step=step,
                    shape=shape,
                    position=drawn * self._batch,
                    videos=shape.batches * self._batch,
                    lr=shape.rate * self._rate(drawn),
                    epoch=drawn // self.per_epoch,
                    epochs_done=(drawn + shape.batches) // self.per_epoch,
                )
            left -= phase.rounds * len(phase.shapes)
            drawn += phase.batches
        raise IndexError(step)

    def _rate(self, drawn: int) -> float:
        if drawn < self.warmup:
            return self.peak * drawn / max(1, self.warmup - 1)
        angle = math.pi * (drawn - self.warmup) / (self.batches - self.warmup)
        return self._floor + (self.peak - self._floor) * (1 + math.cos(angle)) / 2


def updates_per_epoch(recipe: Recipe, videos: int) -> int:
    """A data set that is smaller than one global batch still gives one update."""
    return max(1, videos // recipe.global_batch)
