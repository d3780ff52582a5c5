"""The confusion matrix as a picture. Its cost does not grow with the number of classes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from dsvideo.infer.output.pictures import drawable

_MOST_COUNTED = 20  # Up to this many classes, each cell shows its count.
_MOST_NAMED = 60  # Up to this many, the axes name them.
_MOST_CELLS = 480  # Beyond this many, neighbouring classes share a cell, so that each cell keeps two pixels.
_LISTED_MISTAKES = 20


def draw_confusion(pairs: np.ndarray, classes: Sequence[str], trained_on: int = 0) -> Figure:
    """`pairs` has a row for each video: its true class and its predicted class."""
    count = len(classes)
    classes_per_cell = -(-count // _MOST_CELLS)
    cells = -(-count // classes_per_cell)
    counts = np.zeros((cells, cells), np.int64)
    np.add.at(counts, tuple(pairs.T // classes_per_cell), 1)
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)

    side = min(11, 4 + 0.25 * count)
    figure = Figure((side * 1.2, side), dpi=120)
    axes = figure.subplots()
    # On a root scale, the few errors of a class among hundreds are still visible.
    norm = PowerNorm(0.5 if count > _MOST_COUNTED else 1, vmin=0, vmax=100)
    edge = cells * classes_per_cell - 0.5
    image = axes.imshow(shares, cmap="Blues", norm=norm, interpolation="nearest", extent=(-0.5, edge, edge, -0.5))
    figure.colorbar(image, label="per cent of the true class", fraction=0.04, pad=0.03)
    title = f"top-1 {np.mean(pairs[:, 0] == pairs[:, 1]):.1%} of {len(pairs):,} videos"
    if trained_on:
        title += f", {trained_on:,} of them trained on"
    if classes_per_cell > 1:
        title += f"; each cell joins {classes_per_cell} classes"
    axes.set(xlabel="predicted class", ylabel="true class", title=title)

    if count <= _MOST_NAMED:
        _name_classes(axes, classes)
    else:
        _list_mistakes(axes, pairs, classes)
    if count <= _MOST_COUNTED:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 55 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=9)
    return figure


def _name_classes(axes: Axes, classes: Sequence[str]) -> None:
    numbers = range(len(classes))
    names = [_label(number, classes) for number in numbers]
    angle = 45 if len(classes) <= _MOST_COUNTED else 90
    axes.set_xticks(numbers, names, rotation=angle, ha="right", rotation_mode="anchor", fontsize=9)
    axes.set_yticks(numbers, names, fontsize=9)


def _list_mistakes(axes: Axes, pairs: np.ndarray, classes: Sequence[str]) -> None:
    mistakes, counts = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0, return_counts=True)
    lines = []
    for place in np.argsort(-counts, kind="stable")[:_LISTED_MISTAKES]:
        true, predicted = (_label(number, classes) for number in mistakes[place])
        lines.append(f"{true}  →  {predicted}  ({counts[place]})")
    text = "\n".join(["Commonest mistakes: true → predicted (videos)", "", *(lines or ["none"])])
    axes.text(1.2, 1, text, transform=axes.transAxes, va="top", fontsize=11, linespacing=1.8)


def _label(number: int, classes: Sequence[str]) -> str:
    """The number tells apart names that were cut short, or whose letters the font lacks."""
    name = drawable(classes[number])
    return name if name == str(number) else f"{number}: {name}"
