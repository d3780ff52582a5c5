"""The text of a file, however it was saved."""

import codecs
import io
import math
import unicodedata
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from dsvideo.errors import UserError

MAX_BYTES = 2**30
MAX_LINES = 10_000_000
MAX_SETTINGS_BYTES = 2**20

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def decode(data: bytes, errors: str = "replace") -> str:
    """UTF-8, Windows-1252, or UTF-16 or UTF-32 with its mark. The text has no byte order marks."""
    # Lists are too unlike prose for the library's statistics. With a sample of one letter it takes the first that fits.
    match = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    text = data.decode(match.encoding if match else "utf_8", errors)
    return text.replace("\ufeff", "")  # Files that were joined with cat have a mark at each seam.


def read_small_text(path: Path) -> str:
    """The text of a settings file."""
    too_big = f"{path} is over 1 MiB, which no settings file is. Check the path."
    return decode(_read_bytes(path, MAX_SETTINGS_BYTES, too_big))


def open_text(path: Path, ours: bytes | None = None) -> TextIO:
    """The lines of a list, with their ends as they are. One that begins with `ours` is known to be UTF-8."""
    too_big = f"{path} is over the limit of 1 GiB for a list. Split it and give the parts."
    data = _read_bytes(path, MAX_BYTES, too_big)
    if ours and data.startswith(ours):
        data = data.replace(codecs.BOM_UTF8, b"")
    else:
        data = decode(data, "surrogateescape").encode("utf-8", "surrogateescape")
    if b"\0" in data:
        raise UserError(f"{path} is neither a video nor text. Save the list as CSV in UTF-8.")
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise UserError(f"{path} is over the limit of {MAX_LINES:,} lines. Split it and give the parts.")
    # File names need not be valid UTF-8. Surrogate escapes give their bytes back to the file system.
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", "surrogateescape", newline="")


def as_typed(name: str) -> str:
    """A name without the differences that nobody can see: loose accents and no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ")


def _read_bytes(path: Path, limit: int, too_big: str) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise UserError(too_big)
        with path.open("rb") as file:
            data = file.read(limit + 1)  # a pipe has no size
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise UserError(too_big)
    return data
