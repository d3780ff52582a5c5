"""The part of a recording that each row means: a range of frames, or of seconds."""

import math
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from dsvideo.data.decode.read import states_no_rate
from dsvideo.data.lists.folders import VIDEO_SUFFIXES, suffix
from dsvideo.data.lists.listing import ALL_FRAMES
from dsvideo.data.lists.locate import SAMPLE, sample
from dsvideo.data.lists.units import FRAME_ROLES, TIME_ROLES
from dsvideo.data.tables.headings import find_heading, plain
from dsvideo.data.tables.numbers import check_marks, is_whole, to_number, to_seconds, to_whole
from dsvideo.data.tables.table import Table, counted, no_value
from dsvideo.errors import UserError


def name_kinetics_clips(table: Table) -> None:
    """Kinetics' times say where a clip was cut from. They are a part of its file's name, and no range in it."""
    start, end = table.column("start_time"), table.column("end_time")
    if start is None or end is None or table.header is None or not table.names:
        return
    headings = {plain(heading) for heading in (table.header.path, *table.header.others)}
    if plain(table.header.path) == "youtubeid" and {"timestart", "timeend"} <= headings:
        table.names = [_kinetics_name(table, row, *times) for row, times in enumerate(zip(start, end, strict=True))]
        table.take("start_time")
        table.take("end_time")
    elif {"youtubeid", "timestart", "timeend"} <= headings or _in_name(table.names[0], start[0], end[0]):
        del table.roles["start_time"], table.roles["end_time"]


