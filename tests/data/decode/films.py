"""Video files whose frames show their own numbers, so that tests need no second decoder to know the truth."""

import os
import struct
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

from dsvideo.data.decode.read import with_reader

WIDTH, HEIGHT = 96, 64
RED, BLUE = (200, 40, 40), (40, 40, 200)
H264 = {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"}
X265 = {"x265-params": "log-level=none:keyint=12:pools=none", "preset": "ultrafast"}
NO_B_FRAMES = {"x264-params": "keyint=8:bframes=0:scenecut=0", "preset": "ultrafast"}


def picture(number, width=WIDTH, height=HEIGHT):
    """Above, the number's eight bits. Below, red on the left and blue on the right."""
    bits = np.array([220 * (number >> bit & 1) + 20 for bit in range(8)], np.uint8)
    image = np.empty((height, width, 3), np.uint8)
    image[:] = bits[np.arange(width) * 8 // width, None]
    image[height // 2 :, : width // 2], image[height // 2 :, width // 2 :] = RED, BLUE
    return image


def numbers(frames):
    """What (T, H, W, 3) frames show."""
    _, height, width, _ = frames.shape
    bits = frames[:, height // 4, (2 * np.arange(8) + 1) * width // 16].mean(-1) > 128
    return (bits @ 2 ** np.arange(8)).tolist()


def add_video(file, codec="libx264", size=(WIDTH, HEIGHT), pix_fmt="yuv420p", options=None, rate=25):
    stream = file.add_stream(codec, Fraction(rate), options=H264 if options is None and codec == "libx264" else options)
    encoder = stream.codec_context
    encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = *size, pix_fmt, 1
    return stream


def encode(file, stream, images, times=None, rate=25):
    scheduling = os.sched_getscheduler(0), os.sched_getparam(0)
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
        frame.pts, frame.time_base = times[index] if times else index, 1 / Fraction(rate)
        file.mux(stream.encode(frame))
    file.mux(stream.encode())
    # As root, SVT-AV1 makes its caller real-time. Later tests' ranks would inherit that, and starve each other.
    os.sched_setscheduler(0, *scheduling)


def write(path, frames=40, *, first=0, size=(), images=None, times=None, muxer=None, setup=None, **video):
    path.parent.mkdir(parents=True, exist_ok=True)
    if images is None:
        images = [picture(first + number, *size) for number in range(frames)]
    with av.open(f"file:{path}", "w", container_options=muxer) as file:
        stream = add_video(file, size=images[0].shape[1::-1], **video)
        if setup:
            setup(stream)
        encode(file, stream, images, times, video.get("rate", 25))
    return path


def remux(source, path, edit):
    """Copy the packets that `edit` returns, as `ffmpeg -c copy` does."""
    with av.open(source) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in edit([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return path


def stamped_on_arrival(path, frames=40, **video):
    """B-frames from a recorder that stamps packets in the order in which they come."""

    def restamp(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = int(number / packet.time_base / 25)
        return packets

    return remux(write(path.with_stem("whole"), frames, **video), path, restamp)


def _two_sizes(path, frames):
    small = write(path.with_stem("small"), 8, options=NO_B_FRAMES)
    return small, write(path.with_stem("large"), frames - 8, first=8, size=(192, 128), options=NO_B_FRAMES)


def headers_sent_once(path, frames=40):
    """The size changes at frame 8, and only that packet brings the new H.264 headers."""
    small, large = _two_sizes(path, frames)
    with av.open(large) as file:
        record = file.streams.video[0].codec_context.extradata
        later = [(bytes(packet), packet.is_keyframe) for packet in file.demux(video=0) if packet.size]
    sps_end = 8 + int.from_bytes(record[6:8])
    pps_end = sps_end + 3 + int.from_bytes(record[sps_end + 1 : sps_end + 3])
    headers = b"".join(len(unit).to_bytes(4) + unit for unit in (record[8:sps_end], record[sps_end + 3 : pps_end]))

    def append(packets):
        yield from packets
        for number, (data, is_keyframe) in enumerate(later, 8):
            packet = av.Packet(headers + data if number == 8 else data)
            packet.pts, packet.dts, packet.duration = number, number, 1
            packet.time_base, packet.is_keyframe = Fraction(1, 25), is_keyframe
            yield packet

    return remux(small, path, append)


def live_stream(path, frames=40):
    """The same change in FLV, which announces the new headers in a tag of their own."""
    small, large = (part.read_bytes() for part in _two_sizes(path, frames))
    path.write_bytes(b"".join([small[:13], *_video_tags(small, 0), *_video_tags(large, 8 * 40)]))
    return path


def _video_tags(flv, delay_ms):
    position = 13
    while position < len(flv):
        tag = bytearray(flv[position : position + 15 + int.from_bytes(flv[position + 1 : position + 4])])
        position += len(tag)
        is_video, ends_the_stream = tag[0] == 9, tag[12] == 2
        if is_video and not ends_the_stream:
            tag[4:7] = (int.from_bytes(tag[4:7]) + delay_ms).to_bytes(3)
            yield tag


def after_its_sound(path, delay=25, frames=40):
    """The picture starts `delay` 25ths of a second after the sound."""
    with av.open(path, "w") as file:
        stream, sound = add_video(file), file.add_stream("aac", 8000, layout="mono")
        for number in range(24):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 1024 * number
            file.mux(sound.encode(silence))
        file.mux(sound.encode())
        encode(file, stream, map(picture, range(frames)), range(delay, delay + frames))
    return path


def bare_jpegs(path, frames=40, norpix_rate=None):
    """JPEGs in a row, with no clock unless a Norpix header comes first."""
    write(path.with_suffix(".mjpeg"), frames, codec="mjpeg", pix_fmt="yuvj420p").rename(path)
    if norpix_rate:
        header = b"\xed\xfe\0\0".ljust(584, b"\0") + struct.pack("<d", norpix_rate)
        path.write_bytes(header.ljust(1024, b"\0") + path.read_bytes())
    return path


class VideoInfo(NamedTuple):
    frames: int
    width: int
    height: int
    fps: float


def probe(video, decoder="auto"):
    """The length and the shown size of a video whose first, middle and last frames decode."""

    def measure(reader, span):
        first, *_ = reader.read(sorted(set(span.landmarks())))
        return VideoInfo(len(span), first.shape[1], first.shape[0], span.rate)

    return with_reader(video, measure, decoder)
