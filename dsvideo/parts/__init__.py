"""What a model is, as plain numbers: a clip, an encoder and a head. It imports no torch.

Each part knows its own settings, its stored form, its cost and its module. `docs/contributing.md` shows how to add one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, Self

from dsvideo.errors import UserError
from dsvideo.parts.clip import Clip
from dsvideo.parts.decoder import PixelDecoder
from dsvideo.parts.encoder import Encoder, Grid
from dsvideo.parts.heads import Head, LabelHead
from dsvideo.parts.stages import Feed, Stage
from dsvideo.parts.timeline import TimelineHead
from dsvideo.parts.vjepa2 import RotaryEncoder

__all__ = ["Architecture", "Clip", "Encoder", "Feed", "Grid", "Head", "LabelHead", "PixelDecoder", "Stage"]

ENCODERS: dict[str, type[Encoder]] = {part.kind: part for part in (Encoder, RotaryEncoder)}
HEADS: dict[str, type[Head]] = {part.kind: part for part in (Head, LabelHead, PixelDecoder, TimelineHead)}
SETTINGS = Clip.setting_names().union(*(part.setting_names() for part in (ENCODERS | HEADS).values()))
_MOST_TOKENS = 2**20


@dataclass(frozen=True)
class Architecture:
    clip: Clip
    encoder: Encoder
    head: Head = field(default_factory=Head)

    def __post_init__(self) -> None:
        self.encoder.check(self.clip)
        self.head.check(self.encoder)
        if math.prod(self.grid) > _MOST_TOKENS:
            raise UserError(f"num_frames and input_size give more than {_MOST_TOKENS:,} tokens in a clip. Lower them.")

    @classmethod
    def of(cls, settings: Mapping[str, Any], head: type[Head] = Head) -> Self:
        """From settings as flags name them. Each part takes its own, and the others are passed over."""
        encoder = ENCODERS[settings.get("encoder_kind", Encoder.kind)]
        return cls(Clip.of(settings), encoder.of(settings), head.of(settings))

    @property
    def settings(self) -> dict[str, Any]:
        return self.clip.settings | {"encoder_kind": self.encoder.kind} | self.encoder.settings | self.head.settings

    def but(self, **settings: Any) -> Self:
        return self.of(self.settings | settings, type(self.head))

    def stored(self) -> dict[str, Any]:
        """As JSON holds it."""
        return {"clip": self.clip.stored(), "encoder": self.encoder.stored(), "head": self.head.stored()}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        if "clip" not in stored:  # Formats 1 and 2 stored all settings side by side, and had only two kinds of model.
            without_labels = PixelDecoder if stored.get("decoder_depth") else Head
            return cls.of(stored, LabelHead if stored.get("classes") else without_labels)
        try:
            encoder, head = ENCODERS[stored["encoder"]["kind"]], HEADS[stored["head"]["kind"]]
            return cls(Clip.of(stored["clip"]), encoder.of(stored["encoder"]), head.of(stored["head"]))
        except (KeyError, TypeError, AttributeError):
            raise UserError("A part of the model is missing, or of a kind that this dsvideo lacks.") from None

    def build(self) -> Any:
        """The `nn.Module`, without values. Fill it from its `initial_value` or from stored weights."""
        return resolve_name(self.head.module)(self)

    @property
    def classes(self) -> tuple[str, ...]:
        """What the model's outputs stand for, in their order."""
        return self.head.outputs

    @property
    def grid(self) -> Grid:
        return self.encoder.grid(self.clip.num_frames, self.clip.input_size)

    @property
    def under_labels(self) -> Self:
        """The encoder alone, as it is under a head of labels."""
        return replace(self, encoder=self.encoder.but(encoder_norm=self.encoder.norm_before_pooling), head=Head())

    def stages(self, feed: Feed) -> list[Stage]:
        return [*self.encoder.stages(self.grid, feed), *self.head.stages(self.encoder, self.grid, feed)]

    @property
    def parameters(self) -> int:
        return sum(stage.parameters for stage in self.stages(Feed.whole(math.prod(self.grid))))
