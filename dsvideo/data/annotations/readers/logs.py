"""Any table with a row for each start and each stop, such as the event logs of Noldus' Observer."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from dsvideo.data.annotations.export import Annotation, Event, Export, Grid
from dsvideo.data.tables.headings import find_heading, first_of, plain, range_role, stated_unit
from dsvideo.errors import UserError
from dsvideo.system.text import as_typed

LAYOUTS = "logs with a row for each start and stop, such as Observer's"
IS_GENERAL = True
BLANK = "row", "They have no label and no status."

_STATUS = re.compile(
    r"(state|event)?((?P<start>start(ed|s)?|begin|onset|on)|(?P<stop>stop(ped|s)?|end|offset|off)|(?P<point>point))"
    r"(event)?"
)
_TIME = re.compile(r"(video|media|event|elapsed)?(time|timestamp|t|seconds?|frame)(in)?(m?s|m?secs?|seconds|number)?")
_OBSERVER_TIMES = ("Time_Relative_sf", "Time_Relative_hmsf")
_SUBJECTS = ("subject", "observation", "observationid", "eventlog")


def read(export: Export) -> Annotation | None:
    reading = export.reading
    grid = export.grid(lambda words: len(words) > 2 and _time_heading(words, reading.start_column))
    status = grid and status_heading(grid)
    if not (grid and status) or reading.end_column or any(map(_is_range, grid.headings)):
        return None
    time = _time_heading(grid.headings, reading.start_column)
    label = reading.label_column and find_heading(reading.label_column, grid.headings)
    if not time or label == status:
        return None
    label = grid.named("label_column") or grid.label_heading(but=[status])
    if not label and status == grid.label_heading():  # Start and stop are its classes.
        return None
    if not label:
        raise UserError(f"{export.path}: name the column of labels with --label_column: {', '.join(grid.headings)}.")
    column = grid.named("path_column") or first_of("path", grid.headings) or grid.heading("Observation")
    video, notes = ("", []) if column else export.videos.own_or_only()
    stated = "frames" if plain(time).startswith("frame") else stated_unit(time)
    unit = stated if stated and stated != "clock" else reading.range_unit or "seconds"

    used = {time, status, label, first_of("path", grid.headings)}
    others = [name for name in grid.headings if name not in used and not re.match("(Date|Time|Duration)_", name)]
    marks, left_out = [], Counter[tuple[str, str]]()
    for line in grid.lines():
        if not (line.cells[label] or line.cells[status]):
            left_out[BLANK] += 1
            continue
        moment = export.seconds(line, time, "seconds" if unit == "frames" else unit)
        cells = {name: line.cells[name] for name in others}
        mark = Event(line.number, line.cells[column] if column else video, line.cells[label], moment, moment, cells)
        marks.append((line.cells[status], mark))
    events = paired(marks, export.where)
    if unit == "frames":  # The last frame is a part of the event.
        events = [event._replace(end=event.end + 1) if event.start < event.end else event for event in events]
    return Annotation(events, [*notes, *grid.title_note()], left_out, in_frames=unit == "frames")


def status_heading(grid: Grid) -> str | None:
    """The column in which most cells say start, stop or point."""
    sample = grid.sample()
    for heading in reversed(grid.headings):
        said = [match for row in sample if (match := _STATUS.fullmatch(plain(row[heading])))]
        if 2 * len(said) > len(sample) and any(not match["stop"] for match in said):
            return heading
    return None


def paired(marks: Iterable[tuple[str, Event]], where: Callable[[int], str]) -> list[Event]:
    """A stop closes the open start of its recording, subject and label that is most like it."""
    events: list[Event] = []
    opened: dict[tuple[str, ...], list[Event]] = defaultdict(list)
    for word, mark in sorted(marks, key=lambda entry: entry[1].start):
        subjects = (cell for heading, cell in mark.cells.items() if plain(heading) in _SUBJECTS)
        starts, status = opened[mark.video, as_typed(mark.label), *subjects], _STATUS.fullmatch(plain(word))
        if not status:
            raise UserError(f'{where(mark.line)}: "{word[:60]}" is no start, stop or point. Correct it.')
        if not status["stop"]:
            (starts if status["start"] else events).append(mark)
            continue
        if not starts:
            raise UserError(f'{where(mark.line)}: "{mark.label}" stops without a start. Add one, or remove the stop.')
        start = max(reversed(starts), key=lambda start: len(start.cells.items() & mark.cells.items()))
        starts.remove(start)
        events.append(start._replace(end=mark.start))
    if unclosed := sorted((start for starts in opened.values() for start in starts), key=lambda start: start.line):
        first = unclosed[0]
        raise UserError(
            f'{where(first.line)}: "{first.label}" starts at {first.start:g} and has no stop '
            f"({len(unclosed):,} such in all). Add each stop, or remove the start."
        )
    return sorted(events, key=lambda event: event.line)


def _time_heading(headings: list[str], named: str | None) -> str | None:
    for name in [named] if named else _OBSERVER_TIMES:
        if heading := find_heading(name, headings):
            return heading
    times = [heading for heading in headings if _TIME.fullmatch(plain(heading)) and not named]
    return min(times, key=lambda heading: "frame" in plain(heading), default=None)


def _is_range(heading: str) -> bool:
    return (range_role(heading) or "").startswith("end")
