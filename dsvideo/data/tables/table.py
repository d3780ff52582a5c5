"""A list cut into video names and columns of text, whatever form it came in."""

import os
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from dsvideo.data.tables.headings import NO_HEADER, Header
from dsvideo.data.texts import Texts, to_columns
from dsvideo.data.video import VIDEO_SUFFIXES
from dsvideo.errors import UserError

DELIMITERS = "\t;,|"
PADDING = " \r\n\xa0" + DELIMITERS
SNIFFED_LINES = 50

_EXTENSIONS = "|".join(sorted(suffix[1:] for suffix in VIDEO_SUFFIXES))
# Matches from the start of a line to the end of a video's file name, which may hold spaces and delimiters.
VIDEO_NAME = re.compile(rf"(.*\.(?i:{_EXTENSIONS}))/?(?![^{PADDING}])")

Entry = tuple[int, str, Sequence[str]]  # The line's number, the video's name, and the other cells.


@dataclass(frozen=True)
class Table:
    source: Path
    names: list[str]
    lines: np.ndarray | None = None  # Where the file has each row. A folder has none.
    columns: dict[str, Texts] = field(default_factory=dict)  # By heading.
    header: Header = NO_HEADER
    unit: str = "line"
    notes: tuple[str, ...] = ()
    # How many of each thing were left out, and why. All lists share one note about them.
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)

    def line(self, row: int) -> str:
        return "" if self.lines is None else f" {self.unit} {self.lines[row]}"

    def where(self, row: int) -> str:
        return f"{self.source}{self.line(row)}"

    def refuse(self, faulty: np.ndarray, fault: str) -> None:
        """Names the first faulty row, if there is one."""
        if faulty.any():
            raise UserError(self.where(int(faulty.argmax())) + fault)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def select(self, rows: np.ndarray) -> Self:
        """The rows with those numbers, in that order. A mask of booleans also works."""
        if rows.dtype == bool:
            return self if rows.all() else self.select(np.flatnonzero(rows))
        return replace(
            self,
            names=[self.names[row] for row in rows.data],
            lines=None if self.lines is None else self.lines[rows],
            columns={heading: column.select(rows) for heading, column in self.columns.items()},
        )

    def checking_marks(self, heading: str, decimals_expected: bool = True) -> Self:
        """A lone point or comma is read as a decimal mark. This speaks up where it may divide thousands: 1,234."""
        table, block = self, b"\0" + self.columns[heading].block
        for mark, other in ((b",", b"."), (b".", b",")):
            doubtful = mark in block and re.search(rb"\0([-+]?[1-9]\d{0,2}[%b]\d{3})\0" % mark, block)
            if not doubtful:
                continue
            cell = doubtful[1].decode()
            other_is_decimal = re.search(rb"\d[%b]\d+\0" % other, block)
            if other_is_decimal or (mark == b"," and not decimals_expected):
                raise UserError(
                    f'{self.source}: "{cell}" under {heading} may be a fraction or thousands. '
                    "Save the column with one decimal mark and no thousands separator."
                )
            if mark == b"," and not re.search(rb"\0[-+]?(0,|\d{4,},|\d+,(\d{1,2}|\d{4,})\0)", block):
                table = self.noting(f'{self.source}: "{cell}" under {heading} is read as {cell.replace(",", ".")}.')
        return table


def collect(source: Path, entries: Iterable[Entry], header: Header, unit: str = "line") -> Table:
    """An entry has a cell for each heading but the path's."""
    names: list[str] = []
    lines = array("i")

    def cells() -> Iterator[Sequence[str]]:
        for line, name, others in entries:
            lines.append(line)
            names.append(name)
            yield others

    columns = dict(zip(header.others, to_columns(cells(), len(header.others)), strict=True))
    return Table(source, names, np.asarray(lines), columns, header, unit)


def search_roots(source: Path, data_root: str | None) -> list[Path]:
    """The folders that a list's relative paths may start from, the likeliest first."""
    if not data_root:
        return [source.parent.resolve(), Path.cwd()]
    root = Path(data_root).expanduser()
    if not root.is_dir():
        raise UserError(f"--data_root {data_root} is not a folder. Set it to the folder of the videos.")
    return [root.resolve(), source.parent.resolve()]


def exists_under(name: str, roots: Sequence[Path]) -> bool:
    return any(os.path.lexists(root / name) for root in roots)
