"""Which video stands at each position of a run, and the random numbers that go with it.

A position counts videos from the start of the run. Nothing here knows of ranks, workers or micro-batches,
so there is no state to save.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from functools import lru_cache
from typing import Protocol

import numpy as np


class Stream(IntEnum):
    """Stored runs depend on these numbers: add new ones at the end."""

    ORDER = auto()
    REPLACEMENT = auto()
    CLIP = auto()
    MASK = auto()
    MIX = auto()
    DROP = auto()
    HELD_OUT = auto()
    CLASS_ORDER = auto()
    WITHIN_CLASS = auto()
    VIEW = auto()


def random(seed: int, stream: Stream, position: int, turn: int = 0) -> np.random.Generator:
    return np.random.default_rng((seed, stream, position, turn))


class Order(Protocol):
    attempts: int  # how many videos are tried for one position before giving up

    def video(self, position: int, attempt: int = 0) -> int:
        """The row of the index. Later attempts name the replacements of an unreadable video."""

    def __len__(self) -> int:
        """How many different videos it draws."""


class Sampler:
    """Each epoch takes `per_epoch` videos of a new shuffle, or of several if there are too few."""

    attempts = 30

    def __init__(self, videos: int, per_epoch: int, seed: int) -> None:
        self._videos, self._per_epoch, self._seed = videos, per_epoch, seed
        self._shuffle = lru_cache(maxsize=2)(self._permutation)

    def video(self, position: int, attempt: int = 0) -> int:
        if attempt:
            return int(random(self._seed, Stream.REPLACEMENT, position, attempt).integers(self._videos))
        epoch, offset = divmod(position, self._per_epoch)
        lap, place = divmod(offset, self._videos)
        return int(self._shuffle(epoch, lap)[place])

    def __len__(self) -> int:
        return self._videos

    def _permutation(self, epoch: int, lap: int) -> np.ndarray:
        return random(self._seed, Stream.ORDER, epoch, lap).permutation(self._videos)


class BalancedSampler:
    """Draws in rounds. Each round takes one video of every class, and each class goes through shuffles of its own."""

    attempts = Sampler.attempts

    def __init__(self, members: Sequence[np.ndarray], seed: int) -> None:
        """`members` holds the rows of each class."""
        self._members, self._seed = [rows for rows in members if len(rows)], seed
        self._class_order = lru_cache(maxsize=2)(self._shuffle_classes)
        self._class_rows = lru_cache(maxsize=2 * len(members))(self._shuffle_rows)

    def video(self, position: int, attempt: int = 0) -> int:
        round_number, turn = divmod(position, len(self._members))
        number = int(self._class_order(round_number)[turn])
        if attempt:
            # Only the first few replacements keep the class, in case none of its videos is readable.
            rng = random(self._seed, Stream.REPLACEMENT, position, attempt)
            if attempt > self.attempts // 3:
                number = int(rng.integers(len(self._members)))
            return int(rng.choice(self._members[number]))
        lap, place = divmod(round_number, len(self._members[number]))
        return int(self._class_rows(number, lap)[place])

    def __len__(self) -> int:
        return len(np.unique(np.concatenate(self._members)))

    def _shuffle_classes(self, round_number: int) -> np.ndarray:
        return random(self._seed, Stream.CLASS_ORDER, round_number).permutation(len(self._members))

    def _shuffle_rows(self, number: int, lap: int) -> np.ndarray:
        return random(self._seed, Stream.WITHIN_CLASS, lap, number).permutation(self._members[number])


class HeldOutOrder:
    """At most `most` videos, in the order of the index. They are the same for any seed, and none is replaced."""

    attempts = 1

    def __init__(self, videos: int, most: int | None) -> None:
        self.rows = np.sort(random(0, Stream.HELD_OUT, 0).permutation(videos)[:most])

    def video(self, position: int, attempt: int = 0) -> int:
        return int(self.rows[position])

    def __len__(self) -> int:
        return len(self.rows)
