"""The page, from top to bottom. Every text that comes from a run is escaped."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

from dsvideo.errors import UserError
from dsvideo.report import charts, facts, opening
from dsvideo.report.markup import card, label, table
from dsvideo.report.runs import Run, read_runs
from dsvideo.settings.units import show_bytes
from dsvideo.system.outputs import claiming

_FIRST_LINES = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="dsvideo">\n'


def write_report(paths: Sequence[Path], output: Path) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output {output} must end in .html, as in report.html.")
    with claiming("report", [output], inputs=paths, flag="--output") as outputs:
        outputs.write_text(output, render(read_runs(paths)))


def render(runs: Sequence[Run]) -> str:
    parts = [
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(', '.join(run.name for run in runs))} · dsvideo</title>",
        f"<style>{Path(__file__).with_name('page.css').read_text()}</style>",
        "<h1>dsvideo report</h1>",
    ]
    for run in runs:
        if run.result:
            parts += opening.section(run, run.result)
    # A folder that holds only an evaluation has no training to show.
    trained = [run for run in runs if len(run.history) or run.config or not run.result]
    if trained:
        parts += _overview(trained)
        parts += _curves(trained)
        parts.append('<div class="grid">')
        parts.append(card("Where the time went", "of the time inside updates", "".join(_time(trained))))
        parts.append(card("Memory", "the peak against the plan", "".join(_memory(trained))))
        parts.append("</div>")
        parts += _settings(trained)
    return _FIRST_LINES + "\n".join(parts) + "\n</html>\n"


def _overview(runs: Sequence[Run]) -> Iterator[str]:
    summaries = [facts.summary(run) for run in runs]
    columns = [column for column in facts.COLUMNS if any(column in summary for summary in summaries)]
    rows = [
        [label(run), *(summary.get(column, "") for column in columns)]
        for run, summary in zip(runs, summaries, strict=True)
    ]
    yield table("runs", ["run", *columns], rows)
    for run in runs:
        if notes := facts.notes(run):
            yield f'<p class="note">{label(run)} {" ".join(notes)}</p>'


def _curves(runs: Sequence[Run]) -> Iterator[str]:
    chosen = charts.choose(runs)
    if chosen:
        yield f'<section><div class="legend">{"".join(map(label, runs))}</div><div class="grid">'
        for chart, shown in chosen:
            yield card(chart.title, chart.caption, charts.draw(chart, shown))
        yield "</div></section>"


def _time(runs: Sequence[Run]) -> Iterator[str]:
    for run in runs:
        if shares := facts.time_shares(run):
            words = "".join(
                f'<span><i class="{phase}"></i>{facts.PHASES[phase]} {share:.0%}</span>'
                for phase, share in shares.items()
            )
            yield f'<h3>{label(run)}</h3>{_bar(shares)}<p class="key">{words}</p>'


def _memory(runs: Sequence[Run]) -> Iterator[str]:
    for run in runs:
        if memory := facts.memory(run):
            sizes = {"planned": memory.planned, "actual": memory.actual}
            if memory.available:
                sizes["available"] = memory.available
            share = f"{memory.of}: {memory.actual / memory.planned:.0%} of the plan"
            yield f'<h3>{label(run)} <small>{share}</small></h3><div class="sizes">'
            for name, size in sizes.items():
                yield f"<span>{name}</span>{_bar({name: size / max(sizes.values())})}<span>{show_bytes(size)}</span>"
            yield "</div>"


def _settings(runs: Sequence[Run]) -> Iterator[str]:
    every = facts.settings(runs)
    differing = {key: values for key, values in every.items() if len(set(values)) > 1}
    headings = ["setting", *(label(run) for run in runs if run.config)]
    for title, settings in (("Settings that differ", differing), ("All settings", every)):
        if settings:
            rows = [[escape(key), *values] for key, values in settings.items()]
            yield f"<details><summary>{title}</summary>{table('settings', headings, rows)}</details>"


def _bar(shares: Mapping[str, float]) -> str:
    parts = "".join(f'<i class="{kind}" style="width: {share:.2%}"></i>' for kind, share in shares.items())
    return f'<div class="bar">{parts}</div>'
