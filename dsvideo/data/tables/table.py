"""A list cut into video names and columns of text, whatever form it came in."""

import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dsvideo.data.lists.folders import VIDEO_SUFFIXES
from dsvideo.data.tables.headings import Header
from dsvideo.data.texts import Texts, to_columns
from dsvideo.settings.reading import Unit

DELIMITERS = "\t;,|"
PADDING = " \r\n\xa0" + DELIMITERS
SNIFFED_LINES = 50

_EXTENSIONS = "|".join(sorted(suffix[1:] for suffix in VIDEO_SUFFIXES))
# Matches from the start of a line to the end of a video's file name, which may hold spaces and delimiters.
VIDEO_NAME = re.compile(rf"(.*\.(?i:{_EXTENSIONS}))/?(?![^{PADDING}])")

# What a spreadsheet or pandas leaves where a value could not be had.
_NO_VALUE = re.compile(r"#(N/[ABD]|NV|[¡¿]?[A-Z][A-Z/0]+[!?])|nan|NaN|<NA>")
UNCOMPUTED = "#FORMULA!"  # This stands for a workbook's formula that has no stored value.

Row = tuple[int, str, Sequence[str]]  # The line's number, the video's name, and the other cells.


@dataclass
class Table:
    """Each step of reading takes out the columns that it uses, so those that remain are known to be unused."""

    source: Path
    names: list[str]
    lines: np.ndarray
    header: Header | None = None
    columns: dict[str, Texts] = field(default_factory=dict)  # By heading.
    roles: dict[str, str] = field(default_factory=dict)  # The heading of the label, the split, and so on.
    tails: Texts | None = None  # Without a header: what follows the name on each line.
    units: dict[str, Unit] = field(default_factory=dict)  # Of the plain numbers under each heading of times.
    notes: list[str] = field(default_factory=list)
    unit: str = "line"

    @property
    def written_by_us(self) -> bool:
        return self.header is not None and self.header.written_by_us

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns that --label_column names, if it names several."""
        return self.header.label_columns if self.header else ()

    def where(self, row: int) -> str:
        return f"{self.source} {self.unit} {self.lines[row]}"

    def column(self, role: str) -> Texts | None:
        return self.columns[self.roles[role]] if role in self.roles else None

    def take(self, role: str) -> Texts | None:
        return self.columns.pop(self.roles.pop(role)) if role in self.roles else None

    def add(self, role: str, column: Texts) -> None:
        self.columns[role] = column
        self.roles[role] = role

    def keep(self, mask: np.ndarray) -> None:
        if mask.all():
            return
        self.names = [name for name, kept in zip(self.names, mask.data, strict=True) if kept]
        self.lines = self.lines[mask]
        self.columns = {heading: column.select(mask) for heading, column in self.columns.items()}
        self.tails = None if self.tails is None else self.tails.select(mask)


def collect(source: Path, rows: Iterable[Row], header: Header | None) -> Table:
    """A row has a cell for each heading but the path's. Without a header it has one, the rest of its line."""
    names: list[str] = []
    lines = array("i")

    def cells() -> Iterator[Sequence[str]]:
        for line, name, others in rows:
            lines.append(line)
            names.append(name)
            yield others

    columns = to_columns(cells(), len(header.others) if header else 1)
    table = Table(source, names, np.asarray(lines))
    if header is None:
        table.tails = columns[0]
    else:
        set_header(table, header, columns)
    return table


def set_header(table: Table, header: Header, columns: Sequence[Texts]) -> None:
    table.header = header
    table.columns = dict(zip(header.others, columns, strict=True))
    table.roles = dict(header.roles)
    table.tails = None


def no_value(cell: str) -> str | None:
    """What is wrong with a cell that stands where a value should be, if anything is."""
    if cell == UNCOMPUTED:
        return "is a formula whose value was never stored. Open the workbook in a spreadsheet program, and save it."
    return f'is "{cell}", which is no value. Correct it, or remove the row.' if _NO_VALUE.fullmatch(cell) else None


def exists_under(name: str, roots: Sequence[Path]) -> bool:
    return any(os.path.lexists(root / name) for root in roots)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
