"""Excel workbooks, read as the lines that a sheet would have if it were saved as text."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from dsvideo.data.tables.cells import UNCOMPUTED
from dsvideo.data.tables.table import SNIFFED_LINES
from dsvideo.errors import UserError
from dsvideo.system.text import MAX_BYTES

_MOST_ROWS = 2**20  # Excel's own limit


class _Clock(NamedTuple):
    """A time. Excel stores a typed 1:30 as an hour and a half, and shows 1:30. It is read as it was typed."""

    seconds: float
    shows_seconds: bool

    @property
    def may_be_typed(self) -> bool:
        return not self.seconds % 60 and (not self.shows_seconds or self.seconds >= 24 * 3600)

    def text(self, in_hours: bool) -> str:
        minutes, seconds = divmod(self.seconds, 60)
        hours, minutes = divmod(int(minutes), 60)
        return f"{hours}:{minutes:02}" + ("" if self.may_be_typed and not in_hours else f":{seconds:09.6f}")


def read_sheets(source: Path) -> list[tuple[str, bool, str]]:
    """For each sheet its title, whether it is hidden, and its text: a line with tabs for each row."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(source) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{source} unpacks to more than the limit of 1 GiB. Save the list as CSV.")
            settings = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("/workbook.xml"))
        never_computed = b'fullCalcOnLoad="1"' in settings
        # openpyxl warns about styles and extensions, which do not matter here.
        with warnings.catch_warnings(action="ignore"), closing(load_workbook(source, read_only=True)) as workbook:
            sheets = workbook.worksheets
            return [(one.title, one.sheet_state != "visible", "".join(_lines(one, never_computed))) for one in sheets]
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {source}: {error.strerror or error}.") from None
    except Exception as error:  # A damaged workbook fails in the ZIP reader, the XML parser or openpyxl.
        raise UserError(f"{source} is damaged, locked or not a workbook ({error}). Save it again, or as CSV.") from None


def _lines(sheet: Any, never_computed: bool) -> Iterator[str]:
    rows = _cells(sheet, never_computed)
    clocks = [value for row in rows.values() for value in row.values() if isinstance(value, _Clock)]
    # From 24:00 on, Excel shows a typed 24:10 as 24:10:00. That is a day only among other times that have seconds.
    in_hours = all(clock.shows_seconds for clock in clocks) and not all(clock.may_be_typed for clock in clocks)
    width = max(map(max, rows.values()), default=0)
    for number in range(1, max(rows, default=0) + 1):
        row = rows.get(number, {})  # The header may be any of the first rows, and needs a cell for every column.
        cells = (row.get(column + 1, "") for column in range(width if number <= SNIFFED_LINES else max(row, default=0)))
        line = io.StringIO()
        texts = (cell if isinstance(cell, str) else cell.text(in_hours) for cell in cells)
        csv.writer(line, delimiter="	").writerow(texts)
        yield line.getvalue()


def _cells(sheet: Any, never_computed: bool) -> dict[int, dict[int, str | _Clock]]:
    """The filled cells, by row and column.

    They come from openpyxl's parser, because its rows hide formulas and merged cells, and hold every empty cell.
    """
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Any) -> dict[str, Any]:
            cell = super().parse_cell(element)
            # A library that writes a formula stores no value, or 0. A formula that gives "" is of the type "str".
            is_blank = cell["value"] is None and element.get("t") != "str"
            is_zero = never_computed and element.findtext("{*}v") == "0"
            if (is_blank or is_zero) and element.find(FORMULA_TAG) is not None:
                cell["value"] = UNCOMPUTED
            return cell

    book, rows = sheet.parent, {}
    with sheet._get_source() as xml:
        parser = Parser(xml, sheet._shared_strings, True, book.epoch, book._date_formats, book._date_formats)
        for number, cells in takewhile(lambda row: row[0] <= _MOST_ROWS, parser.parse()):
            filled = (ReadOnlyCell(sheet, **cell) for cell in cells if cell["value"] not in (None, ""))
            if row := {cell.column: _shown(cell, book.epoch) for cell in filled}:
                rows[number] = row
    for block in parser.merged_cells.mergeCell if parser.merged_cells else ():
        value = rows.get(block.min_row, {}).get(block.min_col)
        for number in range(block.min_row, min(block.max_row, parser.row_counter) + 1):
            if value and number in rows:
                rows[number][block.min_col] = value
    return rows


def _shown(cell: Any, epoch: datetime) -> str | _Clock:
    value = datetime.combine(date.min, cell.value) - datetime.min if isinstance(cell.value, time) else cell.value
    if not isinstance(value, timedelta):
        return re.sub(r"[\r\n]+", " ", str(value))
    form = re.sub(r'\[[^hms\]][^]]*]|"[^"]*"', "", cell.number_format.lower())
    if re.search("[dy]", form) or not re.search("[hs]", form) or value.days > 366:
        return str(epoch + value)
    return _Clock(value.total_seconds(), "s" in form)
