"""Score a fine-tuned model over clips x crops of each video, or predict labels."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dsvideo.cli.flags import Parser
from dsvideo.cli.inference import SHOWN, is_first_rank, show_problems
from dsvideo.distributed.launchers import once_per_host
from dsvideo.infer.options import EvaluateOptions

if TYPE_CHECKING:
    from dsvideo.infer.evaluate import Evaluation


def main(argv: list[str]) -> int:
    parser = Parser("evaluate", __doc__, json=True)
    parser.add_argument("--deepspeed_config", help="ignored: evaluation needs no engine")
    with once_per_host():
        _, flags = parser.read(EvaluateOptions, argv)
    del flags["deepspeed_config"]
    return run(flags.pop("json"), **flags)


def run(as_json: bool = False, **flags: Any) -> int:
    from dsvideo.infer.evaluate import evaluate

    evaluation = evaluate(**flags)
    if is_first_rank():
        show_problems(evaluation.summary["problems"])
        print(json.dumps(evaluation.summary) if as_json else "\n".join(_describe(evaluation)))
    return 0


def _describe(evaluation: "Evaluation") -> Iterator[str]:
    summary = evaluation.summary
    yield from _describe_scores(summary) if summary["labelled"] else evaluation.examples
    yield from summary["caveats"]
    if summary["videos"] > summary["labelled"]:
        yield f"Predicted without a label: {summary['videos'] - summary['labelled']:,}."
    if summary["unreadable"]:
        yield f"Unreadable, and not counted: {summary['unreadable']:,}."
    yield f"Wrote {', '.join(evaluation.files)} to {summary['output_dir']}."


def _describe_scores(summary: dict[str, Any]) -> Iterator[str]:
    from dsvideo.scores import PROBLEMS

    problem = PROBLEMS[summary["problem_type"]]
    rows = summary["per_class"]
    if len(rows) > SHOWN:
        yield f"The {SHOWN} hardest of {len(rows):,}:"
        rows = problem.hardest(rows, SHOWN)
    widths = {key: max(len(key), 8) for key in problem.class_columns}
    yield "  ".join(key.replace("_", " ").rjust(width) for key, width in widths.items())
    for row in rows:
        cells = problem.class_cells(row)
        yield "  ".join([*map(str.rjust, cells, widths.values()), row["class"]])

    related = f" in {summary['groups']:,} groups" if 1 < summary["groups"] < summary["labelled"] else ""
    yield f"\nOn {summary['labelled']:,} videos{related}:"
    yield from problem.describe(summary)
    if summary["groups"] == 1:
        yield "All are of one recording or group, so these scores say little about another."
    shown = problem.shown(summary)
    if shown and not shown[0].beats_baseline(summary):
        yield f"By {shown[0].title}, this model is no better than {shown[0].guess}."
