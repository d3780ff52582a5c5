"""Writes an index as a list that reads back the same."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dsvideo.data.index import CUT_FRAMES, CUT_FROM, VideoIndex
from dsvideo.data.lists.listing import LISTED_LABELS
from dsvideo.data.tables.headings import WRITTEN_HEADINGS, written_heading
from dsvideo.data.texts import UNSAFE, Texts, escape
from dsvideo.data.video import NO_LABEL, Video

Cell = str | int | float | None


def write_rows(
    file: BinaryIO, folder: Path, index: VideoIndex, copies: Iterable[Video] | None = None, split: str | None = None
) -> None:
    """Writes a CSV with the labels, ranges and other columns of `index`, into a file that lies in `folder`.

    Videos below that folder move with it. `copies` has a video for each row, which takes the place of the row's own.
    A list that is one `split` of several says so, and then no other column can be taken for the split.
    """
    text, rows = io.StringIO(), _rows(folder, index.as_listed(), copies, split)
    csv.writer(text).writerows(rows)  # CRLF line ends make it quote both characters.
    content = text.getvalue()
    # Without the byte order mark, Excel would have to guess the encoding.
    file.write(content.encode("ascii" if content.isascii() else "utf-8-sig", "surrogateescape"))


def _rows(
    folder: Path, index: VideoIndex, copies: Iterable[Video] | None, split: str | None
) -> Iterator[Sequence[Cell]]:
    prefix = f"{folder.resolve()}/"
    time_headings = ["start_time", "end_time"] if index.has_times else []
    number_headings = list(index.classes) if index.label_kind == "numbers" and len(index.classes) > 1 else []
    others = dict(index.columns)
    listed = others.pop(LISTED_LABELS, Texts.blank(len(index)))
    by_name = any(re.search(r"[^-+\d\s.,;|\[\]]", cell) for cell in listed)  # A column has names or numbers.
    if copies is not None:
        copies = list(copies)
        if CUT_FROM not in others and _are_cut(index, copies):
            others[CUT_FROM] = Texts.of(index.paths())
            others[CUT_FRAMES] = Texts.of(f"{row.start} {row.total or -1}" if row.is_counted else "" for row in index)
    headings = [*WRITTEN_HEADINGS, *time_headings, *map(written_heading, [*number_headings, *others])]
    yield [*headings, "split"] if split else headings

    for place, video in zip(range(len(index)), index if copies is None else copies, strict=True):
        label = (escape(listed[place]), None) if listed[place] else _label_cells(index, place, by_name)
        row = [_path_cell(video, prefix), *label, video.start or None, video.total]
        if time_headings:
            row += [video.start_time if video.is_timed else None, video.end_time]
        if number_headings:
            row += [None if np.isnan(number) else number for number in index.targets(place).tolist()]
        row += [escape(column[place]) for column in others.values()]
        yield [*row, split] if split else row

    if index.label_kind == "class":
        for number in np.setdiff1d(np.arange(len(index.classes)), index.labels[~listed.filled() & (not by_name)]):
            if index.classes[number] != str(number) or number == len(index.classes) - 1 or by_name:
                yield [None, number, escape(index.classes[number]), *[None] * (len(headings) + bool(split) - 3)]


def _are_cut(index: VideoIndex, copies: Sequence[Video]) -> bool:
    """Whether some recording has become several files, or has lost its beginning."""
    is_parted = len({video.path for video in copies}) > len(set(index.paths()))
    return is_parted or any(row.start > copy.start for row, copy in zip(index, copies, strict=True))


def _path_cell(video: Video, prefix: str) -> str:
    name = str(Path(video.path).absolute()).removeprefix(prefix)
    if not name.startswith("/") and (UNSAFE.match(name) or "\\" in name or name == "path"):
        name = f"./{name}"
    return f"{name}/" if name[-1].isspace() else name


def _label_cells(index: VideoIndex, place: int, by_name: bool) -> tuple[Cell, Cell]:
    """The cells under "label" and "class"."""
    label = index[place].label
    if label != NO_LABEL:
        name = escape(index.classes[label])
        return (name, None) if by_name else (label, name)
    targets = index.targets(place) if index.label_kind != "class" else np.zeros(0)
    if not len(targets) or np.isnan(targets).any():
        return None, None
    if index.label_kind == "classes":
        return json.dumps([index.classes[label] for label in np.flatnonzero(targets)], ensure_ascii=False), None
    return (float(targets[0]) if len(targets) == 1 else None), None
