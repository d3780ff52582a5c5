"""The run folder: who may write to it, and where a run that is already there continues from."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from dsvideo.errors import UserError
from dsvideo.runs import checkpoints
from dsvideo.runs.config import DamagedConfig, read_config
from dsvideo.runs.published import Shapes, publish
from dsvideo.runs.records import Damaged, Record
from dsvideo.settings.units import show_bytes
from dsvideo.system import run_files as names
from dsvideo.system.files import locking, making_folder, writing

# Any of these shows that a run was here, ours or the original's.
_TRACES = (
    names.CONFIG,
    names.WEIGHTS,
    names.BEST,
    names.BEST_RECORD,
    names.METRICS,
    names.LOG,
    f"{names.CHECKPOINTS}/{names.CHECKPOINT_PREFIX}*",
    "checkpoint-*",
)


class Messages(Protocol):
    def note(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...


@contextmanager
def claim(folder: Path, console: Messages) -> Iterator[None]:
    """Make the folder, see that it can be written, and keep other runs out of it until the block ends."""
    with making_folder(folder):
        with writing(folder):
            for place in filter(Path.exists, (folder, folder / names.CHECKPOINTS)):
                tempfile.TemporaryFile(dir=place).close()
        with locking(folder / names.CHECKPOINTS) as locked:
            if locked is False:
                console.warn(f"The file system of {folder} has no locks. Do not start a second run in it.")
            yield


def holds_a_run(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _TRACES)


def stored_identity(folder: Path) -> dict[str, Any] | None:
    """What the run in a folder trains. None if its config.yaml is missing, damaged or another program's."""
    try:
        config = read_config(folder)
    except DamagedConfig:
        return None
    return config.resolved.identity if config and "architecture" in config.resolved.identity else None


def find_start(folder: Path, resume: str | None, console: Messages) -> Record | None:
    """The record of the checkpoint to continue from, with its `path`. None for a new run."""
    start = checkpoints.newest(folder / names.CHECKPOINTS, console.warn)
    if start and resume and not _is_one_of(resume, folder, start[0]):
        # This is no error, because a job that is queued again repeats its first command.
        console.warn(
            f"--resume {resume} is not used, because {folder} has a checkpoint of its own, {start[0].name}. "
            "To start from --resume instead, give a new --output_dir."
        )
    if not start:
        _refuse_earlier_run(folder)
    if not start and resume:
        start = _open_resumed(resume, console)
    if not start:
        return None
    path, record = start
    return record | {"path": str(path)}


def settle_checkpoints(folder: Path, start: Record | None, shapes: Shapes) -> None:
    """Make the checkpoint that a run starts from the folder's newest one, and its weights the folder's weights."""
    own_checkpoints = folder / names.CHECKPOINTS
    own_checkpoints.mkdir(exist_ok=True)
    if not start:
        return
    path = Path(start["path"])
    if checkpoints.listed(own_checkpoints):
        checkpoints.set_aside(own_checkpoints, after=start["step"])
    else:
        for name in (names.METRICS, names.LOG):  # An earlier start may have logged updates that it never saved.
            (folder / name).unlink(missing_ok=True)
        path = checkpoints.adopt(path, start["step"], own_checkpoints)
    publish(path, shapes)


def check_space(folder: Path, checkpoint_bytes: int, other_bytes: int, keep: int, console: Messages) -> None:
    """`other_bytes` are those of the frozen and the published weights."""
    free = shutil.disk_usage(folder).free
    # An old checkpoint is deleted only once the new one is whole.
    to_come = keep + 1 - len(checkpoints.listed(folder / names.CHECKPOINTS))
    sizes = f"{folder} has {show_bytes(free)} free, and a save takes {show_bytes(checkpoint_bytes + other_bytes)}."
    if free < checkpoint_bytes + other_bytes:
        raise UserError(f"{sizes} Free some space, or give another --output_dir.")
    if free < to_come * checkpoint_bytes + other_bytes:
        console.warn(f"{sizes} The disk will fill up unless you lower --keep_checkpoints.")


def _is_one_of(typed: str, *paths: Path) -> bool:
    return os.path.realpath(Path(typed).expanduser()) in map(os.path.realpath, paths)


def _refuse_earlier_run(folder: Path) -> None:
    """Only a run of ours that was stopped before its first save may be started anew."""
    if holds_a_run(folder) and (not stored_identity(folder) or (folder / names.WEIGHTS).exists()):
        raise UserError(
            f"{folder} holds an earlier run with no checkpoint to continue from, and it is never overwritten. "
            "Give another --output_dir."
        )


def _open_resumed(resume: str, console: Messages) -> tuple[Path, Record]:
    source = Path(resume).expanduser()
    if os.path.lexists(source / names.RECORD):
        try:
            return source, checkpoints.verify(source)
        except Damaged as error:
            raise UserError(f"{error} Give --resume an earlier checkpoint, or the run folder.") from None
    start = checkpoints.newest(source / names.CHECKPOINTS, console.warn)
    if not start:
        raise UserError(f"--resume {resume} is no dsvideo run or checkpoint. To start from weights, use --finetune.")
    return start
