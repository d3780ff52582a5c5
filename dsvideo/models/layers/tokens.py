"""From pixels to tokens: cutting, normalising and embedding."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from dsvideo.errors import UserError
from dsvideo.parts import Encoder

MEAN = (0.485, 0.456, 0.406)  # ImageNet's
STD = (0.229, 0.224, 0.225)


def cut(clips: Tensor, encoder: Encoder, which: Tensor | None = None) -> Tensor:
    """(clips, 3, T, H, W) -> (clips, tokens, 3, pixels), of all tokens or of those that `which` numbers."""
    size = {"dt": encoder.tubelet_size, "dy": encoder.patch_size, "dx": encoder.patch_size}
    tokens = rearrange(clips, "b c (t dt) (y dy) (x dx) -> b (t y x) c (dt dy dx)", **size)
    return tokens if which is None else take(tokens, which)


def take(tokens: Tensor, which: Tensor) -> Tensor:
    """Rows `which[b]` of `tokens[b]`, copied whole where `gather` would go value by value."""
    offsets = torch.arange(tokens.shape[0], device=which.device)[:, None] * tokens.shape[1]
    return tokens.flatten(0, 1).index_select(0, (which + offsets).flatten()).unflatten(0, which.shape)


class PatchEmbed(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.tubelet = (encoder.tubelet_size, encoder.patch_size, encoder.patch_size)
        self.proj = Projection(3, encoder.width, kernel_size=self.tubelet, stride=self.tubelet)

    def forward(self, clips: Tensor, visible: Tensor | None = None) -> Tensor:
        """(clips, 3, T, H, W) from 0 to 255 -> (clips, tokens, width), of all tokens or of the visible ones."""
        if not self.training:
            check_clips(clips)
        pixels = cut(clips, self.encoder, visible)
        values = torch.empty_like(pixels, dtype=self.proj.weight.dtype)
        # Normalise in fp32, one channel at a time, so that only a third of the clip exists in fp32.
        for channel, (mean, std) in enumerate(zip(MEAN, STD, strict=True)):
            values[:, :, channel] = pixels[:, :, channel].to(torch.float32, copy=True).sub_(255 * mean).div_(255 * std)
        embedded = self.proj(values.reshape(-1, 3, *self.tubelet))
        return embedded.reshape(*pixels.shape[:2], -1)


class Projection(nn.Conv3d):
    """The original's convolution. It gets a batch of single tubelets, so that hidden tokens cost nothing."""

    def forward(self, tubelets: Tensor) -> Tensor:
        if tubelets.shape[2:] != self.kernel_size:
            return super().forward(tubelets)
        # On one tubelet the convolution is a matrix product, which is much faster.
        embedded = F.linear(tubelets.flatten(1), self.weight.flatten(1), self.bias)
        return embedded.view(*embedded.shape, 1, 1, 1)


def check_clips(clips: Tensor) -> None:
    """Refuses clips that were prepared for another library. Reading float values waits for the device."""
    if clips.ndim != 5 or clips.shape[1] != 3:
        raise UserError(
            f"The model takes clips of shape (clips, 3, frames, height, width), not {tuple(clips.shape)}. "
            "Put the channels second, and give one clip as clip[None]."
        )
    if not clips.is_floating_point() or not clips.numel() or torch.compiler.is_compiling():
        return
    low, high = (bound.item() for bound in clips.detach().aminmax())
    scaled = 0 < high <= 1
    normalised = low < 0 and high < 16
    if scaled or normalised:
        raise UserError(
            f"The model takes pixels from 0 to 255 and normalises them itself, but these go from {low:.2f} to "
            f"{high:.2f}. Give uint8 clips, or multiply floats between 0 and 1 by 255."
        )
