"""The frames of one video file, by number, through PyAV."""

import itertools
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

NOMINAL_FPS = 30.0  # for sources that state no rate
INDEXED = {"mov", "matroska"}  # containers in which seeking lands where it should
STAMPED = INDEXED | {"mpegts", "flv"}  # containers that store when each frame is shown


class DecodeError(Exception):
    """A way of reading failed. The message is the reason, in plain words."""


class Entry(NamedTuple):
    """What a packet says of itself."""

    pts: int
    key: bool
    hidden: bool  # cut away by an edit list, but needed to decode others


class Track:
    """A file's main video stream: upright, with square pixels, all frames of one size.

    Headers lie about the frame count, so it comes from the packets, and frames are found by their
    timestamps. Where those are not to be trusted, or with `careful`, frames are counted as they decode.
    """

    def __init__(self, path: Path, careful: bool = False) -> None:
        self.path = path
        with self._open() as container:
            stream = _main_stream(container)
            context = stream.codec_context
            self.container: str = container.format.name.split(",")[0]
            self.codec: str = context.codec.canonical_name
            self.fps = float(stream.average_rate or stream.guessed_rate or NOMINAL_FPS)
            self.stored_size = context.width, context.height
            aspect = float(stream.sample_aspect_ratio or 1)
            self.size = round(context.width * (aspect if abs(aspect - 1) > 0.01 else 1)), context.height
            # Other containers get their timestamps by guesswork, which fails once frames are reordered.
            stamped = self.container in STAMPED or (self.container == "avi" and not context.has_b_frames)
            self.entries = None if careful else _scan(container, stream)
        self.times = _times(self.entries) if self.entries and stamped else None
        if self.times:
            self.frames = len(self.times)
        elif self.entries and self.entries[0].key and self.container == "avi":
            self.frames = len(self.entries)
        else:
            self.frames = sum(1 for _ in self._decode_all())

    def read(self, indices: Sequence[int]) -> Generator[np.ndarray, None, None]:
        """RGB frames, (H, W, 3). `indices` rise strictly."""
        reformatter, matrix = VideoReformatter(), None
        with closing(self._by_time(indices) if self.times else self._by_count(indices)) as frames:
            for frame in frames:
                matrix = matrix or display_matrix(frame)
                rgb = reformatter.reformat(frame, *self.size, "rgb24", threads=1)
                yield _upright(rgb.to_ndarray(), matrix)

    def keyframes(self) -> Iterator[av.VideoFrame]:
        """The only frames at which size and pixel format can change."""
        with self._open() as container:
            stream = _main_stream(container)
            for packet in _packets(container, stream):
                if packet.is_keyframe:
                    yield from stream.decode(packet) + stream.decode(None)
                    stream.codec_context.flush_buffers()

    def _open(self) -> InputContainer:
        # The prefix and the whitelist keep a name such as "http:a.mp4", or a playlist, off the network.
        return av.open(
            f"file:{self.path}", container_options={"protocol_whitelist": "file"}, metadata_errors="ignore"
        )

    def _decode_all(self) -> Iterator[av.VideoFrame]:
        with self._open() as container:
            stream = _main_stream(container)
            for packet in itertools.chain(_packets(container, stream), [None]):
                try:
                    yield from stream.decode(packet)
                except av.FFmpegError:
                    continue  # as players do: a damaged packet costs its frame, not the file

    def _by_count(self, indices: Sequence[int]) -> Generator[av.VideoFrame, None, None]:
        wanted = set(indices)
        for index, frame in enumerate(self._decode_all()):
            if index in wanted:
                yield frame
            if index == indices[-1]:
                return
        raise DecodeError("it ends early")

    def _by_time(self, indices: Sequence[int]) -> Generator[av.VideoFrame, None, None]:
        assert self.times and self.entries
        times = [self.times[index] for index in indices]
        found = 0
        for frame in self._decode_runs(_runs(self.entries, times), set(times)):
            if frame.pts == times[found]:
                yield frame
                found += 1
                if found == len(times):
                    return
        raise DecodeError("a frame is missing")

    def _decode_runs(self, runs: dict[int, int], wanted: set[int]) -> Iterator[av.VideoFrame]:
        with self._open() as container:
            stream = _main_stream(container)
            context = stream.codec_context
            if self.container in INDEXED and self.entries and min(runs) != self.entries[0].pts:
                container.seek(min(runs), stream=stream)
            packets = _packets(container, stream)
            for first, length in runs.items():
                run = itertools.dropwhile(lambda p, first=first: p.pts != first, packets)  # type: ignore[misc]
                for packet in itertools.chain(itertools.islice(run, length), [None]):
                    # In HEVC a "non-reference" frame can still be needed by a higher temporal layer.
                    if self.codec == "h264" and packet is not None:
                        context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
                    for frame in context.decode(packet):
                        if frame.pts == first and frame.pict_type != PictureType.I:
                            raise DecodeError("its keyframes are mislabelled")
                        yield frame
                context.flush_buffers()


