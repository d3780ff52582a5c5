"""A recording's timeline as a picture, with a row for each class. Its size does not grow with the recording."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from dsvideo.infer.output.pictures import drawable
from dsvideo.infer.output.timeline import Timeline

_MOST_ROWS = 12
_MOST_COLUMNS = 1000
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)


def draw_timeline(timeline: Timeline, title: str) -> Figure:
    are_probabilities = timeline.problem.gives_probabilities
    # Where many windows share a column, the highest probability is drawn, so that a short event stays visible.
    firsts = np.arange(0, len(timeline.starts), -(-len(timeline.starts) // _MOST_COLUMNS))
    stops = np.append(firsts[1:], len(timeline.starts))
    if are_probabilities:
        columns = np.maximum.reduceat(timeline.outputs, firsts)
    else:
        columns = np.add.reduceat(timeline.outputs, firsts) / (stops - firsts)[:, None]
    shown = np.sort(np.argsort(-columns.max(axis=0), kind="stable")[:_MOST_ROWS])
    if len(shown) < len(timeline.classes):
        title += f": the {len(shown)} likeliest of {len(timeline.classes):,} classes"

    # Each column is a step of its own, and the stretch up to the next is left empty.
    edges = np.stack([timeline.starts[firsts], timeline.ends[stops - 1]], axis=1).ravel()
    steps = (
        np.zeros((len(edges) - 1, len(shown))) if are_probabilities else np.full((len(edges) - 1, len(shown)), np.nan)
    )
    steps[::2] = columns[:, shown]

    row_height = 0.55 if are_probabilities else 1.6
    figure = Figure((11, 0.9 + row_height * len(shown)), dpi=120)
    rows = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for row, (axes, number) in enumerate(zip(rows, shown, strict=True)):
        colour = f"C{row % 10}"
        if are_probabilities:
            axes.stairs(steps[:, row], edges, fill=True, color=colour, antialiased=False)
            axes.set(ylim=(0, 1), yticks=[], facecolor="#f3f4f6")
        else:
            axes.stairs(steps[:, row], edges, baseline=None, color=colour, linewidth=1.5)
            axes.grid(alpha=0.3)
        axes.set_ylabel(drawable(timeline.classes[number]), rotation=0, ha="right", va="center")
        axes.tick_params(axis="x", bottom=row == len(shown) - 1)
        for spine in axes.spines.values():
            spine.set_visible(False)

    rows[0].set_title(drawable(title, 100), loc="left")
    length = edges.max() - edges.min()
    tick = next((tick for tick in _TICK_SECONDS if length / tick <= 12), None)
    rows[-1].xaxis.set_major_locator(MultipleLocator(tick) if tick else MaxNLocator(10))
    rows[-1].xaxis.set_major_formatter(FuncFormatter(lambda time, _: _clock(time)))
    legend = "time; each row shows a probability from 0 to 1" if are_probabilities else "time"
    rows[-1].set(xlim=(edges.min(), edges.max()), xlabel=legend)
    return figure


def _clock(time: float) -> str:
    minutes, seconds = divmod(round(time), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
