"""Which seconds of which recordings some videos show, by content and not by name."""

import base64
import math
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Self

import numpy as np

from dsvideo.data.content import UNREADABLE, Origin, origin
from dsvideo.data.decode.length import duration, extent
from dsvideo.data.texts import batches
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo

STRETCH = np.dtype([("key", "<u8"), ("start", "<f8"), ("end", "<f8")])
_TOUCHING = 0.001  # Stretches that share fewer seconds only adjoin, since times are rounded.
_READERS = 16  # Threads hide the latency of a network disk.
_MOST_BYTES = 2**30


def stretches_of(videos: Iterable[Video], paths: Iterable[str]) -> np.ndarray:
    """A `STRETCH` for each of `videos`, which have these `paths`."""
    distinct = dict.fromkeys(paths)
    with ThreadPoolExecutor(_READERS) as threads:
        found = threads.map(lambda part: [*map(origin, part)], batches(distinct, 256))
        origins = dict(zip(distinct, chain.from_iterable(found), strict=True))
    seconds = lru_cache(1024)(duration)
    return np.fromiter((_stretch(video, origins[video.path], seconds) for video in videos), STRETCH)


def _stretch(video: Video, whole: Origin, seconds: Callable[[Video], float]) -> Origin:
    """A recording that states no rate is counted at its nominal one, whatever --recorded_fps says."""
    start, end, pace = video.start_time, video.end_time or math.inf, 1.0
    if (video.is_counted or video.is_timed) and whole.key != UNREADABLE:
        with suppress(UnreadableVideo):
            if video.is_counted:
                start, end = extent(video)
            if whole.end < math.inf:  # A copy may play at another rate than the stretch that it shows.
                pace = (whole.end - whole.start) / seconds(video.whole)
            elif video.recorded_fps:
                pace = seconds(Video(video.path)) / seconds(video.whole)
    return Origin(whole.key, whole.start + pace * start, min(whole.end, whole.start + pace * end))


class Footage:
    """A set of stretches. It keeps them in order, with those that meet joined."""

    def __init__(self, stretches: np.ndarray | None = None) -> None:
        known = np.zeros(0, STRETCH) if stretches is None else stretches[stretches["key"] != UNREADABLE]
        self._stretches, _ = joined(known)

    def __bool__(self) -> bool:
        return bool(len(self._stretches))

    def __or__(self, other: "Footage") -> "Footage":
        return Footage(np.concatenate([self._stretches, other._stretches]))

    def overlaps(self, stretches: np.ndarray, slack: float = _TOUCHING) -> np.ndarray:
        """Which of `stretches` share more than `slack` with this footage, or a quarter of their length if less."""
        ours, margins = self._stretches, np.minimum(slack, (stretches["end"] - stretches["start"]) / 4)
        # Complex numbers sort by both of their parts, so this finds the latest of ours that begins before each ends.
        ends = stretches["key"].astype(complex)
        ends.imag = stretches["end"] - margins
        latest = np.searchsorted(ours["key"] + 1j * ours["start"], ends)
        same_recording = np.insert(ours["key"], 0, UNREADABLE)[latest] == stretches["key"]
        return same_recording & (np.insert(ours["end"], 0, 0)[latest] > stretches["start"] + margins)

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


def joined(stretches: np.ndarray, slack: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """The stretches in order, with those that share at least `slack` joined, and the place of each among them."""
    starts, ends = stretches["start"], np.maximum(stretches["start"], stretches["end"])
    steps = np.repeat([1, -1], len(stretches))
    # This walks through all starts and ends in order. A joined stretch lasts while any of its parts is open.
    times = np.concatenate([starts, np.maximum(starts, ends - slack)])
    order = np.lexsort((-steps, times, np.tile(stretches["key"], 2)))
    opens = (steps[order].cumsum() == 1) & (steps[order] == 1)
    places, wholes = (opens.cumsum() - 1)[np.argsort(order)[: len(stretches)]], stretches[order[opens]]
    np.maximum.at(wholes["end"], places, ends)
    return wholes, places
