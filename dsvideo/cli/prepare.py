"""Re-encode a data set once, into the form that decodes fastest. Run it again to go on after a stop."""

import os
import shlex
from argparse import Namespace
from pathlib import Path

from dsvideo.cli.flags import Parser, number, whole_number

NAMED = 10  # unreadable videos on the screen; the file has all


def main(argv: list[str]) -> int:
    args = _parse(argv)

    from rich import progress as bars
    from rich.console import Console

    from dsvideo.data.tools.copies import Copies
    from dsvideo.data.tools.prepare import UNREADABLE, prepare
    from dsvideo.settings.reading import Reading
    from dsvideo.system.host import available_cores

    folder = Path(os.path.realpath(os.path.expanduser(args.output_dir)))  # noqa: PTH111, as Path's methods may raise
    console = Console(stderr=True)
    columns = *bars.Progress.get_default_columns(), bars.MofNCompleteColumn()
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Preparing", total=None)
        result = prepare(
            args.data,
            Reading(data_root=args.data_root, path_column=args.path_column, label_column=args.label_column),
            Copies(folder, args.short_side_size, args.fps),
            workers=available_cores() if args.num_workers is None else args.num_workers,
            report=lambda progress: bar.update(task, completed=progress.done, total=progress.total),
        )
    for note in result.notes:
        print(f"note: {note}")
    for error in result.unreadable[:NAMED]:
        print(error)
    print(f"{result.encoded:,} encoded, {result.kept:,} already there, {len(result.unreadable):,} unreadable.")
    if result.unreadable:
        print(f"The unreadable videos are named in {args.output_dir / UNREADABLE}. Those without a copy are left out.")
    # The weights remember the rate only if training is told of it.
    fps = f" --fps {args.fps:g}" if args.fps else ""
    print(f"Train with --data_path {shlex.quote(str(args.output_dir))}{fps}")
    return 0


def _parse(argv: list[str]) -> Namespace:
    parser = Parser("prepare", __doc__)
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="folders of videos, or lists")
    add("--output_dir", type=Path, required=True, help="a new folder, to use as --data_path")
    add("--data_root", help="where the lists' relative paths start")
    add("--path_column", help="the heading of the lists' column of videos")
    add("--label_column", help="the heading of the lists' column of labels")
    add("--short_side_size", type=whole_number(2, 8192), default=256, help="shrink to this (default 256)")
    add("--fps", type=number(0.01, 1000), help="resample to this frame rate (default: keep every frame)")
    add("--num_workers", type=whole_number(0, 1024), help="videos at once (default: one per core)")
    return parser.parse(argv)
