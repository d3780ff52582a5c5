"""What scientific and hobby cameras write: palettes, bare streams, stacks, deep pixels and a late picture."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from dsvideo.data.decode import scan, track
from dsvideo.data.decode.length import extent
from dsvideo.data.decode.read import read_frames, with_reader
from dsvideo.data.decode.track import Track
from dsvideo.data.lists.read import read_index
from dsvideo.data.segments import cut_into_segments
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo, UserError
from dsvideo.settings.reading import Reading
from tests.data.decode.films import add_video, after_its_sound, bare_jpegs, numbers, picture, probe, write


def shown(path, start=0.0, end=None, fps=None, **video):
    return numbers(read_frames(Video(str(path), start_time=start, end_time=end, **video), range, fps=fps))


def save(path, frames, codec):
    with av.open(path, "w") as file:
        stream = add_video(file, codec, (frames[0].width, frames[0].height), frames[0].format.name)
        for frame in frames:
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def stack(path, frames=40, scale=1):
    first, *others = (Image.fromarray(picture(number)[..., 1] * np.array(scale, "u2")) for number in range(frames))
    first.save(path, save_all=True, append_images=others)
    return path


def folder(path, frames=40):
    path.mkdir()
    for number in range(frames):
        Image.fromarray(picture(number)).save(path / f"{number}.png")
    return path


@pytest.mark.parametrize(("long", "changes_at"), [(False, 99), (True, 99), (False, 20)])
def test_a_palette_holds_in_every_clip(tmp_path, monkeypatch, long, changes_at):
    if long:
        for module in (scan, track):
            monkeypatch.setattr(module, "LONG_FRAMES", 10)
    frames = []
    for number in range(40):
        flip = 255 * (number >= changes_at)
        palette = np.array([[255, *[level ^ flip] * 3] for level in range(256)], np.uint8)
        frames.append(av.VideoFrame.from_ndarray((picture(number)[..., 1] ^ flip, palette), "pal8"))
    path = save(tmp_path / "a.avi", frames, "rawvideo")
    for number in (0, 7, 30):
        assert np.array_equal(read_frames(Video(str(path)), lambda _: [number])[0, ..., 0], picture(number)[..., 1])  # noqa: B023
    assert bool(Track(path).table.description.direct) == long


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("form", ["grey", "colour", "stack"])
def test_the_bits_that_a_camera_uses_fill_the_range(tmp_path, bits, form):
    truth = np.array([picture(number) for number in range(5)])
    if form == "stack":
        path = stack(tmp_path / "a.tif", 5, 2 ** (bits - 8))
    else:
        truth[:-1] //= 16  # Only the last frame shows how many bits there are.
        levels = truth.astype(np.uint16) << (bits - 8)
        layout, images = ("rgb48le", levels) if form == "colour" else ("gray16le", levels[..., 1].copy())
        path = save(tmp_path / "a.nut", [av.VideoFrame.from_ndarray(image, layout) for image in images], "rawvideo")
    assert np.abs(read_frames(Video(str(path)), lambda _: [2])[0, ..., 1] - truth[2, ..., 1].astype(int)).max() <= 1


@pytest.mark.parametrize(
    "make", [lambda path: write(path / "a.h264", rate=10), lambda path: bare_jpegs(path / "a.seq", norpix_rate=10)]
)
def test_a_bare_stream_that_states_its_rate_has_it(tmp_path, make):
    path = make(tmp_path)
    assert shown(path, 2, 2.3) == shown(path, 2, 2.3, recorded_fps=50) == [20, 21, 22]
    assert probe(Video(str(path))).fps == 10


@pytest.mark.parametrize("make", [bare_jpegs, stack, folder])
def test_no_time_rests_on_a_guessed_rate(tmp_path, dsvideo, make):
    path, source = make(tmp_path / ("a.tif" if make is stack else "a.cam")), tmp_path / "list.csv"
    source.write_text(f"path,start_time,end_time\n{path.name},2,2.3\n")
    assert shown(path) == list(range(40))
    for attempt in (
        lambda: read_index([source]),
        lambda: cut_into_segments(read_index([path]), 0.5),
        lambda: shown(path, fps=5),
        lambda: with_reader(Video(str(path)), lambda _, span: span.time(3)),
    ):
        with pytest.raises((UserError, UnreadableVideo), match="--recorded_fps"):
            attempt()
    index = read_index([source], Reading(recorded_fps=10))
    assert numbers(read_frames(index[0], range)) == [20, 21, 22]
    assert index.fingerprint != read_index([source], Reading(recorded_fps=12)).fingerprint

    # A copy has the true rate if it was given, and is no surer than its original if not.
    words = "prepare", "--num_workers", 0, "--output_dir"
    assert dsvideo(*words, tmp_path / "told", source, "--recorded_fps", 10)[0] == 0
    assert numbers(read_frames(read_index([tmp_path / "told"])[0], range)) == [20, 21, 22]
    assert dsvideo(*words, tmp_path / "untold", path)[0] == 0
    (copy,) = read_index([tmp_path / "untold"])
    assert shown(copy.path, 2, 2.3, recorded_fps=10) == [20, 21, 22]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_times_are_a_players_when_the_picture_starts_late(tmp_path, name):
    path = after_its_sound(tmp_path / name)
    with av.open(path) as file:  # Only MP4 hides the padding before the sound.
        lead = next(file.decode(video=0)).time - file.start_time / av.time_base
    assert lead == pytest.approx(1, abs=0.13)
    assert shown(path, lead + 1, lead + 1.11) == [25, 26, 27]
    assert shown(path, 0, lead + 0.11) == shown(path, 0, lead + 0.11, fps=25) == [0, 1, 2]
    assert shown(path) == shown(path, fps=25) == list(range(40))
    assert extent(Video(str(path))) == pytest.approx((lead, lead + 1.6))
    assert with_reader(Video(str(path), start=5), lambda _, span: span.time(0)) == pytest.approx(lead + 0.2)
    with pytest.raises(UnreadableVideo, match="the picture starts at"):
        shown(path, 0, 0.5)


def test_an_encoders_delay_and_a_silent_file_shift_no_time(tmp_path):
    assert shown(after_its_sound(tmp_path / "a.mp4", delay=2), 1, 1.04) == [25]
    assert shown(write(tmp_path / "b.mp4", times=range(25, 65)), 1, 1.04) == [25]


@pytest.mark.parametrize("words", [(), ("--fps", 25)])
def test_a_copy_keeps_the_players_clock_and_an_earlier_one_is_made_again(tmp_path, dsvideo, words):
    source, out = tmp_path / "list.csv", tmp_path / "out"
    after_its_sound(tmp_path / "a.mp4")
    source.write_text("path,start_time,end_time\na.mp4,2,2.1\n")
    for _ in range(2):
        assert "1 encoded" in dsvideo("prepare", source, "--output_dir", out, "--num_workers", 0, *words)[1]
        (copy,) = read_index([out])
        assert (copy.start_time, numbers(read_frames(copy, range))) == (2, [25, 26, 27])
        with av.open(copy.path) as file:
            tags = dict(file.metadata)
        write(Path(copy.path), setup=lambda stream: stream.container.metadata.update(tags))  # noqa: B023


def test_a_video_is_known_by_its_content_wherever_it_is_named(tmp_path):
    data = tmp_path / "data"
    videos = [write(data / "run/a.h264"), bare_jpegs(data / "run/b"), write(data / "sit/c.mp4")]
    videos.append(stack(data / "sit/d e.tif"))
    write(data / "sit/c.h264")  # The source of c.mp4.
    stack(data / "run/still.tif", 1)
    np.save(data / "run/poses.npy", np.zeros(999))
    (data / "run/a.srt").write_text("1\n")
    assert list(read_index([data]).paths()) == list(read_index(videos).paths()) == list(map(str, videos))

    source = data / "list.txt"
    for content in ("run/a.h264 run\n", "path,label\nrun/a,run\n"):
        source.write_text(content)
        assert list(read_index([source])) == [Video(str(videos[0]), 0)]
    source.write_text("path,start_frame,end_frame\n" + "".join(f"{path},10,11\n" for path in videos))
    assert [numbers(read_frames(video, range)) for video in read_index([source])] == [[10, 11]] * 4
