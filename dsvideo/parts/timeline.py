"""The head that gives a label for every moment."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from dsvideo.errors import UserError
from dsvideo.parts.encoder import Encoder, Grid
from dsvideo.parts.heads import Head
from dsvideo.parts.stages import Feed, Stage
from dsvideo.settings.reading import LabelKind
from dsvideo.settings.values import Amount, Share


class TimelineHead(Head):
    """Pools the tokens of each time step, and convolves over the steps. Background is no class, but the lack of one."""

    kind = "timeline"
    module = "dsvideo.models.heads.timeline:TimelineModel"
    tensors = ("head.",)
    pools = True

    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    overlapping: bool = False  # Several classes may happen at once.
    reach: Annotated[int, Field(ge=0, le=64)] = 1  # A step's answer draws on so many steps on each side.
    standardise: bool = False
    threshold: Share = 0.5
    shortest_bouts: tuple[Amount, ...] = ()  # in seconds, for each class. Shorter bouts and pauses are noise.

    @model_validator(mode="after")
    def _one_for_each_class(self) -> Self:
        if len(self.shortest_bouts) not in (0, len(self.classes)):
            raise ValueError("shortest_bouts needs one number for each class")
        return self

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.classes

    @property
    def label_kind(self) -> LabelKind:
        return "events"

    @property
    def for_features(self) -> Self:
        return self

    @property
    def votes(self) -> int:
        """A step votes on each class for itself, and for each step within reach."""
        return (2 * self.reach + 1) * len(self.classes)

    def check(self, encoder: Encoder) -> None:
        if encoder.keep_tokens < 1:
            raise UserError("A timeline needs the tokens of every time step. Leave --keep_tokens out.")

    def stages(self, encoder: Encoder, grid: Grid, feed: Feed) -> list[Stage]:
        width, steps = encoder.width, grid[0]
        head = Stage(
            parameters=encoder.heads * width + (width + 1) * self.votes,
            largest_tensor=width * max(self.votes, encoder.heads),
            flops=2 * width * (steps * self.votes + 2 * feed.visible * encoder.heads),
            working=(4 + encoder.norm_before_pooling + self.standardise) * feed.visible * width,
            handed_back=feed.visible * width,
        )
        statistics = [Stage(parameters=2 * width, trains=False)] * self.standardise
        return [Stage(parameters=2 * width), *statistics, head]

    def __str__(self) -> str:
        return f"a timeline of {len(self.classes)} classes"
