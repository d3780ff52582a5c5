"""A folder of files that can be made again, within a limit of size. Any number of processes may share it.

Nothing in it is precious. An entry that is missing or cannot be written costs only time, so no method raises.
"""

import hashlib
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_ABANDONED_SECONDS = 3600  # A partial file of this age belongs to a process that was killed.
_LOOKS = 20  # A process counts the folder again after writing this share of the limit, since others write too.


class DiskCache:
    def __init__(self, name: str, limit: int, reserve: int = 2**28) -> None:
        """It leaves `reserve` bytes of its disk free."""
        self.limit = limit
        self._name, self._reserve = name, reserve
        self._room = 0  # what may be written before the folder is counted again

    @property
    def folder(self) -> Path:
        base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111, as Path's may raise
        return Path(base, "dsvideo", self._name)

    def capacity(self) -> int:
        """The bytes that it can hold now. On a full disk, or one that cannot be written, that is less than `limit`."""
        try:
            return max(0, self._survey()[1])
        except OSError:
            return 0

    def find(self, key: str) -> Path | None:
        """An entry's file. Finding it counts as a use, and those that have gone unused for longest are evicted."""
        path = self._path(key)
        if not (self.limit and os.path.isfile(path)):  # noqa: PTH113, as Path's may raise
            return None
        with suppress(OSError):  # A shared cache may be read-only.
            os.utime(path)
        return path

    def read(self, key: str) -> memoryview | None:
        """What `write` stored, unless it is damaged."""
        with suppress(OSError):
            if path := self.find(key):
                data = memoryview(path.read_bytes())
                if data[-4:] == _checksum([key.encode(errors="surrogateescape"), data[:-4]]):
                    return data[:-4]
                path.unlink()
        return None

    def write(self, key: str, parts: Sequence[bytes | memoryview]) -> bool:
        """An entry appears whole or not at all, and ends in a checksum. Returns whether it was stored."""
        parts = [*parts, _checksum([key.encode(errors="surrogateescape"), *parts])]
        size = sum(map(len, parts))
        partial = self.folder / f"{uuid.uuid4().hex}.partial"
        try:
            if size > self._room and not self._make_room(size):
                return False
            self._room -= size
            self.folder.mkdir(parents=True, exist_ok=True)  # It may be deleted at any time.
            with partial.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path(key))
        except OSError:
            with suppress(OSError):
                partial.unlink()
            return False
        return True

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]

    def _make_room(self, size: int) -> bool:
        """Nothing is evicted while the entry fits. Then enough goes for many more, so that counting stays rare."""
        if size > self.limit:
            return False
        entries, limit = self._survey()
        if size > limit:
            return False
        free, portion = limit - sum(length for _, length, _ in entries), max(size, limit // _LOOKS)
        if free < size:
            for _, length, path in sorted(entries):
                path.unlink(missing_ok=True)
                if (free := free + length) >= portion:
                    break
        self._room = min(free, portion)
        return True

    def _survey(self) -> tuple[list[tuple[int, int, Path]], int]:
        """Each entry's last use, size and file, and how many bytes the limit and the disk allow in all."""
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = []
        for path in self.folder.iterdir():
            with suppress(OSError):  # Another process may have just evicted it.
                status = path.stat()
                if path.suffix != ".partial":
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        free = shutil.disk_usage(self.folder).free - self._reserve if os.access(self.folder, os.W_OK) else 0
        return entries, min(self.limit, sum(length for _, length, _ in entries) + free)


def _checksum(parts: Sequence[bytes | memoryview]) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum.to_bytes(4)
