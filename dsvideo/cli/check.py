"""Read every video once, and report what is unreadable, repeated or shared with the validation set."""

import json
import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dsvideo.cli.flags import Parser, whole_number
from dsvideo.errors import UserError

SHOWN = 20  # problems of each kind
PROBLEMS = {
    "missing": "missing",
    "unreadable": "unreadable",
    "misread": "wrong frames (dsvideo prepare writes copies that read right)",
    "same_path": "listed again",
    "same_content": "same content as another",
    "overlap": "in both training and validation",
}


def main(argv: list[str]) -> int:
    args = _parse(argv)

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from dsvideo.data.decode.read import check_decoder
    from dsvideo.data.sources.splits import Holdout, read_splits, shared_notes
    from dsvideo.data.tools.check import Check
    from dsvideo.settings.reading import Reading
    from dsvideo.system.host import available_cores

    check_decoder(args.decoder)
    global_batch = args.global_batch or _recipe_batch(args.recipe)
    reading = Reading(data_root=args.data_root, path_column=args.path_column, label_column=args.label_column)
    splits = read_splits(args.data, reading, Holdout(args.val_path or (), group_by=args.group_by), or_test=True)
    splits.notes.extend(shared_notes(splits, args.group_by))
    check = Check(splits, args.decoder, args.write_clean)

    workers = available_cores() if args.num_workers is None else args.num_workers
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with check.claim_clean_lists() as outputs:
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            check.run(workers, partial(bar.advance, bar.add_task("reading", total=check.videos)))
        report = check.report(global_batch)
        print(json.dumps(report) if args.json else "\n".join(_describe(report)))
        check.write_clean_lists(outputs)
    for path in check.clean_lists.values():
        print(f"wrote {path}", file=sys.stderr)
    return 0


def _parse(argv: list[str]) -> Namespace:
    parser = Parser("check", __doc__)
    add = parser.add_argument
    add("data", nargs="*", metavar="DATA", help="folders or lists of videos")
    add("--data_path", nargs="+", action="extend", default=[], help="the same as DATA")
    add("--val_path", nargs="+", help="validation videos (default: DATA's own split)")
    add("--data_root", help="the folder that a list's relative paths start from")
    add("--path_column", help="the heading of a list's column of videos")
    add("--label_column", help="the heading of a list's column of labels")
    add("--group_by", metavar="COLUMN", help="warn if a value of this column is in both training and validation")
    add("--write_clean", type=_csv_path, metavar="CSV", help="write a list without the problems")
    add("--recipe", default="k400_base", help="gives the global batch (default: k400_base)")
    add("--global_batch", type=whole_number(1, 10**6), help="videos per update")
    add("--decoder", default="auto", help="auto, decord or pyav")
    add("--num_workers", type=whole_number(0, 1024), help="processes that read (default: one per core)")
    add("--json", action="store_true", help="print one JSON object, with every problem")
    args = parser.parse(argv)
    args.data += args.data_path
    if not args.data:
        parser.error("give a folder or a list of videos")
    return args


def _csv_path(text: str) -> Path:
    path = Path(os.path.expanduser(text))  # noqa: PTH111, as Path's raises on an unknown user
    if path.suffix.lower() != ".csv":
        raise UserError(f"--write_clean {text} must end in .csv, as in clean.csv.")
    return path


def _recipe_batch(recipe: str) -> int:
    from dsvideo.tasks import load_settings

    return load_settings("pretrain", recipe).recipe.global_batch


def _describe(report: dict[str, Any]) -> Iterator[str]:
    for note in report["notes"]:
        yield f"note: {note}"
    for split, summary in report["splits"].items():
        yield from _describe_split(split, summary)
    for kind, title in PROBLEMS.items():
        yield from _describe_problems(title, [problem for problem in report["problems"] if problem["kind"] == kind])
    yield "" if report["problems"] else "\nNo unreadable or duplicate videos."
    yield f"An epoch has {report['updates_per_epoch']:,} updates at a global batch of {report['global_batch']:,}."
    if not report["updates_per_epoch"]:
        yield f"To train, set --global_batch to {report['splits']['train']['videos']:,} or less."


def _describe_split(split: str, summary: dict[str, Any]) -> Iterator[str]:
    yield f"{split}: {summary['videos']:,} videos, {summary['hours']:.2f} hours, {summary['bytes'] / 1e6:,.1f} MB"
    if summary["classes"]:
        yield f"  classes  {len(summary['classes']):,}: {_commonest_and_rarest(summary['classes'])}"
    if summary["unlabelled"]:
        yield f"  no label {summary['unlabelled']:,}"
    if summary["sizes"]:
        yield f"  sizes    {_commonest_and_rarest(summary['sizes'])}"
    if summary["frame_rates"]:
        yield f"  fps      {_commonest_and_rarest(summary['frame_rates'])}"
    for unit in ("frames", "seconds"):
        if summary[unit]:
            yield "  {:<8} {min:g} to {max:g}, median {median:g}".format(unit, **summary[unit])


def _describe_problems(title: str, problems: list[dict[str, str]]) -> Iterator[str]:
    if problems:
        yield f"\n{title}: {len(problems):,}"
    for problem in problems[:SHOWN]:
        yield f"  {problem['path']}: {problem['reason']}"
    if len(problems) > SHOWN:
        yield f"  and {len(problems) - SHOWN:,} more; --json lists them all"


def _commonest_and_rarest(counts: dict[str, int]) -> str:
    words = [f"{name} ({count:,})" for name, count in Counter(counts).most_common()]
    return ", ".join(words if len(words) <= 8 else [*words[:4], "...", *words[-4:]])
