"""Holding a run's weights against the checksums that it recorded."""

import json
import sys
import zlib
from itertools import chain
from pathlib import Path

from dsvideo.errors import UserError
from dsvideo.system import run_files as names

# For each file of weights, the records that may describe it. A run's model.safetensors may be one checkpoint's.
_RECORDS = {
    names.WEIGHTS: (
        names.RECORD,
        names.WEIGHTS_RECORD,
        f"{names.CHECKPOINTS}/{names.CHECKPOINT_PREFIX}*/{names.RECORD}",
    ),
    names.BEST: (names.BEST_RECORD,),
}


def verify(path: Path) -> None:
    """Raises if `path` is the weights of a checkpoint or of a run, and has changed since it was written."""
    try:
        records = _records_for(path)
        if records and crc32(path) not in records.values():
            raise UserError(
                f"{path} is damaged: its checksum is not the one in {max(records)}. Give another checkpoint, or "
                "copy it again. If you changed the file on purpose, give it another name."
            )
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def frozen_part(path: Path, checksum: str) -> Path:
    """The file that completes weights which hold only what was trained."""
    frozen = names.folder_of(path) / names.CHECKPOINTS / names.FROZEN
    if not frozen.is_file() or str(crc32(frozen)) != checksum:
        raise UserError(
            f"{path} holds only the trained part of a model, and {frozen} with the rest is missing or damaged. "
            f"Give the run's {names.WEIGHTS}, which is whole."
        )
    return frozen


def _records_for(path: Path) -> dict[Path, int]:
    """The checksums that `path` may have."""
    records = {}
    for record in chain.from_iterable(map(path.parent.glob, _RECORDS.get(path.name, ()))):
        try:
            entry = json.loads(record.read_bytes())["files"][path.name]
            if entry["bytes"] == path.stat().st_size:
                records[record] = entry["crc32"]
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            continue  # The weights are usable without it. Resuming reports a damaged record.
    return records


def crc32(path: Path, length: int = sys.maxsize) -> int:
    """Of a file, or of its first `length` bytes."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(min(2**22, length - file.tell())):
            checksum = zlib.crc32(block, checksum)
    return checksum
