"""What a reader is given, and what it gives back."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import NamedTuple

from dsvideo.data.annotations.finder import Finder
from dsvideo.data.tables.cells import no_value, to_seconds
from dsvideo.data.tables.delimited import split_lines
from dsvideo.data.tables.headings import distinct, find_heading, first_of, named_column
from dsvideo.data.tables.read import Page
from dsvideo.data.texts import counted
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading, Unit

THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SNIFFED_LINES = 200


class Event(NamedTuple):
    """Without a label and a range it only names a recording. A point ends where it starts."""

    line: int
    video: str  # As the file has it.
    label: str = ""
    start: float = 0
    end: float = math.inf  # The first moment, or frame, that is left out.
    cells: Mapping[str, str] = {}


@dataclass(frozen=True)
class Annotation:
    events: list[Event]
    notes: Sequence[str] = ()
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)  # How many of each thing, and why.
    in_frames: bool = False
    unit: str = ""  # What an event's `line` counts, if not the lines of the file.


class Line(NamedTuple):
    number: int
    cells: dict[str, str]


class Export:
    """A file or a sheet that some tool may have written."""

    def __init__(self, page: Page, reading: Reading, videos: Finder) -> None:
        self.page, self.path, self.reading, self.videos = page, page.path, reading, videos
        self.opening = page.lines().read(2**20)
        self.head = list(islice(io.StringIO(self.opening, newline=""), _SNIFFED_LINES))
        self.is_markup = self.opening.lstrip()[:1] in ("{", "[", "<")

    def where(self, line: int) -> str:
        sheet = f' sheet "{self.page.sheet}"' if self.page.sheet else ""
        return f"{self.path}{sheet} {self.page.unit} {line}"

    def head_rows(self) -> Iterator[tuple[int, list[str], str]]:
        """The number, the cells and the delimiter of each of the first lines that holds anything."""
        for number, line in enumerate([] if self.is_markup else self.head, 1):
            line = line.strip("\r\n")[: csv.field_size_limit()]
            delimiter = "\t" if "\t" in line else max(";,|", key=line.count)
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            if any(cells) and not line.startswith(("# ", "sep=")):
                yield number, cells, delimiter

    def rows(self, first: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        for number, cells in split_lines(self.path, islice(self.page.lines(), first - 1, None), first, delimiter):
            if any(cells := [cell.strip() for cell in cells]):
                yield number, cells

    def grid(self, is_header: Callable[[list[str]], object]) -> "Grid | None":
        """The table below the first line whose cells pass."""
        above: list[list[str]] = []
        for number, cells, delimiter in self.head_rows():
            if is_header(cells):
                return Grid(self, above, number, cells, delimiter)
            above.append(cells)
        return None

    def seconds(self, line: Line, heading: str, unit: Unit = "seconds") -> float:
        cell = line.cells[heading]
        if unit == "milliseconds" and THOUSANDS.fullmatch(cell):
            fault = f'"{cell}" under {heading} may be a fraction or thousands'
            raise UserError(f"{self.where(line.number)}: {fault}. Save it without a thousands separator.")
        if (seconds := to_seconds(cell, unit)) is None:
            fault = no_value(cell) or f'must be a time such as 62.5 or 1:02:03.5, not "{cell[:60]}".'
            raise UserError(f"{self.where(line.number)}: {heading} {fault}")
        return seconds


class Grid:
    """The rows below a header."""

    def __init__(self, export: Export, above: list[list[str]], number: int, words: list[str], delimiter: str) -> None:
        self.above, self.headings = above, distinct(words)
        self._export, self._number, self._words, self._delimiter = export, number, words, delimiter
        self.heading = cache(self._heading)

    def _heading(self, *names: str) -> str | None:
        """That of the first of `names` that the table has."""
        return next(filter(None, (find_heading(name, self.headings) for name in names)), None)

    def cell(self, line: Line, *names: str) -> str:
        return line.cells.get(self.heading(*names) or "", "")

    def named(self, flag: str) -> str | None:
        """The column that a flag, such as path_column, names."""
        name = getattr(self._export.reading, flag)
        return name and named_column(self._export.path, f"--{flag}", name, self.headings)

    def label_heading(self, but: Iterable[str | None] = ()) -> str | None:
        headings = [heading for heading in self.headings if heading not in but]
        return next(filter(None, (first_of(role, headings) for role in ("behavior", "label", "class"))), None)

    def sample(self) -> list[dict[str, str]]:
        """The first rows, for telling what the table is. They raise no error."""
        head = (line[: csv.field_size_limit()] for line in self._export.head[self._number :])
        rows = (next(csv.reader([line.strip("\r\n")], delimiter=self._delimiter)) for line in head)
        cells = ([cell.strip().strip('"') for cell in row] for row in rows if row and not row[0].startswith("# "))
        return [self._by_heading(row) for row in cells if any(row) and row != self._words]

    def lines(self) -> Iterator[Line]:
        for number, cells in self._export.rows(self._number + 1, self._delimiter):
            if any(cells[len(self.headings) :]):
                fault = f"{len(cells)} cells under {len(self.headings)} headings"
                raise UserError(f"{self._export.where(number)}: {fault}. Give every column a heading.")
            if cells != self._words:  # Files that were joined with cat repeat their header.
                yield Line(number, self._by_heading(cells))

    def title_note(self) -> list[str]:
        skipped = counted(len(self.above), self._export.page.unit)
        return [f"{self._export.path}: skipped {skipped} above the header."] if self.above else []

    def _by_heading(self, cells: list[str]) -> dict[str, str]:
        return dict(zip(self.headings, cells + [""] * len(self.headings), strict=False))
