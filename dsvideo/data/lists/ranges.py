"""The part of a recording that each row means: a range of frames, or of seconds."""

import math
import os
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from dsvideo.data.decode.read import states_no_rate
from dsvideo.data.lists.listing import Listing
from dsvideo.data.lists.units import END_ROLES, FRAME_ROLES, TIME_ROLES
from dsvideo.data.tables.cells import is_whole, no_value, to_seconds, to_whole
from dsvideo.data.texts import counted
from dsvideo.data.video import ALL_FRAMES, SAMPLE, VIDEO_SUFFIXES, sample, suffix
from dsvideo.errors import UserError
from dsvideo.settings.reading import Unit


def read_ranges(listing: Listing) -> Listing:
    """With its `spans` and `times`. No row has both."""
    # Of a range given both ways, the times hold, unless they lack an end or the videos have no clock.
    both_ways = listing.has("start_frame") and listing.has("start_time")
    if both_ways and (not listing.has("end_time", "duration_time") or states_no_rate(listing.root / listing.names[0])):
        listing = listing.ignoring(*TIME_ROLES)
    has_time, has_end_time = listing.filled(*TIME_ROLES), listing.filled("end_time", "duration_time")
    starts_at_frame = listing.filled("start_frame", "offset") & ~listing.filled("start_time")
    mixed = has_time & listing.filled(*FRAME_ROLES) & (~has_end_time | starts_at_frame)
    headings = ", ".join(listing.roles[role] for role in (*FRAME_ROLES, *TIME_ROLES) if listing.has(role))
    listing.refuse(mixed, f" mixes frames and seconds ({headings}). Use one unit.")

    blank = ~listing.filled(*END_ROLES) | ~listing.filled("start_frame", "start_time", "offset")
    if listing.has("label"):  # With nothing but a video, a row says that nothing happens in it.
        blank &= listing.filled("label", *TIME_ROLES, *FRAME_ROLES)
    if blank.any() and listing.has(*END_ROLES) and not (listing.header.written_by_us or listing.header.from_tool):
        listing = listing.noting(
            f"{listing.where(int(blank.argmax()))}: a start or an end is blank ({counted(int(blank.sum()), 'row')} in "
            "all), so the range reaches to that end of the recording."
        )
    if listing.has(*FRAME_ROLES) and not has_time.all():
        listing = _read_frames(listing, has_time)
    return _read_times(listing) if listing.has(*TIME_ROLES) else listing


def _numbers(listing: Listing, role: str, parse: Callable[[str], float | None], blank: float, kind: str) -> np.ndarray:
    values = np.full(len(listing.names), blank, np.float64 if role in TIME_ROLES else np.int32)
    for row, cell in enumerate(listing.column(role) if listing.has(role) else ()):
        if cell:
            value = parse(cell)
            if value is None:
                fault = no_value(cell) or f'must be {kind}, not "{cell[:60]}".'
                raise UserError(f"{listing.where(row)}: {listing.roles[role]} {fault}")
            values[row] = value
    return values


def _read_frames(listing: Listing, has_time: np.ndarray) -> Listing:
    def frames(role: str, blank: int) -> np.ndarray:
        def parse(cell: str) -> int | None:
            number = to_whole(cell) if is_whole(cell) else None
            return number if number is not None and blank <= number < 2**31 - 1 else None

        return _numbers(listing, role, parse, blank, "a number of frames")

    ending = next(filter(listing.has, ("end_frame", "total")), "duration_frame")
    start, offset, total = frames("start_frame", 0), frames("offset", 0), frames(ending, ALL_FRAMES)
    if ending == "end_frame":
        has_end = total != ALL_FRAMES
        total[has_end] += 1 - np.maximum(start, offset)[has_end]  # The end is included.
        _refuse_backwards(listing, has_end & (total <= 0))
    start[_folders_among(listing, np.flatnonzero(start))] -= 1  # There the start is a number in a name, from 1.
    spans = np.stack([np.maximum(start, offset), total], axis=1)
    spans[has_time] = 0, ALL_FRAMES
    return listing.having_used("start_frame", "offset", ending).but(spans=spans)


def _folders_among(listing: Listing, rows: np.ndarray) -> np.ndarray:
    """The disk is asked about names with an unknown extension, and about a sample of those with none."""
    rows = rows[np.fromiter((suffix(listing.names[row]) not in VIDEO_SUFFIXES for row in rows.data), bool, len(rows))]
    is_file = lru_cache(SAMPLE)(lambda name: os.path.isfile(listing.root / name))  # noqa: PTH113
    has_files = any(is_file(listing.names[rows[place]]) for place in sample(len(rows)))
    names = (listing.names[row] for row in rows.data)
    return rows[np.fromiter((not ((has_files or "." in name[-6:]) and is_file(name)) for name in names), bool)]


def _read_times(listing: Listing) -> Listing:
    ending = "end_time" if listing.has("end_time") else "duration_time"
    times = np.empty((len(listing.names), 2))
    for edge, (role, blank) in enumerate((("start_time", 0), (ending, math.inf))):
        heading = listing.roles.get(role, "")
        unit = listing.units.get(heading, "seconds")
        listing = listing.checking_marks(heading, decimals_expected=unit != "milliseconds") if heading else listing
        example = f"a time such as {'1.30' if unit == 'mm.ss' else '62.5'} or 1:02:03.5"
        times[:, edge] = _numbers(listing, role, partial(_to_time, unit), blank, example)
    if ending == "duration_time":
        times[:, 1] = np.round(times[:, 0] + times[:, 1], 9)
    _refuse_backwards(listing, times[:, 1] <= times[:, 0])
    return listing.having_used("start_time", ending).but(times=times)


def _to_time(unit: Unit, cell: str) -> float | None:
    seconds = to_seconds(cell, unit)
    return seconds if seconds is not None and seconds >= 0 else None


def _refuse_backwards(listing: Listing, backwards: np.ndarray) -> None:
    rows = counted(int(backwards.sum()), "such row")
    listing.refuse(
        backwards, f": the range does not end after it starts ({rows} in all). Give each a later end, or remove it."
    )
