"""Fine-tuning as the planner sees it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from dsvideo.errors import UserError
from dsvideo.parts import Feed, LabelHead, Stage
from dsvideo.plan.workload import Workload
from dsvideo.tasks.finetune.recipe import FinetuneRecipe


@dataclass(frozen=True)
class FinetuneWorkload(Workload[FinetuneRecipe]):
    extra_parameters: int = 0  # what a user's own head has beyond a linear layer

    head = LabelHead
    usual_flags: ClassVar[dict[str, str]] = {"finetune": "WEIGHTS"}

    @classmethod
    def assumed(cls, recipe: FinetuneRecipe, classes: int) -> dict[str, Any]:
        return {"classes": [str(number) for number in range(recipe.nb_classes or classes)]}

    def check(self) -> None:
        depth = self.architecture.encoder.depth
        if self.recipe.frozen_blocks(depth) < 0:
            raise UserError(
                f"--train_blocks {self.recipe.train_blocks} is more than the model's {depth} blocks. "
                "Give fewer, or leave it out to train them all."
            )

    @property
    def feed(self) -> Feed:
        encoder = self.architecture.encoder
        return Feed(self.tokens, encoder.kept(self.tokens), ranked=encoder.keep_tokens < 1, mixed=self.recipe.mixes)

    @cached_property
    def stages(self) -> list[Stage]:
        *stages, head = self.architecture.stages(self.feed)
        blocks = self.recipe.frozen_blocks(self.architecture.encoder.depth)
        # The embedding is frozen with the first block. A linear probe freezes the last norm too.
        frozen = len(stages) if self.recipe.linear_probe else blocks + bool(blocks)
        head = replace(head, parameters=head.parameters + self.extra_parameters)
        return [*(stage.frozen() for stage in stages[:frozen]), *stages[frozen:], head]

    @property
    def fewer_tokens(self) -> dict[str, Any]:
        return {} if self.feed.ranked else {"keep_tokens": 0.6}  # This is EVEREST's share.

    @property
    def rate_per_block(self) -> bool:
        return self.recipe.layer_decay < 1
