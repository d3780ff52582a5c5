"""The page, from `templates/`. Jinja escapes every text that comes from a run."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import jinja2

from dsvideo.errors import UserError
from dsvideo.report import charts, facts, pictures, timelines
from dsvideo.report.runs import ReportedRun, read_runs
from dsvideo.settings.units import show_bytes
from dsvideo.system.outputs import claiming


def write_report(paths: Sequence[Path], output: Path) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output {output} must end in .html, as in report.html.")
    with claiming("report", [output], inputs=paths, flag="--output") as outputs:
        outputs.write_text(output, render(read_runs(paths)))


def render(runs: Sequence[ReportedRun]) -> str:
    return _TEMPLATES.get_template("page.html").render(runs=runs)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dsvideo.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals.update(charts=charts, facts=facts, pictures=pictures, timelines=timelines)
_TEMPLATES.filters.update(bytes=show_bytes, percent="{:.0%}".format, shell_word=lambda path: shlex.quote(str(path)))
