"""The curves, as inline SVG. The page names the runs, so no user's text passes through matplotlib."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from dsvideo.report import thin
from dsvideo.report.history import Column
from dsvideo.report.runs import Run

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dsvideo",
    "font.size": 9,
    "path.simplify": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.ymargin": 0.08,
    "grid.color": "#888888",
    "grid.alpha": 0.2,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
}
_FEW = 40  # points, up to which each held-out score gets a marker


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    caption: str
    log_from: float = np.inf  # the ratio of highest to lowest value that turns the axis logarithmic
    from_zero: bool = False
    until: float = np.inf  # epochs


_LOSS = Chart("loss", "Loss", "○ held-out loss; ··· that of predicting zero; ▼ a loss that is not finite", log_from=100)
_OTHERS = (
    Chart("val_top1", "Top-1 accuracy", "per cent of the held-out videos; ★ the original's final test"),
    Chart("lr", "Learning rate", "before layer decay", from_zero=True),
    Chart("grad_norm", "Gradient norm", "before clipping", log_from=100),
    Chart("loss_scale", "Loss scale", "✕ a skipped update", log_from=1),
    Chart("clips_per_s", "Throughput", "clips per second, over all ranks", from_zero=True),
)


def choose(runs: Sequence[Run]) -> Iterator[Chart]:
    """Those with something to show."""
    if lengths := [run.ends[-1] for run in runs if len(run.history)]:
        yield _LOSS
        # A young run is a sliver beside a published one of 800 epochs.
        if (until := max(1.5 * min(lengths), 2)) < max(lengths) / 3:
            yield replace(_LOSS, title="Loss, close up", caption="the epochs around the shortest run", until=until)
    yield from (chart for chart in _OTHERS if any(_shows(chart, run) for run in runs))


def draw(chart: Chart, runs: Sequence[Run]) -> str:
    runs = [run for run in runs if _shows(chart, run)]
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(5, 2.9))
        axes = figure.add_axes((0.125, 0.14, 0.85, 0.84), frameon=False, xlabel="epochs")
        for run in runs:
            _plot(axes, chart, run)
        _scale(axes, chart)
        axes.set_xlim(0, 1.02 * min(chart.until, max(1e-6, *(run.ends[-1] for run in runs))))
        svg = io.StringIO()
        figure.savefig(
            svg, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return _inline(svg.getvalue())


def _shows(chart: Chart, run: Run) -> bool:
    """A loss that is never finite is still worth its marks."""
    return len(run.history if chart.key == "loss" else run.history.known(chart.key)) > 0


def _plot(axes: Axes, chart: Chart, run: Run) -> None:
    def series(key: str) -> tuple[Column, Column]:
        x, y = run.series(key)
        return x[x <= chart.until], y[x <= chart.until]

    x, y = series(chart.key)
    dashes = "--" if run.history.by_epoch else "-"
    _curve(axes, x, y, run.colour, dashes, marker="o" * (chart.key == "val_top1"))
    if chart.key == "loss":
        _curve(axes, *series("val_loss"), run.colour, dashes, marker="o", width=0.6)
        if len(zero := run.history.known("val_zero_loss")):
            axes.plot([0, run.ends[-1]], [zero[-1]] * 2, ":", color=run.colour)
        lost = x[thin.events(np.isnan(y))]
        axes.plot(lost, np.full_like(lost, 0.98), "v", ms=5, color=run.colour, transform=axes.get_xaxis_transform())
    elif chart.key == "loss_scale":
        skips = thin.events(run.history["skipped"] == 1)
        axes.plot(x[skips], y[skips], "x", ms=5, color=run.colour)
    elif chart.key == "val_top1" and run.history.final_top1 is not None:
        axes.plot(run.ends[-1], run.history.final_top1, "*", ms=9, color=run.colour)


def _curve(axes: Axes, x: Column, y: Column, colour: str, dashes: str, marker: str, width: float = 1.3) -> None:
    if np.isnan(y).all():
        return
    if len(x) > thin.BUCKETS:
        axes.plot(*thin.extremes(x, y), color=colour, alpha=0.35, linewidth=0.7, zorder=1.9)
    x, y = thin.means(x, y)
    # Logs lie on top: they are what the other runs are held against.
    axes.plot(x, y, dashes, color=colour, linewidth=width, zorder=2 + (dashes != "-"))
    if marker:
        every = -(-len(x) // _FEW)
        axes.plot(x[::-every], y[::-every], marker, color=colour, markerfacecolor="none", markeredgewidth=0.9)
    else:  # a point between two gaps has no line to show it
        gaps = np.pad(np.isnan(y), 1, constant_values=True)
        alone = gaps[:-2] & gaps[2:]
        axes.plot(x[alone], y[alone], ".", color=colour)


def _scale(axes: Axes, chart: Chart) -> None:
    low, high = axes.dataLim.intervaly
    if 0 < low < np.inf and high >= chart.log_from * low:
        axes.set_yscale("log", base=2 if chart.key == "loss_scale" else 10)
        axes.yaxis.set_minor_locator(NullLocator())
        if high < 4 * low:
            axes.set_ylim(low / 2.2, high * 2.2)
    elif chart.from_zero and high > 0:
        axes.set_ylim(0, 1.08 * high)
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.7g}"))


def _inline(svg: str) -> str:
    """Without the XML prologue, a fixed size, unused ids, or digits finer than a screen."""
    svg = re.sub(r'(?s)^.*?<svg [^>]*?(viewBox="[^"]*")[^>]*>', r'<svg \1 role="img">', svg)
    svg = re.sub(r'<g id="[^"]*">', "<g>", svg)
    svg = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d\d)\d+", r"\1", path[0]), svg)
    return re.sub(r"\s+", " ", svg)
