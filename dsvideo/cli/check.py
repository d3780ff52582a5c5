"""Read every video once, and report what is unreadable, repeated or shared with the held-out videos."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from dsvideo.cli.flags import Parser
from dsvideo.errors import UserError
from dsvideo.settings.fields import Decoder, Workers
from dsvideo.settings.reading import ReadingFlags
from dsvideo.settings.values import Count, OutputPath, Paths, setting

SHOWN = 20  # problems of each kind
SHOWN_ROWS = 100  # classes, and recordings
PROBLEMS = {
    "missing": "missing",
    "unreadable": "unreadable",
    "misread": "wrong frames (dsvideo prepare writes copies that read right)",
    "same_path": "listed again",
    "other_label": "listed again with another label (a clean list keeps both)",
    "same_content": "same content as another",
    "overlap": "in both training and a held-out split",
}


class CheckOptions(ReadingFlags):
    data_path: Paths = setting(..., "a folder or a list of videos, or several")
    val_path: Paths = setting((), "validation videos; the data's own split unless set")
    group_by: str | None = setting(None, "a column; warn if one of its values is on both sides of the split")
    write_clean: OutputPath | None = setting(None, "write a list without the problems to this .csv file")
    recipe: str | None = setting(None, "count the updates in an epoch of this recipe")
    global_batch: Annotated[Count, Field(le=2**20)] | None = setting(None, "or count them at this batch")
    decoder: Decoder = setting("auto", "auto, decord or pyav")
    num_workers: Workers | None = setting(None, "processes that read; one per core unless set")

    @model_validator(mode="after")
    def _names_a_list(self) -> Self:
        if self.write_clean and self.write_clean.suffix.lower() != ".csv":
            raise UserError(f"--write_clean {self.write_clean} must end in .csv, as in clean.csv.")
        return self


def main(argv: list[str]) -> int:
    parser = Parser("check", __doc__)
    parser.add_argument("data", nargs="*", metavar="DATA", help="the same as --data_path")
    parser.add_settings(CheckOptions.model_fields)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every problem")
    flags = vars(parser.parse(argv))
    as_json = flags.pop("json")
    flags["data_path"] = [*flags.pop("data"), *flags.get("data_path", ())] or None
    options = CheckOptions.checked(flags)

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from dsvideo.data.decode.read import check_decoder
    from dsvideo.data.splits.read import Holdout, read_splits, shared_notes
    from dsvideo.data.tools.check import Check
    from dsvideo.system.host import available_cores

    check_decoder(options.decoder)
    holdout = Holdout(options.val_path, group_by=options.group_by)
    splits = read_splits(options.data_path, options.reading().but(any_labels=True), holdout, or_test=True)
    if not options.val_path and "val" not in splits.train.marked_splits:  # Test videos keep their name in a copy.
        splits = replace(splits, val=None, test=splits.val)
    splits.notes.extend(shared_notes(splits, options.group_by))
    global_batch = options.global_batch or _recipe_batch(options.recipe, len(splits.train))
    check = Check(splits, options.decoder, options.write_clean)

    workers = available_cores() if options.num_workers is None else options.num_workers
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with check.claim_clean_lists() as outputs:
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            check.run(workers, partial(bar.advance, bar.add_task("reading", total=check.videos)))
        report = check.report(global_batch)
        print(json.dumps(report) if as_json else "\n".join(_describe(report)))
        check.write_clean_lists(outputs)
    for path in check.clean_lists.values():
        print(f"wrote {path}", file=sys.stderr)
    return 0


def _recipe_batch(recipe: str | None, videos: int) -> int | None:
    """A name that several tasks have is pretraining's."""
    if recipe is None:
        return None
    from dsvideo.tasks import TASKS, load_settings

    errors = []
    for task in TASKS:
        try:
            return load_settings(task, recipe).recipe.sized_for(videos).global_batch
        except UserError as error:
            errors.append(error)
    raise errors[0]


def _describe(report: dict[str, Any]) -> Iterator[str]:
    for note in report["notes"]:
        yield f"note: {note}"
    for split, summary in report["splits"].items():
        yield from _describe_split(split, summary)
    for kind, title in PROBLEMS.items():
        yield from _describe_problems(title, [problem for problem in report["problems"] if problem["kind"] == kind])
    if not report["problems"]:
        yield "\nNo unreadable or duplicate videos."
    if report["global_batch"]:
        yield f"\nAn epoch has {report['updates_per_epoch']:,} updates at a global batch of {report['global_batch']:,}."
    if report["updates_per_epoch"] == 0:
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
    if summary.get("events"):
        yield from _describe_events(summary)


def _describe_events(summary: dict[str, Any]) -> Iterator[str]:
    yield f"\n  {'bouts':>8}{'seconds':>12}{'median':>10}  class"
    yield from _first_lines("  {bouts:>8,}{seconds:>12,.3f}{median:>10,.3f}  {}", summary["events"])
    yield f"\n  {'seconds':>8}{'labelled':>10}{'unannotated':>12}  recording"
    yield from _first_lines("  {seconds:>8,.1f}{labelled:>10.1%}{unannotated:>12.1%}  {}", summary["recordings"])


def _first_lines(form: str, rows: dict[str, dict[str, float]]) -> Iterator[str]:
    yield from (form.format(name, **row) for name, row in islice(rows.items(), SHOWN_ROWS))
    if len(rows) > SHOWN_ROWS:
        yield f"  and {len(rows) - SHOWN_ROWS:,} more; --json lists them all"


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
