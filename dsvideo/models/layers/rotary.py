"""V-JEPA 2's positions, which turn each head's queries and keys by angles that follow a token's place."""

import torch
from torch import Tensor, nn

from dsvideo.parts import Architecture
from dsvideo.settings.values import Size


class Rotation(nn.Module):
    """Gives (tokens, 2, a head's channels): the factor of each channel, and that of the other channel of its pair."""

    def __init__(self, architecture: Architecture, width: int) -> None:
        super().__init__()
        self.encoder = architecture.encoder
        self.channels = width // self.encoder.heads

    def forward(self, clips: Tensor, like: Tensor) -> Tensor:
        grid = self.encoder.grid(clips.shape[2], Size(*clips.shape[3:]))
        pairs = self.channels // 6  # for each of time, rows and columns. The channels that are left over stay.
        # Neighbouring channels are a pair, but the rates repeat as a whole, so the two get different angles. That is
        # not the textbook rotation, and the published weights depend on it. Angles are fp32 in any precision.
        rates = 10000 ** -(torch.arange(pairs, device=like.device, dtype=torch.float32).repeat(2) / max(1, pairs))
        places = torch.meshgrid(*(torch.arange(count, device=like.device) for count in grid), indexing="ij")
        angles = torch.cat([place.reshape(-1, 1) * rates for place in places], dim=1)
        angles = nn.functional.pad(angles, (0, self.channels - angles.shape[1]))
        signs = torch.arange(self.channels, device=like.device) % 2 * 2 - 1
        return torch.stack([angles.cos(), angles.sin() * signs], dim=1).to(like.dtype)


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """x: (clips, tokens, 2, heads, channels). rotation: (clips, tokens, 2, channels). It stores only the rotation."""
    own, other = rotation[:, :, :, None, None].unbind(2)
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return (torch.stack([odd, even], dim=-1).flatten(-2) * other).addcmul_(x, own)
