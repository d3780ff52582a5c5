"""The hidden file in an output folder that says what a command wrote there, so that it replaces nothing else."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from dsvideo.system.files import write_text


class _Manifest(BaseModel):
    format_version: Literal[1] = 1
    files: dict[str, list[str]] = {}  # The digests that each file may have, by its name.


def read(folder: Path, command: str) -> dict[str, list[str]]:
    """A manifest that is missing or damaged vouches for no file."""
    try:
        return _Manifest.model_validate(json.loads(_path(folder, command).read_bytes())).files
    except (OSError, ValueError, RecursionError, ValidationError):
        return {}


def add(folder: Path, command: str, staged: Mapping[str, Path]) -> None:
    """Call this before the staged files take their names. A kill in between then leaves every file vouched for."""
    files = {name: digests for name, digests in read(folder, command).items() if (folder / name).exists()}
    for name, partial in staged.items():
        earlier = digest(folder / name) if name in files else None
        if earlier != (new := digest(partial)):
            files[name] = [earlier, new] if earlier else [new]
    write_text(_path(folder, command), json.dumps(_Manifest(files=files).model_dump(), indent=1))


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _path(folder: Path, command: str) -> Path:
    return folder / f".dsvideo-{command}.json"
