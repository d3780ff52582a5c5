"""Our weight file: fp32 safetensors under the original names, with the architecture in its metadata."""

import json
import math
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from safetensors import SafetensorError, safe_open
from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.system.files import replacing

FORMAT_VERSION = 3


def describe(architecture: Architecture) -> dict[str, str]:
    """The metadata that makes a safetensors file one of ours."""
    return {
        "format": "pt",
        "format_version": str(FORMAT_VERSION),
        "architecture": json.dumps(architecture.stored()),
    }


def write_tensors(
    path: Path, shapes: Mapping[str, Sequence[int]], tensors: Iterable[Tensor], metadata: Mapping[str, str]
) -> int:
    """Write fp32 `tensors`, in the order of `shapes`, atomically. Returns the file's CRC-32."""
    with replacing(path) as file:
        return stream_tensors(file, shapes, tensors, metadata)


def stream_tensors(
    file: BinaryIO, shapes: Mapping[str, Sequence[int]], tensors: Iterable[Tensor], metadata: Mapping[str, str]
) -> int:
    """The safetensors library wants all tensors in memory at once; this holds one at a time."""
    entries: dict[str, object] = {"__metadata__": dict(metadata)}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        entries[name] = {"dtype": "F32", "shape": list(shape), "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    header = struct.pack("<Q", len(header)) + header
    file.write(header)
    checksum = zlib.crc32(header)
    for _, tensor in zip(shapes, tensors, strict=True):
        data = tensor.detach().float().cpu().contiguous().numpy().data
        file.write(data)
        checksum = zlib.crc32(data, checksum)
    return checksum


@contextmanager
def utf8_name(path: Path) -> Iterator[str]:
    """A name for the file that safetensors and torch accept. They refuse a path that is not UTF-8."""
    if str(path).isprintable():
        yield str(path)
        return
    with path.open("rb") as file:
        yield f"/dev/fd/{file.fileno()}"


def read_tensor(path: Path, name: str) -> Tensor:
    # The file is opened anew each time, because the pages of a file that stays mapped count as this process's memory.
    with utf8_name(path) as file_name, safe_open(file_name, "pt") as file:
        return file.get_tensor(name).float()


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with utf8_name(path) as file_name, safe_open(file_name, "pt") as file:
            return file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is not a whole safetensors file ({error}). Copy it again.") from None


def architecture_in(extras: Mapping[str, Any], path: Path) -> Architecture | None:
    """The model that one of our files describes beside its tensors. None for any other file."""
    try:
        if isinstance(extras.get("dsvideo"), dict):  # This is an export for the original VideoMAE.
            fields, version = extras["dsvideo"], extras["dsvideo"].get("format_version", 1)
        elif "architecture" in extras and "format_version" in extras:
            fields, version = dict(json.loads(extras["architecture"])), int(extras["format_version"])
        else:
            return None
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"The architecture in {path} is damaged ({error}). Copy the file again.") from None
    check_version(version, path)
    try:
        return Architecture.from_stored(fields)
    except UserError as error:
        raise UserError(f"The architecture in {path} is damaged. {error} Copy the file again.") from None


def check_version(version: object, path: Path) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a newer dsvideo. Upgrade dsvideo.")
