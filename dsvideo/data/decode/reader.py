"""What every way of reading a video has in common."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

NOMINAL_FPS = 30.0  # for sources that state no rate. No time that a user gives or gets rests on it.
LONG_FRAMES = 1000  # Beyond this many frames, finding a clip in a file can cost more than decoding it.


class DecodeError(Exception):
    """A way of reading failed. The message is the reason, in plain words."""


class Reader(Protocol):
    frames: int
    fps: float  # the rate that the file states, which is an average if the rate varies
    clocked: bool  # False if the file states no rate, so that `fps` and `times` are a guess
    times: np.ndarray  # when each frame is shown, in seconds on a player's clock

    def read(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """RGB frames, (H, W, 3). `indices` rise strictly."""

    def close(self) -> None: ...


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its kind. A buffer would read far more, and this is called for every clip."""
    with path.open("rb", buffering=0) as file:
        return file.read(1024)


def end_of(last_time: float, fps: float) -> float:
    """When a video ends whose last frame is shown at `last_time`."""
    end = last_time + 1 / fps
    on_the_grid = round(end * fps) / fps
    return on_the_grid if abs(end - on_the_grid) < 0.001 else end  # Matroska rounds its times to milliseconds.
