import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dsvideo.cli import main
from dsvideo.data.decode.read import read_frames
from dsvideo.data.footage import Footage
from dsvideo.data.lists.read import read_index
from dsvideo.data.splits.groups import group_numbers
from dsvideo.data.splits.read import read_splits, split_names
from dsvideo.data.tools.copies import Copies
from dsvideo.data.video import Video
from dsvideo.errors import UserError
from dsvideo.runs.videos import describe_change, take_sample
from dsvideo.settings.reading import Reading
from dsvideo.system.files import locking
from tests.data.decode.films import VideoInfo, numbers, picture, probe, write

MANIFEST = ".dsvideo-prepare.json"


def prepare(*words):
    return main(["prepare", "--num_workers", "0", *map(str, words)])


def content(source, split=None):
    """The classes, and each video's label and frames."""
    index = read_index([str(source)], split=split)
    return index.classes, [(video.label, numbers(read_frames(video, range))) for video in index]


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def data(tmp_path):
    names = ["train/sit/a.mp4", "train/sit/a.mkv", "train/walk on/a.ts", "val/sit/a.mp4", "val/walk on/é.avi"]
    for number, name in enumerate(names):
        write(tmp_path / "data" / name, 20, first=20 * number)
    return tmp_path / "data"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_copy_stands_in_for_the_original_and_can_be_moved(data, out, tmp_path):
    before = snapshot(data)
    assert main(["prepare", str(data), "--output-dir", str(out)]) == 0
    moved = out.rename(tmp_path / "moved")
    for split in ("train", "val", None):
        assert content(moved, split) == content(data, split)
    assert split_names(moved) == ("train", "val")
    assert snapshot(data) == before


def test_a_list_keeps_its_order_numbers_ranges_and_repeats(data, out, tmp_path):
    rows = ["val/sit/a.mp4,4,0,5", "train/sit/a.mp4,0,3,7", "val/sit/a.mp4,2,10,4", "val/sit/a.mp4,4,0,5"]
    (data / "list.csv").write_text("\n".join(["path,label,offset,total", *rows]))
    expected = content(data / "list.csv")
    assert prepare((data / "list.csv").rename(tmp_path / "list.csv"), "--data_root", data, "--output_dir", out) == 0
    assert content(out) == expected


UNEVEN = [*range(10), *range(10, 60, 5), *range(100, 120)]  # in 25ths of a second


def test_ranges_in_seconds_share_a_copy_and_keep_their_frames_and_columns(out, tmp_path, capsys):
    write(tmp_path / "a.mkv", times=UNEVEN)
    write(tmp_path / "b.ts", first=100)
    rows = ["a.mkv,0.2,1,sit,p1", "a.mkv,1,4.1,walk,p1", "b.ts,0.5,0.9,sit,p2"]
    source = tmp_path / "list.csv"
    source.write_text("\n".join(["path,start_time,end_time,label,subject", *rows]))
    expected = content(source)
    source.write_text("\n".join(["film,start_time,end_time,act,subject", *rows, "b.ts,7,8,sit,p2"]))
    assert prepare(source, "--output_dir", out, "--path_column", "film", "--label_column", "act") == 0
    assert "2 encoded, 0 already there, 1 unreadable" in capsys.readouterr().out
    assert "starts at 7 s" in (out / "unreadable.txt").read_text()
    assert content(out) == expected
    index = read_index([str(out)])
    assert [index.other_cells(place)[index.other_columns.index("subject")] for place in range(3)] == ["p1", "p1", "p2"]
    assert group_numbers(index).tolist() == [0, 0, 1]


