"""Rows that show the same footage: single labels that contradict each other, and several classes that add up."""

import math
from collections.abc import Sequence

import numpy as np

from dsvideo.data.lists.listing import ALL_FRAMES, Listing
from dsvideo.data.video import NO_LABEL

STRAY_SHARE = 0.01  # Published lists have a few contradictions, and their recipes were trained with them.
_SHOWN = 3
_TICKS = 1000  # in a second or a frame
_LONGEST = 2**38  # ticks in a recording


def mixed(keys: np.ndarray, *ranges: np.ndarray) -> np.ndarray:
    """Mixes each row's ranges into its key, in place."""
    for bounds in (bounds for pairs in ranges for bounds in pairs.T if bounds.strides[0]):  # A constant adds nothing.
        keys ^= keys >> 29
        keys *= 6364136223846793005  # This wraps around.
        keys += bounds.view(np.int64) if bounds.dtype == float else bounds
    return keys


def name_keys(listings: Sequence[Listing]) -> np.ndarray:
    keys = [np.fromiter(map(hash, part.names), np.int64, len(part.names)) ^ hash(part.root) for part in listings]
    return keys[0] if len(keys) == 1 else np.concatenate(keys)


def repeats_any(keys: np.ndarray) -> bool:
    in_order = np.sort(keys)
    return bool((in_order[1:] == in_order[:-1]).any())


def contradicting(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pairs of rows that have one key and two labels."""
    if not repeats_any(keys):
        return np.zeros((0, 2), int)
    order = np.argsort(keys, kind="stable")
    order = order[labels[order] != NO_LABEL]
    clashes = np.flatnonzero((np.diff(keys[order]) == 0) & (np.diff(labels[order]) != 0))
    clashes = clashes[np.argsort(order[clashes])]
    return np.stack([order[clashes], order[clashes + 1]], axis=1)


def describe_contradictions(pairs: np.ndarray, listings: Sequence[Listing]) -> str:
    firsts = np.cumsum([0, *(len(listing.names) for listing in listings)])

    def describe(place: int) -> str:
        number = int(np.searchsorted(firsts, place, "right")) - 1
        listing, row = listings[number], place - firsts[number]
        line = "" if listing.lines is None else f" {listing.unit} {listing.lines[row]}"
        return f'{listing.source.name}{line} has {listing.names[row]} as "{listing.classes[listing.labels[row]]}"'

    examples = "; ".join(f"{describe(first)} and {describe(second)}" for first, second in pairs[:_SHOWN].tolist())
    text = f"The very same video or range has two labels ({len(pairs):,} in all): {examples}."
    if unused := ", ".join(dict.fromkeys(heading for listing in listings for heading in listing.columns))[:300]:
        text += (
            f" If some of the unused columns ({unused}) hold ranges, name them with --start_column and --end_column."
        )
        text += " An event needs one row, not one for its start and one for its stop."
    return f"{text} If both labels apply, give --problem_type multi_label_classification. Otherwise correct the rows."


def added_up(
    recordings: np.ndarray, spans: np.ndarray, times: np.ndarray, targets: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each row the classes of the rows that it overlaps. `places` are the rows' places in `targets`.

    Ranges that share no more than a frame, or 0.05 s, only adjoin: that is how people round.
    """
    recordings = np.unique(recordings, return_inverse=True)[1] * (_LONGEST + 1)
    frames = np.stack([spans[:, 0], np.where(spans[:, 1] == ALL_FRAMES, math.inf, spans.sum(axis=1))], axis=1)
    own, places = places, places.copy()
    for bounds, others, slack in ((frames, times, _TICKS), (times, frames, _TICKS // 20)):
        rows = np.flatnonzero((others[:, 0] == 0) & (others[:, 1] == math.inf) & (own != NO_LABEL))
        # All recordings lie one after the other on one line.
        starts, ends = recordings[rows] + np.minimum(np.round(bounds[rows].T * _TICKS), _LONGEST).astype(np.int64)
        order = np.argsort(starts, kind="stable")
        meets = np.flatnonzero(starts[order[1:]] < np.maximum.accumulate(ends[order])[:-1])
        order = order[np.union1d(meets, meets + 1)]
        rows, starts, ends = rows[order], starts[order], ends[order]
        margins, classes = np.minimum(slack, (ends - starts) // 4), targets[places[rows]]
        for number in np.flatnonzero(targets[np.unique(own[rows])].any(axis=0)):
            has = targets[own[rows], number]
            begun = np.searchsorted(starts[has], ends - margins)
            classes[:, number] |= np.maximum.accumulate(np.append(0, ends[has]))[begun] > starts + margins
        grown = (classes != targets[places[rows]]).any(axis=1)
        places[rows[grown]] = len(targets) + np.arange(grown.sum())
        targets = np.concatenate([targets, classes[grown]])
    return targets, places
