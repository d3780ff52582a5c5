import importlib.util
import os
import socket
import subprocess
import sys
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from av.stream import Disposition
from PIL import Image

from dsvideo.data.decode.decord_track import DecordTrack
from dsvideo.data.decode.demux import LENIENT_METADATA
from dsvideo.data.decode.frame_names import frame_names
from dsvideo.data.decode.read import read_frames, with_reader
from dsvideo.data.decode.track import Track
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo
from tests.data.decode.films import (
    H264,
    HEIGHT,
    WIDTH,
    X265,
    VideoInfo,
    add_video,
    encode,
    headers_sent_once,
    live_stream,
    numbers,
    picture,
    probe,
    remux,
    stamped_on_arrival,
    write,
)

HAS_DECORD = importlib.util.find_spec("decord") is not None
needs_decord = pytest.mark.skipif(not HAS_DECORD, reason="decord has no wheel here")
DECODERS = ["pyav", *["decord"] * HAS_DECORD]
ALL = range(40)
FINE = {"qmin": "2", "qmax": "2"}


def cut_by_copy(path):
    """As `ffmpeg -ss ... -c copy`: an edit list hides the frames between the keyframe and the cut."""

    def shift(packets):
        step = int(1 / (25 * packets[0].time_base))
        for packet in packets[12:]:
            packet.pts, packet.dts = packet.pts - 17 * step, packet.dts - 17 * step
            yield packet

    remux(write(path.with_stem("whole")), path, shift)


def begun_midway(path):
    remux(write(path.with_stem("whole")), path, lambda packets: packets[5:])


def joined(path, size=()):
    """Two recordings end to end, each with its own clock."""
    halves = write(path.with_stem("a"), 20), write(path.with_stem("b"), 20, first=20, size=size)
    path.write_bytes(b"".join(half.read_bytes() for half in halves))


def stray_timestamp(path):
    def delay(packets):
        packets[3].pts += 1001
        return packets

    remux(write(path.with_stem("whole")), path, delay)


def resolution_change(path):
    def one_clock(packets):
        for packet in packets[20:]:
            packet.pts, packet.dts = packet.pts + 20 * 3600, packet.dts + 20 * 3600
        return packets

    joined(path.with_suffix(".ts"), size=(160, 96))
    remux(path.with_suffix(".ts"), path, one_clock)


def with_still(path, attached, film=True):
    with av.open(path, "w") as file:
        still = add_video(file, "mjpeg", (128, 128), "yuvj420p")
        if attached:
            still.disposition = Disposition.attached_pic
        if film:
            main = add_video(file)
            main.disposition = Disposition.default
        else:
            main = file.add_stream("aac", 8000)
        encode(file, still, [picture(255, 128, 128)])
        encode(file, main, map(picture, ALL)) if film else add_silence(file, main)


def add_silence(file, stream):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
    frame.sample_rate = 8000
    file.mux(stream.encode(frame) + stream.encode())


def audio_only(path):
    with av.open(path, "w") as file:
        add_silence(file, file.add_stream("aac", 8000))


