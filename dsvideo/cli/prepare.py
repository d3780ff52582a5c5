"""Re-encode a data set once, into the form that decodes fastest. Run it again to go on after a stop."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from pydantic import Field

from dsvideo.cli.flags import Parser
from dsvideo.settings.fields import FrameRate, Workers
from dsvideo.settings.reading import ReadingFlags
from dsvideo.settings.values import OutputPath, Paths, Side, setting

NAMED = 10  # unreadable videos on the screen; the file has all


class PrepareOptions(ReadingFlags):
    data_path: Paths = setting(..., "a folder or a list of videos, or several")
    output_dir: OutputPath = setting(..., "a new folder, to use as --data_path")
    short_side_size: Annotated[Side, Field(ge=2)] = setting(256, "shrink to this; 256 unless set")
    fps: FrameRate | None = setting(None, "resample to this frame rate; every frame is kept unless set")
    num_workers: Workers | None = setting(None, "videos at once; one per core unless set")


def main(argv: list[str]) -> int:
    parser = Parser("prepare", __doc__)
    parser.add_argument("data", nargs="*", metavar="DATA", help="the same as --data_path")
    parser.add_settings(PrepareOptions.model_fields)
    flags = vars(parser.parse(argv))
    flags["data_path"] = [*flags.pop("data"), *flags.get("data_path", ())] or None
    options = PrepareOptions.checked(flags)

    from rich import progress as bars
    from rich.console import Console

    from dsvideo.data.tools.copies import Copies
    from dsvideo.data.tools.prepare import UNREADABLE, prepare
    from dsvideo.system.host import available_cores

    folder = Path(os.path.realpath(options.output_dir))
    console = Console(stderr=True)
    columns = *bars.Progress.get_default_columns(), bars.MofNCompleteColumn()
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Preparing", total=None)
        result = prepare(
            options.data_path,
            options.reading().but(any_labels=True),
            Copies(folder, options.short_side_size, options.fps),
            workers=available_cores() if options.num_workers is None else options.num_workers,
            report=lambda progress: bar.update(task, completed=progress.done, total=progress.total),
        )
    for note in result.notes:
        print(f"note: {note}")
    for error in result.unreadable[:NAMED]:
        print(error)
    print(f"{result.encoded:,} encoded, {result.kept:,} already there, {len(result.unreadable):,} unreadable.")
    if result.unreadable:
        print(
            f"The unreadable videos are named in {options.output_dir / UNREADABLE}. Those without a copy are left out."
        )
    print(f"Rows: {', '.join(f'{rows:,} in {split}.csv' for split, rows in result.listed.items())}.")
    # The weights remember the rate only if training is told of it.
    fps = f" --fps {options.fps:g}" if options.fps else ""
    print(f"Train with --data_path {shlex.quote(str(options.output_dir))}{fps}")
    return 0
