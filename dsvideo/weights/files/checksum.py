"""Holding a run's weights against the checksum that its checkpoint recorded.

The names and keys here are those of the run folder (`dsvideo.runs`), which lies above this package.
"""

import json
import zlib
from itertools import chain
from pathlib import Path

from dsvideo.errors import UserError

# For each file of weights, the records that may describe it. A run's model.safetensors is a link to, or a copy of,
# one checkpoint's.
_RECORDS = {
    "model.safetensors": ("state.json", "checkpoints/step-*/state.json"),
    "best.safetensors": ("best.json",),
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


def crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum
