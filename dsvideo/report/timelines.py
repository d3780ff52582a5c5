"""What the page draws of a timeline: each recording's annotation above its prediction, and the totals."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from pydantic import BaseModel, Field, FiniteFloat

from dsvideo.report.colours import colour

Ranges = list[tuple[FiniteFloat, FiniteFloat]]
_COLUMNS = 1000  # A drawing's size does not grow with its recording.


class ScoredRecording(BaseModel):
    path: str
    frame_accuracy: FiniteFloat
    f1_at_50: FiniteFloat | None = None
    scored: Ranges = Field(min_length=1)
    annotated: dict[str, Ranges]
    predicted: dict[str, Ranges]

    @property
    def seconds(self) -> float:
        return max(self.scored[-1][1], 0.001)

    def lanes(self, classes: Sequence[str]) -> list[list[str]]:
        """The classes of each lane. They share one, unless some overlap."""
        shown = [name for name in classes if name in self.annotated or name in self.predicted]
        overlap = any(_overlap(side) for side in (self.annotated, self.predicted))
        return [[name] for name in shown] if overlap else [shown]

    def outline(self, ranges: Ranges, lane: int) -> str:
        """An SVG path in a box that is `_COLUMNS` wide, with lanes of height 1. Even the shortest bout shows."""
        columns: list[list[int]] = []
        for start, end in ranges:
            first, stop = math.floor(_COLUMNS * start / self.seconds), math.ceil(_COLUMNS * end / self.seconds)
            if columns and first < columns[-1][1]:
                columns[-1][1] = stop
            else:
                columns.append([first, stop])
        return "".join(f"M{first} {lane}H{stop}v1H{first}z" for first, stop in columns)


def colours(classes: Sequence[str]) -> dict[str, str]:
    return {name: colour(number) for number, name in enumerate(classes)}


def totals(recordings: Sequence[ScoredRecording], name: str) -> tuple[float, list[tuple[float, float, str]]]:
    """A round number of seconds that no total exceeds, and each recording's true and predicted total."""
    points = [(_total(one.annotated, name), _total(one.predicted, name), one.path) for one in recordings]
    largest = max(1.0, *(max(true, predicted) for true, predicted, _ in points))
    unit = 10 ** math.floor(math.log10(largest))
    return math.ceil(largest / unit) * unit, points


def _total(bouts: Mapping[str, Ranges], name: str) -> float:
    return sum(end - start for start, end in bouts.get(name, []))


def _overlap(bouts: Mapping[str, Ranges]) -> bool:
    ranges = sorted(bout for ranges in bouts.values() for bout in ranges)
    return any(later[0] < earlier[1] for earlier, later in pairwise(ranges))
