"""Where each frame of a file lies, when it is shown, and which packets it takes to decode it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsvideo.data.decode.direct import DecoderSetup

NO_HEADERS = -1


class Description(NamedTuple):
    """What holds for the whole stream."""

    container: str
    codec: str
    fps: float
    clocked: bool  # The file states its rate.
    size: Sequence[int]  # the width and height with square pixels, before any rotation
    stamped: bool  # The timestamps give the order of the frames, and name each packet.
    headers_change: bool  # Some keyframes depend on headers that an earlier packet brought.
    palette: str  # in hexadecimal, if the demuxer hands one over beside the first packet alone
    bits: int  # how many bits of a 16-bit picture the camera uses
    direct: DecoderSetup | None = None  # set if packets can be read from the file without its demuxer


class Keyframes(NamedTuple):
    """The places where decoding can begin. A stream without any is decoded from its start."""

    frame: np.ndarray  # the first frame that decodes from here
    packet: np.ndarray
    headers: np.ndarray  # the earlier packet whose headers it needs, or NO_HEADERS


@dataclass(frozen=True)
class FrameTable:
    """Frames are numbered in the order in which they are shown, and packets in the order in which they are stored."""

    description: Description
    times: np.ndarray  # of each frame, in seconds on a player's clock
    packet_of: np.ndarray  # of each frame
    addresses: np.ndarray  # of each packet: its offset in the file if that is read directly, or else its timestamp
    sizes: np.ndarray  # of each packet, in bytes
    keyframes: Keyframes

    def runs(self, indices: Sequence[int]) -> list[range]:
        """The stretches of packets to decode for some frames, in order. Each begins with a keyframe."""
        frames = np.asarray(indices)
        keys = np.searchsorted(self.keyframes.frame, frames, "right") - 1
        columns = self.packet_of[frames], self.keyframes.packet[keys], self.keyframes.headers[keys]
        runs: list[range] = []
        for packet, keyframe, headers in zip(*(column.tolist() for column in columns), strict=True):
            decoded_until = runs[-1].stop if runs else -1
            if keyframe <= decoded_until:
                runs[-1] = range(runs[-1].start, max(decoded_until, packet + 1))
                continue
            if headers != NO_HEADERS and headers >= decoded_until:
                runs.append(range(headers, headers + 1))
            runs.append(range(keyframe, packet + 1))
        return runs
