"""The frames of one video file, by number, through PyAV."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np

from dsvideo.data.decode.cache import TABLES, CacheEntry
from dsvideo.data.decode.demux import Demuxer
from dsvideo.data.decode.pixels import as_shown
from dsvideo.data.decode.reader import LONG_FRAMES
from dsvideo.data.decode.scan import scan
from dsvideo.data.decode.seek import decode_demuxed, decode_directly, decode_plainly
from dsvideo.data.decode.table import FrameTable


class Track:
    """A file's main video stream: upright, with square pixels, and all frames of one size.

    A `careful` track never seeks. It is for files on which seeking has failed.
    """

    def __init__(self, path: Path, careful: bool = False) -> None:
        self.path = path
        self._demuxer: Demuxer | None = None
        self._uncached = False
        try:
            self.table = self._find_table(careful)
        except BaseException:
            self.close()
            raise
        self.times = self.table.times
        self.frames = len(self.times)
        self.fps, self.clocked = self.table.description.fps, self.table.description.clocked

    @property
    def demuxer(self) -> Demuxer:
        """Opened on first use, since a long file is mostly read without it."""
        if self._demuxer is None:
            self._demuxer = Demuxer(self.path)
        return self._demuxer

    def read(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """RGB frames, (H, W, 3). `indices` rise strictly."""
        if direct := self.table.description.direct:
            return self._shown(decode_directly(self.path, self.table, indices), direct.matrix)
        if len(self.table.keyframes.frame):
            return self._shown(decode_demuxed(self.demuxer, self.table, indices))
        return self.read_plainly(indices)

    def read_plainly(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """The same frames as `read` must give, by decoding everything before them."""
        return self._shown(decode_plainly(self.demuxer, indices))

    def why_slow(self) -> str | None:
        """What makes a clip of this file cost more than one of a short file, if anything does."""
        keyframes = len(self.table.keyframes.frame)
        if self.frames <= LONG_FRAMES:
            return None
        if not keyframes:
            return "each clip is decoded from the start of the file"
        if self.frames / keyframes > LONG_FRAMES:
            return f"its keyframes are {self.frames // keyframes:,} frames apart"
        if not self.table.description.direct:
            return "each clip has to be searched for in the file"
        if self._uncached:
            return f"its table of frames cannot be kept in {TABLES.folder} (set XDG_CACHE_HOME to a writable folder)"
        return None

    def close(self) -> None:
        if self._demuxer is not None:
            self._demuxer.close()
            self._demuxer = None

    def _shown(self, frames: Iterator[av.VideoFrame], matrix: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        return as_shown(frames, self.table.description.size, matrix, self.table.description.bits)

    def _find_table(self, careful: bool) -> FrameTable:
        entry = CacheEntry(self.path, careful)
        table = entry.load()
        if table is None:
            table = scan(self.demuxer, careful)
            if len(table.times) > LONG_FRAMES or table.description.bits < 16:  # Counting bits decodes every frame.
                self._uncached = not entry.save(table)
        return table
