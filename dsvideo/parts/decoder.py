"""The decoder of a masked autoencoder, which predicts the pixels of hidden tokens."""

from typing import Annotated

from pydantic import Field

from dsvideo.parts.encoder import Encoder, Grid
from dsvideo.parts.heads import Head
from dsvideo.parts.part import require_multiple
from dsvideo.parts.stages import BlockStage, Feed, LossStage, Stage
from dsvideo.settings.values import Depth, Whole, Width


class PixelDecoder(Head):
    kind = "pixels"
    module = "dsvideo.models.heads.autoencoder:MaskedAutoencoder"
    tensors = ("mask_token", "encoder_to_decoder.", "decoder_positions.", "decoder.")

    width: Width = Field(alias="decoder_embed_dim")
    depth: Depth = Field(alias="decoder_depth")
    heads: Annotated[Whole, Field(le=2**16)] = Field(alias="decoder_num_heads")  # 0 if a file does not say

    def check(self, encoder: Encoder) -> None:
        require_multiple("decoder_embed_dim", self.width, "decoder_num_heads", self.heads)

    def stages(self, encoder: Encoder, grid: Grid, feed: Feed) -> list[Stage]:
        width, pixels = self.width, encoder.token_values
        bridge = Stage(
            parameters=(encoder.width + 3 + encoder.position_rows(grid)) * width,  # with the mask token and last norm
            largest_tensor=encoder.width * width,
            flops=2 * feed.visible * encoder.width * width,
            table=encoder.table_values(feed.tokens, width),
        )
        size = (width, encoder.mlp_width(width), self.heads)
        decoded = feed.visible + feed.scored + feed.unscored
        block = BlockStage.of(*size, decoded, beside=decoded * width)
        last_block = BlockStage.of(*size, decoded, feed.scored, beside=decoded * width)
        loss = LossStage.of(width, pixels, feed.scored)
        return [*super().stages(encoder, grid, feed), bridge, *[block] * (self.depth - 1), last_block, loss]

    def __str__(self) -> str:
        return f"decoder {self.width} x {self.depth}"
