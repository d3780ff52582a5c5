"""What tells a token where it is in its clip.

Each kind is called with the clips and a tensor whose device and type it follows, and gives (tokens, width).
In a clip of another shape than the model's, each token takes the position of the full-shape token at the same place.
"""

import torch
from torch import Tensor, nn

from dsvideo.parts import Architecture, Grid
from dsvideo.settings.values import Size


class FixedPositions(nn.Module):
    """The published sinusoid table over the flat token index. It is not stored with the weights."""

    def __init__(self, architecture: Architecture, width: int) -> None:
        super().__init__()
        self.architecture, self.width = architecture, width
        self._tables: dict[tuple[Grid, torch.device, torch.dtype], Tensor] = {}

    def forward(self, clips: Tensor, like: Tensor) -> Tensor:
        grid = _grid_of(clips, self.architecture)
        key = (grid, like.device, like.dtype)
        if key in self._tables:
            return self._tables[key]
        index = _full_shape_tokens(grid, self.architecture.grid, torch.device("cpu"))
        table = sinusoids(index, self.width).to(like.dtype).to(like.device)
        if not torch.compiler.is_compiling():  # A traced tensor must not outlive its trace.
            self._tables[key] = table
        return table


class LearntPositions(nn.Module):
    """A trained row for each token, or one for each place in a frame plus one for each time step."""

    def __init__(self, architecture: Architecture, width: int) -> None:
        super().__init__()
        self.architecture = architecture
        slices, rows, columns = architecture.grid
        separable = architecture.encoder.positions == "separable"
        self.table = nn.Parameter(torch.empty(1 if separable else slices, rows, columns, width))
        self.time = nn.Parameter(torch.empty(slices, 1, 1, width)) if separable else None

    def forward(self, clips: Tensor, like: Tensor) -> Tensor:
        # The result is never a view of a parameter, which ZeRO-3 releases when this module returns.
        table = self.table.clone() if self.time is None else self.table + self.time
        table = table.flatten(0, 2).to(like.dtype)
        grid = _grid_of(clips, self.architecture)
        if grid == self.architecture.grid:
            return table
        return table[_full_shape_tokens(grid, self.architecture.grid, table.device)]


def position_table(architecture: Architecture, width: int) -> nn.Module:
    kind = LearntPositions if architecture.encoder.position_rows(architecture.grid) else FixedPositions
    return kind(architecture, width)


def sinusoids(index: Tensor, width: int) -> Tensor:
    """The rows of the published table for these token numbers, in fp32."""
    angle = index[:, None] / 10000 ** (torch.arange(0, width, 2, dtype=torch.float64) / width)
    return torch.stack([angle.sin().float(), angle.cos().float()], dim=-1).flatten(1)[:, :width]


def _grid_of(clips: Tensor, architecture: Architecture) -> Grid:
    frames, height, width = clips.shape[2:]
    return architecture.encoder.grid(frames, Size(height, width))


def _full_shape_tokens(grid: Grid, full: Grid, device: torch.device) -> Tensor:
    """For each token of `grid`, the number of the token of `full` that holds its centre."""
    t, y, x = (
        (2 * torch.arange(count, device=device) + 1) * full_count // (2 * count)
        for count, full_count in zip(grid, full, strict=True)
    )
    return ((t[:, None, None] * full[1] + y[:, None]) * full[2] + x).flatten()
