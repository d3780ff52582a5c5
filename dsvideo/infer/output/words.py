"""An evaluation as lines for the screen."""

from collections.abc import Iterator
from typing import Any

from dsvideo.infer.output.evaluation import Evaluation
from dsvideo.scores import SCORINGS

_SHOWN = 20  # The most classes, folds or groups on the screen. The files have them all.


def describe(evaluation: Evaluation) -> Iterator[str]:
    summary = evaluation.summary
    yield from _describe_scores(summary) if summary["labelled"] else evaluation.examples
    yield from summary["caveats"]
    if summary["videos"] > summary["labelled"]:
        yield f"Predicted without a label: {summary['videos'] - summary['labelled']:,}."
    if summary["unreadable"]:
        yield f"Unreadable, and not counted: {summary['unreadable']:,}."
    yield f"Wrote {', '.join(evaluation.files)} to {summary['output_dir']}."


def _describe_scores(summary: dict[str, Any]) -> Iterator[str]:
    problem = SCORINGS[summary["problem_type"]]
    rows = summary["per_class"]
    if len(rows) > _SHOWN:
        yield f"The {_SHOWN} hardest of {len(rows):,}:"
        rows = problem.hardest(rows, _SHOWN)
    widths = {key: max(len(key), 8) for key in problem.class_columns}
    yield "  ".join(key.replace("_", " ").rjust(width) for key, width in widths.items())
    for row in rows:
        cells = problem.class_cells(row)
        yield "  ".join([*map(str.rjust, cells, widths.values()), row["class"]])

    headline = problem.headline[0]
    for key, rows in (("fold", summary.get("folds", [])), ("group", summary.get("per_group", []))):
        scored = [row for row in rows if row.get(headline.key) is not None]
        if 1 < len(scored) <= _SHOWN and (key == "fold" or summary["group_by"] != "recording"):
            values = ", ".join(f"{row[key]}: {headline.form.format(row[headline.key])}" for row in scored)
            yield f"\n{headline.title} by {'fold' if key == 'fold' else summary['group_by']}:  {values}"

    how = ", each answered by the fold that held it out" if "folds" in summary else ""
    related = f" in {summary['groups']:,} groups" if 1 < summary["groups"] < summary["labelled"] else ""
    yield f"\nOn {summary['labelled']:,} {problem.unit}{related}{how}:"
    yield from problem.describe(summary)
    if summary["groups"] == 1:
        yield "All are of one recording or group, so these scores say little about another."
    shown = problem.shown(summary)
    if shown and not shown[0].beats_baseline(summary):
        yield f"By {shown[0].title}, this model is no better than {shown[0].guess}."
