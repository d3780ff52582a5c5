"""Each form of file becomes a `Table`."""

import re
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from dsvideo.data.tables.delimited import entries, find_header, without_margins
from dsvideo.data.tables.headings import WRITTEN_HEADINGS, read_header
from dsvideo.data.tables.plain import read_plain, under_header
from dsvideo.data.tables.records import read_json
from dsvideo.data.tables.sheets import read_sheets
from dsvideo.data.tables.table import PADDING, SNIFFED_LINES, VIDEO_NAME, Table, collect, search_roots
from dsvideo.data.texts import counted, some
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.system.text import open_text


class Page(NamedTuple):
    """The text of a file, or of one sheet of a workbook."""

    path: Path
    text: TextIO
    sheet: str = ""
    is_hidden: bool = False

    @property
    def unit(self) -> str:
        return "row" if self.sheet else "line"

    def lines(self) -> TextIO:
        self.text.seek(0)
        return self.text


def open_pages(source: Path) -> list[Page]:
    suffix = source.suffix.lower()
    if source.name.lower().endswith("classind.txt"):
        raise UserError(f"{source} names classes, not videos. Give trainlist01.txt, and leave this beside it.")
    if suffix in (".xls", ".ods", ".numbers", ".parquet"):
        raise UserError(f"{source}: dsvideo does not read {suffix} files. Save the list as .xlsx or as CSV.")
    if suffix not in (".xlsx", ".xlsm"):
        return [Page(source, open_text(source, ours=",".join(WRITTEN_HEADINGS).encode("utf-8-sig")))]
    sheets = sorted(read_sheets(source), key=lambda sheet: sheet[1])
    filled = [Page(source, StringIO(text, newline=""), title, hidden) for title, hidden, text in sheets if text.strip()]
    return filled or [Page(source, StringIO())]


def other_sheets_note(pages: Sequence[Page], read: Sequence[Page]) -> list[str]:
    titles, others = some([page.sheet for page in read]), some([page.sheet for page in pages if page not in read])
    only = f"the sheet {titles} is" if len(read) == 1 else f"the sheets {titles} are"
    return [f"{pages[0].path}: only {only} read, not {others}."] if others else []


def read_table(pages: Sequence[Page], reading: Reading) -> Table:
    """Of several sheets, the first that lists videos is read."""

    def lists_videos(page: Page) -> bool:
        head = list(islice(page.lines(), SNIFFED_LINES))
        return bool(find_header(head, reading)) or any(map(VIDEO_NAME.match, head))

    page = next(filter(lists_videos, pages), pages[0]) if len(pages) > 1 else pages[0]
    if page.path.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?\{\s*"', page.lines().read(1000)):
        return read_json(page.path, page.lines().read(), reading)
    return _read_lines(page.path, page.lines(), reading, page.unit).noting(*other_sheets_note(pages, [page]))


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