def read_ranges(table: Table, root: Path) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The `spans` and the `times` of a listing. No row has both."""
    if "start_frame" in table.roles and "start_time" in table.roles:
        _choose_unit(table, root)
    has_time = _filled(table, *TIME_ROLES)
    has_end_time = _filled(table, "end_time", "duration_time")
    starts_at_frame = _filled(table, "start_frame", "offset") & ~_filled(table, "start_time")
    mixed = has_time & _filled(table, *FRAME_ROLES) & (~has_end_time | starts_at_frame)
    if mixed.any():
        headings = ", ".join(table.roles[role] for role in (*FRAME_ROLES, *TIME_ROLES) if role in table.roles)
        raise UserError(f"{table.where(int(mixed.argmax()))} mixes frames and seconds ({headings}). Use one unit.")
    _note_blank_ends(table)
    if has_time.all():  # The frames remain as other columns.
        for role in FRAME_ROLES:
            table.roles.pop(role, None)
    spans, times = _read_frames(table, root), _read_times(table)
    if spans is not None:
        spans[has_time] = 0, ALL_FRAMES
    return spans, times


def _kinetics_name(table: Table, row: int, start: str, end: str) -> str:
    video = table.names[row]
    if video.startswith("#"):
        raise UserError(f"{table.where(row)}: a spreadsheet turned the id into {video}. Download the list again.")
    if not (is_whole(start) and is_whole(end)):
        raise UserError(
            f'{table.where(row)}: time_start and time_end must be whole seconds, not "{start}" and "{end}".'
        )
    return f"{video}_{to_whole(start):06}_{to_whole(end):06}" if video else ""


def _in_name(name: str, start: str, end: str) -> bool:
    return is_whole(start) and is_whole(end) and f"_{to_whole(start):06}_{to_whole(end):06}" in name


def _choose_unit(table: Table, root: Path) -> None:
    """Of a range given both ways, the times hold, unless they lack an end or the videos have no clock."""
    has_end_time = table.roles.keys() & {"end_time", "duration_time"}
    if not has_end_time or states_no_rate(root / table.names[0]):
        for role in TIME_ROLES:
            table.roles.pop(role, None)


def _filled(table: Table, *roles: str) -> np.ndarray:
    """Which rows have a cell for any of `roles`."""
    filled = np.zeros(len(table.names), bool)
    for role in table.roles.keys() & set(roles):
        filled |= table.columns[table.roles[role]].filled()
    return filled


def _note_blank_ends(table: Table) -> None:
    endings = [role for role in ("end_frame", "duration_frame", "end_time", "duration_time") if role in table.roles]
    if not endings or table.written_by_us:
        return
    blank = ~_filled(table, *endings) | ~_filled(table, "start_frame", "start_time", "offset")
    if blank.any():
        table.notes.append(
            f"{table.where(int(blank.argmax()))}: a start or an end is blank ({counted(int(blank.sum()), 'row')} in "
            "all), so the range reaches to that end of the recording."
        )


def _take(table: Table, role: str, parse: Callable[[str], float | None], blank: float, expected: str) -> np.ndarray:
    """Takes a column out of the table, as numbers."""
    heading, column = table.roles.get(role), table.take(role)
    values = np.full(len(table.names), blank, np.float64 if role in TIME_ROLES else np.int32)
    for row, cell in enumerate(column or ()):
        if cell:
            value = parse(cell)
            if value is None:
                problem = no_value(cell) or f'must be {expected}, not "{cell[:60]}".'
                raise UserError(f"{table.where(row)}: {heading} {problem}")
            values[row] = value
    return values


def _take_frames(table: Table, role: str, blank: int) -> np.ndarray:
    def parse(cell: str) -> int | None:
        frames = to_whole(cell) if is_whole(cell) else None
        return frames if frames is not None and blank <= frames < 2**31 - 1 else None

    return _take(table, role, parse, blank, "a number of frames")


def _read_frames(table: Table, root: Path) -> np.ndarray | None:
    if not table.roles.keys() & set(FRAME_ROLES):
        return None
    start, offset = _take_frames(table, "start_frame", 0), _take_frames(table, "offset", 0)
    if "end_frame" in table.roles:
        end = _take_frames(table, "end_frame", ALL_FRAMES)
        total = np.where(end == ALL_FRAMES, ALL_FRAMES, end - np.maximum(start, offset) + 1)  # The end is included.
        _refuse_backwards(table, (end != ALL_FRAMES) & (total <= 0))
    else:
        total = _take_frames(table, "total" if "total" in table.roles else "duration_frame", ALL_FRAMES)
    start[_folders_among(table, np.flatnonzero(start), root)] -= 1  # There the start is a number in a name, from 1.
    return np.stack([np.maximum(start, offset), total], axis=1, dtype=np.int32)


def _folders_among(table: Table, rows: np.ndarray, root: Path) -> np.ndarray:
    """The disk is asked about names with an unknown extension, and about a sample of those with none."""
    rows = rows[np.fromiter((suffix(table.names[row]) not in VIDEO_SUFFIXES for row in rows.data), bool, len(rows))]
    is_file = lru_cache(SAMPLE)(lambda name: os.path.isfile(root / name))  # noqa: PTH113
    has_files = any(is_file(table.names[rows[place]]) for place in sample(len(rows)))
    names = (table.names[row] for row in rows.data)
    return rows[np.fromiter((not ((has_files or "." in name[-6:]) and is_file(name)) for name in names), bool)]


def _refuse_other_clocks(table: Table) -> None:
    """BORIS counts time from the first file of an observation, and adds its offset."""
    observation, offset = (find_heading(name, table.columns) for name in ("Observation id", "Time offset (s)"))
    if observation is None:
        return
    fix = "Export times that count from the start of each video."
    if offset and any(map(to_number, table.columns[offset])):
        raise UserError(f"{table.source}: BORIS has added the {offset} to its times. {fix}")
    videos: dict[str, str] = {}
    for row, (name, video) in enumerate(zip(table.columns[observation], table.names, strict=True)):
        if videos.setdefault(name, video) != video and find_heading("Behavior type", table.columns):
            raise UserError(f'{table.where(row)}: BORIS counts time from the first file of "{name}". {fix}')


def _read_times(table: Table) -> np.ndarray | None:
    if not table.roles.keys() & set(TIME_ROLES):
        return None
    _refuse_other_clocks(table)

    def take_seconds(role: str, blank: float) -> np.ndarray:
        heading = table.roles.get(role, "")
        unit = table.units.get(heading, "seconds")
        if heading:
            check_marks(table, heading, decimals_expected=unit != "milliseconds")

        def parse(cell: str) -> float | None:
            seconds = to_seconds(cell, unit)
            return seconds if seconds is not None and seconds >= 0 else None

        return _take(table, role, parse, blank, f"a time such as {'1.30' if unit == 'mm.ss' else '62.5'} or 1:02:03.5")

    times = np.empty((len(table.names), 2))
    times[:, 0] = take_seconds("start_time", 0)
    if "end_time" in table.roles:
        times[:, 1] = take_seconds("end_time", math.inf)
    else:
        times[:, 1] = np.round(times[:, 0] + take_seconds("duration_time", math.inf), 9)
    _refuse_backwards(table, times[:, 1] <= times[:, 0])
    return times


def _refuse_backwards(table: Table, backwards: np.ndarray) -> None:
    if backwards.any():
        raise UserError(
            f"{table.where(int(backwards.argmax()))}: the range does not end after it starts "
            f"({counted(int(backwards.sum()), 'such row')} in all). Give each a later end, or remove it."
        )
