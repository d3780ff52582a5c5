"""ELAN: the .eaf file, and the text exports with a column for each tier or a row for each annotation."""

import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from dsvideo.data.annotations.export import THOUSANDS, Annotation, Event, Export, Grid, Line
from dsvideo.data.tables.cells import to_seconds
from dsvideo.data.tables.delimited import find_header
from dsvideo.data.tables.headings import find_heading, first_of, plain
from dsvideo.data.tables.table import SNIFFED_LINES
from dsvideo.data.texts import some
from dsvideo.data.video import UNANNOTATED, VIDEO_SUFFIXES, suffix
from dsvideo.errors import UserError, did_you_mean
from dsvideo.system.text import as_typed, open_text

LAYOUTS = "ELAN's .eaf files and text exports"

_MAX_DEPTH = 32
_SOUND = (".wav", ".mp3", ".m4a", ".aif", ".aiff", ".flac", ".ogg")
# The words before the unit are translated. The most exact unit comes first, and a timecode has its frame rate.
_UNITS = {"msec": 0, "ssmsec": 0, "hhmmssms": 0, "pal": 25, "pal50": 50, "ntsc": 29.97}
_TIME_HEADING = re.compile(rf"(.+?)({'|'.join(_UNITS)})")
_END, _DURATION = re.compile(r"(?i)\b(end|eind|fin|slut)"), re.compile("(?i)du|dauer")
_IS_TIME = re.compile(r"(?i)[-_ ](ss\.?msec|msec|hh.?mm.?ss.?ms|PAL(.?50)?|NTSC)$")
_TIMECODE = re.compile(r"(\d+:\d\d:\d\d):(\d\d)")
_MEDIA_LINE = re.compile(r"#(.*) -- offset: (-?\d+)")

Tiers = dict[str, list[Event]]


def read(export: Export) -> Annotation | None:
    if export.path.suffix.lower() == ".eaf" or (export.is_markup and "<ANNOTATION_DOCUMENT" in export.opening):
        return _read_eaf(export)
    if grid := export.grid(_time_columns):
        return _read_columns(export, grid)
    return _read_rows(export)


def _from_tiers(export: Export, tiers: Tiers, videos: Sequence[str], notes: list[str], unit: str = "") -> Annotation:
    """A tier that has one value for all of a recording, such as its place, becomes a column."""
    columns = {name: values for name in tiers if (values := _constants(tiers, name))}
    filled = [name for name, events in tiers.items() if events]
    chosen = [name for name in filled if name not in columns] or filled
    if wanted := export.reading.label_column:
        names = [wanted] if find_heading(wanted, tiers) else [name.strip() for name in wanted.split(",")]
        for name in (name for name in names if not find_heading(name, tiers)):
            hint = did_you_mean(name, tiers)
            raise UserError(f'--label_column: {export.path} has no tier "{name}".{hint} It has: {", ".join(tiers)}.')
        chosen = [find_heading(name, tiers) or name for name in names]
    elif len(chosen) > 1:
        raise UserError(
            f"{export.path} has several tiers that could be the labels: {', '.join(chosen)[:600]}. "
            "Name one with --label_column, or several with commas."
        )
    elif unread := [name for name in filled if name not in chosen]:
        notes = [*notes, f'{export.path}: the tier "{chosen[0]}" is read as the labels, and not {some(unread)}.']

    def cells(video: str) -> dict[str, str]:
        return {name: values.get(video, "") for name, values in columns.items() if name not in chosen}

    events = []
    for name in chosen:
        # Some make a tier for each behaviour, and write nothing in it. Among others, a blank is not labelled yet.
        blank = UNANNOTATED if any(event.label for event in tiers[name]) else name
        events += [event._replace(label=event.label or blank, cells=cells(event.video)) for event in tiers[name]]
        if any(math.isnan(event.end - event.start) for event in tiers[name]):
            raise UserError(f'{export.path}: "{name}" has annotations without times of their own. Choose another tier.')
    label = "" if filled else UNANNOTATED
    named = [Event(1, video, label, cells=cells(video)) for video in videos]
    return Annotation([*sorted(events, key=lambda event: event.line), *named], notes, unit=unit)


