"""Frames by number from a video file or a folder of images, whichever reader it takes."""

import importlib.util
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import av
import numpy as np

from dsvideo.data.decode.decord_track import Declined, DecordTrack
from dsvideo.data.decode.demux import Demuxer
from dsvideo.data.decode.frame_folder import FrameFolder, TiffStack
from dsvideo.data.decode.reader import DecodeError, Reader, first_bytes
from dsvideo.data.decode.span import OutOfRange, Span
from dsvideo.data.decode.track import Track
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo, UserError

MISSING = "there is no such file"
Transform = Callable[[np.ndarray], np.ndarray]
T = TypeVar("T")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_frames(
    video: Video,
    pick: Callable[[int], Sequence[int]],
    decoder: str = "auto",
    transform: Transform = np.asarray,
    fps: float | None = None,
) -> np.ndarray:
    """The frames that `pick` chooses given their number, as uint8 (T, H, W, 3).

    With `fps`, frames are counted at that rate and not at the file's own.
    """

    def read(reader: Reader, span: Span) -> np.ndarray:
        indices = pick(len(span))
        if not len(indices) or min(indices) < 0 or max(indices) >= len(span):
            raise IndexError(f"frames {list(indices)} picked from {len(span)}")
        return gather(reader, span.frames(indices), transform)

    return with_reader(video, read, decoder, fps)


def gather(reader: Reader, numbers: Sequence[int], transform: Transform) -> np.ndarray:
    """The frames with those numbers, which may repeat and come in any order.

    `transform` maps each frame as it is decoded, so that full-size frames never pile up.
    """
    slots = defaultdict(list)
    for slot, number in enumerate(numbers):
        slots[number].append(slot)
    in_order = sorted(slots)
    frames = None
    for number, image in zip(in_order, map(transform, reader.read(in_order)), strict=True):
        if frames is None:
            frames = np.empty((len(numbers), *image.shape), np.uint8)
        for slot in slots[number]:
            frames[slot] = image
    assert frames is not None
    return frames


def with_reader(video: Video, use: Callable[[Reader, Span], T], decoder: str = "auto", fps: float | None = None) -> T:
    """`use(reader, the video's part of it)`, with one reader after another until it succeeds."""
    check_decoder(decoder)
    for open_reader in _readers(video, decoder):
        try:
            with closing(_opened(open_reader)) as reader:
                return use(reader, Span(reader, video, fps))
        except OutOfRange as error:  # Another reader would take long to say the same.
            raise UnreadableVideo(video.path, str(error)) from None
        except Declined:
            continue
        except (av.InvalidDataError, av.EOFError):
            reason = "it is not a video, or is damaged or cut short"
        except av.FFmpegError as error:
            reason = str(error.strerror)
        except DecodeError as error:
            reason = str(error)
    raise UnreadableVideo(video.path, reason)


def is_video(path: Path) -> bool:
    """Whether a file holds moving pictures, whatever it is called. A playlist does not: it is text."""
    with suppress(OSError, av.FFmpegError, DecodeError):
        head = first_bytes(path) if path.is_file() else b""
        if head.startswith(_TIFF):
            with closing(TiffStack(path)) as stack:
                return stack.frames > 1
        if b"\0" in head:
            with closing(Demuxer(path.absolute())) as demuxer:
                return len(list(islice(demuxer.decode_all(), 2))) == 2
    return False


def states_no_rate(path: Path) -> bool:
    """False for whatever cannot be read."""
    with suppress(OSError, ValueError, av.FFmpegError, DecodeError):
        if path.is_dir():
            return True
        if path.is_file():
            with closing(Demuxer(path.absolute())) as demuxer:
                return not demuxer.clocked
    return False


def check_decoder(decoder: str) -> None:
    if decoder == "decord" and importlib.util.find_spec("decord") is None:
        raise UserError("decord is not installed. Use --decoder auto, which gives the same frames.")


def _opened(open_reader: Callable[[], Reader]) -> Reader:
    try:
        return open_reader()
    except OSError as error:
        raise DecodeError(error.strerror) from None


def _readers(video: Video, decoder: str) -> list[Callable[[], Reader]]:
    path = Path(video.path).absolute()
    try:
        if path.is_dir():
            return [partial(FrameFolder, path)]
        if not path.stat().st_size:
            raise UnreadableVideo(video.path, "it is empty")
        if first_bytes(path).startswith(_TIFF):
            return [partial(TiffStack, path)]
    except (FileNotFoundError, ValueError):
        raise UnreadableVideo(video.path, MISSING) from None
    except OSError as error:
        raise UnreadableVideo(video.path, str(error.strerror)) from None
    pyav: list[Callable[[], Reader]] = [partial(Track, path), partial(Track, path, careful=True)]
    decord = partial(DecordTrack, path)
    # PyAV goes first by default, because it is the faster on every kind of file measured.
    return [decord, *pyav] if decoder == "decord" else [*pyav, decord]
