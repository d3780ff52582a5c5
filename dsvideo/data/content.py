"""Knowing a recording by its content, whatever it is called and wherever it lies. It costs a few reads a file."""

import hashlib
import os
import re
import struct
from pathlib import Path
from typing import NamedTuple

from dsvideo.data.decode.frame_names import frame_names
from dsvideo.system.cache import DiskCache

UNREADABLE = 0  # The key of whatever cannot be read. It matches nothing.
_BLOCKS, _BLOCK_BYTES = 8, 4096
_PICTURES = 4  # of a folder of frames
_DIGESTS = DiskCache("digests", limit=10**7)
_WORTH_KEEPING = 2**25  # bytes
_MARK = re.compile(rb"dsvideo copy 1 of ([0-9a-f]{16}) from ([-0-9.e]+) to ([-0-9.e]+|inf)\n\Z")


class Origin(NamedTuple):
    """The recording that a file shows, and which seconds of it."""

    key: int
    start: float = 0.0
    end: float = float("inf")


def origin(path: str) -> Origin:
    """A copy that `prepare` made answers for its original."""
    try:
        sample = _folder_sample(path) if os.path.isdir(path) else _file_sample(path)  # noqa: PTH112
    except (OSError, ValueError):
        return Origin(UNREADABLE)
    if marked := _MARK.search(sample[-100:]):
        return Origin(int(marked[1], 16), float(marked[2]), float(marked[3]))
    return Origin(int.from_bytes(hashlib.sha256(sample).digest()[:8]) if sample else UNREADABLE)


def mark(original: Origin) -> bytes:
    """What a copy ends in. To an MP4 reader it is a box of padding."""
    text = f"dsvideo copy 1 of {original.key:016x} from {original.start:.6f} to {original.end:.6f}\n".encode()
    return struct.pack(">I4s", 8 + len(text), b"free") + text


def _file_sample(path: str | Path) -> bytes:
    """The size, and blocks that are spread from the first byte to the last. Stored records depend on this choice."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe would block.
    try:
        size = os.fstat(descriptor).st_size
        if size <= _BLOCKS * _BLOCK_BYTES:
            return os.pread(descriptor, size, 0)
        starts = ((size - _BLOCK_BYTES) * block // (_BLOCKS - 1) for block in range(_BLOCKS))
        return b"%d" % size + b"".join(os.pread(descriptor, _BLOCK_BYTES, start) for start in starts)
    finally:
        os.close(descriptor)


def _folder_sample(path: str) -> bytes:
    names = frame_names(os.listdir(path)).frames  # noqa: PTH208
    if not names:
        return b""
    chosen = (names[(len(names) - 1) * number // (_PICTURES - 1)] for number in range(_PICTURES))
    return b"%d" % len(names) + b"".join(_file_sample(Path(path, name)) for name in chosen)


def digest(path: str) -> str:
    """Of every byte of a file, or of a folder's frames. That of a large file is kept until the file changes."""
    if os.path.isdir(path):  # noqa: PTH112
        frames = frame_names(os.listdir(path)).frames  # noqa: PTH208
        return hashlib.sha256("".join(digest(f"{path}/{name}") for name in frames).encode()).hexdigest()
    with Path(path).open("rb") as file:
        status = os.fstat(file.fileno())
        key = str((path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        if known := _DIGESTS.read(key):
            return bytes(known).decode()
        text = hashlib.file_digest(file, "sha256").hexdigest()
    if status.st_size > _WORTH_KEEPING:
        _DIGESTS.write(key, [text.encode()])
    return text
