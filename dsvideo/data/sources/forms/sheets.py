"""Excel workbooks, read as the lines that a sheet would have if it were saved as text."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from dsvideo.data.sources.forms.delimited import find_header
from dsvideo.data.sources.table import SNIFFED_LINES, VIDEO_NAME
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.system.text import MAX_BYTES


def sheet_as_lines(source: Path, reading: Reading) -> tuple[Iterator[str], list[str]]:
    """A line with tabs for each row of the first sheet that lists videos, and a note about the other sheets."""
    try:
        with zipfile.ZipFile(source) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise UserError(f"{source} unpacks to more than the limit of 1 GiB. Save the list as CSV.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl warns about styles and extensions, which do not matter here.
            return _read_workbook(source, reading)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {source}: {error.strerror or error}.") from None
    except Exception as error:  # A damaged workbook fails in the ZIP reader, the XML parser or openpyxl.
        raise UserError(f"{source} is damaged, locked or not a workbook ({error}). Save it again, or as CSV.") from None


def _read_workbook(source: Path, reading: Reading) -> tuple[Iterator[str], list[str]]:
    from openpyxl import load_workbook

    workbook = load_workbook(source, read_only=True, data_only=True)
    try:
        heads = {sheet.title: list(islice(_lines(sheet), SNIFFED_LINES)) for sheet in workbook.worksheets}
        filled = [title for title, head in heads.items() if "".join(head).strip()]
        with_videos = [title for title in filled if _lists_videos(heads[title], reading)]
        chosen = (with_videos or filled or list(heads))[0]
        lines = list(_lines(workbook[chosen]))
    finally:
        workbook.close()
    others = ", ".join(f'"{title}"' for title in filled if title != chosen)
    notes = [f'{source}: only the sheet "{chosen}" is read, not {others}.'] if others else []
    return iter(lines), notes


def _lists_videos(head: list[str], reading: Reading) -> bool:
    return find_header(head, reading) is not None or any(VIDEO_NAME.match(line) for line in head)


def _lines(sheet: Any) -> Iterator[str]:
    sheet.reset_dimensions()  # Some programs store a size that is too small, which would hide rows.
    for row in sheet.iter_rows():
        line = io.StringIO()
        csv.writer(line, delimiter="\t").writerow(map(_as_text, row))
        yield line.getvalue()


def _as_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        hours, minutes = divmod(int(minutes), 60)
        # Excel stores a typed 1:30 as an hour and a half, and shows 1:30. It is read as it is shown.
        if not seconds and "s" not in cell.number_format.lower():
            return f"{hours}:{minutes:02}"
        return f"{hours}:{minutes:02}:{seconds:09.6f}"
    return "" if value is None else re.sub(r"[\r\n]+", " ", str(value))
