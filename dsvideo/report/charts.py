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
from dsvideo.report.history import SCORES, Column
from dsvideo.report.runs import ReportedRun
from dsvideo.scores import Score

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
_MOST_MARKERS = 40  # On one curve of held-out scores.


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    caption: str
    baseline: str | float | None = None  # A column or a value, drawn as a dotted line.
    baseline_name: str = ""
    log_from: float = np.inf  # The ratio of highest to lowest value that turns the axis logarithmic.
    from_zero: bool = False
    until: float = np.inf  # The last epoch shown.


def _score_chart(score: Score) -> Chart:
    baseline = f"val_{score.baseline}" if isinstance(score.baseline, str) else score.baseline
    title = score.title[0].upper() + score.title[1:]
    return Chart(f"val_{score.key}", title, "on the held-out videos", baseline, score.guess)


_LOSS = Chart("loss", "Loss", "○ held-out loss", "val_zero_loss", "that of predicting zero", log_from=100)
_OTHERS = (
    *(_score_chart(score) for score in SCORES if score.key not in ("top5", "macro_f1", "spearman")),
    Chart("probe_top1", "Probe top-1", "a simple classifier on the frozen features", "probe_chance", "chance"),
    Chart("lr", "Learning rate", "before layer decay", from_zero=True),
    Chart("grad_norm", "Gradient norm", "before clipping", log_from=100),
    Chart("loss_scale", "Loss scale", "✕ a skipped update", log_from=1),
    Chart("clips_per_s", "Throughput", "clips per second, over all ranks", from_zero=True),
)


def choose(runs: Sequence[ReportedRun]) -> list[tuple[Chart, list[ReportedRun]]]:
    """The charts that have something to show, each with its runs."""
    started = [run for run in runs if len(run.history)]
    chosen = list(_loss_charts(started))
    for chart in _OTHERS:
        shown = [run for run in started if np.isfinite(run.series(chart.key)[1]).any()]
        if shown:
            chosen.append((_with_key(chart, shown), shown))
    return chosen


def _with_key(chart: Chart, runs: Sequence[ReportedRun]) -> Chart:
    """The caption explains those marks that the chart really has."""
    parts = [chart.caption]
    if any(_baseline(chart, run) is not None for run in runs):
        parts.append(f"··· {chart.baseline_name}")
    if chart.key == "loss" and any(np.isnan(run.history["loss"]).any() for run in runs):
        parts.append("▼ a loss that is not finite")
    if chart.key == "val_top1" and any(run.history.final_top1 is not None for run in runs):
        parts.append("★ the original's final test")
    return replace(chart, caption="; ".join(parts))


def _baseline(chart: Chart, run: ReportedRun) -> float | None:
    if not isinstance(chart.baseline, str):
        return chart.baseline
    logged = run.history.known(chart.baseline)
    return logged[-1] if len(logged) else None


def _loss_charts(runs: Sequence[ReportedRun]) -> Iterator[tuple[Chart, list[ReportedRun]]]:
    """One for each objective, because a reconstruction error and a cross-entropy do not belong on one axis."""
    objectives = dict.fromkeys(run.objective for run in runs)
    for objective in objectives:
        shown = [run for run in runs if run.objective == objective]
        chart = replace(_LOSS, title=f"Loss: {objective}" if len(objectives) > 1 else "Loss")
        yield _with_key(chart, shown), shown
        # A young run is a sliver beside a published one of 800 epochs.
        lengths = [run.ends[-1] for run in shown]
        until = max(1.5 * min(lengths), 2)
        if until < max(lengths) / 3:
            caption = "the epochs around the shortest run"
            yield replace(chart, title=f"{chart.title}, close up", caption=caption, until=until), shown


def draw(chart: Chart, runs: Sequence[ReportedRun]) -> str:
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


def _plot(axes: Axes, chart: Chart, run: ReportedRun) -> None:
    def series(key: str) -> tuple[Column, Column]:
        x, y = run.series(key)
        return x[x <= chart.until], y[x <= chart.until]

    x, y = series(chart.key)
    _curve(axes, x, y, run, circled=chart.key.startswith(("val_", "probe_")))
    baseline = _baseline(chart, run)
    if baseline is not None:
        axes.plot([0, run.ends[-1]], [baseline] * 2, ":", color=run.colour)
    if chart.key == "loss":
        _curve(axes, *series("val_loss"), run, circled=True, width=0.6)
        lost = x[thin.events(np.isnan(y))]
        axes.plot(lost, np.full_like(lost, 0.98), "v", ms=5, color=run.colour, transform=axes.get_xaxis_transform())
    elif chart.key == "loss_scale":
        skips = thin.events(run.history["skipped"] == 1)
        axes.plot(x[skips], y[skips], "x", ms=5, color=run.colour)
    elif chart.key == "val_top1" and run.history.final_top1 is not None:
        axes.plot(run.ends[-1], run.history.final_top1, "*", ms=9, color=run.colour)


def _curve(axes: Axes, x: Column, y: Column, run: ReportedRun, circled: bool, width: float = 1.3) -> None:
    if np.isnan(y).all():
        return
    if len(x) > thin.BUCKETS:
        axes.plot(*thin.extremes(x, y), color=run.colour, alpha=0.35, linewidth=0.7, zorder=1.9)
    x, y = thin.means(x, y)
    # The original's logs are dashed and lie on top, because the other runs are held against them.
    dashes, layer = ("--", 3) if run.history.by_epoch else ("-", 2)
    axes.plot(x, y, dashes, color=run.colour, linewidth=width, zorder=layer)
    if circled:
        every = -(-len(x) // _MOST_MARKERS)
        axes.plot(x[::-every], y[::-every], "o", color=run.colour, markerfacecolor="none", markeredgewidth=0.9)
    else:  # A point between two gaps has no line to show it.
        gaps = np.pad(np.isnan(y), 1, constant_values=True)
        alone = gaps[:-2] & gaps[2:]
        axes.plot(x[alone], y[alone], ".", color=run.colour)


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
