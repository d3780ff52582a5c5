"""Tables with a header line: CSV, TSV and their relatives."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsvideo.data.tables.cells import is_whole
from dsvideo.data.tables.headings import Header, is_known, path_heading
from dsvideo.data.tables.table import DELIMITERS, SNIFFED_LINES, VIDEO_NAME, Entry, Table, exists_under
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


def split_lines(source: Path, lines: Iterable[str], first: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The number of each line that is no comment, and its cells with their padding."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first
    try:
        for row in reader:
            if row and not row[0].startswith("# "):
                yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{source} line {line}: {error}. "
            f"Put a name that holds {delimiter!r} or a quote in double quotes, and close them."
        ) from None


def entries(source: Path, lines: Iterable[str], first: int, header: Header, delimiter: str) -> Iterator[Entry]:
    width = len(header.others) + 1
    for line, row in split_lines(source, lines, first, delimiter):
        cells = list(map(str.strip, row))
        if header.written_by_us:  # An apostrophe protects the padding of a name.
            cells = [cell if cell[:1] == "'" else bare for cell, bare in zip(row, cells, strict=True)]
        if len(cells) != width:
            if any(cells[width:]):
                raise UserError(
                    f"{source} line {line}: {len(cells)} cells under {width} headings. "
                    f"Give every column a heading. If a cell holds {delimiter!r}, put it in quotes."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        if any(cells) and (name := cells.pop(header.path_place)) != header.path:  # cat repeats the header.
            yield line, name, cells


def without_margins(table: Table, roots: Sequence[Path]) -> Table:
    """Drops a row of units below the header, or of totals at the end, from a table of video files."""
    sniffed = table.names[:SNIFFED_LINES]
    if 2 * sum(bool(_FILE_NAME.fullmatch(name)) for name in sniffed) <= len(sniffed):
        return table
    kept = np.ones(len(table.names), bool)
    for row in sorted({0, *range(len(kept))[-3:]}):
        name = table.names[row]
        if name and "/" not in name and not _FILE_NAME.fullmatch(name) and not exists_under(name, roots):
            kept[row] = False
            table = table.noting(f'{table.where(row)}: skipped "{name[:60]}": no such video.')
    return table.select(kept)
