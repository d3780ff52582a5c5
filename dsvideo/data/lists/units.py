"""Whether the ranges of a table are frames or times, and in which unit. Each column is settled once, for all splits."""

import re
import statistics
from itertools import islice

from dsvideo.data.tables.headings import plain, stated_unit
from dsvideo.data.tables.numbers import is_whole, to_number, to_seconds, to_whole
from dsvideo.data.tables.table import Table
from dsvideo.errors import UserError
from dsvideo.settings.reading import Unit

TIME_ROLES = ("start_time", "end_time", "duration_time")
FRAME_ROLES = ("start_frame", "end_frame", "duration_frame", "offset", "total")
_EDGES = ("start", "end", "duration")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{2,4}")


def settle_units(table: Table, given: Unit | None) -> None:
    """`given` is --range_unit, which holds wherever a heading names no unit."""
    roles, named = table.roles, table.header.range_columns if table.header else ()
    _drop_false_roles(table, named)
    for role in [role for role in (*TIME_ROLES, *_EDGES) if role in roles]:
        heading = roles[role]
        if given and stated_unit(heading) in (None, "clock") and (heading in named or not table.written_by_us):
            del roles[role]
            roles.setdefault(f"{role.removesuffix('_time')}_{'frame' if given == 'frames' else 'time'}", heading)
            table.units[heading] = given
    bare = {edge: roles.pop(edge) for edge in _EDGES if edge in roles}
    if "duration" in bare and _is_duration_of_file(table, bare):
        del bare["duration"]
    if bare:
        _give_roles(table, bare)
    for role in TIME_ROLES:
        is_used = role in roles and not (role == "duration_time" and "end_time" in roles)
        if is_used and roles[role] not in table.units:
            table.units[roles[role]] = _time_unit(table, role, roles[role] in bare.values())


def _give_roles(table: Table, bare: dict[str, str]) -> None:
    """Makes times or frames of bare headings, such as "start"."""
    roles = table.roles
    starts = roles.keys() & {"start_frame", "start_time"}
    ends = roles.keys() & {"end_frame", "duration_frame", "end_time", "duration_time"}
    has_times = bool(roles.keys() & set(TIME_ROLES))
    if "start_frame" in roles and all(edge in bare or f"{edge}_time" in roles for edge in ("start", "end")):
        starts = ends = set()  # Beside the frames, these may be the times, which hold.
        if not has_times and not any(_has_fractions(table, heading) for heading in bare.values()):
            return
    if starts and (ends or "total" in roles):  # The range is whole without the bare columns.
        return
    if starts or ends:
        unit = "time" if has_times else "frame"
    elif has_times or any(_has_fractions(table, heading) for heading in bare.values()):
        unit = "time"
    elif "start" in bare and (len(bare) == 1 or _total_agrees(table, bare)):
        unit, bare = "frame", {"start": bare["start"]}
        if "total" not in roles:
            table.notes.append(f"{table.source}: {bare['start']} is read as frames. For seconds, head it start_time.")
    else:
        raise UserError(
            f"{table.source}: the whole numbers under {' and '.join(bare.values())} may be frames or seconds. "
            f"Head the columns {','.join(f'{edge}_frame' for edge in bare)} for frames, "
            f"or {','.join(f'{edge}_time' for edge in bare)} for seconds, or give --range_unit."
        )
    for edge, heading in bare.items():
        roles.setdefault(f"{edge}_{unit}", heading)


def _time_unit(table: Table, role: str, is_bare: bool) -> Unit:
    """A bare heading, such as "end" beside "start_ms", has the unit of the others. A bare duration often has not."""
    heading = table.roles[role]
    stated, column = stated_unit(heading), table.columns[heading]
    if stated == "clock" and b":" not in column.block:
        raise UserError(f"{table.source}: no cell under {heading} has a colon. Give --range_unit seconds or mm.ss.")
    if stated and stated != "clock":
        return stated
    others = (stated_unit(table.roles[other]) for other in TIME_ROLES if is_bare and other in table.roles)
    unit: Unit = next((unit for unit in others if unit and unit != "clock"), "seconds")
    if unit == "seconds" or role != "duration_time":
        return unit
    numbers = [number for number in map(to_number, column) if number is not None]
    usual = statistics.median(numbers or [0])
    if unit == "milliseconds" and usual >= 1000:
        return unit
    if not numbers or (unit == "milliseconds" and usual < 100 and _has_fractions(table, heading)):
        return "seconds"
    raise UserError(f"{table.source}: {heading} may be in seconds or in {unit}. Say which with --range_unit.")


def _drop_false_roles(table: Table, named: tuple[str, ...]) -> None:
    """Some columns only sound like ranges: empty ones, dates, "from" a place, or the duration of a whole file."""
    for role in [role for role in (*_EDGES, *TIME_ROLES, *FRAME_ROLES) if role in table.roles]:
        heading = table.roles[role]
        cells = list(islice(filter(None, table.columns[heading]), 1000))
        is_other = any(map(_DATE.match, cells)) or plain(heading) in ("from", "to")
        if not cells or (is_other and heading not in named and all(to_seconds(cell) is None for cell in cells)):
            del table.roles[role]
    if not table.roles.keys() & {"start", "start_frame", "start_time"}:
        for role in ("duration", "duration_frame", "duration_time"):
            table.roles.pop(role, None)


def _has_fractions(table: Table, heading: str) -> bool:
    """Whether a column has a cell that can only be a time."""
    for cell in table.columns[heading]:
        number = to_number(cell)
        is_fraction = number is not None and not number.is_integer()
        is_clock = number is None and to_seconds(cell) is not None
        if is_fraction or is_clock:
            return True
    return False


def _is_duration_of_file(table: Table, bare: dict[str, str]) -> bool:
    """Beside a range in frames, a bare duration says how long the whole file is."""
    if "start_time" in table.roles:
        return False
    if "start_frame" in table.roles:
        return _has_fractions(table, bare["duration"])
    return "total" in table.roles and "start" in bare and not _has_fractions(table, bare["start"])


def _total_agrees(table: Table, bare: dict[str, str]) -> bool:
    """Whether "total" counts the frames from the start to the end, rather than those of the whole recording."""
    total = table.column("total")
    if total is None or "end" not in bare:
        return total is not None
    cells = table.columns[bare["start"]][0], table.columns[bare["end"]][0], total[0]
    if not all(map(is_whole, cells)):
        return False
    first, last, frames = map(to_whole, cells)
    return frames - (last - first) in (0, 1)
