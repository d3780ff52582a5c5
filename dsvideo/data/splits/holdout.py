"""Chooses the videos to hold out from data that has no split of its own.

Runs depend on this choice, so it must never change. It follows from the names, labels and groups alone, through
SHA-256 and plain arithmetic: not from a seed, a library's random numbers, the order of rows or the data's place.
"""

import hashlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dsvideo.data.index import VideoIndex
from dsvideo.data.splits.groups import group_numbers
from dsvideo.data.texts import batches
from dsvideo.errors import UserError

_NUMBER_BANDS = 5


@dataclass(frozen=True)
class Holdout:
    """Where the validation videos come from. With nothing set, they are the data's own."""

    val_path: Sequence[object] = ()
    val_share: float | None = None
    fold: str | None = None  # Such as "2/5".
    group_by: str | None = None
    by_content: bool = True  # Runs before version 0.3 told recordings apart by their paths alone.
    of_all: bool = False  # --folds trains every fold in turn.

    def __post_init__(self) -> None:
        given = {
            "--val_path": len(self.val_path),
            "--val_share": self.val_share,
            "--folds" if self.of_all else "--fold": self.fold,
        }
        flags = [flag for flag, value in given.items() if value]
        if len(flags) > 1:
            raise UserError(f"{flags[0]} and {flags[1]} both choose the validation videos. Give one of them.")
        if self.fold:
            parse_fold(self.fold)

    @property
    def flag(self) -> str | None:
        """The flag that divides the training data, with its value, if one does."""
        if self.fold:
            return f"--folds {parse_fold(self.fold)[1]}" if self.of_all else f"--fold {self.fold}"
        return f"--val_share {self.val_share:g}" if self.val_share else None


def parse_fold(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text)
    fold, folds = map(int, match.groups()) if match else (0, 0)
    if not 1 <= fold <= folds or folds < 2:
        raise UserError(f'--fold is "{text}". Give a fold, counted from 1, and the number of folds, such as 2/5.')
    return fold, folds


def held_out(index: VideoIndex, holdout: Holdout) -> np.ndarray:
    """Which videos `holdout.val_share` or `holdout.fold` holds out."""
    if holdout.fold:
        fold, folds = parse_fold(holdout.fold)
        shares, chosen = [1 / folds] * folds, fold - 1
    else:
        assert holdout.val_share
        shares, chosen = [1 - holdout.val_share, holdout.val_share], 1
    groups = group_numbers(index, holdout.group_by, holdout.by_content)
    count = int(groups.max()) + 1
    if count < len(shares):
        unit = f"separate groups by {holdout.group_by}" if holdout.group_by else "recordings"
        raise UserError(
            f"{holdout.flag} needs at least {len(shares)} {unit}, and the data has {count}. "
            "Copies and ranges of one recording always stay together. "
            "Add data, hold out fewer parts, or give --val_path."
        )
    return _deal(index, groups, shares)[groups] == chosen


def _deal(index: VideoIndex, groups: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Each group's part. From the largest down, a group goes where it best keeps every stratum at `shares`."""
    members: list[list[int]] = [[] for _ in range(groups.max() + 1)]  # The strata of each group's videos.
    for group, strata in zip(groups.data, _strata(index), strict=True):
        members[group] += strata
    totals = Counter(stratum for strata in members for stratum in strata)
    lots = _lots(index, groups)
    order = sorted(range(len(members)), key=lambda group: (-len(members[group]), lots[group]))

    dealt: list[Counter[int]] = [Counter() for _ in shares]
    sizes = [0] * len(shares)
    parts = np.zeros(len(members), np.int64)
    for group in order:
        counts = Counter(members[group])
        costs = []
        for part, share in enumerate(shares):
            # This is the rise in the chi-squared distance from the wanted counts, less a constant.
            rise = math.fsum(n * (2 * dealt[part][stratum] + n) / totals[stratum] for stratum, n in counts.items())
            costs.append((rise / share, sizes[part] / share))
        best = costs.index(min(costs))
        parts[group] = best
        dealt[best].update(counts)
        sizes[best] += len(members[group])
    if 0 in sizes:  # The share was too small for any group, so it gets the smallest.
        parts[order[-1]] = sizes.index(0)
    return parts


def _lots(index: VideoIndex, groups: np.ndarray) -> list[bytes]:
    """What shuffles the groups: the least hash among the names of each."""
    lots = [b"\xff" * 8] * (int(groups.max()) + 1)
    for group, name in zip(groups.data, index.names, strict=True):
        spelling = unicodedata.normalize("NFC", name).encode("utf-8", "surrogateescape")
        lots[group] = min(lots[group], hashlib.sha256(spelling).digest()[:8])
    return lots


def _strata(index: VideoIndex) -> Iterator[list[int]]:
    """For each video, its class, its classes, or the fifth of the data that its first number is in."""
    if index.label_kind in ("class", "events") or not index.classes:
        yield from ([label] for label in index.labels.data)
    elif index.label_kind == "classes":
        for places in batches(range(len(index))):
            yield from (np.flatnonzero(row == 1).tolist() or [-1] for row in index.targets(places))
    else:
        values = index.targets()[:, 0]
        ranks = np.searchsorted(np.sort(values), values)
        yield from ([band] for band in (ranks * _NUMBER_BANDS // len(index)).data)
