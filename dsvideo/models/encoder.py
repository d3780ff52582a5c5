"""The trunk that the autoencoder and the classifier share."""

import math

import torch
from torch import Tensor, nn

from dsvideo.models.layers.block import stack_of_blocks
from dsvideo.models.layers.motion import distances, strongest
from dsvideo.models.layers.positions import make_positions
from dsvideo.models.layers.tokens import PatchEmbed, check_clips
from dsvideo.settings.architecture import Architecture


class Trunk(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        width = architecture.encoder_embed_dim
        self.patch_embed = PatchEmbed(architecture)
        self.positions = make_positions(architecture, width)
        self.blocks = stack_of_blocks(architecture, width, architecture.encoder_depth, architecture.encoder_num_heads)

    def kept_tokens(self, clips: Tensor) -> Tensor | None:
        """The numbers of the tokens that `keep_tokens` leaves of each clip, or None if it leaves all."""
        architecture = self.architecture
        if architecture.keep_tokens == 1:
            return None
        if not self.training:
            check_clips(clips)
        distance = distances(clips, architecture)
        return strongest(distance, architecture, architecture.kept(math.prod(distance.shape[1:])))

    def encode(self, clips: Tensor, visible: Tensor | None = None, paths: Tensor | None = None) -> Tensor:
        """clips: (clips, 3, T, H, W) from 0 to 255. paths: (clips, blocks, 2), the drop-path factors."""
        x = self.patch_embed(clips, visible)
        table = self.positions(clips, x)
        x = x + (table if visible is None else table[visible])
        for number, block in enumerate(self.blocks):
            if not x.requires_grad and _is_being_trained(block):
                # ZeRO-3 collects a block's gradients when that of its input arrives, so the input must have one.
                x.requires_grad_()
            x = block(x, None if paths is None else paths[:, number].to(x.dtype))
        return x


def _is_being_trained(block: nn.Module) -> bool:
    return torch.is_grad_enabled() and any(parameter.requires_grad for parameter in block.parameters())
