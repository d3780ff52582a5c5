"""The encoder: an embedding of tubelets, positions, and a stack of blocks."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from dsvideo.parts.clip import Clip
from dsvideo.parts.part import Part, require_multiple
from dsvideo.parts.stages import BlockStage, Feed, Pass, Stage, Use
from dsvideo.settings.values import Depth, Side, Size, TokenShare, Width

NORM_EPS = 1e-6  # of the published models
Grid = tuple[int, int, int]  # tokens along time, rows and columns


class Encoder(Part):
    """VideoMAE's ViT, which an inflated image model becomes too."""

    kind = "vit"
    positions_module: ClassVar[str] = "dsvideo.models.layers.positions:position_table"
    # Its positions turn queries and keys, and are not added. It then takes any clip, and serves with fewer blocks.
    rotates: ClassVar[bool] = False
    # No recipe sets these. They say how the starting weights were built, and come from them alone.
    inherited: ClassVar[tuple[str, ...]] = ("positions", "norm_eps", "norm_before_pooling", "encoder_norm")

    width: Width = Field(alias="encoder_embed_dim")
    depth: Depth = Field(alias="encoder_depth")
    heads: Width = Field(alias="encoder_num_heads")
    mlp_ratio: Annotated[float, Field(ge=2**-6, le=2**6)] = 4.0
    patch_size: Side = 16
    tubelet_size: Width = 2
    keep_tokens: TokenShare = 1.0  # the share of a clip's tokens that is encoded: those that move most
    # "fixed" is the sinusoid table, and "learnt" has a row for each token. "separable" has a row for each
    # place in a frame, as an image model does, and adds a row for each time step.
    positions: Literal["fixed", "learnt", "separable"] = "fixed"
    norm_eps: Annotated[float, Field(ge=0, le=1)] = NORM_EPS
    norm_before_pooling: bool = False  # Under labels the last norm stays, as in image models, and there is no fc_norm.
    encoder_norm: bool = True  # Under other heads the encoder ends in a norm.

    def check(self, clip: Clip) -> None:
        require_multiple("encoder_embed_dim", self.width, "encoder_num_heads", self.heads)
        require_multiple("num_frames", clip.num_frames, "tubelet_size", self.tubelet_size)
        for side in clip.input_size:
            require_multiple("input_size", side, "patch_size", self.patch_size)

    def grid(self, frames: int, size: Size) -> Grid:
        return frames // self.tubelet_size, size.height // self.patch_size, size.width // self.patch_size

    def kept(self, tokens: int) -> int:
        """How many of a clip's `tokens` are encoded."""
        return max(1, round(self.keep_tokens * tokens))

    @property
    def token_values(self) -> int:
        """Pixel values in one token."""
        return 3 * self.tubelet_size * self.patch_size**2

    def mlp_width(self, width: int) -> int:
        return int(width * self.mlp_ratio + 1e-6)  # 1408 * 48/11 must not round down to 6143.

    def position_rows(self, grid: Grid) -> int:
        """How many rows of positions are parameters, in a model of this grid."""
        return {"learnt": math.prod(grid), "separable": grid[0] + grid[1] * grid[2]}.get(self.positions, 0)

    def table_values(self, tokens: int, width: int) -> int:
        """In the positions of one clip. Learnt ones also have a gradient."""
        return tokens * width * (2 if self.positions in ("learnt", "separable") else 1)

    def block(self, tokens: int) -> BlockStage:
        return BlockStage.of(self.width, self.mlp_width(self.width), self.heads, tokens)

    def stages(self, grid: Grid, feed: Feed) -> list[Stage]:
        embedding = _Embedding(
            parameters=(self.token_values + 1 + self.position_rows(grid)) * self.width,
            largest_tensor=self.token_values * self.width,
            flops=2 * feed.visible * self.token_values * self.width,
            backward_passes=1,  # The pixels need no gradient.
            stored=feed.visible * self.token_values,
            table=self.table_values(feed.tokens, self.width),
            clip_bytes=feed.tokens * self.token_values,
            feed=feed,
        )
        return [embedding, *[self.block(feed.visible)] * self.depth]


@dataclass(frozen=True, kw_only=True)
class _Embedding(Stage):
    clip_bytes: int
    feed: Feed

    def training(self, run: Pass) -> Use:
        return Use(run.clips * run.element * self.stored, self.forward_only(run), 0)

    def forward_only(self, run: Pass) -> float:
        # Cutting copies the clip, which is fp32 once it is mixed. Normalising holds one channel in fp32.
        mixtures = 2 * 4 * self.clip_bytes * self.feed.mixed
        peak = max(self.clip_bytes, mixtures) + self.stored * (run.element + 4 / 3)
        if self.feed.ranked:
            # Ranking holds one channel and its differences in int32. A mixture's kept tokens are one more fp32 copy.
            peak = max(peak, 3 * self.clip_bytes, mixtures + 4 * self.stored * self.feed.mixed)
        return run.clips * peak