def display_matrix(frame: av.VideoFrame) -> tuple[int, ...]:
    """(a, b, c, d): the stored pixel (x, y) is shown in the direction (a x + c y, b x + d y)."""
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return 1, 0, 0, 1
    return tuple(np.frombuffer(bytes(data), np.int32)[[0, 1, 3, 4]].tolist())


def _upright(image: np.ndarray, matrix: tuple[int, ...]) -> np.ndarray:
    a, b, c, d = matrix
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    elif a >= 0 and d >= 0:
        return image
    return np.ascontiguousarray(image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


def _main_stream(container: InputContainer) -> av.VideoStream:
    if container.format.name == "tty":  # FFmpeg would draw the text as a film
        raise DecodeError("it is a text file")
    stream = cast(av.VideoStream | None, container.streams.best("video"))
    if stream is None or stream.disposition & Disposition.attached_pic:
        raise DecodeError("it has no video stream")
    if stream.codec_context is None:
        raise DecodeError("there is no decoder for its codec")
    for other in container.streams:
        other.discard = Discard.default if other is stream else Discard.all
    stream.codec_context.thread_count = 1
    return stream


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """The packets up to where the file breaks off, without a last one that was cut short."""
    held = None
    try:
        for packet in container.demux(stream):
            if packet.size:
                if held is not None:
                    yield held
                held = packet
    except (av.InvalidDataError, av.EOFError):
        pass
    if held is not None and not held.is_corrupt:
        yield held


def _scan(container: InputContainer, stream: av.VideoStream) -> list[Entry] | None:
    """Every packet, or None unless each stands for one frame."""
    codec, entries = stream.codec_context.codec.canonical_name, []
    for packet in _packets(container, stream):
        placeholder = codec == "mpeg4" and packet.size < 16  # "not coded", as in HMDB51
        invisible = codec == "vp8" and not memoryview(packet)[0] & 0x10
        if placeholder or invisible or packet.pts is None:
            return None
        entries.append(Entry(packet.pts, packet.is_keyframe, packet.is_discard))
    return entries


def _times(entries: list[Entry]) -> list[int] | None:
    """When each frame is shown, or None if the clock repeats itself or jumps back."""
    keys = [entry.pts for entry in entries if entry.key]
    if not keys or keys != sorted(keys) or len({entry.pts for entry in entries}) < len(entries):
        return None
    # A recording can begin anywhere, and what comes before its first keyframe cannot be decoded.
    decodable = itertools.dropwhile(lambda entry: not entry.key, entries)
    return sorted(entry.pts for entry in decodable if entry.pts >= keys[0] and not entry.hidden)


def _runs(entries: list[Entry], times: list[int]) -> dict[int, int]:
    """The stretches to decode for the frames at `times`: a keyframe's timestamp -> a number of packets."""
    place = {entry.pts: index for index, entry in enumerate(entries)}
    keys = [entry.pts for entry in entries if entry.key]
    runs: dict[int, int] = {}
    first, end = 0, -1
    for time in times:
        key = keys[bisect_right(keys, time) - 1]
        if place[key] > end:
            first = key
        end = max(end, place[time] + 1)
        runs[first] = end - place[first]
    return runs