def test_events_in_frames_keep_the_time_between_them_or_are_refused(out, tmp_path):
    write(tmp_path / "a.mp4")
    source, events = tmp_path / "list.csv", Reading(label_kind="events")
    source.write_text("path,start_frame,end_frame,label\na.mp4,5,9,sit\na.mp4,50,59,sit\n")
    assert prepare(source, "--output_dir", out) == 0
    assert "starts at frame 50" in (out / "unreadable.txt").read_text()
    (video,) = read_splits([out], events).train
    assert (numbers(read_frames(video, range)), probe(video.whole).frames) == ([5, 6, 7, 8, 9], 40)
    assert prepare(source, "--output_dir", tmp_path / "cut", "--fps", 10) == 0
    with pytest.raises(UserError, match="the time between events is lost"):
        read_splits([tmp_path / "cut"], events)


def test_fps_resamples_as_training_would(out, tmp_path, capsys):
    write(tmp_path / "data/a.mp4", times=UNEVEN)
    write(tmp_path / "data/b.mp4", rate=60)
    assert prepare(tmp_path / "data", "--output_dir", out, "--fps", 10) == 0
    assert capsys.readouterr().out.endswith("--fps 10\n")
    for original, copy in zip(read_index([str(tmp_path / "data")]), read_index([str(out)]), strict=True):
        assert numbers(read_frames(copy, range)) == numbers(read_frames(original, range, fps=10))
        assert probe(copy).fps == 10


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_a_folder_with_one_split_is_usable(data, out, capsys, split):
    source = (data / "val").rename(data.parent / split)
    assert prepare(source, "--output_dir", out) == 0
    assert content(out, "train") == content(out, "test") == content(source)
    assert main(["check", str(out), "--global_batch", "1", "--num_workers", "0"]) == 0


def test_a_copy_follows_its_original_whatever_the_dates(out, tmp_path, capsys):
    older = write(tmp_path / "older.mp4", 9, first=50)
    original = write(tmp_path / "data/a.mp4", 5)
    assert prepare(original.parent, "--output_dir", out) == 0
    older.replace(original)
    assert prepare(original.parent, "--output_dir", out) == 0
    assert content(out) == content(original.parent)

    expected = content(out)
    os.truncate(original, 0)
    assert prepare(original.parent, "--output_dir", out) == 0
    assert "it is empty; its earlier copy stays in use" in capsys.readouterr().out
    assert content(out) == expected


def test_a_folder_of_the_first_release_goes_on(out, tmp_path, capsys):
    """That release stored no frame rate, and no stamp in its copies."""
    older = write(tmp_path / "older.mp4", 9, first=50)
    for name in "abc":
        write(tmp_path / f"data/{name}.mp4", 5)
    for name in "ab":
        write(Copies(out, 256, None).path(Video(str(tmp_path / f"data/{name}.mp4"))), 5)
    settings = {"format_version": 1, "data": [str(tmp_path / "data")], "short_side_size": 256}
    (out / "prepared.json").write_text(json.dumps(settings))
    time.sleep(0.02)  # File dates are coarse.
    older.replace(tmp_path / "data/b.mp4")
    assert prepare(tmp_path / "data", "--output_dir", out) == 0
    assert "2 encoded, 1 already there" in capsys.readouterr().out
    assert content(out) == content(tmp_path / "data")


def test_a_first_release_copy_is_made_again_for_ranges_in_seconds(out, tmp_path):
    original, source = write(tmp_path / "a.mp4", times=UNEVEN), tmp_path / "list.csv"
    source.write_text("path,start_time,end_time\na.mp4,1,2\n")
    write(Copies(out, 256, None).path(Video(str(original))))  # at an even rate
    (out / "prepared.json").write_text(json.dumps({"format_version": 1, "data": [str(source)], "short_side_size": 256}))
    assert prepare(source, "--output_dir", out) == 0
    assert content(out) == content(source)


def as_an_earlier_release_left_it(out):
    """Without a manifest, a split column or marks."""
    (out / MANIFEST).unlink()
    for path in out.glob("*.csv"):
        path.write_bytes(re.sub(rb",(split|train|val)\r", b"\r", path.read_bytes()))
    for path in out.glob("videos/*/*"):
        os.truncate(path, path.read_bytes().rindex(b"freedsvideo copy") - 4)


