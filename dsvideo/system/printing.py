"""The output streams: printing any text, and going on when nobody reads it."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def escaping_output() -> Iterator[None]:
    """Print what the terminal's encoding lacks as an escape, such as a file name that is not UTF-8.

    Use it as a `with` block or as a decorator. The streams get their own setting back afterwards.
    """
    streams = [stream for stream in (sys.stdout, sys.stderr) if isinstance(stream, io.TextIOWrapper)]
    settings = [stream.errors for stream in streams]
    for stream in streams:
        _set_errors(stream, "backslashreplace")
    try:
        yield
    finally:
        for stream, errors in zip(streams, settings, strict=True):
            _set_errors(stream, errors)


def discard_output() -> None:
    """Let later prints, and the flush at exit, succeed although nobody reads them."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _set_errors(stream: io.TextIOWrapper, errors: str | None) -> None:
    with suppress(OSError, ValueError):  # Changing the setting flushes, and the stream may be closed by now.
        stream.reconfigure(errors=errors)


def say(text: str) -> None:
    """Notes go to standard error, which leaves standard output to the results."""
    print(text, file=sys.stderr, flush=True)


def progress(items: Sequence[T], title: str) -> Iterable[T]:
    """`items`, with a progress bar if there is a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, title, console=console, transient=True) if console.is_terminal else items
