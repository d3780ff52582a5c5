"""Lists whose lines start with a video's name, which may itself hold spaces and delimiters."""

import csv
import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from dsvideo.data.tables.cells import is_whole
from dsvideo.data.tables.headings import NO_HEADER, TAIL, Header
from dsvideo.data.tables.table import (
    DELIMITERS,
    PADDING,
    SNIFFED_LINES,
    VIDEO_NAME,
    Entry,
    Table,
    collect,
    exists_under,
)
from dsvideo.errors import UserError

_QUOTED = re.compile(rf"""(["'])((?:(?!\1).|\1\1)*+)\1(?![^{PADDING}])|“(.*?)”""")
_QUOTED_AFTER_SPACE = re.compile(f'( [^"{DELIMITERS}]*)? "')  # R's write.table divides quoted cells by spaces.
_WORD = re.compile(f"[^\"'{PADDING}]+")


def read_plain(source: Path, lines: Iterable[str], first: int, roots: Sequence[Path], unit: str) -> Table:
    """`roots` tell a title or a footer from the name of a folder of frames."""
    lines = iter(lines)
    head = list(islice(lines, SNIFFED_LINES))
    delimiter = _usual_delimiter(head)
    below_title = head[-len(head) * 3 // 4 :]
    usual = max((_likeness(*_cut(line.strip(PADDING), delimiter)) for line in below_title), default=0)
    strays: list[tuple[int, str]] = []

    def entries() -> Iterator[Entry]:
        for number, padded in enumerate(chain(head, lines), first):
            line = padded.strip(PADDING)
            if not line or line.startswith("# "):
                continue
            video = None if line[0] in "\"'“" else VIDEO_NAME.match(line)
            name, tail = (video[1], line[video.end() :]) if video else _cut(line, delimiter)
            if not video and "." in name:
                name, tail = _cut_after_file(name, roots, tail)
            if video or _likeness(name, tail) >= usual or exists_under(name, roots):
                yield number, name, (tail,)
            else:
                strays.append((number, line[:60]))

    table = collect(source, entries(), NO_HEADER, unit)
    if not strays:
        return table
    number, line = strays[0]
    more = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
    return table.noting(f'{source}: skipped line {number} ("{line}"){more}: no such video.')


@functools.lru_cache(maxsize=4096)
def split_tail(tail: str) -> tuple[str, ...]:
    """The cells that follow a name. Spaces divide whole numbers only, so that "ice skating" is one cell."""
    words = tuple(_WORD.findall(tail))
    return words if all(map(is_whole, words)) else split_at_delimiter(tail)


def split_at_delimiter(tail: str) -> tuple[str, ...]:
    """The cells that follow a name, divided by whichever delimiter comes right after it."""
    tail = tail.lstrip(" ")[: csv.field_size_limit()]
    if not tail:
        return ()
    delimiter = tail[0] if tail[0] in DELIMITERS else "\0"
    cells = next(csv.reader([tail], delimiter=delimiter, skipinitialspace=True))
    return tuple(cell.strip() for cell in cells if cell.strip())


def under_header(header: Header, table: Table) -> Iterator[Entry]:
    """Divides each tail among the headings. A label may have spaces if it is the first or the last cell."""
    assert table.lines is not None
    width = len(header.others)
    label_is_last = width > 0 and header.others[-1] in (header.roles.get("label"), header.roles.get("class"))
    for row, tail in enumerate(table.columns[TAIL]):
        cells = list(split_at_delimiter(tail))
        if width > 1 and _QUOTED_AFTER_SPACE.match(tail):
            cells = next(csv.reader([tail[: csv.field_size_limit()]], delimiter=" ", skipinitialspace=True))
        elif len(cells) == 1 and width > 1:
            cells = cells[0].split(None, width - 1) if label_is_last else cells[0].rsplit(None, width - 1)
        if len(cells) > width and label_is_last:
            cells[width - 1 :] = [" ".join(cells[width - 1 :])]
        if len(cells) > width:
            raise UserError(f"{table.where(row)} has more cells than the header. Name every column.")
        yield table.lines[row], table.names[row], [cell.strip('"') for cell in cells] + [""] * (width - len(cells))


def _usual_delimiter(head: Sequence[str]) -> str | None:
    lines = [line.strip(PADDING) for line in head if line.strip(PADDING)]
    return next((mark for mark in DELIMITERS if 2 * sum(mark in line for line in lines) > len(lines)), None)


def _cut(line: str, delimiter: str | None) -> tuple[str, str]:
    """The name that a line starts with, and the rest."""
    quoted = _QUOTED.match(line)
    if quoted:
        name = quoted[3] or (quoted[2] or "").replace(2 * line[0], line[0])
        return name.strip(), line[quoted.end() :]
    video = VIDEO_NAME.match(line)
    if video:
        return video[1], line[video.end() :]
    # Without a delimiter, the name ends at the first space among the numbers that close the line.
    end = line.find(delimiter) if delimiter else line.find(" ", len(line.rstrip(" -.0123456789")))
    return (line, "") if end < 0 else (line[:end].rstrip(), line[end:])


def _cut_after_file(name: str, roots: Sequence[Path], tail: str) -> tuple[str, str]:
    """Takes a label off a name whose extension is not a known one, as in `a.h264 walk`."""
    for extension in re.finditer(rf"\.\w+(?=[{PADDING}])", name[:4096]):
        if any(os.path.isfile(root / name[: extension.end()]) for root in roots):  # noqa: PTH113
            return name[: extension.end()], name[extension.end() :] + tail
    return name, tail


def _likeness(name: str, tail: str) -> int:
    """How much a line looks like an entry rather than a title or a footer, from 0 to 2."""
    cells = split_tail(tail)
    if VIDEO_NAME.fullmatch(name) or sum(map(is_whole, cells)) >= 2:
        return 2
    return 1 if cells else 0