def assert_same_footage(copy, original):
    ours, theirs = (read_index([source]).stretches for source in (copy, original))
    assert ours["key"].tolist() == theirs["key"].tolist()
    for edge in ("start", "end"):
        assert ours[edge] == pytest.approx(theirs[edge], abs=2e-6)


def test_copies_answer_for_their_originals_and_earlier_ones_learn_to(out, tmp_path, capsys):
    write(tmp_path / "a.mkv", times=UNEVEN)
    write(tmp_path / "b.mp4", rate="30000/1001")
    source = tmp_path / "list.csv"
    source.write_text("path,offset,total,start_time,end_time\na.mkv,12,9,,\nb.mp4,7,20,,\na.mkv,,,1,2\nb.mp4,,,,\n")
    out.mkdir()  # A folder that an earlier release began goes on cutting out ranges in frames.
    (out / "prepared.json").write_text(json.dumps({"format_version": 1, "data": [str(source)], "short_side_size": 256}))
    assert prepare(source, "--output_dir", out) == 0
    assert_same_footage(out, source)
    marked = {path: data for path, (_, data) in snapshot(out / "videos").items()}

    as_an_earlier_release_left_it(out)
    assert content(out) == content(source)
    stored_by_a_run = take_sample(read_index([out]))
    del stored_by_a_run["digest"]
    for _ in range(2):
        assert prepare(source, "--output_dir", out) == 0
        assert "0 encoded, 4 already there" in capsys.readouterr().out
        assert {path: path.read_bytes() for path in marked} == marked
    assert describe_change("data_path", read_index([out]), stored_by_a_run) is None

    (tmp_path / "again.csv").write_text(f"path,offset,total\n{read_index([out])[1].path},3,5\n")
    source.write_text("path,offset,total\nb.mp4,10,5\n")
    assert prepare(tmp_path / "again.csv", "--output_dir", tmp_path / "again") == 0
    assert_same_footage(tmp_path / "again", source)


@pytest.mark.parametrize("flags", [[], ["--recorded_fps", 4]])
def test_ranges_of_a_recording_without_a_rate_are_known_at_any_given_rate_and_in_copies(out, tmp_path, flags):
    (tmp_path / "frames").mkdir()
    for number in range(24):
        Image.fromarray(picture(number)).save(tmp_path / f"frames/{number}.png")
    rows = ["frames,0,8,,", "frames,8,8,,", "frames,,,4,6" if flags else "frames,16,8,,"]
    (tmp_path / "list.csv").write_text("\n".join(["path,offset,total,start_time,end_time", *rows]))
    (tmp_path / "thirds.csv").write_text("path,offset,total\nframes,0,8\nframes,8,8\nframes,16,8")
    assert prepare(tmp_path / "list.csv", "--output_dir", out, *flags) == 0
    thirds = read_index([tmp_path / "thirds.csv"]).stretches
    for index in (read_index([tmp_path / "list.csv"], Reading(recorded_fps=4)), read_index([out])):
        assert [Footage(thirds[[row]]).overlaps(index.stretches).tolist() for row in range(3)] == np.eye(3).tolist()


def test_test_videos_validate_in_a_copy_exactly_if_they_do_in_the_original(data, out, tmp_path):
    (data / "val").rename(data / "test")
    (data / "all.csv").write_text("path,label,split\ntrain/sit/a.mp4,0,train\ntest/sit/a.mp4,0,test\n")
    for source, copy, validated in ((data / "all.csv", out, 1), (data, tmp_path / "of_folders", 0)):
        assert prepare(source, "--output_dir", copy) == 0
        assert len(read_splits([source]).val or ()) == len(read_splits([copy]).val or ()) == validated


