"""Ending a command at once, on Ctrl-C, SIGTERM or the death of its launcher. A training loop saves first instead."""

import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_ENDING = (signal.SIGINT, signal.SIGTERM)
_TIDYING_SECONDS = 3.0
_POLL_SECONDS = 0.5

Handler = Callable[[int, object], None]


@contextmanager
def handling(numbers: Iterable[int], handler: Handler) -> Iterator[None]:
    """Python lets only the main thread set handlers, so in any other this does nothing."""
    before = {number: signal.signal(number, handler) for number in numbers if _in_main_thread()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def ending_at_once() -> Iterator[None]:
    """A signal ends the block with `SystemExit`, so that it tidies up. If that is slow, a thread ends the process.

    Python runs no handler while the main thread is inside a library, waiting for another rank for example.
    """
    if not _in_main_thread():
        yield
        return
    ending = threading.Event()

    def end(number: int, _: object) -> None:
        if not ending.is_set():  # A launcher's SIGTERM follows Ctrl-C, and must not cut the tidying short.
            ending.set()
            raise SystemExit(128 + number)

    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    before = signal.set_wakeup_fd(writer)
    threading.Thread(target=_watch, args=(reader, end, _launcher_check()), daemon=True).start()
    try:
        with handling([number for number in _ENDING if signal.getsignal(number) != signal.SIG_IGN], end):
            yield
    finally:
        signal.set_wakeup_fd(before)
        os.close(writer)


def _watch(reader: int, end: Handler, launcher_is_gone: Callable[[], bool]) -> None:
    """`reader` gives the number of each signal as it arrives. Only those that `end` handles count."""
    orphaned = False
    with open(reader, "rb", buffering=0) as signals:
        while True:
            if select.select([signals], [], [], _POLL_SECONDS)[0]:
                arrived = signals.read(1)
                if not arrived:
                    return
                if signal.getsignal(arrived[0]) is end:
                    time.sleep(_TIDYING_SECONDS)
                    os._exit(128 + arrived[0])
            elif not orphaned and launcher_is_gone():
                orphaned = True
                if signal.getsignal(signal.SIGTERM) is end:  # A training loop notices by itself.
                    os.kill(os.getpid(), signal.SIGTERM)


def _launcher_check() -> Callable[[], bool]:
    if "RANK" not in os.environ:
        return lambda: False
    from dsvideo.distributed.launchers import Launcher  # It needs psutil, which `dsvideo doctor` may find broken.

    return Launcher().gone


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
