"""The JSON files of a run. Each has a format version, a checksum of itself, and one of each file that it describes."""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dsvideo.errors import UserError
from dsvideo.system.files import write_text
from dsvideo.weights.files.checksum import crc32

Record = dict[str, Any]

FORMAT_VERSION = 2  # In version 1, a checkpoint held the frozen weights too.


class Damaged(Exception):
    """A file of a run is not what was written. The message names the file and says how."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} is damaged: {problem}.")


def write(path: Path, content: Mapping[str, Any]) -> None:
    record = {"format_version": FORMAT_VERSION, **content}
    write_text(path, json.dumps(record | {"checksum": _checksum(record)}, indent=1))


def read(path: Path, check_unsealed: Callable[[Record], None] | None = None) -> Record:
    """Raises `Damaged`, or `UserError` if it is out of reach or too new.

    The first release wrote no checksum. Such a record is damaged unless `check_unsealed` is given and accepts it.
    """
    record = _parse(path)
    version = record.get("format_version")
    if not isinstance(version, int) or version < 1:
        raise Damaged(path, "it has no format version")
    checksum = record.pop("checksum", None)
    if checksum is None and check_unsealed:
        check_unsealed(record)
    elif checksum != _checksum(record) and not _is_newer(record, checksum):
        raise Damaged(path, "its checksum differs")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a newer dsvideo. Upgrade dsvideo.")
    return record


def describe_file(path: Path, checksum: int | None = None) -> dict[str, int]:
    """What a record keeps of a file. A large one's CRC-32 is computed as it is written."""
    return {"bytes": path.stat().st_size, "crc32": crc32(path) if checksum is None else checksum}


def check_file(path: Path, expected: Mapping[str, int]) -> None:
    """Raises `Damaged` unless the file is the one that `describe_file` described."""
    try:
        size = path.stat().st_size
        if size != expected["bytes"]:
            raise Damaged(path, f"it has {size:,} bytes instead of {expected['bytes']:,}")
        if crc32(path) != expected["crc32"]:
            raise Damaged(path, "its checksum differs")
    except OSError as error:
        raise _unreadable(path, error) from None


def _parse(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise _unreadable(path, error) from None
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise Damaged(path, "it is not a JSON object")
    return record


def _checksum(record: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


def _is_newer(record: Record, checksum: Any) -> bool:
    """A later format may compute its checksum in another way. But the version may also be the damaged part."""
    if record["format_version"] <= FORMAT_VERSION:
        return False
    known_versions = range(1, FORMAT_VERSION + 1)
    return all(_checksum(record | {"format_version": version}) != checksum for version in known_versions)


def _unreadable(path: Path, error: OSError) -> Exception:
    """A file that is gone is damage. One that is out of reach may be whole, so nothing must fall back from it."""
    if isinstance(error, FileNotFoundError):
        return Damaged(path, "it is missing")
    return UserError(f"Cannot read {path}: {error.strerror}. Check the disk and the permissions.")
