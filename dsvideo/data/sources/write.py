"""Writes an index as a list that reads back the same."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dsvideo.data.sources.headings import HEADINGS, WRITTEN_HEADINGS, plain, range_role
from dsvideo.data.sources.index import VideoIndex
from dsvideo.data.sources.listing import CUT_FROM, UNREAD_LABELS
from dsvideo.data.sources.numbers import to_number
from dsvideo.data.sources.texts import Texts
from dsvideo.data.video import NO_LABEL, Video

# What a spreadsheet takes for a formula, or a reader for padding or a comment.
_UNSAFE = re.compile(r"""^[-=+@'"#~\s]|\s\Z""")


_ROLE_WORDS = {word for role in ("label", "class", "offset", "total") for word in HEADINGS[role].split()} | {"path"}

Cell = str | int | float | None


def write_rows(file: BinaryIO, folder: Path, index: VideoIndex, copies: Iterable[Video] | None = None) -> None:
    """Writes a CSV with the labels, ranges and other columns of `index`, into a file that lies in `folder`.

    Videos below that folder move with it. `copies` has a video for each row, which takes the place of the row's own.
    """
    text = io.StringIO()
    csv.writer(text).writerows(_rows(folder, index, copies))  # CRLF line ends make it quote both characters.
    content = text.getvalue()
    # Without the byte order mark, Excel would have to guess the encoding.
    file.write(content.encode("ascii" if content.isascii() else "utf-8-sig", "surrogateescape"))


def escape(text: str) -> str:
    """A cell that a spreadsheet shows as it is."""
    return "'" + text if _UNSAFE.search(text) and to_number(text) is None else text


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _UNSAFE.search(cell[1:]) else cell


def _rows(folder: Path, index: VideoIndex, copies: Iterable[Video] | None) -> Iterator[Sequence[Cell]]:
    prefix = f"{folder.resolve()}/"
    time_headings = ["start_time", "end_time"] if index.has_times else []
    number_headings = list(index.classes) if index.label_kind == "numbers" and len(index.classes) > 1 else []
    others = {heading: column for heading, column in index.columns.items() if heading != UNREAD_LABELS}
    if copies is not None:
        copies = list(copies)
        if CUT_FROM not in others and _parts_a_recording(index, copies):
            others[CUT_FROM] = Texts.of(index.paths())
    headings = [*WRITTEN_HEADINGS, *time_headings, *map(escape, number_headings), *map(_other_heading, others)]
    yield headings

    for place, video in zip(range(len(index)), index if copies is None else copies, strict=True):
        row = [_path_cell(video, prefix), *_label_cells(index, place), video.start or None, video.total]
        if time_headings:
            row += [video.start_time if video.is_timed else None, video.end_time]
        if number_headings:
            row += [None if np.isnan(number) else number for number in index.targets(place).tolist()]
        row += [escape(column[place]) for column in others.values()]
        yield row

    if index.label_kind == "class" and UNREAD_LABELS not in index.columns:
        for label in np.setdiff1d(np.arange(len(index.classes)), index.labels).tolist():
            yield [None, label, escape(index.classes[label]), *[None] * (len(headings) - 3)]


def _parts_a_recording(index: VideoIndex, copies: Sequence[Video]) -> bool:
    """Whether some recording has become several files."""
    return len({video.path for video in copies}) > len(set(index.paths()))


def _other_heading(heading: str) -> str:
    """Renames a column that the next reading would otherwise take for a label or a range."""
    if plain(heading) in _ROLE_WORDS or range_role(heading):
        return f"original_{heading}"
    return escape(heading)


def _path_cell(video: Video, prefix: str) -> str:
    name = str(Path(video.path).absolute()).removeprefix(prefix)
    if not name.startswith("/") and (_UNSAFE.match(name) or "\\" in name or name == "path"):
        name = f"./{name}"
    return f"{name}/" if name[-1].isspace() else name


def _label_cells(index: VideoIndex, place: int) -> tuple[Cell, Cell]:
    """The cells under "label" and "class"."""
    unread = index.columns.get(UNREAD_LABELS)
    if unread is not None and unread[place]:
        return escape(unread[place]), None
    label = index[place].label
    if label != NO_LABEL:
        name = escape(index.classes[label])
        return (label, name) if unread is None else (name, None)
    targets = index.targets(place) if index.label_kind != "class" else np.zeros(0)
    if not len(targets) or np.isnan(targets).any():
        return None, None
    if index.label_kind == "classes":
        return json.dumps([index.classes[label] for label in np.flatnonzero(targets)], ensure_ascii=False), None
    return (float(targets[0]) if len(targets) == 1 else None), None