def test_the_lists_of_an_earlier_release_take_in_new_videos(data, out):
    (data / "train/sit/b.mp4").touch()
    assert prepare(data, "--output_dir", out) == 0
    as_an_earlier_release_left_it(out)
    write(data / "train/sit/b.mp4", 3)
    write(data / "train/jump/a.mp4", 4)
    assert prepare(data, "--output_dir", out) == 0
    assert content(out) == content(data)


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(("old", "new"), [(",sit,", ",rest,"), (r".*,walk on,.*\n", ""), ("total", "total,subject")])
def test_an_edited_list_is_never_replaced(data, out, capsys, earlier, old, new):
    assert prepare(data, "--output_dir", out) == 0
    if earlier:
        as_an_earlier_release_left_it(out)
    (out / "train.csv").write_bytes(re.sub(old, new, (out / "train.csv").read_bytes().decode()).encode())
    before = snapshot(out)
    del before[out / "prepared.json"]
    write(data / "train/sit/b.mp4", 3)
    assert prepare(data, "--output_dir", out) == 2
    assert re.search("train.csv .*edited.* Move it", capsys.readouterr().err)
    assert {path: state for path, state in snapshot(out).items() if path.name != "prepared.json"} == before
    (out / "train.csv").rename(out / "mine.csv")
    assert prepare(data, "--output_dir", out) == 0
    assert content(out) == content(data)


def test_a_second_run_leaves_only_the_copies_that_cannot_be_made_again(data, out, capsys):
    source = data / "list.csv"
    rows = ["train/sit/a.mp4,train", "train/sit/a.mkv,train", "val/sit/a.mp4,val", "val/walk on/é.avi,test"]
    source.write_text("\n".join(["path,split", *rows]))
    assert prepare(source, "--output_dir", out) == 0
    (data / "train/sit/a.mkv").rename(data / "b.mkv")
    (data / "val/walk on/é.avi").unlink()
    source.write_text("path\ntrain/sit/a.mp4\nb.mkv\n")
    assert prepare(source, "--output_dir", out) == 0
    assert (split_names(out), content(out)) == (("train",), content(source))
    (orphan,) = set(out.glob("videos/*/*")) - set(map(Path, read_index([out]).paths()))
    assert orphan.name.startswith("é-")
    assert f"No list names {orphan} any more" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("clean clean_val clean_test", ("train", "val", "test")),
        ("train train_val", ("train", "val")),
        ("train_val test", ("train", "test")),
        ("a interval", ("train",)),
    ],
)
def test_a_list_goes_to_the_split_that_it_is_named_after(data, out, names, splits):
    sources = [data / f"{name}.csv" for name in names.split()]
    for source in sources:
        source.write_text("val/sit/a.mp4")
    assert prepare(*sources, "--output_dir", out) == 0
    assert split_names(out) == splits


