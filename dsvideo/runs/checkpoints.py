"""Checkpoints: folders of whole fp32 tensors that open on any layout, and that appear atomically.

DeepSpeed's own checkpoints are not used, because they do not move between ZeRO stages.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.runs import records
from dsvideo.runs.records import Damaged, Record
from dsvideo.runs.unsealed import check_unsealed
from dsvideo.system import run_files as names
from dsvideo.system.files import replacing, writing
from dsvideo.weights.files.native import read_tensor, write_tensors
from dsvideo.weights.files.stored import open_safetensors

# A checkpoint has a file for each kind of tensor: the weights that train, and Adam's two moments.
PARAMETERS = "model"
MOMENTS = ("exp_avg", "exp_avg_sq")
_KINDS = (PARAMETERS, *MOMENTS)


class State(Protocol):
    """The engine's tensors, which are spread over the ranks."""

    shapes: dict[str, tuple[int, ...]]  # of the parameters that train

    def tensors(self, kind: str) -> Iterator[Tensor]: ...
    def load(self, kind: str, read: Callable[[str], Tensor]) -> None: ...
    def scalars(self) -> dict[str, Any]: ...
    def load_scalars(self, scalars: Mapping[str, Any]) -> None: ...


class Ranks(Protocol):
    rank: int

    def together(self) -> AbstractContextManager[None]: ...


def save(folder: Path, state: State, record: Mapping[str, Any], metadata: Mapping[str, str], world: Ranks) -> Path:
    """Every rank calls this. `record` holds the `step` and whatever else must be known to continue."""
    final = folder / names.checkpoint(record["step"])
    unfinished = _unfinished(final)
    try:
        with world.together():
            if world.rank == 0:
                _make_empty(unfinished)
        files = {}
        for kind in _KINDS:
            header = metadata if kind == PARAMETERS else {}
            files[_file(kind)] = write_state(state, kind, unfinished / _file(kind), header, world)
        with world.together(), writing(final):
            if world.rank == 0:
                records.write(unfinished / names.RECORD, {**record, **state.scalars(), "files": files})
                _put_in_place(unfinished, final)
    finally:
        if world.rank == 0:
            shutil.rmtree(unfinished, ignore_errors=True)
    return final


def write_state(state: State, kind: str, path: Path, metadata: Mapping[str, str], world: Ranks) -> dict[str, int]:
    """Gather one kind of tensor into a file on rank 0. There it returns what a record keeps of the file."""
    tensors = state.tensors(kind)
    description = {}
    with world.together(), _draining(tensors), writing(path.parent):
        if world.rank == 0:
            description = records.describe_file(path, write_tensors(path, state.shapes, tensors, metadata))
    return description


def restore_optimiser(path: Path, state: State, record: Mapping[str, Any]) -> None:
    for kind in MOMENTS:
        state.load(kind, partial(read_tensor, path / _file(kind)))
    state.load_scalars(record)


def weights_reader(path: Path) -> Callable[[str], Tensor]:
    """Gives a checkpoint's weights by name, the frozen ones too. It opens nothing until it is called."""
    own = cache(partial(stored_shapes, path / names.WEIGHTS))
    return lambda name: read_tensor(path / names.WEIGHTS if name in own() else path.with_name(names.FROZEN), name)


def listed(folder: Path) -> list[Path]:
    """The checkpoints in a folder, newest first."""
    steps = {path: names.step_of(path.name) for path in folder.glob(f"{names.CHECKPOINT_PREFIX}*")}
    numbered = [(step, path) for path, step in steps.items() if step is not None]
    return [path for _, path in sorted(numbered, reverse=True)]


def newest(folder: Path, warn: Callable[[str], None]) -> tuple[Path, Record] | None:
    """The newest checkpoint that is whole, and its record. None if the folder has no checkpoint at all."""
    problems = []
    for path in listed(folder):
        try:
            record = verify(path)
        except Damaged as error:
            problems.append(error)
            continue
        for problem in problems:
            warn(f"{problem} Falling back to {path.name}.")
        return path, record
    if problems:
        raise UserError(f"{problems[0]} No whole checkpoint is left. Restore one, or give a new --output_dir.")
    return None


def newest_record(folder: Path) -> Record | None:
    """The newest record that can be read, without the time that it takes to check the tensors."""
    for path in listed(folder):
        with suppress(Damaged):
            return records.read(path / names.RECORD, lambda _: None)
    return None


def verify(path: Path) -> Record:
    """The record of a checkpoint whose every file is as it was written. Raises `Damaged` otherwise."""
    record = records.read(path / names.RECORD, partial(check_unsealed, path))
    for kind in _KINDS:
        records.check_file(path / _file(kind), record["files"][_file(kind)])
    if record.get("frozen"):
        records.check_file(path.with_name(names.FROZEN), record["frozen"])
    return record


def stored_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """The shapes of the tensors in a file that has been verified."""
    return {name: tensor.shape for name, tensor in open_safetensors(file).items()}


def trained_shapes(checkpoint: Path) -> dict[str, tuple[int, ...]]:
    return stored_shapes(checkpoint / _file(MOMENTS[0]))


def adopt(source: Path, step: int, folder: Path) -> Path:
    """Give `folder` the checkpoint of another run, so that it can be continued without that run."""
    final = folder / names.checkpoint(step)
    unfinished = _unfinished(final)
    try:
        _make_empty(unfinished)
        if source.with_name(names.FROZEN).exists():
            link_or_copy(source.with_name(names.FROZEN), folder / names.FROZEN)
        for name in (names.RECORD, *map(_file, _KINDS)):
            link_or_copy(source / name, unfinished / name)
        _put_in_place(unfinished, final)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return final


def set_aside(folder: Path, after: int) -> None:
    """Rename the checkpoints beyond a step, which are damaged, so that their numbers are free again."""
    for path in listed(folder):
        if (names.step_of(path.name) or 0) > after:
            target = path.with_name(f"{path.name}.damaged")
            shutil.rmtree(target, ignore_errors=True)
            path.rename(target)


def prune(folder: Path, keep: int) -> None:
    """Delete all but the newest few, and whatever a killed run left half done."""
    for path in folder.glob(f".{names.CHECKPOINT_PREFIX}*"):
        shutil.rmtree(path, ignore_errors=True)
    for path in listed(folder)[keep:]:
        hidden = path.rename(folder / f".{path.name}.old")  # A half-deleted folder must not pass for a checkpoint.
        shutil.rmtree(hidden, ignore_errors=True)


@contextmanager
def _draining(tensors: Iterator[Tensor]) -> Iterator[None]:
    """Every rank must take part in gathering every tensor, whatever happens to the file."""
    try:
        yield
    finally:
        for _ in tensors:
            pass


def _file(kind: str) -> str:
    return f"{kind}.safetensors"


def _unfinished(final: Path) -> Path:
    return final.with_name(f".{final.name}.partial")


def _make_empty(folder: Path) -> None:
    with writing(folder.parent):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)


def _put_in_place(unfinished: Path, final: Path) -> None:
    _sync(unfinished)
    unfinished.rename(final)
    _sync(final.parent)


def link_or_copy(source: Path, target: Path) -> None:
    link = _unfinished(target)
    link.unlink(missing_ok=True)
    try:
        link.hardlink_to(source.resolve())
        link.replace(target)
    except OSError:  # The file system has no hard links, or the two are on different ones.
        with source.open("rb") as original, replacing(target) as copy:
            shutil.copyfileobj(original, copy)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
