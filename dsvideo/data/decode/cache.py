"""Keeps the tables of long files on disk, so that each is scanned once for all workers, ranks and runs.

An entry is one line of JSON followed by the table's arrays. It is mapped into memory while a clip is read and
released afterwards, so a worker does not grow with the number of recordings. Nothing here is precious: an entry that
is missing, cut short, stale or of another version is simply made again.
"""

import json
import mmap
from pathlib import Path

import av
import numpy as np

from dsvideo.data.decode.direct import DecoderSetup
from dsvideo.data.decode.table import Description, FrameTable, Keyframes
from dsvideo.system.cache import DiskCache

FORMAT_VERSION = 2
_ALIGNMENT = 8
TABLES = DiskCache("frame-tables", limit=2 * 10**9)  # That is room for about 700 hours at 30 frames a second.


class CacheEntry:
    """The place for the table of a file as it is now. Make it before the scan, in case the file is still growing."""

    def __init__(self, video: Path, careful: bool) -> None:
        status = video.stat()
        self._stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        self._key = f"{FORMAT_VERSION}\0{av.__version__}\0{careful}\0{video}"

    def load(self) -> FrameTable | None:
        if not (path := TABLES.find(self._key)):
            return None
        try:
            with path.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            header = json.loads(data.readline())
            return _unpack(header, data) if header["stamp"] == self._stamp else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def save(self, table: FrameTable) -> bool:
        """False if the cache cannot be written, which costs only speed."""
        return TABLES.write(self._key, [_padded(part) for part in _pack(table, self._stamp)])


def _pack(table: FrameTable, stamp: list[int]) -> list[bytes]:
    arrays = [table.times, table.packet_of, table.addresses, table.sizes, *table.keyframes]
    header = {
        "stamp": stamp,
        "description": table.description,
        "arrays": [(array.dtype.str, len(array)) for array in arrays],
    }
    return [f"{json.dumps(header)}\n".encode(), *(array.tobytes() for array in arrays)]


def _unpack(header: dict, data: mmap.mmap) -> FrameTable:
    arrays = []
    offset = data.tell()
    for dtype, length in header["arrays"]:
        offset += -offset % _ALIGNMENT
        arrays.append(np.frombuffer(data, dtype, length, offset))
        offset += arrays[-1].nbytes
    *facts, direct = header["description"]
    description = Description(*facts)._replace(direct=DecoderSetup(*direct) if direct else None)
    times, packet_of, addresses, sizes, *keyframes = arrays
    return FrameTable(description, times, packet_of, addresses, sizes, Keyframes(*keyframes))


def _padded(part: bytes) -> bytes:
    return part + bytes(-len(part) % _ALIGNMENT)
