"""One recording's windows, turned into events and subtitles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from dsvideo.scores import Scoring
from dsvideo.settings.units import show_number

_ADJOINING = 0.002  # Seconds. Timestamps are often rounded to milliseconds.
# Players take these characters for markup, and SubRip cannot escape them, so they become others that common fonts have.
_NO_MARKUP = str.maketrans("<>{}\\", "‹›()/")  # noqa: RUF001


class Event(NamedTuple):
    start: float
    end: float
    label: str
    probability: float  # The mean over the event's windows.


@dataclass(frozen=True)
class Timeline:
    """The windows of one recording, in the order of time."""

    problem: Scoring
    classes: Sequence[str]
    starts: np.ndarray
    ends: np.ndarray
    outputs: np.ndarray  # (windows, classes). It may be mapped from a file.
    present: np.ndarray  # Likewise, as booleans.

    def events(self) -> list[Event]:
        """Each longest run of adjoining windows in which a class is present."""
        events = []
        first_windows: dict[int, int] = {}  # Of the events that have not ended yet, by class.

        def end(numbers: Sequence[int], window: int) -> None:
            for number in numbers:
                first = first_windows.pop(number)
                probability = round(float(self.outputs[first:window, number].mean()), 6)
                start, stop = seconds(self.starts[first]), seconds(self.ends[window - 1])
                events.append(Event(start, stop, self.classes[number], probability))

        for window, (present, after_gap) in enumerate(self._windows()):
            end([number for number in first_windows if after_gap or number not in present], window)
            for number in present:
                first_windows.setdefault(number, window)
        end(list(first_windows), len(self.outputs))
        return sorted(events)

    def totals(self) -> list[dict[str, Any]]:
        """For each class, also one that never happens."""
        events, length, rows = self.events(), (self.ends - self.starts).sum(), []
        for label in self.classes:
            bouts = [event for event in events if event.label == label]
            total = seconds(sum(bout.end - bout.start for bout in bouts))
            share, onset = round(float(total / length), 6), bouts[0].start if bouts else None
            rows.append({"label": label, "seconds": total, "share": share, "bouts": len(bouts), "first_onset": onset})
        return rows

    def subtitles(self) -> Iterator[str]:
        """SubRip cues. They do not overlap, because many players show only one at a time."""
        for number, (first, last, lines) in enumerate(self._cues(), 1):
            text = "\n".join(" ".join(line.translate(_NO_MARKUP).split()) for line in lines)
            yield f"{number}\n{_clock(self.starts[first])} --> {_clock(self.ends[last])}\n{text}\n\n"

    def _cues(self) -> Iterator[tuple[int, int, list[str]]]:
        """The first and the last window of each cue, and its lines."""
        if not self.problem.gives_probabilities:
            for window, values in enumerate(self.outputs):
                yield (
                    window,
                    window,
                    [f"{name}: {show_number(value)}" for name, value in zip(self.classes, values, strict=True)],
                )
            return
        first = 0
        for (present, _), windows in groupby(self._with_gap_counts()):
            stop = first + sum(1 for _ in windows)
            if present:
                means = {self.classes[number]: self.outputs[first:stop, number].mean() for number in present}
                yield first, stop - 1, [f"{name}: {mean:.0%}" for name, mean in means.items()]
            first = stop

    def _with_gap_counts(self) -> Iterator[tuple[list[int], int]]:
        gaps = 0
        for present, after_gap in self._windows():
            gaps += after_gap
            yield present, gaps

    def _windows(self) -> Iterator[tuple[list[int], bool]]:
        """For each window, the classes that are present, and whether it does not adjoin the one before."""
        after_gap = np.append(False, np.abs(self.starts[1:] - self.ends[:-1]) > _ADJOINING)
        for present, is_after_gap in zip(self.present, after_gap.tolist(), strict=True):
            yield np.flatnonzero(present).tolist(), is_after_gap


def seconds(time: float) -> float:
    return round(float(time), 3)


def _clock(time: float) -> str:
    minutes, milliseconds = divmod(round(1000 * time), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
