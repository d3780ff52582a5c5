"""What a fold's last model answered for the videos that it held out."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from dsvideo.runs import records
from dsvideo.system import run_files as names
from dsvideo.system.files import replacing


def write(folder: Path, step: int, answers: Mapping[str, Tensor], facts: Mapping[str, object]) -> None:
    """The record vouches for the list of the videos too, since the answers name them by their rows."""
    content = save({key: value.contiguous() for key, value in answers.items()})
    with replacing(folder / names.ANSWERS) as file:
        file.write(content)
    files = {name: records.describe_file(folder / name) for name in (names.ANSWERS, names.HELD_OUT)}
    records.write(folder / names.ANSWERS_RECORD, {"step": step, "files": files, **facts})


def read(folder: Path) -> tuple[records.Record, dict[str, Tensor]]:
    """Raises `records.Damaged` unless the answers and the list are as they were written."""
    record = records.read(folder / names.ANSWERS_RECORD)
    for name in (names.ANSWERS, names.HELD_OUT):
        records.check_file(folder / name, record["files"][name])
    return record, load((folder / names.ANSWERS).read_bytes())


def step_of(folder: Path) -> int | None:
    """The update after which the answers were given, if there are whole ones."""
    try:
        return read(folder)[0]["step"]
    except records.Damaged:
        return None
