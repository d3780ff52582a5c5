"""Makes a file's `FrameTable`, in one pass over its packets.

Headers lie about the number of frames, so it comes from the packets. Where their timestamps are not to be trusted,
a second pass decodes the whole file and counts the frames as they come out.
"""

from array import array
from dataclasses import replace
from typing import NamedTuple

import av
import numpy as np
from av.video.frame import PictureType

from dsvideo.data.decode.demux import INDEXED, Demuxer
from dsvideo.data.decode.direct import DecoderSetup, locate
from dsvideo.data.decode.headers import carries_headers
from dsvideo.data.decode.pixels import DEEP, as_shown, as_sixteen_bits, display_matrix, used_bits
from dsvideo.data.decode.reader import LONG_FRAMES, DecodeError
from dsvideo.data.decode.seek import decode_directly
from dsvideo.data.decode.table import NO_HEADERS, Description, FrameTable, Keyframes

STAMPED = INDEXED | {"mpegts", "flv"}  # containers that store when each frame is shown
UNKNOWN = np.iinfo(np.int64).min
MOST_REORDERED = 16  # No codec shows a frame further than this from where it is stored.


class Packets(NamedTuple):
    """What the packets say of themselves."""

    pts: np.ndarray  # UNKNOWN where a packet has none
    sizes: np.ndarray
    offsets: np.ndarray | None  # None unless every packet can be read directly
    keys: np.ndarray  # the numbers of the keyframes
    hidden: list[int]  # the numbers of those that an edit list cuts away, but that others need
    with_headers: np.ndarray  # the numbers of those that bring headers
    headers_aside: bool  # The demuxer hands over new headers beside a packet, not in it.
    one_frame_each: bool
    palette: bytes  # the one that holds for all packets, if there is such


class Order(NamedTuple):
    """The frames as they are shown."""

    times: np.ndarray
    packet_of: np.ndarray
    key_frames: np.ndarray
    key_packets: np.ndarray


def scan(demuxer: Demuxer, careful: bool) -> FrameTable:
    """With `careful`, the table trusts neither timestamps nor keyframes."""
    setup = DecoderSetup.of(demuxer.decoder)
    codec = demuxer.decoder.codec.canonical_name
    width, height = demuxer.decoder.width, demuxer.decoder.height
    aspect = float(demuxer.stream.sample_aspect_ratio or 1)

    packets = _list_packets(demuxer, codec, find_offsets=not careful and _may_be_long(demuxer))
    stamped = not careful and _timestamps_hold(demuxer, packets)
    order = _by_timestamps(demuxer, packets) if stamped else _by_decoding(demuxer, packets, careful)

    if len(order.times) and not width:  # a recording whose first keyframe comes late
        first = next(demuxer.decode_all())
        width, height = first.width, first.height
    if abs(aspect - 1) > 0.01:
        width = round(width * aspect)

    keyframes = Keyframes(order.key_frames, order.key_packets, _headers_needed(order.key_packets, packets))
    headers_change = packets.headers_aside or bool((keyframes.headers != NO_HEADERS).any())
    description = Description(
        container=demuxer.container,
        codec=codec,
        fps=demuxer.fps,
        clocked=demuxer.clocked,
        size=(width, height),
        stamped=stamped,
        headers_change=headers_change,
        palette=packets.palette.hex(),
        bits=used_bits(map(as_sixteen_bits, demuxer.decode_all())) if demuxer.decoder.pix_fmt in DEEP else 16,
    )
    first_pts = packets.pts[order.packet_of[:MOST_REORDERED]]
    lead = demuxer.lead(int(first_pts.min())) if len(first_pts) else 0.0
    table = FrameTable(description, lead + order.times, order.packet_of, packets.pts, packets.sizes, keyframes)
    if packets.offsets is not None and len(order.key_packets) and len(order.times) > LONG_FRAMES:
        return _made_direct(table, demuxer, setup, packets.offsets)
    return table


def _may_be_long(demuxer: Demuxer) -> bool:
    duration = demuxer.file.duration
    return not duration or duration / av.time_base * demuxer.fps > LONG_FRAMES / 2


def _list_packets(demuxer: Demuxer, codec: str, find_offsets: bool) -> Packets:
    extradata = demuxer.decoder.extradata or b""
    paletted = demuxer.decoder.pix_fmt == "pal8"
    pts, sizes, offsets = array("q"), array("i"), array("q")
    keys, hidden, with_headers = array("i"), [], array("i")
    headers_aside, one_frame_each, palette = False, True, b""
    with demuxer.path.open("rb", buffering=0) as file:
        for number, packet in enumerate(demuxer.packets()):
            pts.append(UNKNOWN if packet.pts is None else packet.pts)
            sizes.append(packet.size)
            if packet.is_discard:
                hidden.append(number)
            if packet.is_keyframe:
                keys.append(number)
            aside = packet.is_keyframe and packet.has_sidedata("new_extradata")
            if paletted and packet.has_sidedata("palette"):
                if number:
                    aside = True
                else:
                    palette = bytes(packet.get_sidedata("palette"))
            headers_aside |= aside
            if aside or (packet.is_keyframe and carries_headers(packet, codec, extradata)):
                with_headers.append(number)
            if _shows_nothing(packet, codec):
                one_frame_each = False
            if find_offsets:
                offset = locate(file, packet)
                find_offsets = offset is not None
                offsets.append(offset or 0)
    if palette and headers_aside:  # A palette that changes is a header like any other.
        palette = b""
        with_headers.insert(0, 0)
    return Packets(
        pts=np.array(pts, np.int64),
        sizes=np.array(sizes, np.int32),
        offsets=np.array(offsets, np.int64) if find_offsets and not headers_aside else None,
        keys=np.array(keys, np.int32),
        hidden=hidden,
        with_headers=np.array(with_headers, np.int32),
        headers_aside=headers_aside,
        one_frame_each=one_frame_each,
        palette=palette,
    )


