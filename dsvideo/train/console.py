"""What rank 0 says while it trains."""

import math
import sys
import time
from collections.abc import Mapping
from typing import Any

from dsvideo.settings.units import show_seconds
from dsvideo.system.printing import discard_output

_TERMINAL_SECONDS, _FILE_SECONDS = 1, 30  # between two signs of life inside an update
_BAR_WIDTH = 30
_SOON_SECONDS = 300


class Console:
    def __init__(self, speaks: bool) -> None:
        self._speaks = speaks
        self._terminal = sys.stdout.isatty()
        self._redrawn = "" if self._terminal else "\n"
        self._last = self._began = time.monotonic()
        self._warned: set[str] = set()
        self._foretold_late: bool | None = None  # None until the end has been foretold

    def say(self, text: str, end: str = "\n") -> None:
        self._last = time.monotonic()
        if not self._speaks:
            return
        try:
            print(("\r\033[K" if self._terminal else "") + text, end=end, flush=True)
        except OSError:  # The terminal or the pipe is gone, but the run may still have to save.
            discard_output()

    def note(self, text: str) -> None:
        self.say(f"note: {text}")

    def warn(self, text: str, once: str | None = None) -> None:
        """At most one warning for each `once`, which defaults to the text."""
        key = once or text
        if key not in self._warned:
            self._warned.add(key)
            self.say(f"warning: {text}")

    def foretell(self, seconds: float, allowed: float) -> None:
        """When the run will end, unless that is soon. `allowed` is what --time_limit leaves.

        It is said once, and once more if the run then falls so far behind that it will pass its limit.
        """
        is_late = seconds > allowed
        if self._foretold_late in (True, is_late) or (seconds < _SOON_SECONDS and math.isinf(allowed)):
            return
        self._foretold_late = is_late
        moment = time.strftime("%a %d %b %H:%M", time.localtime(time.time() + seconds))
        text = f"At this pace, and without validation, the run ends in {show_seconds(seconds)}, on {moment}."
        if is_late:
            text += (
                f" That is past --time_limit, so it will save and stop in {show_seconds(max(0, allowed))}. Run it "
                "again to go on, or let `dsvideo plan --trial` with this --time_limit find the epochs that fit."
            )
        elif math.isfinite(allowed):
            text += " That is within --time_limit."
        self.say(text)

    def progress(self, what: str, done: int, total: int) -> None:
        """Redrawn in place on a terminal; a plain line now and then in a file."""
        if self._is_due():
            self.say(f"  {what}: micro-batch {done:,}/{total:,}", end=self._redrawn)

    def bar(self, what: str, done: int, total: int) -> None:
        """As `progress`, for long work whose steps take about equally long."""
        if done == 1:
            self._began = time.monotonic()
        elif self._is_due():
            left = show_seconds((time.monotonic() - self._began) * (total - done) / (done - 1))
            drawn = "#" * (_BAR_WIDTH * done // total)
            self.say(f"  {what}: [{drawn:<{_BAR_WIDTH}}] {done / total:.0%}, {left} left", end=self._redrawn)

    def _is_due(self) -> bool:
        return time.monotonic() - self._last > (_TERMINAL_SECONDS if self._terminal else _FILE_SECONDS)

    def update(self, row: Mapping[str, Any], last: int, seconds_left: float) -> None:
        if row["skipped"]:
            gradient = f"skipped: gradient not finite at loss scale {row['loss_scale']:g}"
        else:
            gradient = f"grad norm {row['grad_norm']:.3g}"
        parts = [
            f"update {row['step']:>{len(str(last))}}/{last}",
            f"epoch {row['epoch']}",
            f"loss {row['loss']:.4f}",
            gradient,
            f"lr {row['lr']:.2e}",
            f"{row['clips_per_s']:.1f} clips/s",
            f"data wait {row['data_wait']:.0%}",
            f"{show_seconds(seconds_left)} left",
        ]
        self.say("  ".join(parts))
