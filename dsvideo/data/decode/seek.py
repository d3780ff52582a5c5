"""Decodes some frames of a file, and as few others as it takes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.video.frame import PictureType

from dsvideo.data.decode.demux import INDEXED, Demuxer
from dsvideo.data.decode.direct import read_packets
from dsvideo.data.decode.reader import DecodeError
from dsvideo.data.decode.table import FrameTable

Fetch = Callable[[range], Iterable[av.Packet]]  # gives the packets with those numbers


def decode_directly(path: Path, table: FrameTable, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
    """The frames of a file whose table has the packets' offsets."""

    def fetch(run: range) -> Iterator[av.Packet]:
        part = slice(run.start, run.stop)
        return read_packets(path, table.addresses[part].tolist(), table.sizes[part].tolist())

    assert table.description.direct is not None
    return _decode(table.description.direct.make(), fetch, table, indices)


def decode_demuxed(demuxer: Demuxer, table: FrameTable, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
    """The frames of any file that has keyframes. Where seeking is unsafe, packets are passed over undecoded."""

    def seek(run: range) -> Iterator[av.Packet]:
        return demuxer.seek_to(int(table.addresses[run.start]), len(run))

    def walk(run: range) -> Iterator[av.Packet]:
        return islice((packet for number, packet in numbered if number >= run.start), len(run))

    description = table.description
    if description.container in INDEXED and description.stamped and not description.headers_change:
        return _decode(demuxer.decoder, seek, table, indices)
    demuxer.restart()
    numbered = enumerate(demuxer.packets())
    return _decode(demuxer.decoder, walk, table, indices)


def decode_plainly(demuxer: Demuxer, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
    """The frames as a decode from the start counts them. This is the truth that the other ways must match."""
    return _select(enumerate(demuxer.decode_all()), indices)


def _decode(
    decoder: av.VideoCodecContext, fetch: Fetch, table: FrameTable, indices: Sequence[int]
) -> Iterator[av.VideoFrame]:
    sources = table.packet_of[list(indices)].tolist()
    # HEVC cannot skip, because a higher temporal layer may need a "non-reference" frame.
    wanted = set(sources) if table.description.codec == "h264" else None
    palette = bytes.fromhex(table.description.palette)
    runs = (_decode_run(decoder, run, fetch(run), wanted, palette) for run in table.runs(indices))
    frames = chain.from_iterable(runs)
    return _select(((frame.pts, frame) for frame in frames), sources)


def _decode_run(
    decoder: av.VideoCodecContext, run: range, packets: Iterable[av.Packet], wanted: set[int] | None, palette: bytes
) -> Iterator[av.VideoFrame]:
    """Each frame has its packet's number as `pts`. With `wanted`, frames that nothing needs are skipped."""
    for number, packet in enumerate(chain(packets, [None]), run.start):
        if packet is not None:
            packet.pts = number
            if palette and number == run.start:
                aside = PacketSideData(packet_sidedata_type_from_literal("palette"), len(palette))  # type: ignore[call-arg]
                aside.update(palette)
                packet.set_sidedata(aside)
            if wanted is not None:
                decoder.skip_frame = "DEFAULT" if number in wanted else "NONREF"
        for frame in decoder.decode(packet):
            if frame.pts == run.start and frame.pict_type != PictureType.I:
                raise DecodeError("its keyframes are mislabelled")
            yield frame
    decoder.flush_buffers()


def _select(frames: Iterator[tuple[int | None, av.VideoFrame]], numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
    for wanted in numbers:
        frame = next((frame for number, frame in frames if number == wanted), None)
        if frame is None:
            raise DecodeError("a frame is missing")
        yield frame
