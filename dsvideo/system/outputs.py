"""A command's output files. Nothing is lost: neither somebody else's file, nor our old one before the new is whole.

A command claims its outputs before it starts to work:

    with claiming("predict", [table, picture], inputs=[source]) as outputs:
        ...  # the long work
        with outputs.open(table) as file:
            file.write(...)
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dsvideo.errors import UserError
from dsvideo.system import manifest
from dsvideo.system.files import locking, making_folder, partial_name, writing


class Outputs:
    """The files of one `claiming` block. None of them changes until the block ends without an error."""

    def __init__(self, paths: Iterable[Path], flag: str) -> None:
        self._partials = {path: partial_name(path) for path in paths}
        self._flag = flag
        self._written: dict[Path, Path] = {}

    @contextmanager
    def staging(self, path: Path) -> Iterator[Path]:
        """The name under which to write `path`, for a library that opens the file itself."""
        partial = self._partials[path]
        with writing(path, self._flag):
            partial.unlink(missing_ok=True)
            yield partial
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        self._written[path] = partial

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        with self.staging(path) as partial, partial.open("wb") as file:
            yield file

    def write_text(self, path: Path, text: str) -> None:
        with self.open(path) as file:
            file.write(text.encode(errors="backslashreplace"))

    def _commit(self, command: str) -> None:
        """A claimed file that was not written is deleted, since it would pass for a part of the new ones."""
        for folder in dict.fromkeys(path.parent for path in self._written):
            with writing(folder, self._flag):
                new = {path.name: partial for path, partial in self._written.items() if path.parent == folder}
                manifest.add(folder, command, new)
        for path in self._partials:
            with writing(path, self._flag):
                if path in self._written:
                    self._written[path].replace(path)
                else:
                    path.unlink(missing_ok=True)

    def _delete_partials(self) -> None:
        for partial in self._partials.values():
            with suppress(OSError):
                partial.unlink()


@contextmanager
def claiming(
    command: str, paths: Sequence[Path], *, inputs: Iterable[str | Path] = (), flag: str = "--output_dir"
) -> Iterator[Outputs]:
    """Reserve `paths` for a command, and put the new files in place together when the block ends.

    A path is refused at once if it is one of `inputs`, if it holds anything but what `command` left there, if it
    cannot be written, or if another command has claimed it. Errors tell the user to change `flag`.
    """
    _refuse_inputs(paths, inputs, flag)
    _refuse_foreign(command, paths, flag)
    with ExitStack() as stack:
        # A lock holds a file open, and there may be thousands of outputs, so the first in each folder stands for all.
        for folder, path in {path.parent: path for path in reversed(paths)}.items():
            stack.enter_context(making_folder(folder, flag))
            stack.enter_context(locking(path, flag))
        outputs = Outputs(paths, flag)
        stack.callback(outputs._delete_partials)
        yield outputs
        _refuse_foreign(command, paths, flag)  # The user may have saved a file there during the work.
        outputs._commit(command)


def _refuse_foreign(command: str, paths: Sequence[Path], flag: str) -> None:
    written = {folder: manifest.read(folder, command) for folder in {path.parent for path in paths}}
    for path in filter(os.path.lexists, paths):
        digests = written[path.parent].get(path.name)
        if digests is None:
            raise UserError(f"{path} exists and was not written by this command. Move it, or give another {flag}.")
        with writing(path, flag):
            if not path.is_file() or manifest.digest(path) not in digests:
                raise UserError(f"{path} has been edited since dsvideo wrote it. Move it, or give another {flag}.")


def _refuse_inputs(paths: Iterable[Path], inputs: Iterable[str | Path], flag: str) -> None:
    existing = {_identity(path): path for path in paths}
    existing.pop(None, None)
    if not existing:
        return
    for source in inputs:
        path = existing.get(_identity(source))
        if path is not None:
            raise UserError(f"{path} is an input of this command. Give another {flag}.")


def _identity(path: str | Path) -> tuple[int, int] | None:
    """What two names of one file have in common, or None if there is no such file."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
