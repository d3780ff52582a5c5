"""A task as the planner sees it: its model, and the stages that one clip goes through."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

from dsvideo.parts import Architecture, Feed, Grid, Head, Stage
from dsvideo.parts.stages import BlockStage
from dsvideo.plan.schedule import Schedule, Shape
from dsvideo.settings.fields import Recipe
from dsvideo.settings.recompute import Recompute

R = TypeVar("R", bound=Recipe)


@dataclass(frozen=True)
class Workload(ABC, Generic[R]):
    """Each task has a subclass."""

    recipe: R
    architecture: Architecture
    shape: Shape
    second: Architecture | None = None  # of the recipe's `second_weights`

    head: ClassVar[type[Head]]  # the kind of head that the task's weights have
    # Flags that a run of this task usually needs beside its data, with a word that stands for each value.
    usual_flags: ClassVar[dict[str, str]] = {}
    unit: ClassVar[str] = "videos"  # what an epoch draws once each
    pieces: ClassVar[int] = 1  # how many clips one sample puts through the model

    @classmethod
    def size(cls, recipe: R, index: Any) -> int:
        """How many of its units a `VideoIndex` has."""
        return len(index)

    @classmethod
    def of(
        cls, recipe: R, start: Architecture | None = None, second: Architecture | None = None, **fitted: Any
    ) -> Self:
        """`start` is the model that training starts from, and `fitted` are the settings that follow from the data."""
        settings = recipe.shape | fitted
        if start:
            settings |= {name: start.settings[name] for name in ("encoder_kind", *start.encoder.inherited)}
            if type(start.head) is not cls.head:
                settings["encoder_norm"] = True  # Only a trained head can depend on its absence.
        architecture = Architecture.of(settings, cls.head)
        load = cls(recipe, architecture, Shape(recipe.num_frames, recipe.input_size), second)
        load.check()
        return load

    @classmethod
    def assumed(cls, recipe: R, classes: int) -> dict[str, Any]:
        """What stands in for `fitted` where no more is known of the data than the number of its classes."""
        return {}

    def check(self) -> None:
        """Raises unless the recipe suits the model."""

    @property
    @abstractmethod
    def feed(self) -> Feed: ...

    @cached_property
    def stages(self) -> list[Stage]:
        """From the pixels to the loss."""
        return self.architecture.stages(self.feed)

    @property
    def outside(self) -> Architecture | None:
        """A frozen encoder that runs outside the engine, and whose tokens come with each sample."""
        return None

    @cached_property
    def outside_stages(self) -> list[Stage]:
        if not self.outside:
            return []
        encoder = self.outside.encoder
        return self.outside.stages(Feed(self.tokens, encoder.kept(self.tokens), ranked=encoder.keep_tokens < 1))

    @property
    def outside_flops(self) -> int:
        return sum(stage.flops for stage in self.outside_stages)

    @property
    def token_bytes(self) -> int:
        """Of what that encoder gives for one clip."""
        return 2 * self.outside.encoder.kept(self.tokens) * self.outside.encoder.width if self.outside else 0

    @property
    def kept_views(self) -> int:
        """How many views of each video that encoder needs to see only once. With none, it sees every clip."""
        return (self.recipe.fixed_views or 0) if self.outside else 0

    @property
    def model_parameters(self) -> int:
        """Of the model as its user knows it."""
        return self.parameters

    @property
    def fewer_tokens(self) -> dict[str, Any]:
        """The settings that would make this run use only the tokens that move, if it can and does not yet."""
        return {}

    @property
    def held_out(self) -> Self | None:
        """What validation puts through the model, if that can need more memory than training does."""
        return None

    @property
    def rate_per_block(self) -> bool:
        """Whether each block has a learning rate of its own."""
        return False

    def schedule(self, videos: int) -> Schedule:
        return Schedule(self.recipe, videos)

    def at(self, shape: Shape) -> Self:
        return replace(self, shape=shape)

    def changed(self, settings: Mapping[str, Any]) -> Self:
        """With other values for some settings of the recipe."""
        return replace(self, recipe=self.recipe.but(**settings), architecture=self.architecture.but(**settings))

    @property
    def grid(self) -> Grid:
        return self.architecture.encoder.grid(self.shape.frames, self.shape.size)

    @property
    def tokens(self) -> int:
        return math.prod(self.grid)

    @property
    def clips(self) -> int:
        """In one update."""
        return self.recipe.global_batch * self.shape.batches * self.recipe.num_sample

    @property
    def clip_bytes(self) -> int:
        return self.tokens * self.architecture.encoder.token_values

    @property
    def sample_bytes(self) -> int:
        """The pixels and a few numbers per token. Mixing adds a partner and a map of weights."""
        partner = self.clip_bytes + 4 * math.prod(self.shape.size)
        return self.clip_bytes + 16 * self.tokens + partner * self.feed.mixed + self.token_bytes

    @cached_property
    def blocks(self) -> list[BlockStage]:
        return [stage for stage in self.stages if isinstance(stage, BlockStage)]

    @cached_property
    def trained(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.trains]

    @cached_property
    def parameters(self) -> int:
        return sum(stage.parameters for stage in self.stages)

    @cached_property
    def trained_parameters(self) -> int:
        return sum(stage.parameters for stage in self.trained)

    def checkpointed(self, recompute: Recompute) -> int:
        """How many blocks from the input on are checkpointed."""
        if isinstance(recompute, int):
            return min(recompute, len(self.blocks))
        return len(self.blocks) if recompute == "all" else 0

    def flops(self, recompute: Recompute = "none") -> int:
        """Operations of matrix products to train on one sample."""
        forward = sum(stage.flops for stage in self.stages)
        backward = sum(stage.backward_passes * stage.flops for stage in self.trained)
        recomputed = sum(block.flops for block in self.blocks[: self.checkpointed(recompute)] if block.trains)
        return self.pieces * (forward + backward + recomputed + (0 if self.kept_views else self.outside_flops))

    def __str__(self) -> str:
        encoder, clip = self.architecture.encoder, self.architecture.clip
        words = [
            f"{self.model_parameters:,} parameters: encoder {encoder.width} x {encoder.depth}",
            str(self.architecture.head),
        ]
        if self.feed.ranked:
            words[-1] += f" on the {self.feed.visible + self.feed.scored:,} tokens that move most"
        if self.trained_parameters < self.model_parameters:
            words.append(f"{self.trained_parameters:,} parameters trained")
        return ", ".join([*words, f"{clip.num_frames} frames of {clip.input_size}"])
