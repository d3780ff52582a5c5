"""Makes the plain table, of videos, starts, ends and labels, from whatever a reader understands."""

import importlib
import math
import pkgutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from dsvideo.data.annotations import readers, unread
from dsvideo.data.annotations.export import Annotation, Event, Export
from dsvideo.data.annotations.finder import Finder
from dsvideo.data.tables.headings import WRITTEN_HEADINGS, Header, distinct
from dsvideo.data.tables.read import Page, open_pages, other_sheets_note, read_table
from dsvideo.data.tables.table import Entry, Table, collect
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading

_MODULES = (importlib.import_module(f"{readers.__name__}.{one.name}") for one in pkgutil.iter_modules(readers.__path__))
READERS = sorted(_MODULES, key=lambda reader: getattr(reader, "IS_GENERAL", False))
MAX_MARKUP_BYTES = 100 * 2**20

_POINTS = "point event", "A point has no length to learn from. To give each one, set --point_seconds."
_EARLY = "event", "They end before their video begins."


def read_file(source: Path, reading: Reading) -> Table:
    """An export or a plain list. The exports of other tools are refused, since they would be misread as lists."""
    pages = open_export(source)
    if exported := read_export(pages, reading):
        return exported
    if not unread.is_no_list(Export(pages[0], reading, Finder(source, reading.data_root))):
        table = read_table(pages, reading)
        if not unread.hides_times(table, reading):
            return table
    raise UserError(
        f"{source} is not in a layout that dsvideo reads. It reads {'; '.join(reader.LAYOUTS for reader in READERS)}. "
        "From any other tool or data set, such as Label Studio, CVAT, VIA, ActivityNet or Charades, write a table with "
        "a row for each event, in seconds:\nvideo,start_time,end_time,label\nday1.mp4,1.0,2.4,groom"
    )


def open_export(source: Path) -> list[Page]:
    if source.suffix.lower() in (".eaf", ".xml", ".boris") and source.stat().st_size > MAX_MARKUP_BYTES:
        raise UserError(f"{source} is over the limit of 100 MiB for such a file. Export its events as a table.")
    return open_pages(source)


def read_export(pages: Sequence[Page], reading: Reading) -> Table | None:
    """None if no reader knows the file. A workbook may have a sheet for each observation."""
    source, found = pages[0].path, {}
    videos = Finder(source, reading.data_root)
    for page in pages:
        export = Export(page, reading, videos)
        if not (page.is_hidden or export.opening.startswith(",".join(WRITTEN_HEADINGS))):
            found[page] = next(filter(None, (reader.read(export) for reader in READERS)), None)
    read = {page: annotation for page, annotation in found.items() if annotation}
    if not read:
        return None
    page, annotation = next(iter(read.items()))
    alike = {page: other for page, other in read.items() if other.in_frames == annotation.in_frames}
    annotation = replace(
        annotation,
        events=[event for part in alike.values() for event in part.events],
        notes=[*other_sheets_note(pages, list(alike)), *(note for part in alike.values() for note in part.notes)],
        left_out=sum((part.left_out for part in alike.values()), Counter()),
        unit=annotation.unit or page.unit,
    )
    return as_table(source, _with_lengths(_located(source, annotation, videos), reading.point_seconds))


def _located(source: Path, annotation: Annotation, videos: Finder) -> Annotation:
    """A video that is not found stays, as in any list."""
    found = {event.video: videos.find(event.video) for event in annotation.events}
    if not found:
        reasons = " ".join(dict.fromkeys(why for _, why in annotation.left_out))
        raise UserError(f"{source} has no events of a video. {reasons or 'Export it again.'}")
    if not any(found.values()):
        raise videos.not_found(next(iter(found)))
    firsts: dict[Path, str] = {}
    for name, path in found.items():  # Cameras give the same names in every folder.
        other = firsts.setdefault(path, name) if path else name
        if len({PureWindowsPath(one).parent.name for one in (name, other)} - {""}) > 1:
            fix = "Keep each in a folder that is called as its own was, under --data_root."
            raise UserError(f'{source}: both "{other}" and "{name}" would be {path}. {fix}')
    events = [event._replace(video=str(found[event.video] or event.video)) for event in annotation.events]
    return replace(annotation, events=events)


def _with_lengths(annotation: Annotation, point_seconds: float | None) -> Annotation:
    """Only the events that last, and one row for each recording that has none."""
    events, left_out = [], Counter(annotation.left_out)
    for event in annotation.events:
        if event.start == event.end and point_seconds and not annotation.in_frames:
            event = event._replace(start=event.start - point_seconds / 2, end=event.end + point_seconds / 2)
        if event.start == event.end or event.end <= 0:
            left_out[_POINTS if event.start == event.end else _EARLY] += 1
            event = Event(event.line, event.video, cells=event.cells)
        events.append(event._replace(start=max(event.start, 0)))
    named, kept = {event.video for event in events if not _only_names(event)}, []
    for event in events:
        if not (_only_names(event) and event.video in named):
            kept.append(event)
            named.add(event.video)
    return replace(annotation, events=kept, left_out=left_out)


def _only_names(event: Event) -> bool:
    return not event.label and event.end == math.inf


def as_table(source: Path, annotation: Annotation) -> Table:
    roles = {"start_time": "start_s", "end_time": "end_s", "label": "label"}
    if annotation.in_frames:
        roles = {"offset": "offset", "total": "total", "label": "label"}
    others = list(dict.fromkeys(heading for event in annotation.events for heading in event.cells))
    headings = distinct([*roles.values(), *others])

    def entries() -> Iterator[Entry]:
        for event in annotation.events:
            ending = event.end - event.start if annotation.in_frames else event.end
            bounds = [str(round(bound, 9)) if bound < math.inf else "" for bound in (event.start, ending)]
            cells = [event.cells.get(heading, "") for heading in others]
            yield event.line, event.video, [*(["", ""] if _only_names(event) else bounds), event.label, *cells]

    table = collect(source, entries(), Header("video", 0, tuple(headings), roles, from_tool=True), annotation.unit)
    return replace(table, notes=tuple(annotation.notes), left_out=annotation.left_out)
