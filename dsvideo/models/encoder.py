"""What every model is, and the encoder that they all share."""

import math
from collections.abc import Sequence
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from dsvideo.models.initial import draw
from dsvideo.models.layers.block import stack_of_blocks
from dsvideo.models.layers.motion import distances, strongest
from dsvideo.models.layers.norm import LayerNorm
from dsvideo.models.layers.tokens import PatchEmbed, check_clips
from dsvideo.parts import Architecture


class Model(nn.Module):
    """It takes uint8 clips, (clips, 3, T, H, W), and draws nothing at random."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture

    def features(self, clips: Tensor) -> Tensor:
        """One vector for each clip."""
        raise NotImplementedError

    def initial_value(self, name: str, shape: Sequence[int], seed: int) -> Tensor:
        """A parameter's value before training, in fp32. It depends on the seed and the name alone."""
        return draw(self, name, shape, seed, matrix_std=None)


class Trunk(Model):
    """The encoder up to its last norm."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        encoder = architecture.encoder
        self.patch_embed = PatchEmbed(encoder)
        self.positions = resolve_name(encoder.positions_module)(architecture, encoder.width)
        self.blocks = stack_of_blocks(encoder, encoder.width, encoder.depth, encoder.heads, encoder.rotates)

    def kept_tokens(self, clips: Tensor) -> Tensor | None:
        """The numbers of the tokens that `keep_tokens` leaves of each clip, or None if it leaves all."""
        encoder = self.architecture.encoder
        if encoder.keep_tokens == 1:
            return None
        if not self.training:
            check_clips(clips)
        distance = distances(clips, encoder)
        return strongest(distance, encoder, encoder.kept(math.prod(distance.shape[1:])))

    def encode(self, clips: Tensor, visible: Tensor | None = None, paths: Tensor | None = None) -> Tensor:
        """visible: (clips, count), the numbers of the tokens to encode. paths: (clips, blocks, 2), for drop path."""
        x = self.patch_embed(clips, visible)
        table = self.positions(clips, x)
        table = table.expand(x.shape[0], *table.shape) if visible is None else table[visible]
        x, rotation = (x, table) if self.architecture.encoder.rotates else (x + table, None)
        del table
        for number, block in enumerate(self.blocks):
            if not x.requires_grad and _is_being_trained(block):
                # ZeRO-3 collects a block's gradients when that of its input arrives, so the input must have one.
                x.requires_grad_()
            x = block(x, None if paths is None else paths[:, number].to(x.dtype), rotation=rotation)
        return x


class TokenEncoder(Trunk):
    """The whole encoder. It gives (clips, tokens, width)."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        encoder = architecture.encoder
        self.norm = LayerNorm(encoder.width, encoder.norm_eps) if encoder.encoder_norm else nn.Identity()

    def forward(self, clips: Tensor, visible: Tensor | None = None, paths: Tensor | None = None) -> Tensor:
        return self.norm(self.encode(clips, self.kept_tokens(clips) if visible is None else visible, paths))

    def features(self, clips: Tensor) -> Tensor:
        return self(clips).mean(dim=1)


class LabelledTrunk(Trunk):
    """The encoder under a head of labels. VideoMAE's loses its last norm there, and the head has one of its own."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        encoder = architecture.encoder
        self.norm = LayerNorm(encoder.width, encoder.norm_eps) if encoder.norm_before_pooling else nn.Identity()

    def tokens(self, clips: Tensor, paths: Tensor | None = None, kept: Tensor | None = None) -> Tensor:
        return self.norm(self.encode(clips, self.kept_tokens(clips) if kept is None else kept, paths))


def _is_being_trained(block: nn.Module) -> bool:
    return torch.is_grad_enabled() and any(parameter.requires_grad for parameter in block.parameters())
