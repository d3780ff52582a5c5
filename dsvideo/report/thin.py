"""Curves of any length, cut down to about the points that a chart has room for."""

import numpy as np
from numpy.typing import NDArray

from dsvideo.report.history import Column

BUCKETS = 300


def means(x: Column, y: Column) -> tuple[Column, Column]:
    """The trend. NaN only where a whole bucket is."""
    starts, known = _starts(len(x)), ~np.isnan(y)
    with np.errstate(invalid="ignore"):
        return (
            np.add.reduceat(x, starts) / np.diff(starts, append=len(x)),
            np.add.reduceat(np.where(known, y, 0), starts) / np.add.reduceat(known, starts),
        )


def extremes(x: Column, y: Column) -> tuple[Column, Column]:
    """Each bucket's lowest and highest point, so that no spike is lost."""
    starts = _starts(len(x))
    kept = [
        start + pick(bucket)
        for start, bucket in zip(starts, np.split(y, starts[1:]), strict=True)
        if not np.isnan(bucket).all()
        for pick in (np.nanargmin, np.nanargmax)
    ]
    places = np.unique(np.array(kept, dtype=int))
    return x[places], y[places]


def events(happened: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The places of each bucket's first event."""
    places = np.flatnonzero(happened)
    buckets = np.searchsorted(_starts(len(happened)), places, side="right")
    return places[np.unique(buckets, return_index=True)[1]]


def _starts(length: int) -> NDArray[np.intp]:
    return np.arange(0, length, max(1, -(-length // BUCKETS)))