def _constants(tiers: Tiers, name: str) -> dict[str, str] | None:
    """Each recording's value of a tier, if it has only one and that lasts as long as all other annotations do."""
    values = {event.video: event.label for event in tiers[name]}
    if first_of("behavior", [name]) or any(
        not event.label or event.label != values[event.video] for event in tiers[name]
    ):
        return None
    own, everything = _extents(tiers[name]), _extents([event for events in tiers.values() for event in events])
    spans = {(event.video, event.start, event.end) for event in tiers[name]}
    is_everywhere = all((other.video, other.start, other.end) in spans for events in tiers.values() for other in events)
    is_one_span = len(spans) == len(values) and all(own[video] == everything[video] for video in own)
    return values if is_everywhere or is_one_span else None


def _extents(events: Sequence[Event]) -> dict[str, tuple[float, float]]:
    extents: dict[str, tuple[float, float]] = {}
    for event in events:
        start, end = extents.get(event.video, (math.inf, 0))
        extents[event.video] = min(start, event.start), max(end, event.end)
    return extents


def _read_eaf(export: Export) -> Annotation:
    root = _parsed(export.path, export.page.lines().read())
    video, origin, notes = _media(export, root)
    video, notes = (video, notes) if video else export.videos.own_or_only()
    slots = {
        slot.get("TIME_SLOT_ID"): to_seconds(slot.get("TIME_VALUE", ""), "milliseconds")
        for slot in root.iter("TIME_SLOT")
    }
    by_id = {one.get("ANNOTATION_ID", ""): one for one in root.iterfind("TIER/ANNOTATION/*")}

    def time(annotation: ElementTree.Element, edge: str) -> float:
        for _ in range(_MAX_DEPTH):  # An annotation that refers to another has its times, unless it is a part of it.
            if annotation.get("ANNOTATION_REF") in by_id and not annotation.get("PREVIOUS_ANNOTATION"):
                annotation = by_id[annotation.attrib["ANNOTATION_REF"]]
        seconds = slots.get(annotation.get(edge, ""))
        return math.nan if seconds is None else seconds + origin

    tiers: Tiers = {}
    for tier in root.iter("TIER"):
        events = tiers.setdefault(tier.get("TIER_ID", ""), [])
        for number, one in enumerate(tier.iterfind("ANNOTATION/*"), 1):
            label = " ".join(one.findtext("ANNOTATION_VALUE", "").split())
            events.append(Event(number, video, label, time(one, "TIME_SLOT_REF1"), time(one, "TIME_SLOT_REF2")))
    return _from_tiers(export, tiers, [video], notes, "annotation")


def _parsed(path: object, text: str) -> ElementTree.Element:
    if "<!ENTITY" in text:
        raise UserError(f"{path} declares XML entities, which ELAN never does. Save it again in ELAN.")
    depth = 0
    try:
        for edge, element in ElementTree.iterparse(io.StringIO(text.lstrip()), ("start", "end")):  # noqa: B007
            depth += 1 if edge == "start" else -1
            if depth > _MAX_DEPTH:
                raise UserError(f"{path} is nested deeper than the limit of {_MAX_DEPTH}. Save it again in ELAN.")
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{path} is damaged or no ELAN file ({error}). Save it again in ELAN.") from None
    return element


