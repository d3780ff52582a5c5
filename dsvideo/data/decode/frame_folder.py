"""A folder of extracted frames, or the pages of a TIFF file, read as a video."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dsvideo.data.decode.frame_names import frame_names
from dsvideo.data.decode.pixels import as_eight_bits, used_bits
from dsvideo.data.decode.reader import NOMINAL_FPS, DecodeError
from dsvideo.data.decode.worker import heartbeat

_DAMAGED = (OSError, SyntaxError, ValueError, TypeError, EOFError, Image.DecompressionBombError)


class _Pictures(ABC):
    fps, clocked = NOMINAL_FPS, False

    def __init__(self, frames: int) -> None:
        self.frames, self.times = frames, np.arange(frames) / self.fps

    @abstractmethod
    def _stored(self, index: int) -> Image.Image: ...

    def read(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        size = self._stored(0).size
        for index in indices:
            heartbeat()
            image = self._stored(index)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255, although it scales 16-bit colour.
                levels = np.asarray(image)
                image = Image.fromarray(as_eight_bits(levels, max(self._bits, used_bits([levels]))))
            yield np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))

    def close(self) -> None:  # noqa: B027
        pass

    @cached_property
    def _bits(self) -> int:
        return used_bits(np.asarray(self._stored(index)) for index in (0, self.frames // 2, self.frames - 1))


class FrameFolder(_Pictures):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.names, self.other_images = frame_names(file.name for file in path.iterdir())
        if not self.names:
            raise DecodeError("it is a folder without images")
        super().__init__(len(self.names))

    def _stored(self, index: int) -> Image.Image:
        try:
            with Image.open(self.path / self.names[index]) as stored:
                return ImageOps.exif_transpose(stored)
        except _DAMAGED:
            raise DecodeError(f"its frame {self.names[index]} is damaged or not an image") from None


class TiffStack(_Pictures):
    """FFmpeg reads only the first page."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = Image.open(path)
            super().__init__(getattr(self._file, "n_frames", 1))
        except _DAMAGED:
            raise DecodeError("it is a damaged TIFF file") from None
        stated = re.match(r"ImageJ=.*\nimages=(\d+)", str(self._file.getexif().get(270)))
        if stated and int(stated[1]) > self.frames:
            self.close()
            raise DecodeError("it is an ImageJ stack that lists only its first page, so save it as AVI")

    def _stored(self, index: int) -> Image.Image:
        try:
            self._file.seek(index)
            return self._file.copy()
        except _DAMAGED:
            raise DecodeError(f"its page {index + 1} is damaged") from None

    def close(self) -> None:
        self._file.close()
