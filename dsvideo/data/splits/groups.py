"""Which videos belong together: the ranges of one recording, and the recordings of one subject."""

from collections.abc import Iterator

import numpy as np

from dsvideo.data.content import UNREADABLE
from dsvideo.data.index import VideoIndex
from dsvideo.data.tables.headings import find_heading
from dsvideo.data.texts import numbered
from dsvideo.errors import UserError, did_you_mean
from dsvideo.system.text import as_typed


def group_numbers(index: VideoIndex, group_by: str | None = None, by_content: bool = True) -> np.ndarray:
    """A number for each video, counted from 0. Videos share it if they share a recording or a `group_by` value.

    With `by_content`, copies of a file are one recording.
    """
    numbers = numbered(index.recordings())
    if by_content:
        keys = index.stretches["key"]
        contents = np.where(keys == UNREADABLE, numbers.astype(np.uint64), keys)
        numbers = _join(np.unique(contents, return_inverse=True)[1], numbers)
    if group_by:
        numbers = _join(numbers, numbered(group_values(index, group_by)))
    return numbers


def group_values(index: VideoIndex, group_by: str) -> Iterator[str]:
    """Each video's cell of that column."""
    heading = find_heading(group_by, index.other_columns)
    if heading is None:
        others = ", ".join(index.other_columns)
        fix = f"Choose one of: {others}." if others else "Give a list that has such a column."
        hint = did_you_mean(group_by, index.other_columns)
        raise UserError(f"--group_by {group_by}: {index.sources[0]} has no such column.{hint} {fix}")
    column = index.columns[heading]
    blank = np.flatnonzero(~column.filled())
    if len(blank):
        raise UserError(f'--group_by {group_by}: "{index[blank[0]].path}" has no {heading}. Fill in every row.')
    return map(group_spelling, column)


def group_spelling(cell: str) -> str:
    """Lower case, so that "S1" and "s1" cannot end up on two sides."""
    return as_typed(cell).casefold()


def _join(recording_numbers: np.ndarray, value_numbers: np.ndarray) -> np.ndarray:
    """Merges the values that meet in one recording, as two subjects do who were filmed together."""
    leaders = list(range(len(np.unique(value_numbers))))

    def leader(value: int) -> int:
        while leaders[value] != value:
            leaders[value] = leaders[leaders[value]]
            value = leaders[value]
        return value

    first_rows = np.unique(recording_numbers, return_index=True)[1]
    first_values = value_numbers[first_rows][recording_numbers]
    for row in np.flatnonzero(first_values != value_numbers):
        leaders[leader(value_numbers[row])] = leader(first_values[row])
    merged = np.array([leader(value) for value in range(len(leaders))], np.int64)
    return np.unique(merged, return_inverse=True)[1][value_numbers]
