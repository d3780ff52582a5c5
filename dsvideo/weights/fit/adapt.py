"""Exact changes that let our models compute what a source's own library does."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.models.layers.positions import sinusoids
from dsvideo.models.layers.tokens import MEAN, STD
from dsvideo.parts import Architecture, Clip, LabelHead, PixelDecoder
from dsvideo.weights.files.stored import Lazy, Stored, derived


def fold_normalisation(stored: Stored) -> None:
    """Our models normalise pixels as ImageNet's do. Any other mean and deviation go into the embedding."""
    weight, bias = stored.tensors["patch_embed.proj.weight"], stored.tensors.get("patch_embed.proj.bias")
    if stored.normalisation is None or bias is None:
        return
    mean, std = stored.normalisation
    if all(math.isclose(theirs, ours, rel_tol=1e-6) for theirs, ours in zip(mean + std, MEAN + STD, strict=True)):
        return
    # Their input is ours * factor + offset.
    factor = (torch.tensor(STD) / torch.tensor(std)).view(3, 1, 1, 1)
    offset = ((torch.tensor(MEAN) - torch.tensor(mean)) / torch.tensor(std)).view(3, 1, 1, 1)
    stored.tensors["patch_embed.proj.weight"] = derived(weight.shape, lambda w: w * factor, weight)
    stored.tensors["patch_embed.proj.bias"] = derived(
        bias.shape, lambda b, w: b + (w * offset).flatten(1).sum(dim=1), bias, weight
    )
    stored.notes.append(
        f"It normalises pixels with mean {_listed(mean)} and deviation {_listed(std)}, not with ImageNet's. "
        "That is now part of its embedding."
    )


def adopt_position_tables(source: str, stored: Stored, architecture: Architecture) -> bool:
    """Gives a video model's stored positions our names, unless they are the fixed table. Says if they are learnt."""
    encoder, clip = architecture.encoder, architecture.clip
    widths = {"pos_embed": encoder.width}
    if isinstance(architecture.head, PixelDecoder):
        widths["decoder_pos_embed"] = architecture.head.width
    tables = {name: stored.tensors.pop(name) for name in widths if name in stored.tensors}
    if all(_is_fixed_table(table) for table in tables.values()):
        return False

    rows = math.prod(next(iter(tables.values())).shape[:-1])
    published = encoder.grid(Clip().num_frames, Clip().input_size)
    grid = next((grid for grid in (architecture.grid, published) if math.prod(grid) == rows), None)
    if grid is None:
        raise UserError(
            f"{source} has learnt positions for {rows:,} tokens, but {clip.num_frames} frames of "
            f"{clip.input_size} pixels are {math.prod(architecture.grid):,}. "
            "Give the --num_frames and --input_size that it was trained with."
        )
    for name, width in widths.items():
        table = tables.get(name) or _fixed_table(rows, width)
        stored.tensors[name.replace("pos_embed", "positions.table")] = _reshaped(table, (*grid, width))
    return True


def resized_positions(table: Lazy, shape: Sequence[int], antialias: bool) -> Lazy:
    """(slices, rows, columns, width) on another grid: bicubic in a frame, as image models do, and linear in time."""
    slices, rows, columns, width = shape

    def resize(values: Tensor) -> Tensor:
        if values.shape[1:3] != (rows, columns):
            frames = F.interpolate(values.permute(0, 3, 1, 2), (rows, columns), mode="bicubic", antialias=antialias)
            values = frames.permute(0, 2, 3, 1)
        if len(values) != slices:
            series = F.interpolate(values.flatten(1).T[None], slices, mode="linear")
            values = series[0].T.reshape(slices, rows, columns, width)
        return values.contiguous()

    return derived(shape, resize, table)


def head_for(target: LabelHead, trained: LabelHead, weight: Lazy, bias: Lazy, rows: list[int]) -> list[Lazy]:
    """The weight and the bias with these rows, giving the same answers under the target's standardisation."""
    old_mean, old_std = (values[rows] for values in _standardisation(trained))
    new_mean, new_std = _standardisation(target)
    factor, offset = old_std / new_std, (old_mean - new_mean) / new_std
    return [
        derived(weight.shape, lambda values: (values[rows] * factor[:, None]).float(), weight),
        derived(bias.shape, lambda values: (values[rows] * factor + offset).float(), bias),
    ]


def _standardisation(head: LabelHead) -> tuple[Tensor, Tensor]:
    mean, std = head.target_mean or (0,) * len(head.classes), head.target_std or (1,) * len(head.classes)
    return torch.tensor(mean, dtype=torch.float64), torch.tensor(std, dtype=torch.float64)


def _fixed_table(rows: int, width: int) -> Lazy:
    return Lazy((rows, width), lambda: sinusoids(torch.arange(rows), width))


def _is_fixed_table(table: Lazy) -> bool:
    """Whether it is the sinusoid table, perhaps saved in half precision. mmaction2 stores it with the weights."""
    values = table.read().reshape(-1, math.prod(table.shape[-1:]))
    fixed = _fixed_table(*values.shape).read()
    is_rounded = torch.equal(values, values.half().float()) or torch.equal(values, values.bfloat16().float())
    return torch.allclose(values, fixed, rtol=0, atol=4e-3 if is_rounded else 1e-5)


def _reshaped(table: Lazy, shape: tuple[int, ...]) -> Lazy:
    return derived(shape, lambda values: values.reshape(shape), table)


def _listed(values: Sequence[float]) -> str:
    return ", ".join(f"{value:.4g}" for value in values) if len(set(values)) > 1 else f"{values[0]:.4g}"
