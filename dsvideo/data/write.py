"""Writes lists."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dsvideo.data.video import NO_LABEL, Video
from dsvideo.errors import UserError

# What a spreadsheet takes for a formula, or a reader for padding or a comment.
UNSAFE = re.compile(r"""^[-=+@'"#~\s]|\s\Z""")
_HEADER = "path,label,class,offset,total"


def write_list(path: Path, videos: Iterable[Video], classes: Sequence[str]) -> None:
    """Writes a CSV that `read_index` reads back the same. Videos below the list's folder move with it."""
    folder = f"{path.parent.resolve()}/"
    names = ["'" + name if UNSAFE.search(name) else name for name in classes]
    unused = set(range(len(classes)))
    text = io.StringIO()
    writer = csv.writer(text)  # its CRLF line ends make it quote both characters in a name
    writer.writerow(_HEADER.split(","))
    for video in videos:
        name = str(Path(video.path).absolute()).removeprefix(folder)
        if name[0] != "/" and (UNSAFE.match(name) or "\\" in name or name == "path"):
            name = f"./{name}"
        label = ["", ""] if video.label == NO_LABEL else [video.label, names[video.label]]
        writer.writerow([name + "/" * name[-1].isspace(), *label, video.start or "", video.total])
        unused.discard(video.label)
    writer.writerows(["", label, names[label], "", ""] for label in sorted(unused))
    content = text.getvalue()
    # Without the mark, Excel and `open_text` would have to guess the encoding.
    _replace(path, content.encode("ascii" if content.isascii() else "utf-8-sig", "surrogateescape"))


def _replace(path: Path, data: bytes) -> None:
    partial = path.parent / f".{path.name}.{os.getpid()}"
    try:
        if path.exists() and not _is_written_list(path):
            raise UserError(f"{path} exists and was not written by dsvideo. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _is_written_list(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(100).strip() == _HEADER
