"""What follows the encoder: nothing, or a head that gives labels."""

from typing import ClassVar, Self

from pydantic import model_validator

from dsvideo.errors import UserError
from dsvideo.parts.encoder import Encoder, Grid
from dsvideo.parts.part import Part
from dsvideo.parts.stages import Feed, Stage
from dsvideo.settings.models import LABEL_KINDS, Pooling, ProblemType
from dsvideo.settings.reading import LabelKind


class Head(Part):
    """By itself it stands for no head at all. Such a model gives the encoder's tokens."""

    kind = "none"
    module: ClassVar[str] = "dsvideo.models.encoder:TokenEncoder"  # the whole model that ends in this head
    tensors: ClassVar[tuple[str, ...]] = ()  # how the names of its parameters begin
    pools: ClassVar[bool] = False  # It pools the tokens, and the encoder is as `Architecture.under_labels` has it.

    @property
    def needs_float64(self) -> bool:
        return False

    @property
    def own_module(self) -> str:
        """The class name of a user's module in it, which no file can describe."""
        return ""

    @property
    def outputs(self) -> tuple[str, ...]:
        return ()

    @property
    def label_kind(self) -> LabelKind:
        return "class"

    @property
    def for_features(self) -> "Head":
        """As much of it as `features` needs."""
        return Head()

    def check(self, encoder: Encoder) -> None:
        """Raises unless it can follow this encoder."""

    def stages(self, encoder: Encoder, grid: Grid, feed: Feed) -> list[Stage]:
        return [Stage(parameters=2 * encoder.width * encoder.encoder_norm, stored=2 * feed.visible * encoder.width)]

    def __str__(self) -> str:
        return "no head"


class LabelHead(Head):
    """Pools a clip's tokens, and gives an output for each class or number. Without classes it gives only features."""

    kind = "labels"
    module = "dsvideo.models.heads.classifier:Classifier"
    tensors = ("head.",)
    pools = True

    classes: tuple[str, ...] = ()  # in regression, the names of the targets
    problem_type: ProblemType = "single_label_classification"
    pooling: Pooling = "mean"
    standardise: bool = False  # Each channel of the tokens is first scaled, by statistics of the training videos.
    target_mean: tuple[float, ...] = ()  # of each regression target, in its own units
    target_std: tuple[float, ...] = ()
    custom_head: str = ""  # the class name of a user's module that stands in for the linear layer

    @model_validator(mode="after")
    def _scales_each_target(self) -> Self:
        counts = {len(self.target_mean), len(self.target_std)}
        if counts not in ({0}, {len(self.classes)}) or not all(self.target_std):
            raise ValueError("target_mean and target_std need one number for each target")
        return self

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.classes

    @property
    def own_module(self) -> str:
        return self.custom_head

    @property
    def label_kind(self) -> LabelKind:
        return LABEL_KINDS[self.problem_type]

    @property
    def for_features(self) -> Self:
        return self.but(classes=(), target_mean=(), target_std=(), custom_head="")

    @property
    def needs_float64(self) -> bool:
        """Whether a target is so far from zero, for its spread, that fp32 would round its differences away."""
        return any(abs(mean) > 1000 * std for mean, std in zip(self.target_mean, self.target_std, strict=True))

    def check(self, encoder: Encoder) -> None:
        if encoder.keep_tokens < 1 and self.pooling == "first":
            raise UserError("This model classifies by its first token, which might not be kept. Set --keep_tokens 1.")

    def stages(self, encoder: Encoder, grid: Grid, feed: Feed) -> list[Stage]:
        """The last norm, any statistics, and then all that a linear probe trains."""
        width, attends = encoder.width, self.pooling == "attentive"
        # It holds the tokens and their gradient, and more if it normalises or weighs each token.
        copies = 2 + encoder.norm_before_pooling + 2 * attends + self.standardise
        head = Stage(
            parameters=attends * encoder.heads * width + (width + 1) * len(self.classes),
            largest_tensor=width * max(len(self.classes), attends * encoder.heads),
            flops=2 * width * len(self.classes),
            working=copies * feed.visible * width,
            handed_back=feed.visible * width,
        )
        statistics = [Stage(parameters=2 * width, trains=False)] * self.standardise
        return [Stage(parameters=2 * width), *statistics, head]

    def __str__(self) -> str:
        return f"{len(self.classes)} {'numbers' if self.label_kind == 'numbers' else 'classes'}"