def _media(export: Export, root: ElementTree.Element) -> tuple[str, float, list[str]]:
    """The first linked video, where in it ELAN's time begins, and a note about any others."""
    media = [one for one in root.iter("MEDIA_DESCRIPTOR") if suffix(one.get("MEDIA_URL", "")) not in _SOUND]
    if not media:
        return "", 0, []
    names = [_path(media[0].get(key, "")) for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL") if media[0].get(key)]
    video = next(filter(export.videos.find, names), names[-1] if names else "")
    notes = [f'{export.path}: its events go to "{video}", the first of its videos.'] if len(media) > 1 else []
    return video, to_seconds(media[0].get("TIME_ORIGIN", ""), "milliseconds") or 0, notes


def _path(url: str) -> str:
    return unquote(re.sub("^file:/*(?=/|\\.)", "", url))


class _Recordings:
    """The video of each row of a text export. A cell may name its .eaf, or a line above may name that or the video."""

    def __init__(self, export: Export) -> None:
        self._export, self._current, self._is_fresh = export, "", False
        self._notes: list[str] = []
        self._videos: dict[str, str] = {}
        self.skipped = 0

    def annotation(self, tiers: Tiers) -> Annotation:
        left_out = +Counter({("line", "Such a one has no times or no annotation."): self.skipped})
        return replace(_from_tiers(self._export, tiers, list(self._videos.values()), self._notes), left_out=left_out)

    def is_named_by(self, cells: Sequence[str]) -> bool:
        """Whether a line only names the recording of the rows below it."""
        cell = "".join(cells[:1]) if not any(cells[1:]) else ""
        if media := _MEDIA_LINE.fullmatch(cell):
            if suffix(media[1]) not in _SOUND and not self._is_fresh:  # Further lines name further cameras.
                self._refuse_offset(int(media[2]))
                self._current, self._is_fresh = _path(media[1]), True
        elif suffix(cell) == ".eaf":
            self._current = cell.removeprefix("#")
        return bool(media) or suffix(cell) == ".eaf"

    def of(self, cells: Sequence[str], video: str = "") -> str:
        self._is_fresh = False
        self._current = next((cell for cell in reversed(cells) if suffix(cell) == ".eaf"), video or self._current)
        if self._current not in self._videos:
            self._videos[self._current] = self._video(self._current)
        return self._videos[self._current]

    def _video(self, name: str) -> str:
        if not name:
            name, self._notes = self._export.videos.own_or_only()
        if suffix(name) != ".eaf":
            return name
        eaf = self._export.path.with_name(PureWindowsPath(name).name)
        video, origin, _ = _media(self._export, _parsed(eaf, open_text(eaf).read())) if eaf.is_file() else ("", 0, [])
        self._refuse_offset(origin)
        return video or name.removesuffix(name[-4:])

    def _refuse_offset(self, offset: float) -> None:
        if offset:
            fault = "its video has an offset, and a text export does not say whether its times include that"
            raise UserError(f"{self._export.path}: {fault}. Give the .eaf file.")


def _time_columns(words: Sequence[str]) -> list[tuple[str, str]]:
    """The heading and the unit of the start, and of the end or else the duration. Empty for any other header."""
    by_unit = defaultdict(list)
    for word in sorted(words, key=lambda word: (bool(_DURATION.match(word)), bool(_END.search(word)))):
        if match := _TIME_HEADING.fullmatch(plain(word)):
            by_unit[match[2]].append(word)
    return next(([(word, unit) for word in by_unit[unit][:2]] for unit in _UNITS if len(by_unit[unit]) > 1), [])


def _read_columns(export: Export, grid: Grid) -> Annotation | None:
    (start, unit), (end, _) = _time_columns(grid.headings)
    sample = [row for row in grid.sample() if re.search(r"\d", row[start] + row[end])]
    of_files = [name for name in grid.headings if any(suffix(row[name]) == ".eaf" for row in sample)]
    names = [name for name in grid.headings if name not in (start, end, *of_files) and not _IS_TIME.search(name)]
    column = grid.named("path_column") or first_of("path", names) or ""
    videos = [row[column] for row in sample if column and row[column]]
    is_tier = plain(column) in ("name", "id") and not any(map(export.videos.find, videos[:1]))
    if column in names and not is_tier:
        label = find_heading(export.reading.label_column or "", names) or grid.label_heading()
        is_full = all(row[name] for row in sample for name in ([column, label] if label else names))
        if is_full or not (" - " in start or plain(start).startswith("begintime")):
            return None  # It is a plain table.
        names.remove(column)
    if not names:
        raise UserError(f"{export.path} has times and no tier. Export it again, with the tier of the labels.")

    recordings = _Recordings(export)
    tiers: Tiers = {name: [] for name in names}
    recordings.skipped += sum(not recordings.is_named_by(cells) for cells in grid.above)
    for line in grid.lines():
        if recordings.is_named_by(cells := list(line.cells.values())):
            continue
        filled = [name for name in names if line.cells[name] or len(names) == 1]
        if not (filled and re.search(r"\d", line.cells[start] + line.cells[end])) or plain(cells[0]) == "total":
            recordings.skipped += 1
            continue
        video = recordings.of(cells, "" if column in names else line.cells.get(column, ""))
        first, last = (_seconds(export, line, heading, unit) for heading in (start, end))
        last += first if _DURATION.match(end) else 0
        for name in filled:
            tiers[name].append(Event(line.number, video, line.cells[name], first, last))
    return recordings.annotation(tiers)


def _seconds(export: Export, line: Line, heading: str, unit: str) -> float:
    if (timecode := _TIMECODE.fullmatch(line.cells[heading])) and _UNITS[unit]:
        return (to_seconds(timecode[1]) or 0) + int(timecode[2]) / _UNITS[unit]
    if unit == "msec" and THOUSANDS.fullmatch(line.cells[heading]):  # ELAN's milliseconds are whole.
        return int(re.sub("[.,]", "", line.cells[heading])) / 1000
    return export.seconds(line, heading, "milliseconds" if unit == "msec" else "seconds")


class _Shape(NamedTuple):
    """A row is its tier, perhaps its participant, then the start, the end and perhaps the duration, then its value."""

    first: int
    units: int  # Each time stands in so many units, side by side.
    times: int

    def fits(self, cells: Sequence[str]) -> bool:
        if len(cells) < self.first + self.units * self.times or to_seconds(cells[0]) is not None:
            return False
        moments = []
        for place in range(self.first, self.first + self.units * self.times, self.units):
            moment = to_seconds(cells[place])
            again = {to_seconds(cell) for cell in cells[place : place + self.units] if not _TIMECODE.fullmatch(cell)}
            if moment is None or again - {moment, round(1000 * moment)}:
                return False
            moments.append(moment)
        start, end, *duration = moments
        has_participant = self.first == 2 and re.fullmatch(r"[\w -]*" if "." in cells[2] else "", cells[1])
        is_sure = duration or has_participant or ":" in cells[self.first]
        return bool(is_sure) and start <= end and all(abs(end - start - length) < 0.002 for length in duration)


def _read_rows(export: Export) -> Annotation | None:
    head = [(cells, delimiter) for _, cells, delimiter in export.head_rows() if any(cells[1:])]
    shapes = (_Shape(*shape) for shape in product((2, 1), (4, 3, 2, 1), (3, 2)))
    shape = next((one for one in shapes if 2 * sum(one.fits(cells) for cells, _ in head) > len(head)), None)
    if not shape or find_header(export.head[:SNIFFED_LINES], export.reading):
        return None
    head = [(cells, delimiter) for cells, delimiter in head if shape.fits(cells)]
    if any(suffix(cells[0]) in VIDEO_SUFFIXES or export.videos.find(cells[0]) for cells, _ in head):
        return None
    start, end, value = (shape.first + shape.units * number for number in (0, 1, shape.times))
    are_whole = all(cells[start].isdecimal() and cells[end].isdecimal() for cells, _ in head)
    unit = (export.reading.range_unit or "milliseconds") if are_whole else "seconds"
    if unit == "frames":
        return None
    recordings = _Recordings(export)
    tiers: Tiers = defaultdict(list)
    for number, cells in export.rows(1, head[0][1]):
        cells += [""] * (value + 1 - len(cells))
        if not (cells[start] or cells[end]) or plain(cells[0]) == "total":
            recordings.skipped += not recordings.is_named_by(cells)
            continue
        line = Line(number, {"the start": cells[start], "the end": cells[end]})
        first, last = (export.seconds(line, edge, unit) for edge in line.cells)
        tiers[as_typed(cells[0])].append(Event(number, recordings.of(cells), cells[value], first, last))
    return recordings.annotation(tiers)
