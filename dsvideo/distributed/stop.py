"""Requests to stop: signals, a launcher that has died, the time limit, and errors on one rank."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dsvideo.distributed.launchers import Launcher
from dsvideo.distributed.signals import handling
from dsvideo.distributed.world import World


class Stop:
    """Any rank may ask for a stop. None acts on the request before all have agreed."""

    def __init__(self, world: World, launcher: Launcher) -> None:
        self._world, self._launcher = world, launcher
        self.deadline = float("inf")  # on the monotonic clock
        self._handlers = ExitStack()
        self._reason: str | None = None
        self._error: str | None = None
        self.reason: str | None = None  # once agreed
        self.error: str | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Remember SIGUSR1, a scheduler's warning, until the run can save."""
        with self._handlers:
            self._handlers.enter_context(handling([signal.SIGUSR1], self._ask))
            yield

    def save_before_ending(self) -> None:
        """From now on there is something to lose, so the signals that would end the process are requests too."""
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        numbers = [signal.SIGTERM, signal.SIGINT] if under_nohup else [signal.SIGTERM, signal.SIGINT, signal.SIGHUP]
        self._handlers.enter_context(handling(numbers, self._ask))

    def _ask(self, number: int, _: object) -> None:
        self._reason = self._reason or signal.Signals(number).name

    def fail(self, error: str) -> None:
        """Stop, save, and then end with this error."""
        self._reason, self._error = "an error", error

    def asked(self) -> bool:
        """Whether this rank has a reason to stop."""
        if not self._reason and time.monotonic() > self.deadline:
            self._reason = "the time limit"
        if not self._reason and self._launcher.gone():
            self._reason = "the launcher is gone"
        return bool(self._reason)

    def agreed(self) -> bool:
        """Whether any rank has asked. Every rank must call this, and all get the same answer."""
        if not self.reason and self._world.largest([self.asked()])[0]:
            asked = self._world.gather([self._reason, self._error])
            self.reason = next(reason for reason, _ in asked if reason)
            self.error = next((error for _, error in asked if error), None)
        return bool(self.reason)
