"""Whether the ranges of a table are frames or times, and in which unit. Each column is settled once, for all splits."""

import re
import statistics
from itertools import islice

from dsvideo.data.lists.listing import Listing
from dsvideo.data.tables.cells import is_whole, to_number, to_seconds, to_whole
from dsvideo.data.tables.headings import plain, stated_unit
from dsvideo.errors import UserError
from dsvideo.settings.reading import Unit

TIME_ROLES = ("start_time", "end_time", "duration_time")
FRAME_ROLES = ("start_frame", "end_frame", "duration_frame", "offset", "total")
END_ROLES = ("end_frame", "duration_frame", "end_time", "duration_time")
_EDGES = ("start", "end", "duration")  # The roles of bare headings, which name no unit.
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{2,4}")


def settle_units(listing: Listing, given: Unit | None) -> Listing:
    """`given` is --range_unit, which holds wherever a heading names no unit."""
    listing = listing.ignoring(*(role for role in (*_EDGES, *TIME_ROLES, *FRAME_ROLES) if _is_no_range(listing, role)))
    if not listing.has("start", "start_frame", "start_time"):  # Then it is the duration of the whole file.
        listing = listing.ignoring("duration", "duration_frame", "duration_time")
    given = given or ("seconds" if listing.header.is_predicted else None)
    listing = _in_unit(listing, given) if given else listing
    if listing.has("duration") and _is_duration_of_file(listing):
        listing = listing.ignoring("duration")
    bare = {edge: listing.roles[edge] for edge in _EDGES if listing.has(edge)}
    listing = _give_roles(listing, bare).ignoring(*_EDGES) if bare else listing
    units = dict(listing.units)
    for role in filter(listing.has, TIME_ROLES):
        heading = listing.roles[role]
        if heading not in units and not (role == "duration_time" and listing.has("end_time")):
            units[heading] = _time_unit(listing, role, heading in bare.values())
    return listing.but(units=units)


def _is_no_range(listing: Listing, role: str) -> bool:
    """Some columns only sound like ranges: empty ones, dates, or "from" a place."""
    if not listing.has(role):
        return True
    heading, cells = listing.roles[role], list(islice(filter(None, listing.column(role)), 1000))
    is_other = any(map(_DATE.match, cells)) or plain(heading) in ("from", "to")
    is_named = heading in listing.header.range_columns
    return not cells or (is_other and not is_named and all(to_seconds(cell) is None for cell in cells))


def _in_unit(listing: Listing, unit: Unit) -> Listing:
    roles, units, header = dict(listing.roles), {}, listing.header
    for role in filter(listing.has, (*TIME_ROLES, *_EDGES)):
        heading = roles[role]
        if stated_unit(heading) in (None, "clock") and (heading in header.range_columns or not header.written_by_us):
            del roles[role]
            roles.setdefault(f"{role.removesuffix('_time')}_{'frame' if unit == 'frames' else 'time'}", heading)
            units[heading] = unit
    return listing.but(roles=roles, units=units)


def _is_duration_of_file(listing: Listing) -> bool:
    """Beside a range in frames, a bare duration says how long the whole file is."""
    if listing.has("start_time"):
        return False
    if listing.has("start_frame"):
        return _has_fractions(listing, "duration")
    return listing.has("total") and listing.has("start") and not _has_fractions(listing, "start")


def _give_roles(listing: Listing, bare: dict[str, str]) -> Listing:
    """Makes times or frames of bare headings, such as "start"."""
    has_start, has_end = listing.has("start_frame", "start_time"), listing.has(*END_ROLES)
    are_times = listing.has(*TIME_ROLES) or any(_has_fractions(listing, edge) for edge in bare)
    if listing.has("start_frame") and listing.has("start", "start_time") and listing.has("end", "end_time"):
        unit = "time" if are_times else None  # Beside the frames, these may be the times, which hold.
    elif has_start and (has_end or listing.has("total")):  # The range is whole without the bare columns.
        unit = None
    elif has_start or has_end:
        unit = "time" if listing.has(*TIME_ROLES) else "frame"
    elif are_times:
        unit = "time"
    elif "start" in bare and (len(bare) == 1 or _total_agrees(listing)):
        unit, bare = "frame", {"start": bare["start"]}
        if not listing.has("total"):
            doubt = f"{bare['start']} is read as frames. For seconds, head it start_time."
            listing = listing.noting(f"{listing.source}: {doubt}")
    else:
        raise UserError(
            f"{listing.source}: the whole numbers under {' and '.join(bare.values())} may be frames or seconds. "
            f"Head the columns {','.join(f'{edge}_frame' for edge in bare)} for frames, "
            f"or {','.join(f'{edge}_time' for edge in bare)} for seconds, or give --range_unit."
        )
    return listing.but(roles={f"{edge}_{unit}": heading for edge, heading in bare.items() if unit} | listing.roles)


def _time_unit(listing: Listing, role: str, is_bare: bool) -> Unit:
    """A bare heading, such as "end" beside "start_ms", has the unit of the others. A bare duration often has not."""
    heading = listing.roles[role]
    stated, column = stated_unit(heading), listing.columns[heading]
    if stated == "clock" and b":" not in column.block:
        raise UserError(f"{listing.source}: no cell under {heading} has a colon. Give --range_unit seconds or mm.ss.")
    if stated and stated != "clock":
        return stated
    others = (stated_unit(listing.roles[other]) for other in TIME_ROLES if is_bare and listing.has(other))
    unit: Unit = next((unit for unit in others if unit and unit != "clock"), "seconds")
    if unit == "seconds" or role != "duration_time":
        return unit
    numbers = [number for number in map(to_number, column) if number is not None]
    usual = statistics.median(numbers or [0])
    if unit == "milliseconds" and usual >= 1000:
        return unit
    if not numbers or (unit == "milliseconds" and usual < 100 and _has_fractions(listing, role)):
        return "seconds"
    raise UserError(f"{listing.source}: {heading} may be in seconds or in {unit}. Say which with --range_unit.")


def _has_fractions(listing: Listing, role: str) -> bool:
    """Whether a column has a cell that can only be a time: a fraction or a clock."""
    numbers = ((cell, to_number(cell)) for cell in listing.column(role))
    return any(to_seconds(cell) is not None if number is None else number % 1 for cell, number in numbers)


def _total_agrees(listing: Listing) -> bool:
    """Whether "total" counts the frames from the start to the end, rather than those of the whole recording."""
    if not (listing.has("total") and listing.has("end")):
        return listing.has("total")
    cells = [listing.column(role)[0] for role in ("start", "end", "total")]
    if not all(map(is_whole, cells)):
        return False
    first, last, frames = map(to_whole, cells)
    return frames - (last - first) in (0, 1)
