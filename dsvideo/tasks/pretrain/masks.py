"""Which tokens the encoder sees and which the decoder predicts."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dsvideo.models.layers.motion import moving_tokens
from dsvideo.parts import Encoder, Grid
from dsvideo.tasks.pretrain.workload import motion_feed


class Mask(NamedTuple):
    """Ascending token numbers."""

    visible: np.ndarray
    scored: np.ndarray  # hidden from the encoder, and predicted
    unscored: np.ndarray  # with dual masking: given a mask token although the encoder saw them


def random_mask(rng: np.random.Generator, grid: Grid, mask_ratio: float) -> Mask:
    """As many tokens are hidden as under a tube mask, but each time slice has its own places."""
    slices, places = grid[0], grid[1] * grid[2]
    hidden = rng.permutation(slices * places) < slices * int(mask_ratio * places)
    return Mask(np.flatnonzero(~hidden), np.flatnonzero(hidden), np.empty(0, np.int64))


def motion_mask(rng: np.random.Generator, grid: Grid, mask_ratio: float) -> Mask:
    """A random split of the tokens that move most. Its numbers count among those, until `place_on_motion`."""
    counts = motion_feed(grid, mask_ratio)
    is_visible = rng.permutation(counts.visible + counts.scored) < counts.visible
    return Mask(np.flatnonzero(is_visible), np.flatnonzero(~is_visible), np.empty(0, np.int64))


def place_on_motion(clips: Tensor, encoder: Encoder, visible: Tensor, scored: Tensor) -> list[Tensor]:
    """The token numbers in `clips` of a batch of motion masks. This runs on the device that has the clips."""
    moving = moving_tokens(clips, encoder, visible.shape[1] + scored.shape[1])
    return [torch.gather(moving, 1, numbers) for numbers in (visible, scored)]


def tube_mask(rng: np.random.Generator, grid: Grid, mask_ratio: float, decoder_mask_ratio: float = 0.0) -> Mask:
    """The same places hidden in every time slice; with a decoder ratio, V2's running cells as well."""
    t, y, x = np.indices(grid).reshape(3, -1)
    places = grid[1] * grid[2]
    hidden = np.tile(rng.permutation(places) < int(mask_ratio * places), grid[0])
    if not decoder_mask_ratio:
        return Mask(np.flatnonzero(~hidden), np.flatnonzero(hidden), np.empty(0, np.int64))
    kept = (2 * (y % 2) + x % 2 + rng.integers(4) + t + 1) % 4 >= int(4 * decoder_mask_ratio)
    return Mask(np.flatnonzero(~hidden), np.flatnonzero(kept & hidden), np.flatnonzero(kept & ~hidden))
