"""Tables with a header line: CSV, TSV and their relatives."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsvideo.data.tables.headings import Header, is_known, path_heading
from dsvideo.data.tables.numbers import is_whole
from dsvideo.data.tables.table import DELIMITERS, SNIFFED_LINES, VIDEO_NAME, Row, Table, collect, exists_under
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading

_FILE_NAME = re.compile(r".*\.\d?[a-zA-Z]\w{1,3}/?")


class HeaderLine(NamedTuple):
    number: int  # Counted from 1.
    words: list[str]
    delimiter: str


def find_header(head: Sequence[str], reading: Reading) -> HeaderLine | None:
    """The first line that names a column of videos, if it comes before any video."""
    for number, line in enumerate(head, 1):
        if VIDEO_NAME.match(line.replace('"', "")):
            return None
        line = line.strip("\r\n")[: csv.field_size_limit()]
        delimiter = max(DELIMITERS, key=line.count)
        if delimiter in line.strip():
            words = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if path_heading(words, reading) and (reading.path_column or not any(map(is_whole, words))):
                return HeaderLine(number, words, delimiter)
        elif path_heading([line], reading):
            return HeaderLine(number, [line.strip().strip('"')], "\t" if "\t" in line else ",")
        elif _is_spaced_header(line.lstrip("# ").split(), "".join(head[number : number + 1]), reading):
            return HeaderLine(number, line.lstrip("# ").split(), " ")
    return None


def _is_spaced_header(words: list[str], next_line: str, reading: Reading) -> bool:
    """Tells "path label subject" from a title such as "Video list"."""
    if not path_heading(words, reading):
        return False
    known = sum(map(is_known, words))
    if reading.path_column or known == len(words):
        return True
    fits_rows = len(next_line.split()) >= len(words) and not any(map(is_whole, words))
    return fits_rows and (known >= 2 or bool(reading.label_column))


def read_delimited(
    source: Path, lines: Iterable[str], first: int, roots: Sequence[Path], header: Header, delimiter: str
) -> Table:
    table = collect(source, _rows(source, lines, first, header, delimiter), header)
    _drop_margins(table, roots)
    return table


def _rows(source: Path, lines: Iterable[str], first: int, header: Header, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = len(header.others) + 1
    next_line = first
    try:
        for row in reader:
            line, next_line = next_line, first + reader.line_num
            if row and row[0].startswith("# "):
                continue
            cells = list(map(str.strip, row))
            if header.written_by_us:  # An apostrophe protects the padding of a name.
                cells = [cell if cell[:1] == "'" else bare for cell, bare in zip(row, cells, strict=True)]
            if len(cells) > width and any(cells[width:]):
                raise UserError(
                    f"{source} line {line}: {len(cells)} cells under {width} headings. "
                    f"Give every column a heading. If a cell holds {delimiter!r}, put it in quotes."
                )
            if not any(cells):
                continue
            if len(cells) != width:
                cells = cells[:width] + [""] * (width - len(cells))
            name = cells.pop(header.path_place)
            if name != header.path:  # Lists joined with cat repeat their header.
                yield line, name, cells
    except csv.Error as error:
        raise UserError(
            f"{source} line {next_line}: {error}. "
            f"Put a name that holds {delimiter!r} or a quote in double quotes, and close them."
        ) from None


def _drop_margins(table: Table, roots: Sequence[Path]) -> None:
    """Drops a row of units below the header, or of totals at the end, from a table of video files."""
    sniffed = table.names[:SNIFFED_LINES]
    if 2 * sum(bool(_FILE_NAME.fullmatch(name)) for name in sniffed) <= len(sniffed):
        return
    rows = range(len(table.names))
    kept = np.ones(len(rows), bool)
    for row in sorted({*rows[:1], *rows[-3:]}):
        name = table.names[row]
        if name and "/" not in name and not _FILE_NAME.fullmatch(name) and not exists_under(name, roots):
            kept[row] = False
            table.notes.append(f'{table.where(row)}: skipped "{name[:60]}": no such video.')
    table.keep(kept)
