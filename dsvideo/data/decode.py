"""Frames by number from a video file or a folder of images, whichever reader it takes."""

import importlib.util
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import av
import numpy as np
from PIL import Image, ImageOps

from dsvideo.data.track import NOMINAL_FPS, DecodeError, Track, display_matrix
from dsvideo.data.video import IMAGE_SUFFIXES, Video
from dsvideo.errors import UnreadableVideo, UserError, did_you_mean

DECODERS = ("auto", "decord", "pyav")
T = TypeVar("T")


@dataclass(frozen=True)
class VideoInfo:
    frames: int
    width: int
    height: int
    fps: float


class Reader(Protocol):
    frames: int
    fps: float

    def read(self, indices: Sequence[int]) -> Generator[np.ndarray, None, None]:
        """RGB frames, (H, W, 3). `indices` rise strictly."""


def read_frames(
    video: Video,
    pick: Callable[[int], Sequence[int]],
    decoder: str = "auto",
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """The frames that `pick` chooses given their number, as uint8 (T, H, W, 3).

    `transform` maps each frame as it is decoded, so that full-size frames never pile up.
    """

    def read(reader: Reader, span: range) -> np.ndarray:
        indices = pick(len(span))
        if not len(indices) or min(indices) < 0 or max(indices) >= len(span):
            raise IndexError(f"frames {list(indices)} picked from {len(span)}")
        slots = defaultdict(list)
        for slot, index in enumerate(indices):
            slots[span[index]].append(slot)
        order, frames = sorted(slots), None
        with closing(reader.read(order)) as images:
            for index, image in zip(order, map(transform, images), strict=True):
                if frames is None:
                    frames = np.empty((len(indices), *image.shape), np.uint8)
                frames[slots[index]] = image
        assert frames is not None
        return frames

    return with_reader(video, read, decoder)


def probe(video: Video, decoder: str = "auto") -> VideoInfo:
    """The length and the shown size of a video whose first, middle and last frames decode."""

    def measure(reader: Reader, span: range) -> VideoInfo:
        first, *_ = reader.read(sorted({span[0], span[len(span) // 2], span[-1]}))
        return VideoInfo(len(span), first.shape[1], first.shape[0], reader.fps)

    return with_reader(video, measure, decoder)


def with_reader(video: Video, use: Callable[[Reader, range], T], decoder: str = "auto") -> T:
    """`use(reader, the video's frame numbers)`, with one reader after another until it succeeds."""
    check_decoder(decoder)
    reason = ""
    try:
        for open_reader in _readers(Path(video.path).absolute(), decoder):
            try:
                reader = open_reader()
                if not reader.frames:
                    raise DecodeError("no frame of it decodes")
                if span := range(reader.frames)[video.start :][: video.total]:
                    return use(reader, span)
                raise DecodeError(f"it has {reader.frames} frames, and the list asks for none of them")
            except _Declined:
                continue
            except av.InvalidDataError:
                reason = "it is not a video, or is damaged or cut short"
            except (DecodeError, av.FFmpegError) as error:
                reason = getattr(error, "strerror", None) or str(error)
    except DecodeError as error:
        reason = str(error)
    raise UnreadableVideo(video.path, reason)


def check_decoder(decoder: str) -> None:
    if decoder not in DECODERS:
        hint = did_you_mean(decoder, DECODERS)
        raise UserError(f"Unknown decoder {decoder}.{hint} Choose from {', '.join(DECODERS)}.")
    if decoder == "decord" and importlib.util.find_spec("decord") is None:
        raise UserError("decord is not installed. Use --decoder auto, which gives the same frames.")


def _readers(path: Path, decoder: str) -> list[Callable[[], Reader]]:
    try:
        if path.is_dir():
            return [partial(FrameFolder, path)]
        if not path.stat().st_size:
            raise DecodeError("it is empty")
    except (FileNotFoundError, ValueError):
        raise DecodeError("there is no such file") from None
    except OSError as error:
        raise DecodeError(error.strerror) from None
    pyav: list[Callable[[], Reader]] = [partial(Track, path), partial(Track, path, careful=True)]
    decord = partial(Decord, path)
    # PyAV is the faster on every kind of file measured.
    return [decord, *pyav] if decoder == "decord" else [*pyav, decord]


class _Declined(Exception):
    """decord cannot help. Its messages mislead, so the reason given is PyAV's."""


class Decord:
    """decord, for the kinds of file on which it gives exactly `Track`'s frames."""

    def __init__(self, path: Path) -> None:
        if importlib.util.find_spec("decord") is None or not self.is_exact(path):
            raise _Declined
        import decord

        decord.logging.set_level(decord.logging.QUIET)
        try:
            self._reader = decord.VideoReader(str(path), num_threads=1)
        except (RuntimeError, UnicodeError, decord.DECORDError):
            raise _Declined from None
        self.frames, self.fps = len(self._reader), float(self._reader.get_avg_fps())

    def read(self, indices: Sequence[int]) -> Generator[np.ndarray, None, None]:
        import decord

        try:
            batch = self._reader.get_batch(indices).asnumpy()
        except (RuntimeError, decord.DECORDError):
            raise _Declined from None
        finally:
            del self._reader  # alive, it goes on decoding in the background
        yield from batch

    @staticmethod
    def is_exact(path: Path) -> bool:
        return False


class FrameFolder:
    """Extracted frames, in natural order: 2.jpg comes before 10.jpg."""

    fps = NOMINAL_FPS

    def __init__(self, path: Path) -> None:
        try:
            files = [f for f in path.iterdir() if f.suffix.lower() in IMAGE_SUFFIXES and f.name[0] != "."]
        except OSError as error:
            raise DecodeError(error.strerror) from None
        if not files:
            raise DecodeError("it is a folder without images")
        self._files = sorted(files, key=_natural)
        self.frames = len(files)

    def read(self, indices: Sequence[int]) -> Generator[np.ndarray, None, None]:
        size = _load(self._files[0]).size
        for index in indices:
            yield np.asarray(_load(self._files[index]).resize(size, Image.Resampling.BILINEAR))


def _load(file: Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise DecodeError(f"its frame {file.name} is damaged or not an image") from None


def _natural(file: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", file.stem.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], file.name
