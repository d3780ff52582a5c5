"""Claiming a command's files, and writing its tables."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from dsvideo.data.index import VideoIndex
from dsvideo.data.texts import escape
from dsvideo.data.video import IMAGE_SUFFIXES, Video
from dsvideo.errors import UserError
from dsvideo.system.outputs import Outputs, claiming


def claim(
    command: str, files: Sequence[Path], index: VideoIndex, weights: Path, flag: str = "--output_dir"
) -> AbstractContextManager[Outputs]:
    """`claiming`, for a command that reads `index` and `weights`."""
    picture_folders = {os.path.realpath(path.parent) for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
    names = {Path(folder).name for folder in picture_folders}
    for path in index.paths():
        could_match = path.rstrip("/").rpartition("/")[2] in names or len(index) == 1
        if could_match and os.path.realpath(path) in picture_folders:
            raise UserError(f"A picture written to {path} would become a frame of that video. Give another {flag}.")
    lists = (source for source in index.sources if isinstance(source, Path))
    return claiming(command, files, inputs=chain([weights], lists, index.paths()), flag=flag)


@contextmanager
def table(outputs: Outputs, path: Path, headings: Sequence[str]) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Yields a function that adds a row to a CSV file. Text stays text in a spreadsheet."""
    with outputs.open(path) as file, io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="") as text:
        writer = csv.writer(text)

        def add_row(cells: Iterable[Any]) -> None:
            writer.writerow(escape(cell) if isinstance(cell, str) else cell for cell in cells)

        add_row(headings)
        yield add_row


def with_unique(headings: Sequence[str], more: Iterable[str], prefix: str) -> list[str]:
    """`headings` and then `more`, of which each gets `prefix` if its name is taken."""
    joined = dict.fromkeys(headings)
    for heading in more:
        while heading in joined:
            heading = prefix + heading
        joined[heading] = None
    return list(joined)


def range_headings(index: VideoIndex) -> list[str]:
    """The keys of `range_cells` that some video has."""
    used = {key for video in index for key in range_cells(video)} if index.has_ranges else set()
    return [key for key in ("start_frame", "end_frame", "start_time", "end_time") if key in used]


def range_cells(video: Video) -> dict[str, Any]:
    """A video's range in the unit in which its list gave it. The end is the first frame or moment left out."""
    if video.is_timed:
        return {"start_time": video.start_time, "end_time": video.end_time}
    if video.is_counted:
        return {"start_frame": video.start, "end_frame": None if video.total is None else video.start + video.total}
    return {}
