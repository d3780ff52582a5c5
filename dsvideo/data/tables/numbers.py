"""Numbers and times as people write them in cells."""

import math
import re

from dsvideo.data.tables.table import Table
from dsvideo.errors import UserError
from dsvideo.settings.reading import Unit

_WHOLE = re.compile(r"[-+]?\d{1,18}(\.0*)?", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# Thousands are only certain where there are two marks, or where the mark cannot be a decimal one.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[.,' \xa0\u202f’])\d{3}((?P=mark)\d{3})*([.,]\d+)?")  # noqa: RUF001
_CLOCK = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d*)?)", re.ASCII)
_SECONDS_IN = {"seconds": 1.0, "milliseconds": 0.001, "minutes": 60.0}
_WITH_UNIT = re.compile(r"(.*\d)\s*(?:s|secs?|seconds?)\.?", re.IGNORECASE)


def is_whole(cell: str) -> bool:
    return _WHOLE.fullmatch(cell.strip()) is not None


def to_whole(cell: str) -> int:
    return int(cell.strip().partition(".")[0])


def to_number(cell: str) -> float | None:
    """The finite number in a cell, with a decimal point or comma. None if it holds something else."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not _DECIMAL.fullmatch(cell):
        grouped = _GROUPED.fullmatch(cell)
        if not grouped:
            return None
        cell = cell.replace(grouped["mark"], "")
    number = float(cell.replace(",", "."))
    return number if math.isfinite(number) else None


def to_seconds(cell: str, unit: Unit = "seconds") -> float | None:
    """The seconds in `62.5`, `62,5 s`, `1:02.5` or `0:01:02.5`. None if the cell holds something else."""
    number = to_number(cell)
    if number is not None:
        if unit != "mm.ss":
            return round(number * _SECONDS_IN[unit], 9)
        minutes, seconds = divmod(round(number * 100, 6), 100)  # A spreadsheet stores 1.30 as 1.3.
        return 60 * minutes + seconds if seconds < 60 and seconds.is_integer() else None
    clock = _CLOCK.fullmatch(cell)
    if clock:
        hour, minute, second = clock.groups("0")
        return round(3600 * int(hour) + 60 * int(minute) + float(second.replace(",", ".")), 9)
    with_unit = _WITH_UNIT.fullmatch(cell)
    return to_number(with_unit[1]) if with_unit else None


def check_marks(table: Table, heading: str, decimals_expected: bool = True) -> None:
    """A lone point or comma is read as a decimal mark. This speaks up where it may divide thousands, as in 1,234."""
    block = b"\0" + table.columns[heading].block
    for mark, other in ((b",", b"."), (b".", b",")):
        if mark not in block:
            continue
        doubtful = re.search(rb"\0([-+]?[1-9]\d{0,2}[%b]\d{3})\0" % mark, block)
        if not doubtful:
            continue
        cell = doubtful[1].decode()
        other_is_decimal = re.search(rb"\d[%b]\d+\0" % other, block)
        if other_is_decimal or (mark == b"," and not decimals_expected):
            raise UserError(
                f'{table.source}: "{cell}" under {heading} may be a fraction or thousands. '
                "Save the column with one decimal mark and no thousands separator."
            )
        surely_decimal = re.search(rb"\0[-+]?(0,|\d{4,},|\d+,(\d{1,2}|\d{4,})\0)", block)
        if mark == b"," and not surely_decimal:
            table.notes.append(f'{table.source}: "{cell}" under {heading} is read as {cell.replace(",", ".")}.')
