"""BORIS: the project file, and the tabular and aggregated exports of versions 7 to 9.

An observation plays one or more files in a row. Its times run on across them, and include its time offset.
"""

import json
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, ValidationError

from dsvideo.data.annotations.export import Annotation, Event, Export, Grid, Line
from dsvideo.data.annotations.readers.logs import BLANK, paired, status_heading
from dsvideo.data.decode.length import extent
from dsvideo.data.tables.cells import to_number
from dsvideo.data.tables.headings import first_of, named_column, plain
from dsvideo.data.texts import some
from dsvideo.data.video import UNANNOTATED, Video
from dsvideo.errors import UnreadableVideo, UserError, first_fault

LAYOUTS = "BORIS projects and their tabular and aggregated exports"

_ID, _OFFSET, _SUBJECT = "Observation id", "Time offset (s)", "Subject"
_NO_VIDEO = "observation", "Those are live or of pictures, and have no video."
_OTHER_PLAYERS = "further player", "The events of an observation go to the videos of its first player."
_FRAME = "Image index start", "Image index"
_NO_FILE = ("", "NA", "Not found")
_TECHNICAL = re.compile(
    r"time|timeoffsets|starts|stops|source|status|column\d+|totallength|fps(frames)?|(behavior|observation)type"
    r"|media(file|duration).*|image(index|filepath).*|(observation|coding|total)?duration(s|bysubject.*)?"
)
_WEEK = 7 * 24 * 3600  # BORIS takes a later time for a date.


class Observation(NamedTuple):
    name: str
    files: Sequence[str]
    lengths: Mapping[str, float | None]  # As far as BORIS states them.
    offset: float
    events: Sequence[Event]
    cells: Mapping[str, str]


def read(export: Export) -> Annotation | None:
    is_project = export.is_markup and re.search('"(behaviors_conf|project_format_version)"', export.opening)
    if is_project or export.path.suffix.lower() == ".boris":
        return _read_project(export)
    grid = export.grid(_is_header)
    named = {plain(name or "") for name in (export.reading.start_column, export.reading.end_column)}
    return _read_table(export, grid) if grid and named <= {"", "time", "starts", "stops"} else None


def _by_file(export: Export, observation: Observation) -> Iterator[Event]:
    """The events on the clock of each file, and a row that names each. One that goes on into the next is cut."""
    name, begins = observation.name, _beginnings(export, observation)
    shared = None
    for event in observation.events:
        # Unrounded, an event that starts with a file could leave a sliver in the file before.
        start, end = (round(time - observation.offset, 6) for time in (event.start, event.end))
        if start > _WEEK:
            fix = "In BORIS, count them from the start of the video, and not from its creation date."
            raise UserError(f'{export.path}: the times of "{name}" are dates. {fix}')
        cells = {**observation.cells, **event.cells}
        if cells.get(_SUBJECT) in ("", "No focal subject"):  # Or --group_by would join all observations with such.
            cells[_SUBJECT] = f"none in {name}"
        shared = cells.items() & (cells.items() if shared is None else shared)
        for file, begin, stop in zip(observation.files, begins, begins[1:], strict=False):
            first = max(start, begin) if begin else start
            if first < stop and (first == start or first < end - 0.002):  # Lengths are rounded to milliseconds.
                yield Event(event.line, file, event.label, first - begin, min(end, stop) - begin, cells)
    for file in observation.files:
        yield Event(1, file, cells={**observation.cells, _SUBJECT: f"none in {name}", **dict(sorted(shared or ()))})


def _beginnings(export: Export, observation: Observation) -> list[float]:
    """When each file begins, without the offset. The last one never ends."""
    lengths = (observation.lengths.get(file) or _measured(export, file) for file in observation.files[:-1])
    return [0, *(round(time, 6) for time in accumulate(lengths)), math.inf]


def _measured(export: Export, file: str) -> float:
    if not (path := export.videos.find(file)):
        raise UnreadableVideo(file, f"it was not found, and {export.path} needs its length to place later events")
    return extent(Video(str(path), recorded_fps=export.reading.recorded_fps))[1]


def _is_header(words: list[str]) -> bool:
    has = {*map(plain, words)}
    is_boris = "behaviortype" in has or {"status", "mediafilepath"} <= has or {"observationid", "timeoffsets"} <= has
    return is_boris and ("time" in has or "starts" in has)


