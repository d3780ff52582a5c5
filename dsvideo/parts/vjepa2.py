"""The encoder of V-JEPA 2 (Assran et al., 2025): the same blocks, with rotary positions and a bias on the keys."""

from dataclasses import replace
from typing import Literal

from dsvideo.parts.clip import Clip
from dsvideo.parts.encoder import Encoder
from dsvideo.parts.part import require_multiple
from dsvideo.parts.stages import BlockStage


class RotaryEncoder(Encoder):
    kind = "vjepa2"
    positions_module = "dsvideo.models.layers.rotary:Rotation"
    rotates = True

    positions: Literal["rotary"] = "rotary"  # type: ignore[assignment]
    norm_before_pooling: bool = True

    def check(self, clip: Clip) -> None:
        super().check(clip)
        require_multiple("encoder_embed_dim", self.width, "twice encoder_num_heads", 2 * self.heads)

    def block(self, tokens: int) -> BlockStage:
        block = super().block(tokens)
        return replace(block, parameters=block.parameters + self.width, light_norms=True)
