"""Which seconds of which recordings some videos show, by content and not by name."""

import base64
import math
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import Self

import numpy as np

from dsvideo.data.content import UNREADABLE, Origin, origin
from dsvideo.data.decode.length import extent
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo

STRETCH = np.dtype([("key", "<u8"), ("start", "<f8"), ("end", "<f8")])
_TOUCHING = 0.001  # Stretches that share fewer seconds only adjoin, since times are rounded.
_READERS = 16  # Threads hide the latency of a network disk.
_MOST_BYTES = 2**30


def stretches_of(videos: Iterable[Video], paths: Iterable[str]) -> np.ndarray:
    """A `STRETCH` for each of `videos`, which have these `paths`."""
    distinct = list(dict.fromkeys(paths))
    parts = [distinct[first : first + 256] for first in range(0, len(distinct), 256)]
    with ThreadPoolExecutor(_READERS) as threads:
        origins = dict(zip(distinct, chain.from_iterable(threads.map(_origins, parts)), strict=True))
    return np.fromiter((_stretch(video, origins[video.path]) for video in videos), STRETCH)


def _origins(paths: Sequence[str]) -> list[Origin]:
    return [origin(path) for path in paths]


def _stretch(video: Video, whole: Origin) -> Origin:
    start, end = video.start_time, video.end_time or math.inf
    if video.is_counted and whole.key != UNREADABLE:
        with suppress(UnreadableVideo):
            start, end = extent(video)
    return Origin(whole.key, whole.start + start, min(whole.end, whole.start + end))


class Footage:
    """A set of stretches. It keeps them in order, with those that meet joined."""

    def __init__(self, stretches: np.ndarray | None = None) -> None:
        known = np.zeros(0, STRETCH) if stretches is None else stretches[stretches["key"] != UNREADABLE]
        self._stretches = _joined(known)

    def __bool__(self) -> bool:
        return bool(len(self._stretches))

    def __or__(self, other: "Footage") -> "Footage":
        return Footage(np.concatenate([self._stretches, other._stretches]))

    def overlaps(self, stretches: np.ndarray) -> np.ndarray:
        """Which of `stretches` show a moment of this footage."""
        keys = self._stretches["key"]
        firsts, stops = (np.searchsorted(keys, stretches["key"], side) for side in ("left", "right"))
        found = np.zeros(len(stretches), bool)
        for row in np.flatnonzero(firsts < stops):
            ours, (_, start, end) = self._stretches[firsts[row] : stops[row]], stretches[row]
            margin = min(_TOUCHING, (end - start) / 4)
            found[row] = ((ours["start"] < end - margin) & (start + margin < ours["end"])).any()
        return found

    def shares_recording(self, stretches: np.ndarray) -> np.ndarray:
        return np.isin(stretches["key"], self._stretches["key"])

    def packed(self) -> str:
        """As text. Each byte of a stretch lies beside the same byte of the others, so that zlib finds the repeats."""
        planes = self._stretches.view(np.uint8).reshape(-1, STRETCH.itemsize).T
        return base64.b64encode(zlib.compress(planes.tobytes())).decode()

    @classmethod
    def unpacked(cls, text: str) -> Self:
        """Raises ValueError if `text` is not what `packed` gives."""
        reader = zlib.decompressobj()
        with suppress(zlib.error):
            planes = np.frombuffer(reader.decompress(base64.b64decode(text), _MOST_BYTES), np.uint8)
        if not reader.eof:
            raise ValueError("it cannot be unpacked")
        return cls(np.frombuffer(planes.reshape(STRETCH.itemsize, -1).T.tobytes(), STRETCH))


def _joined(stretches: np.ndarray) -> np.ndarray:
    """Walks through all starts and ends in order. A joined stretch lasts while any of its parts is open."""
    keys, times = np.tile(stretches["key"], 2), np.concatenate([stretches["start"], stretches["end"]])
    times[len(stretches) :] = np.maximum(stretches["start"], stretches["end"])
    steps = np.repeat([1, -1], len(stretches))
    order = np.lexsort((-steps, times, keys))
    open_parts = steps[order].cumsum()
    starts, ends = order[(open_parts == 1) & (steps[order] == 1)], order[open_parts == 0]
    joined = np.zeros(len(starts), STRETCH)
    joined["key"], joined["start"], joined["end"] = keys[starts], times[starts], times[ends]
    return joined
