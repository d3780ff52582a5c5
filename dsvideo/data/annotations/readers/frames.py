"""Any table with a row for each frame and a column of 0 and 1 for each class, as DeepEthogram and SimBA write."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile

import numpy as np

from dsvideo.data.annotations.export import Annotation, Event, Export, Grid
from dsvideo.data.decode.read import with_reader
from dsvideo.data.tables.cells import is_whole, to_number, to_tick, to_whole
from dsvideo.data.tables.headings import first_of, named_column, plain
from dsvideo.data.texts import counted
from dsvideo.data.video import UNANNOTATED, Video
from dsvideo.errors import UnreadableVideo, UserError
from dsvideo.system.text import MAX_LINES

LAYOUTS = "tables with a row for each frame and a column for each class, such as DeepEthogram's and SimBA's"
IS_GENERAL = True

_NUMBERS = re.compile(r"column1|unnamed0|index|frames?(id|idx|index|no|num|number)?")
_BACKGROUND = ("background", "none")
# SimBA puts its classes after the pose and the features, some of which may hold only 0 and 1 too.
_FEATURE = re.compile(r".*_[xyp]|Low_prob_detections.*|.* (in zone|facing)")
_UNKNOWN, _BLANK, _OTHER = -1, 2, 3
_SPARE_FRAMES = 2  # Decoders disagree by so many.


def read(export: Export) -> Annotation | None:
    grid = export.grid(lambda words: sum(map(bool, words)) > 1 or not words[0]) or export.grid(any)
    if not grid or first_of("path", grid.headings) or export.reading.path_column:
        return None
    sample = grid.sample()
    if not sample or any(to_number(heading) is not None for heading in grid.headings[:2]):
        return None
    numbering = next((name for name in grid.headings if _NUMBERS.fullmatch(plain(name))), None)
    numbering = numbering if numbering and is_whole(sample[0][numbering]) else None
    candidates = [name for name in grid.headings if name != numbering and _are_ticks([row[name] for row in sample])]
    is_ticked = any(sample[0][name] for name in candidates)
    if not (is_ticked or (candidates and numbering)) or not (numbering or export.videos.own()):
        return None

    rows: list[bytes] = []
    lines, frames = [], []
    for line in grid.lines():
        if numbering and not is_whole(line.cells[numbering]):
            raise UserError(f"{export.where(line.number)}: {numbering} must be the number of a frame.")
        lines.append(line.number)
        frames.append(to_whole(line.cells[numbering]) if numbering else len(rows))
        rows.append(bytes(_tick(line.cells[name]) + 1 for name in candidates))
    ticks = dict(zip(candidates, np.frombuffer(b"".join(rows), np.int8).reshape(len(rows), -1).T - 1, strict=True))
    classes = _classes(export, grid, ticks)
    if not classes:
        return None
    for name in (name for name in classes if _OTHER in ticks[name]):
        raise UserError(f"{export.where(lines[(ticks[name] == _OTHER).argmax()])}: {name} must be 0, 1 or -1.")

    video, notes = export.videos.own_or_only()
    numbers = np.array(frames) - (min(frames) == 1)  # Some count from 1.
    length = _length(export, video, numbers, is_numbered=bool(numbering))
    line_of, known = np.full(length + _SPARE_FRAMES, lines[-1]), np.zeros(length + _SPARE_FRAMES, bool)
    line_of[numbers] = lines
    # Beside zeros, a blank cell says that nobody has looked. Beside ones alone, it is a zero.
    unknown = [(ticks[name] == _UNKNOWN) | ((ticks[name] == _BLANK) & (0 in ticks[name])) for name in classes]
    known[numbers] = ~np.any(unknown, axis=0)
    runs = [(*run, name) for name in classes for run in _runs(numbers[ticks[name] == 1], length)]
    runs += [(*run, UNANNOTATED) for run in _runs(np.flatnonzero(~known), length)]
    events = [Event(int(line_of[start]), video, name, start, end) for start, end, name in sorted(runs)]

    others = [name for name in grid.headings if name not in (numbering, *classes) and plain(name) not in _BACKGROUND]
    if others:
        unread = counted(len(others), "other column")
        notes.append(f"{export.path}: {', '.join(classes)} are read as classes, and {unread} are not read.")
    if len(lines) < length - _SPARE_FRAMES:
        notes.append(f"{export.path} has {len(lines):,} rows for {length:,} frames. The others are unannotated.")
    return Annotation([*events, Event(lines[0], video)], [*notes, *grid.title_note()], in_frames=True)


@lru_cache(maxsize=1024)
def _tick(cell: str) -> int:
    if to_number(cell) == -1 or cell.lower() in ("nan", "na"):
        return _UNKNOWN
    return _BLANK if not cell else _OTHER if (tick := to_tick(cell)) is None else tick


def _are_ticks(cells: list[str]) -> bool:
    """A few other cells are mistakes in such a column."""
    return sum(_tick(cell) == _OTHER for cell in cells) <= len(cells) / 20


def _classes(export: Export, grid: Grid, ticks: dict[str, np.ndarray]) -> list[str]:
    if named := export.reading.label_column:
        return [named_column(export.path, "--label_column", name.strip(), list(ticks)) for name in named.split(",")]
    classes = [name for name, column in ticks.items() if (column < _BLANK).sum() > (column == _OTHER).sum()]
    if any(map(_FEATURE.fullmatch, grid.headings)):
        measured = {name for name, cell in grid.sample()[0].items() if to_number(cell) is not None} - ticks.keys()
        after_features = takewhile(lambda name: not (name in measured or _FEATURE.fullmatch(name)), grid.headings[::-1])
        classes = [name for name in after_features if name in classes][::-1]
    return [name for name in classes if plain(name) not in _BACKGROUND]


def _length(export: Export, video: str, numbers: np.ndarray, is_numbered: bool) -> int:
    """The frames of the video, which the rows must fit."""
    needed = frames = int(numbers.max()) + 1
    if numbers.min() < 0 or len(np.unique(numbers)) < len(numbers) or needed > MAX_LINES:
        raise UserError(f"{export.path} does not number its frames once each, from 0 or 1. Give each frame one row.")
    with suppress(UnreadableVideo):
        frames = with_reader(Video(video), lambda reader, _: reader.frames)
    if needed > frames + _SPARE_FRAMES or (needed < frames - _SPARE_FRAMES and not is_numbered):
        raise UserError(
            f"{export.path} has rows for {needed:,} frames, but {video} has {frames:,}. "
            "Give the very video that was annotated, and a row for each of its frames."
        )
    return frames


def _runs(frames: np.ndarray, length: int) -> Iterator[tuple[int, int]]:
    """The first frame of each unbroken run, and the one after its last."""
    present = np.zeros(length, np.int8)
    present[frames[frames < length]] = 1
    edges = np.flatnonzero(np.diff(present, prepend=0, append=0)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)