def test_a_full_disk_is_one_error_and_costs_no_copy(data, out, capsys):
    assert prepare(data, "--output_dir", out) == 0
    before = snapshot(out / "videos")
    write(data / "train/sit/a.mp4", 250)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        status = prepare(data, "--output_dir", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert "Free some space" in capsys.readouterr().err
    assert snapshot(out / "videos") == before
    assert list(out.glob(".*")) == [out / MANIFEST]


def test_a_second_command_is_refused(data, out, capsys):
    out.mkdir()
    with locking(out / "prepared.json"):
        assert prepare(data, "--output_dir", out) == 2
    assert "Another command is writing" in capsys.readouterr().err
    assert not list(out.iterdir())


def test_splits_come_from_a_column_or_from_names(data, out, tmp_path):
    (data / "all.csv").write_text("path,label,split\ntrain/sit/a.mp4,0,train\nval/sit/a.mp4,0,val\n")
    assert prepare(data / "all.csv", "--output_dir", out) == 0
    assert prepare(data / "train", data / "val", "--output_dir", tmp_path / "named") == 0
    for split in ("train", "val"):
        assert content(out, split) == content(data / "all.csv", split)
        assert content(tmp_path / "named", split) == content(data, split)


def test_videos_come_out_upright_and_never_larger(out, tmp_path):
    sideways = [np.rot90(picture(number, 192, 128), -1) for number in range(5)]
    write(tmp_path / "data/a.mp4", images=sideways, setup=lambda stream: stream.set_display_rotation(90))
    write(tmp_path / "data/b.mp4", 1, size=(49, 32), pix_fmt="yuv444p")
    assert prepare(tmp_path / "data", "--output_dir", out, "--short_side_size", 64) == 0
    large, small = read_index([str(out)])
    assert (probe(large), probe(small)) == (VideoInfo(5, 96, 64, 25), VideoInfo(1, 48, 32, 25))
    assert np.abs(read_frames(large, range).astype(int) - [picture(n) for n in range(5)]).mean() < 5


def test_unreadable_videos_are_named_left_out_and_tried_again(data, out, capsys):
    (data / "train/sit/b.mp4").touch()
    assert prepare(data, "--output_dir", out) == 0
    for text in (capsys.readouterr().out, (out / "unreadable.txt").read_text()):
        assert 'b.mp4" is unreadable: it is empty' in text
    assert len(read_index([str(out)])) == 5
    write(data / "train/sit/b.mp4", 3)
    write(data / "train/sit/a.mp4", 4)  # replaced since
    assert prepare(data, "--output_dir", out) == 0
    assert "2 encoded, 4 already there, 0 unreadable" in capsys.readouterr().out
    assert content(out) == content(data)
    assert not (out / "unreadable.txt").exists()


def test_a_killed_run_goes_on_where_it_was(data, out, capsys):
    write(data / "train/walk on/z.mp4", 250, size=(320, 240))  # long enough to be stopped in
    code = "import sys; from dsvideo.cli import main; main(sys.argv[1:])"
    words = ["prepare", data, "--output_dir", out, "--num_workers", "1"]
    with subprocess.Popen([sys.executable, "-c", code, *words]) as process:
        while process.poll() is None and not list(out.glob("videos/*/*.mp4")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(UserError):  # not a smaller data set
        content(out)
    done = snapshot(out / "videos")
    assert prepare(data, "--output_dir", out) == 0
    assert f"{6 - len(done)} encoded, {len(done)} already there" in capsys.readouterr().out
    assert done.items() < snapshot(out / "videos").items()
    assert content(out) == content(data)
    assert sorted(path.name for path in out.iterdir()) == [MANIFEST, "prepared.json", "train.csv", "val.csv", "videos"]


def test_other_settings_are_refused(data, out, capsys):
    assert prepare(data, "--output_dir", out) == 0
    before = snapshot(out)
    assert prepare(data, "--output_dir", out, "--short_side_size", 32) == 2
    assert "short_side_size 256, not 32" in capsys.readouterr().err
    assert prepare(data, "--output_dir", out, "--fps", 10) == 2
    assert "fps unset, not 10" in capsys.readouterr().err
    assert prepare(data / "val", "--output_dir", out) == 2
    assert "prepared with data" in capsys.readouterr().err
    assert snapshot(out) == before
    (out / "prepared.json").write_text(json.dumps({"format_version": 2}))
    assert prepare(data, "--output_dir", out) == 2
    assert "newer dsvideo" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("data --output_dir data/small", "inside the data"),
        ("data/val --output_dir data", "already holds other files"),
        ("data/val --output_dir data/train/sit/a.mp4", "Cannot write"),
        ("data --output_dir out --short_side_size 0", "--short_side_size 0 is not valid"),
        ("data --output_dir out --fps 1e9", "--fps 1e9 is not valid"),
        ("data --output_dir out --num_workers -1", "--num_workers -1 is not valid"),
        ("nowhere --output_dir out", "does not exist"),
        ("empty.mp4 --output_dir out", "No train video is readable"),
    ],
)
def test_bad_input_gets_one_message(data, tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.mp4").touch()
    before = snapshot(data)
    assert prepare(*words.split()) == 2
    assert message in capsys.readouterr().err
    assert snapshot(data) == before
