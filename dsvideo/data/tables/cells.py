"""Numbers, times, ticks and lists as people write them in cells."""

import ast
import math
import re
from collections.abc import Iterable

from dsvideo.settings.reading import Unit

UNCOMPUTED = "#FORMULA!"  # This stands for a workbook's formula that has no stored value.
TIMED_LABELS = re.compile(r"[a-zA-Z]\w* \d+\.\d+ \d+\.\d+(;|$)")  # Such as "c000 1.00 2.40;c001 3.20 4.00".

# What a spreadsheet or pandas leaves where a value could not be had.
_NO_VALUE = re.compile(r"#(N/[ABD]|NV|[¡¿]?[A-Z][A-Z/0]+[!?])|nan|NaN|<NA>")
_TICKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}
_LONGEST_LIST = 100_000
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


def to_tick(cell: str) -> bool | None:
    if cell.lower() in _TICKS:
        return _TICKS[cell.lower()]
    number = to_number(cell)
    return number == 1 if number in (0, 1) else None


def to_list(cell: str) -> list[str] | None:
    """The items of a list as JSON or Python writes it. None if the cell is no list of names and numbers."""
    if not (cell.startswith("[") and cell.endswith("]")) or len(cell) > _LONGEST_LIST:
        return None
    numbers = re.split(r"[\s,]+", cell[1:-1].strip())
    if are_numbers(numbers):  # NumPy prints them without commas.
        return numbers
    try:
        items = ast.literal_eval(re.sub(r"'\s+'", "', '", cell))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    if isinstance(items, list) and all(isinstance(item, str | int | float) for item in items):
        return [str(item).strip() for item in items]
    return None


def are_numbers(cells: Iterable[str]) -> bool:
    return all(to_number(cell) is not None for cell in cells)


def no_value(cell: str) -> str | None:
    """What is wrong with a cell that stands where a value should be, if anything is."""
    if cell == UNCOMPUTED:
        return "is a formula whose value was never stored. Open the workbook in a spreadsheet program, and save it."
    return f'is "{cell}", which is no value. Correct it, or remove the row.' if _NO_VALUE.fullmatch(cell) else None