def _shows_nothing(packet: av.Packet, codec: str) -> bool:
    if codec == "mpeg4":
        return packet.size < 16  # a "not coded" frame
    if codec == "vp8":
        return not memoryview(packet)[0] & 0x10  # the flag "show_frame"
    return False


def _timestamps_hold(demuxer: Demuxer, packets: Packets) -> bool:
    """Whether each packet is one frame, and its timestamp says where among the others it is shown."""
    pts, keys = packets.pts, packets.keys
    reorders = demuxer.decoder.has_b_frames
    # AVI stores no timestamps, and the guessed ones are wrong once frames are reordered.
    if demuxer.container not in STAMPED and (demuxer.container != "avi" or reorders):
        return False
    if not len(keys) or not packets.one_frame_each or UNKNOWN in pts:
        return False
    clock_repeats = (np.diff(np.sort(pts)) == 0).any()
    clock_jumps_back = (pts[keys] < np.maximum.accumulate(pts)[keys]).any()
    stamped_on_arrival = reorders and (np.diff(pts) > 0).all()
    return not (clock_repeats or clock_jumps_back or stamped_on_arrival)


def _by_timestamps(demuxer: Demuxer, packets: Packets) -> Order:
    key_pts = packets.pts[packets.keys]
    shown = packets.pts >= key_pts[0]  # What a recording holds before its first keyframe cannot be decoded.
    shown[packets.hidden] = False
    packet_of = np.flatnonzero(shown).astype(np.int32)
    packet_of = packet_of[np.argsort(packets.pts[packet_of])]
    pts = packets.pts[packet_of]
    return Order(_seconds(demuxer, pts - pts[:1]), packet_of, np.searchsorted(pts, key_pts), packets.keys)


def _by_decoding(demuxer: Demuxer, packets: Packets, careful: bool) -> Order:
    sources, intra = array("i"), array("b")
    for frame in demuxer.decode_all():
        sources.append(-1 if frame.pts is None else frame.pts)
        intra.append(frame.key_frame and frame.pict_type == PictureType.I)
    packet_of = np.array(sources, np.int32)
    key_frames = np.flatnonzero(np.array(intra, bool) & np.isin(packet_of, packets.keys))

    # A long file is worth entering at its keyframes, provided that each packet gave exactly one frame.
    worth_seeking = not careful and len(packet_of) > LONG_FRAMES
    one_to_one = packet_of.min(initial=0) >= 0 and (np.diff(np.sort(packet_of)) == 1).all()
    # Xvid may pack a B-frame into the packet before, and leave a placeholder that only seems to be its source.
    may_be_packed = demuxer.decoder.has_b_frames and not packets.one_frame_each
    if not (worth_seeking and one_to_one and 0 in key_frames) or may_be_packed:
        key_frames = key_frames[:0]
    pts = np.where(packet_of < 0, UNKNOWN, packets.pts[packet_of])
    return Order(_repaired_times(demuxer, pts), packet_of, key_frames, packet_of[key_frames])


def _repaired_times(demuxer: Demuxer, pts: np.ndarray) -> np.ndarray:
    """Times that never fall, from the timestamps of frames that are known to be in the right order."""
    made_up = demuxer.is_bare and not demuxer.decoder.framerate
    if made_up or len(pts) < 2 or UNKNOWN in pts or pts.min() == pts.max():
        return np.arange(len(pts)) / demuxer.fps
    ranking = np.argsort(pts, kind="stable")
    if np.abs(ranking - np.arange(len(pts))).max() <= MOST_REORDERED:
        return _seconds(demuxer, pts[ranking] - pts.min())  # The times are right, but sit on the wrong frames.
    gaps = _seconds(demuxer, np.diff(pts))
    gaps[gaps < -MOST_REORDERED / demuxer.fps] = 1 / demuxer.fps  # Here two recordings were joined.
    times = np.sort(np.concatenate([[0], np.cumsum(gaps)]))
    return times - times[0]


def _seconds(demuxer: Demuxer, ticks: np.ndarray) -> np.ndarray:
    time_base = demuxer.stream.time_base
    assert time_base is not None
    return ticks * float(time_base.numerator) / time_base.denominator


def _headers_needed(key_packets: np.ndarray, packets: Packets) -> np.ndarray:
    """For each keyframe that brings no headers, the last packet before it that did."""
    bringers = np.concatenate([[NO_HEADERS], packets.with_headers])
    latest = bringers[np.searchsorted(bringers, key_packets, "right") - 1]
    return np.where(latest == key_packets, NO_HEADERS, latest)


def _made_direct(table: FrameTable, demuxer: Demuxer, setup: DecoderSetup, offsets: np.ndarray) -> FrameTable:
    """The table for reading by offset, if that gives the same first frame as a plain decode does."""
    truth = next(demuxer.decode_all(), None)
    if truth is None:
        return table
    setup = setup._replace(matrix=display_matrix(truth))
    direct = replace(table, description=table.description._replace(direct=setup), addresses=offsets)
    try:
        frames = [truth, *decode_directly(demuxer.path, direct, [0])]
        expected, actual = as_shown(frames, table.description.size)
    except (av.FFmpegError, DecodeError):
        return table
    return direct if np.array_equal(expected, actual) else table