def _read_table(export: Export, grid: Grid) -> Annotation:
    label = grid.named("label_column") or grid.label_heading()
    label = label or named_column(export.path, "--label_column", "Behavior", grid.headings)
    media = grid.named("path_column") or grid.heading("Media file name", "Media file path", "Media file")
    media = media or first_of("path", grid.headings) or ""
    start, stop = grid.heading("Start (s)", "Time") or "", grid.heading("Stop (s)")
    if plain(start) == "starts" and not stop:
        raise UserError(f'{export.path} has no column "Stop (s)". Export it again from BORIS.')
    status = status_heading(grid) or grid.heading("Behavior type", "Status") or start
    others = {
        name: name for name in grid.headings if name not in (label, media) and not _TECHNICAL.fullmatch(plain(name))
    }
    others |= {heading: _SUBJECT for heading in others if plain(heading) == "subject"}

    # Version 7 has the facts of its one observation above the header. Later ones repeat them in each row.
    block = {row[0]: row[1] for row in grid.above if len(row) > 1 and row[1] and row[0] != "variable"}
    block = block if _ID in block else {}
    observations: dict[str, list[Line]] = defaultdict(list)
    events: list[Event] = []
    notes, left_out = [] if block else grid.title_note(), Counter[tuple[str, str]]()
    for line in grid.lines():
        if line.cells[label] or line.cells[status]:
            observations[grid.cell(line, _ID) or block.get(_ID) or line.cells.get(media, "")].append(line)
        else:
            left_out[BLANK] += 1
    for name, lines in observations.items():
        kind = grid.cell(lines[0], "Observation type") or lines[0].cells.get(media, "")
        if re.fullmatch("LIVE|Live observation|From .*(images|pictures)", kind):
            left_out[_NO_VIDEO] += 1
            continue
        marks = []
        for line in lines:
            times = export.seconds(line, start), export.seconds(line, stop or start)
            cells = {kept: line.cells[heading] for heading, kept in others.items()}
            marks.append(Event(line.number, line.cells.get(media, ""), line.cells[label], *times, cells))
        statuses = ((line.cells[status], mark._replace(video=name)) for line, mark in zip(lines, marks, strict=True))
        cells = {key: value for key, value in block.items() if key != _OFFSET and not key.startswith("Player #")}
        offset = export.seconds(Line(1, block), _OFFSET) if _OFFSET in block else 0
        if heading := grid.heading(_OFFSET):
            offset = export.seconds(lines[0], heading)
        observation = Observation(name, [], {}, offset, marks if stop else paired(statuses, export.where), cells)
        observation, players = _with_files(export, grid, lines[0], marks, observation)
        if not (heading or block) and (offset := _hidden_offset(export, grid, lines, marks, observation)):
            notes.append(f'{export.path}: by its frame numbers, "{name}" has a time offset of {offset:g} s.')
        left_out[_OTHER_PLAYERS] += players - 1
        events += _by_file(export, observation._replace(offset=offset))
    has_frames = any(to_number(grid.cell(lines[0], *_FRAME)) is not None for lines in observations.values())
    if grid.heading("Observation date") and not (grid.heading(_OFFSET) or has_frames):
        notes.append(f"{export.path} does not say whether BORIS added a time offset. If it did, give the project file.")
    return Annotation(events, notes, +left_out)


def _with_files(
    export: Export, grid: Grid, line: Line, marks: list[Event], observation: Observation
) -> tuple[Observation, int]:
    """With the files of its first player. It also says how many players there are."""
    players = [files.split(";") for files in re.split(r"[| ]?player #\d+: ?", grid.cell(line, "Source")) if files]
    if in_block := [row for row in grid.above if row[0].startswith("Player #") and any(row[1:])]:
        players = [[row[1] for row in in_block if row[0] == player] for player in dict(row[:2] for row in in_block)]
    lengths = [to_number(cell) for cell in grid.cell(line, "Media duration (s)").split("|")[0].split(";")]
    marks = sorted((mark for mark in marks if mark.video not in _NO_FILE), key=lambda mark: mark.start)
    named = list(dict.fromkeys(mark.video for mark in marks))
    if players and set(named) <= set(players[0]):
        stated = dict(zip(players[0], lengths, strict=True)) if len(lengths) == len(players[0]) else {}
        return observation._replace(files=players[0], lengths=stated), len(players)

    # The rows name only the files in which something happens. If another came before one, its times are late.
    observation = observation._replace(files=named or [observation.name])
    total, measured = to_number(grid.cell(line, "Total length")) or sum(filter(None, lengths)), {}
    begins = dict(zip(observation.files, _beginnings(export, observation), strict=False))
    with suppress(UnreadableVideo):
        measured = {file: _measured(export, file) for file in named}
    slack = 1 + total / 200  # Programs disagree on the length of a file.
    missing = total - sum(measured.values()) if measured else 0
    for file in measured:
        first, *_, last = 2 * [mark.start - observation.offset - begins[file] for mark in marks if mark.video == file]
        could_be_late = missing > slack and (first > missing - slack or last > measured[file] + slack)
        if could_be_late or (begins[file] and first < -slack):
            raise UserError(
                f'{export.path}: BORIS counts time from the first file of "{observation.name}", and the lengths of '
                f"{some(named)} do not add up to its times. Give the project file, which names every file."
            )
    return observation, 1


