"""Choosing the tokens that move, after EVEREST (Hwang et al., 2024).

EVEREST measures motion between embeddings. Here it is measured between pixels, in integers, so that the choice
depends on no weights and is the same on any hardware.
"""

import torch
from torch import Tensor

from dsvideo.parts import Encoder

_RESOLUTION = 2**16  # A score of this size is that of a time step's typical token.
_SHARE_STEPS = 256  # A partner's share of a pixel is rounded to this many steps.
# Ties go to the token with the largest (633 t + 773 y + 583 x) mod 1024. The ratios are those of low-discrepancy
# sequences, so any share of a still clip is spread evenly over time and space.
_SPREAD, _STRIDES = 1024, (633, 773, 583)


def moving_tokens(clips: Tensor, encoder: Encoder, count: int) -> Tensor:
    """(clips, count): the numbers of each clip's tokens that move most, in ascending order."""
    return strongest(distances(clips, encoder), encoder, count)


def distances(clips: Tensor, encoder: Encoder) -> Tensor:
    """(clips, slices, rows, columns): each token's summed distance from the pixels of one time step earlier.

    The first step borrows the second's distances. In a clip of a single step, nothing moves.
    """
    step, patch = encoder.tubelet_size, encoder.patch_size
    count, _, frames, height, width = clips.shape
    grid = (frames // step, height // patch, width // patch)
    if frames == step:
        return clips.new_zeros((count, *grid), dtype=torch.int64)
    # Take one channel at a time, since pixels are four times as large in int32.
    red, green, blue = (_channel_distances(clips[:, channel], step, patch) for channel in range(3))
    total = red + green + blue
    return torch.cat([total[:, :1], total], dim=1)


def blended(own: Tensor, partner: Tensor, mix: Tensor, encoder: Encoder) -> Tensor:
    """The distances of two mixed clips. `mix` is the partner's share of each pixel, (clips, H, W).

    The mixture itself is in floating point, where devices round differently, so it is not what is measured.
    """
    patch = encoder.patch_size
    whole = _SHARE_STEPS * patch**2
    steps = (mix * _SHARE_STEPS).round().long()
    share = steps.unflatten(2, (-1, patch)).unflatten(1, (-1, patch)).sum(dim=(2, 4))[:, None]
    return (own * (whole - share) + partner * share) // whole


def strongest(distance: Tensor, encoder: Encoder, count: int) -> Tensor:
    """(clips, count): the numbers of the tokens that stand out most from their time step, in ascending order.

    A cut or a jolt of the camera changes every token of a step. Each distance therefore counts relative to the
    step's median, which leaves at most half of such a step ahead of still tokens.
    """
    by_step = distance.flatten(2)
    middle = by_step.shape[2] // 2
    median = by_step.sort(dim=2).values[:, :, middle : middle + 1]
    noise = encoder.token_values  # one grey level in every pixel, which also keeps the divisor above zero
    scores = ((by_step + noise) * _RESOLUTION // (median + noise)).flatten(1)

    # No two tokens get the same key, so every implementation of topk picks the same ones.
    tokens = scores.shape[1]
    keys = (scores * _SPREAD + _tie_order(distance)) * tokens + torch.arange(tokens, device=distance.device)
    return keys.topk(count, dim=1).indices.sort(dim=1).values


def _channel_distances(pixels: Tensor, step: int, patch: int) -> Tensor:
    pixels = pixels.to(torch.int32)
    difference = (pixels[:, step:] - pixels[:, :-step]).abs_()
    # Adding whole rows first is much faster than adding each patch's short runs.
    strips = difference.unflatten(2, (-1, patch)).sum(dim=3, dtype=torch.int32)
    return strips.unflatten(3, (-1, patch)).unflatten(1, (-1, step)).sum(dim=(2, 5))


def _tie_order(distance: Tensor) -> Tensor:
    t, y, x = (
        torch.arange(size, device=distance.device) * stride
        for size, stride in zip(distance.shape[1:], _STRIDES, strict=True)
    )
    return (t[:, None, None] + y[:, None] + x).flatten() % _SPREAD
