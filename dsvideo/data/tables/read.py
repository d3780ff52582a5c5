"""Each form of file becomes a `Table`."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from dsvideo.data.tables.delimited import entries, find_header, without_margins
from dsvideo.data.tables.headings import read_header
from dsvideo.data.tables.plain import read_plain, under_header
from dsvideo.data.tables.records import read_json
from dsvideo.data.tables.sheets import sheet_as_lines
from dsvideo.data.tables.table import PADDING, SNIFFED_LINES, VIDEO_NAME, Table, collect, search_roots
from dsvideo.data.texts import counted
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.system.text import open_text


def read_table(source: Path, reading: Reading) -> Table:
    def lists_videos(head: list[str]) -> bool:
        return bool(find_header(head, reading)) or any(map(VIDEO_NAME.match, head))

    suffix = source.suffix.lower()
    if source.name.lower().endswith("classind.txt"):
        raise UserError(f"{source} names classes, not videos. Give trainlist01.txt, and leave this beside it.")
    if suffix in (".xls", ".ods", ".numbers", ".parquet"):
        raise UserError(f"{source}: dsvideo does not read {suffix} files. Save the list as .xlsx or as CSV.")
    if suffix in (".xlsx", ".xlsm"):
        lines, notes = sheet_as_lines(source, lists_videos)
        return _read_lines(source, iter(lines), reading, unit="row").noting(*notes)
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
        return read_plain(source, chain(head, lines), 1, roots, unit)
    number, words, delimiter = header_line
    header, body = read_header(source, words, reading), chain(head[number:], lines)
    if delimiter == " " and header.path_place == 0:
        plain = read_plain(source, body, number + 1, roots, unit)
        table = collect(source, under_header(header, plain), header, unit).noting(*plain.notes)
    else:
        table = collect(source, entries(source, body, number + 1, header, delimiter), header, unit)
        table = without_margins(table, roots)
    titles = [line for line in head[: number - 1] if line.strip(PADDING) and not line.startswith(("# ", "sep="))]
    if titles:
        shown = titles[0].strip(PADDING)[:60]
        return table.noting(f'{source}: skipped {counted(len(titles), unit)} above the header ("{shown}").')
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
