"""Writing a file whole or not at all, locking it, and saying why it could not be written."""

import errno
import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dsvideo.errors import UserError

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def locking(path: Path, flag: str = "--output_dir") -> Iterator[bool]:
    """Keep other commands from writing `path`. The kernel drops the lock when the process ends, however it ends.

    On a file system without locks, the work goes on unlocked and this yields False.
    """
    from filelock import FileLock, Timeout  # Imported here because most commands that import this module never lock.

    with writing(path, flag):
        has_locks = _has_locks(path.parent)
    if not has_locks:  # filelock would use a marker file here, which a killed job leaves in the way of its successor.
        yield False
        return
    lock_path = path.with_name(f".{path.name}.lock")
    lock = FileLock(lock_path, timeout=0)
    with writing(path, flag):
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another command is writing {path}. Wait for it, or give another {flag}.") from None
    try:
        yield True
    finally:
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


@contextmanager
def writing(path: Path, flag: str = "--output_dir") -> Iterator[None]:
    """Turn a failure to write `path` into one clear error, also when a library has wrapped it in its own."""
    try:
        yield
    except (UserError, BrokenPipeError):
        raise
    except Exception as error:
        cause = _os_error_behind(error)
        if cause is None:
            raise
        fix = f"Free some space, or give another {flag}." if cause.errno in _DISK_FULL else f"Give another {flag}."
        raise UserError(f"Cannot write {path}: {cause.strerror or cause}. {fix}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk. A failure is an `OSError`."""
    partial = partial_name(path)
    try:
        partial.unlink(missing_ok=True)  # A leftover may be a hard link to a file that must stay whole.
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _has_locks(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _os_error_behind(error: BaseException | None) -> OSError | None:
    while error is not None and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    return error


@contextmanager
def making_folder(folder: Path, flag: str = "--output_dir") -> Iterator[None]:
    """A command that fails leaves no empty folder behind."""
    with writing(folder, flag):
        missing = [parent for parent in (folder, *folder.parents) if not parent.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        for parent in missing:
            with suppress(OSError):
                parent.rmdir()
        raise
