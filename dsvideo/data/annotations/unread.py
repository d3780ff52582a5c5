"""Tells an annotation that no reader knows from a list of videos."""

import re
from itertools import chain, islice

from dsvideo.data.annotations.export import Export
from dsvideo.data.tables.cells import TIMED_LABELS, are_numbers, is_whole, to_seconds
from dsvideo.data.tables.delimited import find_header
from dsvideo.data.tables.headings import plain, range_role
from dsvideo.data.tables.table import SNIFFED_LINES, VIDEO_NAME, Table
from dsvideo.settings.reading import Reading

_MOMENTS = ("frame", "frameid", "frameidx", "frameindex", "framenumber", "time", "times", "timestamp", "seconds")
_RANGE_KEY = re.compile(r"""["'](start|start_time|startOffset|segment|ranges|sequence|framesCount)["']\s*:""")


def is_no_list(export: Export) -> bool:
    if export.is_markup and re.match(r'\s*(<[?!\w]|\{\s*")', export.opening):
        is_nested = re.search(r'"\s*:\s*[\[{]', export.opening) and export.path.suffix.lower() != ".jsonl"
        return bool(is_nested or export.opening.lstrip().startswith("<"))
    head, reading = export.head[:SNIFFED_LINES], export.reading
    if export.is_markup or reading.path_column or find_header(head, reading):
        return False
    if any(VIDEO_NAME.match(line.replace('"', "")) for line in head):
        return False
    lines = [words for line in head if (words := re.findall(r'[^\s,;|"]+', line))]
    if not lines:
        return False
    if reading.label_kind != "numbers" and all(map(_holds_a_range, lines)):
        return True
    titles = (cells for line in head[:2] if len(cells := re.findall(r"[^\t,;|]+", line.strip())) > 1)
    has_times = any(plain(cell).startswith(("frame", "time")) or range_role(cell) for cell in chain(*titles))
    are_measurements = len(lines[-1]) > 4 and are_numbers(lines[-1]) and not all(map(is_whole, lines[-1]))
    are_measurements &= reading.label_kind != "numbers"
    are_labels = len(lines) >= 20 and 4 * len({*map(tuple, lines)}) <= len(lines)  # One for each frame.
    return (has_times or are_measurements or are_labels) and not any(export.videos.find(one[0]) for one in lines[-3:])


def _holds_a_range(words: list[str]) -> bool:
    """As `1.0 2.4 groom`, `26 60 groom` and `day1 1.0 2.4` do. Whole numbers alone are those of a list of frames."""
    start, end, *rest = [to_seconds(word) for word in words[to_seconds(words[0]) is None :]] + [None, None]
    is_in_words = None in rest[:-2] or not all(map(is_whole, words[1:3]))
    return start is not None and end is not None and start < end and is_in_words


def hides_times(table: Table, reading: Reading) -> bool:
    """Whether the labels have times that no column of starts gives: inside a cell, or in a row for each moment."""
    roles = table.header.roles
    if reading.needs_labels is False or any(role.startswith(("start", "offset")) for role in roles):
        return False
    labels = table.header.label_columns or [roles[role] for role in ("label", "class") if role in roles]
    for heading, column in table.columns.items():
        cells = list(islice(column, SNIFFED_LINES))
        is_timed = any(_RANGE_KEY.search(cell) or TIMED_LABELS.search(cell[:200]) for cell in cells)
        if is_timed and (heading in labels or not labels):
            return True
        if plain(heading) in _MOMENTS and 2 * len({*table.names[: len(cells)]}) < len({*cells}):
            return True
    return False
