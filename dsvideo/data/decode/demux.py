"""A file's main video stream as a series of packets, through FFmpeg's demuxers."""

import struct
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard, Disposition

from dsvideo.data.decode.reader import NOMINAL_FPS, DecodeError, first_bytes
from dsvideo.data.decode.worker import heartbeat

INDEXED = {"mov", "matroska"}  # containers in which seeking lands where it should
ENCODER_DELAY = 0.1  # Seconds. Sound that starts less than this before the picture is only an encoder's padding.
NO_RATE = {"synopsis": "The frame rate is not known."}  # the tag of a prepared copy whose original stated none
# PyAV 18 raises on metadata that is not UTF-8 unless told not to. PyAV 19 accepts it, and refuses the keyword.
LENIENT_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


class Demuxer:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._open()
        self.container: str = self.file.format.name.split(",")[0]
        # A bare stream of frames or pictures has no timestamps. FFmpeg makes some up, at 25 frames a second.
        self.is_bare = Flags.no_timestamps in Flags(self.file.format.flags) or self.container.endswith("_pipe")
        claimed = self.stream.average_rate or self.stream.guessed_rate
        stated = (self.decoder.framerate or _norpix_rate(path)) if self.is_bare else claimed
        self.clocked = bool(stated) and not NO_RATE.items() <= self.file.metadata.items()
        self.fps = float(stated or claimed or NOMINAL_FPS)

    def lead(self, first_pts: int) -> float:
        """The seconds for which a player plays the sound before it shows the frame with that timestamp."""
        if not self.file.streams.audio or self.file.start_time is None or not self.stream.time_base:
            return 0.0
        seconds = round(first_pts * float(self.stream.time_base) - self.file.start_time / av.time_base, 6)
        return seconds if seconds >= ENCODER_DELAY else 0.0

    @property
    def decoder(self) -> av.VideoCodecContext:
        return self.stream.codec_context

    def packets(self) -> Iterator[av.Packet]:
        """From here to where the file breaks off, without a last packet that was cut short."""
        self._untouched = False
        previous = None
        packets = cast(Generator[av.Packet, None, None], self.file.demux(self.stream))
        with closing(packets), suppress(av.InvalidDataError, av.EOFError):  # Left open, it would leak a packet.
            for packet in packets:
                heartbeat()  # A long file is slow, not hung.
                if not packet.size:
                    continue
                if previous is not None:
                    yield previous
                previous = packet
        if previous is not None and not previous.is_corrupt:
            yield previous

    def restart(self) -> None:
        """Go back to the first packet, with a decoder that has seen none."""
        if not self._untouched:
            self.close()
            self._open()

    def seek_to(self, keyframe_pts: int, count: int) -> Iterator[av.Packet]:
        """`count` packets from the keyframe with that timestamp on. The container must be in `INDEXED`."""
        self.file.seek(keyframe_pts, stream=self.stream)
        return islice(dropwhile(lambda packet: packet.pts != keyframe_pts, self.packets()), count)

    def decode_all(self) -> Iterator[av.VideoFrame]:
        """A plain decode from the start. In place of its time, each frame has its packet's number as `pts`."""
        self.restart()
        for number, packet in enumerate(self.packets()):
            packet.pts = number
            with suppress(av.FFmpegError):  # As in a player, a damaged packet costs only its own frame.
                yield from self.decoder.decode(packet)
        with suppress(av.FFmpegError):
            yield from self.decoder.decode(None)

    def close(self) -> None:
        self.file.close()

    def _open(self) -> None:
        self.file, self.stream = _open_main_stream(self.path)
        self._untouched = True


def open_local(path: Path) -> InputContainer:
    # The prefix and the whitelist keep a name such as "http:a.mp4", or a playlist, off the network.
    return av.open(f"file:{path}", "r", container_options={"protocol_whitelist": "file"}, **LENIENT_METADATA)


def _norpix_rate(path: Path) -> float | None:
    """FFmpeg takes a Norpix sequence for a row of JPEGs, and passes over its header."""
    header = first_bytes(path).ljust(592)
    (rate,) = struct.unpack_from("<d", header, 584)
    return rate if header.startswith(b"\xed\xfe\0\0") and 0.001 <= rate <= 10**6 else None


def _open_main_stream(path: Path) -> tuple[InputContainer, av.VideoStream]:
    file = open_local(path)
    stream = cast(av.VideoStream | None, file.streams.best("video"))
    if file.format.name == "tty":  # FFmpeg would draw the text as a film.
        reason = "it is a text file"
    elif stream is None or stream.disposition & Disposition.attached_pic:
        reason = "it has no video stream"
    elif stream.codec_context is None:
        reason = "there is no decoder for its codec"
    else:
        for other in file.streams:
            other.discard = Discard.default if other is stream else Discard.all
        stream.codec_context.thread_count = 1
        return file, stream
    file.close()
    raise DecodeError(reason)