def turned(path, degrees, hflip=False):
    shown = [picture(number)[:, :: -1 if hflip else 1] for number in ALL]
    stored = [np.rot90(image, -degrees // 90) for image in shown]
    write(path, images=stored, setup=lambda stream: stream.set_display_rotation(degrees, hflip=hflip))


def anamorphic(path):
    write(path, size=(48, 64), setup=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(2)))


def latin1_tag(path):
    write(path, codec="mpeg4", options=FINE, setup=lambda s: s.container.metadata.update(title="cafX"))
    path.write_bytes(path.read_bytes().replace(b"cafX", b"caf\xe9"))


def not_coded_frame(path):
    """A packet that stands for no frame, as in HMDB51."""

    def blank(packets):
        packet = av.Packet(b"\x00\x00\x01\xb6\x5a\x4f")
        packet.pts, packet.dts, packet.time_base = 20, 20, packets[20].time_base
        return [*packets[:20], packet, *packets[21:]]

    remux(write(path.with_stem("whole"), codec="mpeg4", options=FINE | {"g": "1"}), path, blank)


def every_packet_a_keyframe(path, **video):
    def mislabel(packets):
        for packet in packets:
            packet.is_keyframe = True
        return packets

    remux(write(path.with_stem("whole"), **video), path, mislabel)


def frame_folder(path):
    path.mkdir()
    for number in ALL:
        image = picture(number, *((WIDTH, HEIGHT) if number < 30 else (160, 96)))
        Image.fromarray(image).save(path / f"img_{number}.{'PNG' if number % 2 else 'jpg'}")
    (path / "._img_0.jpg").write_bytes(b"resource fork")
    (path / "notes.txt").write_text("not a frame")


def kind(**settings):
    return lambda path: write(path, **settings)


# name: (how it is made, the numbers that it shows)
ODD = {
    "plain.mp4": (write, ALL),
    "plain.mkv": (write, ALL),
    "plain.flv": (write, ALL),
    "one.mp4": (kind(frames=1), range(1)),
    "ten.mp4": (kind(frames=10), range(10)),
    "naïve 視頻 100%d.MP4": (write, ALL),
    "variable_rate.mp4": (kind(times=[n + n * n // 10 for n in ALL]), ALL),
    "open_gop.mp4": (kind(options={"x264-params": H264["x264-params"] + ":open-gop=1:keyint=10"}), ALL),
    "intra_refresh.mp4": (kind(options={"x264-params": "keyint=12:intra-refresh=1:scenecut=0"}), ALL),
    "interlaced.mp4": (kind(options={"x264-params": "keyint=12:tff=1"}), ALL),
    "turned_90.mp4": (lambda path: turned(path, 90), ALL),
    "turned_180.mp4": (lambda path: turned(path, 180), ALL),
    "turned_270.mov": (lambda path: turned(path, -90), ALL),
    "mirrored.mp4": (lambda path: turned(path, 0, hflip=True), ALL),
    "turned_mirrored.mp4": (lambda path: turned(path, 90, hflip=True), ALL),
    "anamorphic.mp4": (anamorphic, ALL),
    "odd_444.mp4": (kind(size=(97, 65), pix_fmt="yuv444p"), ALL),
    "odd_420.webm": (kind(size=(97, 65), codec="libvpx-vp9"), ALL),
    "vp9.webm": (kind(codec="libvpx-vp9", options={"g": "12"}), ALL),
    "vp8.webm": (kind(codec="libvpx", options={"g": "12"}), ALL),
    "hevc.mp4": (kind(codec="libx265", options=X265), ALL),
    "ten_bit.mp4": (kind(codec="libx265", pix_fmt="yuv420p10le", options=X265), ALL),
    "full_range.mp4": (kind(pix_fmt="yuvj420p"), ALL),
    "gray.mp4": (kind(pix_fmt="gray"), ALL),
    "av1.mkv": (kind(codec="libsvtav1", options={"preset": "12", "g": "12"}), ALL),
    "animated.gif": (kind(codec="gif", pix_fmt="rgb8"), ALL),
    "mpeg2.mpg": (kind(codec="mpeg2video", options=FINE | {"bf": "2"}), ALL),
    "cover_art.mp4": (lambda path: with_still(path, attached=True), ALL),
    "still_first.mkv": (lambda path: with_still(path, attached=False), ALL),
    "resolution_change.mp4": (resolution_change, ALL),
    "cut_by_copy.mp4": (cut_by_copy, range(17, 40)),
    "b_frames.ts": (write, ALL),
    "begun_midway.ts": (begun_midway, range(12, 40)),
    "joined.ts": (joined, ALL),
    "stray_timestamp.mkv": (stray_timestamp, ALL),
    "xvid.avi": (kind(codec="mpeg4", options=FINE), ALL),
    "b_frames.avi": (kind(codec="mpeg4", options=FINE | {"bf": "2"}), ALL),
    "h264.avi": (write, ALL),
    "latin1_tag.avi": (latin1_tag, ALL),
    "not_coded_frame.avi": (not_coded_frame, [n for n in ALL if n != 20]),
    "mislabelled_keyframes.mkv": (partial(every_packet_a_keyframe, codec="mpeg4", options=FINE), ALL),
    "mislabelled_keyframes.mp4": (every_packet_a_keyframe, ALL),
    "mislabelled_h264.mkv": (every_packet_a_keyframe, ALL),
    "stamped_on_arrival.mp4": (stamped_on_arrival, ALL),
    "stamped_on_arrival.mkv": (stamped_on_arrival, ALL),
    "stamped_on_arrival.ts": (stamped_on_arrival, ALL),
    "stamped_on_arrival_hevc.mp4": (partial(stamped_on_arrival, codec="libx265", options=X265), ALL),
    "headers_sent_once.mp4": (headers_sent_once, ALL),
    "headers_sent_once.mkv": (headers_sent_once, ALL),
    "headers_sent_once.flv": (live_stream, ALL),
    "frames": (frame_folder, ALL),
}
SIZES = {"odd_444.mp4": (97, 65), "odd_420.webm": (97, 65), "headers_sent_once.flv": (192, 128)}
TOLERANCE = {"anamorphic.mp4": 8, "animated.gif": 22, "gray.mp4": 40}  # these lose detail or colour


def odd_file(tmp_path_factory, name):
    """Each is encoded once for all tests."""
    path = tmp_path_factory.getbasetemp() / "odd" / name.replace(".", "_") / name
    if not path.exists():
        path.parent.mkdir(parents=True)
        ODD[name][0](path)
    return path


@pytest.mark.parametrize("name", ODD)
def test_odd_files_give_the_right_frames_with_every_decoder(tmp_path_factory, capfd, name):
    video, shown = Video(str(odd_file(tmp_path_factory, name))), ODD[name][1]
    capfd.readouterr()  # the encoders' chatter
    count = len(shown)
    size = SIZES.get(name, (WIDTH, HEIGHT))
    info = probe(video)
    assert (info.frames, info.width, info.height) == (count, *size)
    windows = [
        range(count),
        range(count // 2, count, 3),
        [count - 1, 0, count - 1],
        *([i] for i in range(count) if i % 12 in (0, 1, 5, 11)),  # Most have a keyframe every 12 frames.
    ]
    for window in windows:
        frames = read_frames(video, lambda _, window=window: window)
        assert numbers(frames) == [shown[index] for index in window]
        truth = np.stack([picture(shown[index], *size) for index in window])
        assert np.abs(frames.astype(int) - truth).mean() < TOLERANCE.get(name, 6)
        for decoder in DECODERS[1:] if len(window) > 1 else ():
            assert np.array_equal(read_frames(video, lambda _, window=window: window, decoder), frames)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["plain.mp4", "plain.mkv", "open_gop.mp4", "cut_by_copy.mp4", "b_frames.ts"])
def test_skipping_finds_each_frame_without_a_fallback_and_changes_no_pixel(tmp_path, name):
    ODD[name][0](tmp_path / name)
    fast, careful = Track(tmp_path / name), Track(tmp_path / name, careful=True)
    every = list(careful.read(range(careful.frames)))
    assert fast.table.description.stamped
    assert fast.frames == len(every)
    for start in range(len(every)):
        assert np.array_equal(list(fast.read(range(start, len(every), 7))), every[start::7])


@needs_decord
@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("plain.mp4", DecordTrack),
        ("vp9.webm", DecordTrack),
        ("b_frames.ts", Track),
        ("cut_by_copy.mp4", Track),
    ],
)
def test_decord_is_used_when_asked_for_and_exact(tmp_path, name, reader):
    ODD[name][0](tmp_path / name)
    assert with_reader(Video(str(tmp_path / name)), lambda used, _: type(used), "decord") is reader


@needs_decord
@pytest.mark.parametrize("decoder", DECODERS)
def test_decord_covers_for_pyav_where_it_can_be_trusted(tmp_path, capfd, decoder):
    mkv, mp4 = write(tmp_path / "a.mkv"), write(tmp_path / "a.mp4")
    mkv.write_bytes(mkv.read_bytes().replace(b"\xba\x81\x40", b"\xba\x81\x00", 1))  # a height of 0
    mp4.write_bytes(mp4.read_bytes().replace(b"ctts" + bytes(7), b"ctts" + bytes(6) + b"\x7f"))
    with pytest.raises(av.InvalidDataError):
        av.open(mkv)
    assert numbers(read_frames(Video(str(mkv)), lambda n: range(15, n, 4), decoder)) == [*ALL[15::4]]
    with pytest.raises(UnreadableVideo):  # decord opens it, and gives the frames out of order
        probe(Video(str(mp4)), decoder)
    assert capfd.readouterr().err == ""


def test_decord_is_optional(tmp_path):
    code = (
        "import sys; sys.modules['decord'] = None\n"
        "from dsvideo.data.decode import pool\nfrom dsvideo.data.sampling import clips\n"
        "from tests.data.decode.films import probe\nfrom dsvideo.data.video import Video\n"
        "print(probe(Video(sys.argv[1])).frames, 'torch' in sys.modules)\n"
        "probe(Video(sys.argv[1]), 'decord')"
    )
    result = subprocess.run([sys.executable, "-c", code, write(tmp_path / "a.mp4")], capture_output=True, text=True)
    assert result.stdout == "40 False\n"
    assert "decord is not installed" in result.stderr


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize(
    ("name", "settings"),
    [("a.mp4", {"muxer": {"movflags": "faststart"}}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})],
)
def test_a_truncated_file_gives_its_whole_frames(tmp_path, capfd, decoder, name, settings):
    path = write(tmp_path / name, options=FINE | {"bf": "0", "g": "12"}, **settings)
    whole = read_frames(Video(str(path)), range)
    with av.open(path) as file:
        broken = list(file.demux(video=0))[24]
    os.truncate(path, broken.pos + broken.size // 2)
    assert np.array_equal(read_frames(Video(str(path)), range, decoder), whole[:24])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_damaged_packet_costs_only_its_frame(tmp_path, capfd, decoder):
    path = write(tmp_path / "a.mp4", options={"g": "1"})
    with av.open(path) as file, path.open("r+b") as raw:
        broken = list(file.demux(video=0))[20]
        os.pwrite(raw.fileno(), b"\xff" * broken.size, broken.pos)
    assert numbers(read_frames(Video(str(path)), range, decoder)) == [n for n in ALL if n != 20]
    assert capfd.readouterr().err == ""


def damaged_frame(path):
    frame_folder(path)
    (path / "img_0.jpg").write_bytes(b"")


UNREADABLE = {
    "missing.mp4": (lambda path: None, "no such file"),
    "empty.mp4": (Path.touch, "it is empty"),
    "page.mp4": (lambda path: path.write_text("<html>Not found</html>" * 50), "not a video"),
    "notes.txt": (lambda path: path.write_text("Some words.\n" * 500), "text file"),
    "no_index.mp4": (lambda path: os.truncate(write(path), path.stat().st_size // 2), "cut short"),
    "audio.mp4": (audio_only, "no video stream"),
    "album.mp4": (lambda path: with_still(path, attached=True, film=False), "no video stream"),
    "loop.mp4": (lambda path: path.symlink_to(path), "symbolic links"),
    "nothing": (Path.mkdir, "folder without images"),
    "frames": (damaged_frame, "img_0.jpg"),
}


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_files_are_named_with_a_reason(tmp_path, capfd, decoder, name):
    make, reason = UNREADABLE[name]
    make(tmp_path / name)
    with pytest.raises(UnreadableVideo, match=reason) as caught:
        probe(Video(str(tmp_path / name)), decoder)
    assert caught.value.path == str(tmp_path / name)
    assert capfd.readouterr().err == ""


def test_a_path_is_never_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "concat:a.mp4")
    assert probe(Video("concat:a.mp4")).frames == 40
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        Path("a.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n")
        for path in (url, "a.m3u8"):
            with pytest.raises(UnreadableVideo):
                probe(Video(path))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", ["plain.mp4", "frames"])
def test_start_and_total_select_a_part(tmp_path, name):
    ODD[name][0](tmp_path / name)
    path = str(tmp_path / name)
    assert numbers(read_frames(Video(path, start=5, total=3), range)) == [5, 6, 7]
    assert numbers(read_frames(Video(path, start=38, total=9), range)) == [38, 39]
    with pytest.raises(UnreadableVideo, match="40 frames"):
        probe(Video(path, start=40))


def tagged(path, matrix, images):
    """H.264 that names a colour matrix, whatever its pixels hold."""
    source = write(path.with_stem("untagged"), images=images)
    with av.open(source) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        retag = av.BitStreamFilterContext(f"h264_metadata=matrix_coefficients={matrix}", old.streams.video[0], stream)
        for packet in (after for before in old.demux(video=0) if before.size for after in retag.filter(before)):
            packet.stream = stream
            new.mux(packet)
    return Video(str(path))


def test_every_colour_matrix_is_readable(tmp_path):
    images = [picture(number) for number in range(3)]
    frames = {matrix: read_frames(tagged(tmp_path / "a.mp4", matrix, images), range) for matrix in range(1, 19)}
    assert all(numbers(shown) == [0, 1, 2] for shown in frames.values())
    assert np.array_equal(frames[10], frames[9])  # the two kinds of BT.2020
    assert not np.array_equal(frames[10], frames[6])


@pytest.mark.parametrize("levels", ["limited", "full"])
def test_ycgco_gives_its_true_colours(tmp_path, levels):
    truth = picture(5)
    red, green, blue = (truth * (219 / 255) + 16 if levels == "limited" else truth.astype(float)).transpose(2, 0, 1)
    planes = [green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4 + 128, (red - blue) / 2 + 128]
    with av.open(tmp_path / "a.mp4", "w") as file:
        fullrange = "on" if levels == "full" else "off"
        stream = add_video(file, pix_fmt="yuv444p", options={"x264-params": f"colormatrix=YCgCo:fullrange={fullrange}"})
        frame = av.VideoFrame.from_ndarray(np.round(planes).astype(np.uint8), "yuv444p")
        file.mux(stream.encode(frame) + stream.encode())
    assert np.abs(read_frames(Video(str(tmp_path / "a.mp4")), range)[0].astype(int) - truth).mean() < 2


def test_sixteen_bit_grey_frames_keep_their_shades(tmp_path):
    shades = np.arange(256).reshape(16, 16)
    Image.fromarray((shades * 257).astype(np.uint16)).save(tmp_path / "1.png")
    assert np.array_equal(read_frames(Video(str(tmp_path)), range)[0], np.dstack([shades] * 3))


@pytest.mark.parametrize(
    ("frames", "others"),
    [
        ("img_#.jpg", "flow_x_#.jpg flow_y_#.jpg"),
        ("#.jpg", "x_#.jpg y_#.jpg #.png"),
        ("frame#.png", "frame#_mask.png depth#.png cover.jpg"),
        ("water_flow_#.jpg", "water_flow_#_seg.png thumb1.jpg"),
        ("v_Run_g01_#.jpg", "v_Run_g01_flowx_#.jpg poster.png"),
        ("left_#.png", "right_#.png"),
        ("flow_x_#.jpg", "flow_y_#.jpg"),
        ("a_1#.jpg b_2#.jpg", ""),
        ("first.jpg second.jpg third.jpg", ""),
    ],
)
def test_only_one_series_of_a_folder_is_its_frames(frames, others):
    def expand(patterns):
        return list(dict.fromkeys(name.replace("#", str(n)) for name in patterns.split() for n in range(8, 12)))

    result = frame_names(["notes.txt", "._img_1.jpg", *expand(others), *reversed(expand(frames))])
    assert (result.frames, sorted(result.others)) == (expand(frames), sorted(expand(others)))


def test_a_callers_mistake_is_not_blamed_on_the_file(tmp_path):
    video = Video(str(write(tmp_path / "a.mp4")))
    assert probe(video) == VideoInfo(40, WIDTH, HEIGHT, 25)
    with pytest.raises(IndexError):
        read_frames(video, lambda count: [count])


def test_no_file_stays_open(tmp_path):
    good, bad = write(tmp_path / "a.ts"), tmp_path / "b.mp4"
    audio_only(bad)
    for decoder in DECODERS:
        probe(Video(str(good)), decoder)
        for video in (Video(str(bad)), Video(str(good), start=99)):
            with pytest.raises(UnreadableVideo):
                probe(video, decoder)
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]


def test_real_files_match_a_plain_sequential_decode(shared):
    for path in sorted((shared / "videos" / "mixed").iterdir()):
        video = Video(str(path))
        with av.open(path, **LENIENT_METADATA) as file:
            stream = file.streams.best("video")
            if stream.codec_context.height > 480:
                continue  # slow, and of no other kind
            stretch = float(stream.sample_aspect_ratio or 1)
            width = round(stream.codec_context.width * (stretch if abs(stretch - 1) > 0.01 else 1))
            every = list(file.decode(stream))
        truth = [np.rot90(f.to_ndarray(format="rgb24", width=width), f.rotation // 90) for f in every[-61::4]]
        for decoder in DECODERS:
            assert np.array_equal(read_frames(video, lambda n: range(n)[-61::4], decoder), truth), path


def test_writing_av1_leaves_the_scheduling_of_later_tests_alone(tmp_path):
    before = os.sched_getscheduler(0)
    write(tmp_path / "a.mkv", 4, codec="libsvtav1")
    assert os.sched_getscheduler(0) == before