def _hidden_offset(
    export: Export, grid: Grid, lines: list[Line], marks: list[Event], observation: Observation
) -> float:
    """Exports before 2024 state no offset. It shows as one gap between all times and their frames."""
    begins = dict(zip(observation.files, _beginnings(export, observation), strict=False))
    rates = grid.cell(lines[0], "FPS (frame/s)", "FPS").split("|")[0].split(";")
    rate_of = dict(zip(observation.files, map(to_number, rates), strict=False))
    frames = (to_number(grid.cell(line, *_FRAME)) for line in lines)
    gaps = [
        mark.start - begins[mark.video] - frame / rate
        for mark, frame in zip(marks, frames, strict=True)
        if frame is not None and (rate := rate_of.get(mark.video))
    ]
    is_offset = len(gaps) > 1 and max(gaps) - min(gaps) < 0.1 and min(map(abs, gaps)) > 0.25
    return round(statistics.median(gaps), 3) if is_offset else 0


class _Behavior(BaseModel):
    code: str
    type: str
    category: str | None = None


class _MediaInfo(BaseModel):
    length: dict[str, FiniteFloat | None] = {}


class _Observed(BaseModel):
    file: dict[str, list[str]]
    offset: FiniteFloat = Field(0, alias="time offset")
    interval: tuple[FiniteFloat, FiniteFloat] = Field((0, 0), alias="observation time interval")
    media_info: _MediaInfo = _MediaInfo()
    independent_variables: dict[str, Any] = {}
    # The time, the subject, the behaviour and its modifiers. A comment and a frame may follow.
    events: list[Annotated[tuple[FiniteFloat, str, str, str], BeforeValidator(lambda event: event[:4])]]


class _Project(BaseModel):
    behaviors_conf: dict[str, _Behavior]
    observations: dict[str, dict[str, Any]]


def _read_project(export: Export) -> Annotation:
    try:
        project = _Project.model_validate(json.load(export.page.lines()))
        of_videos = {name: one for name, one in project.observations.items() if one.get("type") == "MEDIA"}
        observed = {name: _Observed.model_validate(one) for name, one in of_videos.items()}
    except (ValueError, TypeError, RecursionError) as error:
        fault = first_fault(error) if isinstance(error, ValidationError) else error
        raise UserError(f"{export.path} is damaged or no BORIS project ({fault}). Save it again in BORIS.") from None
    behaviors = {behavior.code: behavior for behavior in project.behaviors_conf.values()}
    left_out = Counter({_NO_VIDEO: len(project.observations) - len(observed)})
    events: list[Event] = []
    watched: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for name, one in observed.items():
        players = [files for _, files in sorted(one.file.items()) if files] or [[name]]
        left_out[_OTHER_PLAYERS] += len(players) - 1
        cells = {_ID: name, **{key: str(value) for key, value in one.independent_variables.items()}}
        bouts = paired(_marks(export, name, one, behaviors), partial('{}, "{}", event {}'.format, export.path, name))
        observation = Observation(name, players[0], one.media_info.length, one.offset, bouts, cells)
        events += _by_file(export, observation)
        if bouts:
            interval = Event(0, name, "watched", one.interval[0], one.interval[1] or math.inf)
            for part in _by_file(export, observation._replace(offset=0, events=[interval])):
                watched[part.video] += [(part.start, part.end)] if part.label else []
    lengths = {file: length for one in observed.values() for file, length in one.media_info.length.items()}
    names = {event.video: event for event in reversed(events) if not event.label}
    for file, event in reversed(names.items()):
        events += (
            event._replace(label=UNANNOTATED, start=start, end=end)
            for start, end in _gaps(watched[file], lengths.get(file))
        )
    idle = [name for name, one in observed.items() if not one.events]
    notes = [f"{export.path}: {some(idle)} may not be coded yet, and count as unannotated."] if idle else []
    return Annotation([event._replace(line=n) for n, event in enumerate(events, 1)], notes, +left_out, unit="event")


def _marks(
    export: Export, name: str, observed: _Observed, behaviors: dict[str, _Behavior]
) -> Iterator[tuple[str, Event]]:
    """Nothing marks a start or a stop. They take turns, for each subject, behaviour and choice of modifiers."""
    seen = Counter[tuple[str, str, str]]()
    for number, (time, subject, code, modifiers) in enumerate(sorted(observed.events, key=lambda event: event[0]), 1):
        if code not in behaviors:
            raise UserError(f'{export.path}, "{name}": "{code}" is not in the ethogram. Add it there in BORIS.')
        cells = {_SUBJECT: subject, "Behavior": code, "Behavioral category": behaviors[code].category or ""}
        cells["Modifiers"] = modifiers
        label = cells.pop(
            named_column(export.path, "--label_column", export.reading.label_column or "Behavior", [*cells])
        )
        seen[subject, code, modifiers] += 1
        status = "start" if seen[subject, code, modifiers] % 2 else "stop"
        yield (
            status if "state" in behaviors[code].type.lower() else "point",
            Event(number, name, label, time, time, cells),
        )


def _gaps(watched: list[tuple[float, float]], length: float | None) -> Iterator[tuple[float, float]]:
    """The time of a file that no observation's interval covers."""
    reach = 0.0
    for start, end in [*sorted(watched), (math.inf, math.inf)]:
        if reach < min(start, length or math.inf) - 0.01:
            yield reach, start
        reach = max(reach, end)
