"""The settings and the workload of a task that learns labels on top of an encoder. It imports no torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar, Generic, Self, TypeVar

from pydantic import Field, model_validator

from dsvideo.errors import UserError
from dsvideo.parts import Architecture, Feed, Stage
from dsvideo.plan.workload import Workload
from dsvideo.settings.fields import Recipe
from dsvideo.settings.models import Framing
from dsvideo.settings.values import Amount, Count, Positive, Share, Whole, setting


class TuningRecipe(Recipe):
    command = "finetune"
    run_name = "finetune_{recipe}"
    uses_labels = True
    global_batch: Annotated[Count, Field(le=2**20)] = setting(512, "videos per update; the rate scales with it")
    epochs: Count = setting(100, "passes over the data")
    opt_betas: tuple[Share, Share] = setting((0.9, 0.999), "AdamW's two betas")
    lr: Amount = setting(1e-3, "peak rate per 256 videos")
    min_lr: Amount = setting(1e-6, "final rate per 256 videos")
    warmup_epochs: Amount = setting(5, "epochs of linear warm-up, such as 5 or 0.5")
    framing: Framing = setting("crops", "crops of the picture, or the whole picture resized")
    layer_decay: Annotated[Positive, Field(le=1)] = setting(0.75, "each block's rate over the next one's")
    encoder_rate: Annotated[Positive, Field(le=1)] = setting(1.0, "a further factor on the rates of all of the encoder")
    drop_path: Share = setting(0.1, "drop-path rate of the last block")
    linear_probe: bool = setting(False, "train the head alone")
    train_blocks: Whole | None = setting(None, "train only the last N blocks and the head")
    standardise: bool = setting(False, "scale each channel of the tokens by its spread in training, before pooling")

    @model_validator(mode="after")
    def _one_depth(self) -> Self:
        if self.linear_probe and self.train_blocks:
            raise UserError(f"--linear_probe contradicts --train_blocks {self.train_blocks}. Give one of them.")
        return self

    @property
    def mixes(self) -> bool:
        """Whether each clip is blended with a partner."""
        return False

    @property
    def trains_everything(self) -> bool:
        return not self.linear_probe and self.train_blocks is None

    @property
    def encodes_once(self) -> bool:
        """Whether the encoder gives a video the same tokens in every epoch, so that only the head need run."""
        is_frozen = self.linear_probe or self.train_blocks == 0
        return bool(is_frozen and self.fixed_views and not (self.mixes or self.drop_path))

    def frozen_blocks(self, depth: int) -> int:
        """How many of an encoder's `depth` blocks are not trained."""
        if self.linear_probe:
            return depth
        return 0 if self.train_blocks is None else depth - self.train_blocks


R = TypeVar("R", bound=TuningRecipe)


@dataclass(frozen=True)
class TuningWorkload(Workload[R], Generic[R]):
    extra_parameters: int = 0  # what a user's own head has beyond a linear layer
    usual_flags: ClassVar[dict[str, str]] = {"finetune": "WEIGHTS"}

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
        encoder = self.architecture.encoder
        *stages, head = self.architecture.stages(self.feed)
        blocks = self.recipe.frozen_blocks(encoder.depth)
        # The embedding is frozen with the first block. A linear probe freezes the last norm too.
        frozen = len(stages) if self.recipe.linear_probe else blocks + bool(blocks)
        stages[:frozen] = [stage.frozen() for stage in stages[:frozen]]
        head = replace(head, parameters=head.parameters + self.extra_parameters)
        if self.outside:  # The tokens are converted and perhaps standardised, and need no gradient.
            del stages[: 1 + encoder.depth + encoder.norm_before_pooling]
            weighing = 4 * encoder.heads * self.feed.visible  # each token's score and its weight, in fp32
            head = replace(head, working=2 * head.handed_back + weighing, handed_back=0)
        return [*stages, head]

    @cached_property
    def outside(self) -> Architecture | None:
        return self.architecture.under_labels if self.recipe.encodes_once else None

    @property
    def model_parameters(self) -> int:
        return self.architecture.parameters + self.extra_parameters

    @property
    def sample_bytes(self) -> int:
        return self.token_bytes or super().sample_bytes

    @property
    def rate_per_block(self) -> bool:
        return self.recipe.layer_decay < 1
