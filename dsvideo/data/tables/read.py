"""How a list is stored: each form of file, or rows given in Python, becomes a `Table`."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from dsvideo.data.lists.locate import search_roots
from dsvideo.data.tables.delimited import find_header, read_delimited
from dsvideo.data.tables.headings import read_header
from dsvideo.data.tables.plain import read_plain
from dsvideo.data.tables.records import Rows, is_data_frame, read_json, read_rows
from dsvideo.data.tables.sheets import sheet_as_lines
from dsvideo.data.tables.table import PADDING, SNIFFED_LINES, Table, counted
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.system.text import open_text

__all__ = ["Rows", "is_data_frame", "read_table"]


def read_table(source: Path | Rows, reading: Reading) -> Table:
    if isinstance(source, Rows):
        return read_rows(source, reading)
    suffix = source.suffix.lower()
    if source.name.lower().endswith("classind.txt"):
        raise UserError(f"{source} names classes, not videos. Give trainlist01.txt, and leave this beside it.")
    if suffix in (".xls", ".ods", ".numbers", ".parquet"):
        raise UserError(f"{source}: dsvideo does not read {suffix} files. Save the list as .xlsx or as CSV.")
    if suffix in (".xlsx", ".xlsm"):
        lines, notes = sheet_as_lines(source, reading)
        table = _read_lines(source, lines, reading, unit="row")
        table.notes += notes
        return table
    with open_text(source) as text:
        opening = text.read(1000).lstrip()
        text.seek(0)
        if suffix in (".json", ".jsonl") or re.match(r'(\[\s*)?\{\s*"', opening):
            return read_json(source, text.read(), reading)
        return _read_lines(source, text, reading, unit="line")


def _read_lines(source: Path, lines: Iterator[str], reading: Reading, unit: str) -> Table:
    roots = search_roots(source, reading.data_root)
    head = list(islice(lines, SNIFFED_LINES))
    header_line = find_header(head, reading)
    if header_line is None:
        _refuse_named_columns(source, head, reading)
        table = read_plain(source, chain(head, lines), 1, roots, None)
    else:
        number, words, delimiter = header_line
        header = read_header(source, words, reading)
        body = chain(head[number:], lines)
        if delimiter == " " and header.path_place == 0:
            table = read_plain(source, body, number + 1, roots, header)
        else:
            table = read_delimited(source, body, number + 1, roots, header, delimiter)
        titles = [line for line in head[: number - 1] if line.strip(PADDING) and not line.startswith(("# ", "sep="))]
        if titles:
            shown = titles[0].strip(PADDING)[:60]
            table.notes.append(f'{source}: skipped {counted(len(titles), unit)} above the header ("{shown}").')
    table.unit = unit
    return table


def _refuse_named_columns(source: Path, head: list[str], reading: Reading) -> None:
    """A list without a header cannot have the columns that the flags name."""
    first = next((line.strip(PADDING)[:200] for line in head if line.strip(PADDING)), "")
    if reading.path_column:
        raise UserError(f'--path_column: {source} has no column "{reading.path_column}". It begins with: {first}')
    for flag in reading.model_dump(include={"label_column", "start_column", "end_column"}, exclude_none=True):
        raise UserError(
            f'--{flag} needs a header, and {source} has none with a column "path". '
            f"Name the videos' column with --path_column. The list begins with: {first}"
        )
