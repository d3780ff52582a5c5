import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from dsvideo.cli import main
from dsvideo.data.decode import scan, track
from dsvideo.data.lists.read import read_index
from dsvideo.data.tools.synthetic import write_motion_videos
from dsvideo.settings.reading import Reading
from dsvideo.tasks import load_settings
from tests.data.decode.films import headers_sent_once, stamped_on_arrival, write


@pytest.fixture
def data(tmp_path):
    """A data set with one problem of each kind that a folder can have."""
    write_motion_videos(tmp_path / "made", 4, size=32, frames=6)
    made = sorted((tmp_path / "made").rglob("*.mp4"))
    places = {"train/run/a": 0, "train/run/leak": 1, "train/walk/b": 2, "train/walk/copy": 0}
    for name, number in (places | {"val/walk/c": 3, "val/walk/d": 1}).items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(made[number], tmp_path / "set" / f"{name}.mp4")
    (tmp_path / "set/train/run/page.mp4").write_text("<html>")
    return tmp_path / "set"


def check(capsys, *words):
    assert main(["check", "--global_batch", "2", "--num_workers", "0", *map(str, words)]) == 0
    out = capsys.readouterr().out
    return json.loads(out) if "--json" in words else out


def problems(report):
    return [(problem["kind"], Path(problem["path"]).name) for problem in report["problems"]]


def test_reports_each_problem_and_the_statistics(data, capsys):
    report = check(capsys, data, "--json", "--num_workers", 2)
    assert [report[key] for key in ("videos", "unreadable", "duplicates", "overlap")] == [7, 1, 1, 1]
    assert problems(report) == [
        ("unreadable", "page.mp4"),
        ("same_content", "copy.mp4"),
        ("overlap", "leak.mp4"),
    ]
    assert report["problems"][1]["reason"] == f"a copy of {data}/train/run/a.mp4, with another label"
    assert report["updates_per_epoch"] == 2
    train, val = report["splits"]["train"], report["splits"]["val"]
    assert (train["classes"], val["classes"]) == ({"run": 3, "walk": 2}, {"run": 0, "walk": 2})
    assert (train["sizes"], train["frames"]["median"], train["seconds"]["max"]) == ({"32x32": 4}, 6, 0.5)
    assert val["bytes"] == sum(path.stat().st_size for path in (data / "val").rglob("*.mp4"))


def test_the_text_names_the_files(data, capsys):
    out = check(capsys, "--data_path", data / "train", "--val-path", data / "val")
    for words in ("page.mp4: it is not a video", "leak.mp4: validation has it", "run (3)", "2 updates"):
        assert words in out


def test_a_list_with_missing_and_repeated_lines_and_its_own_split(data, capsys):
    rows = ["run/a.mp4,train", "run/gone.mp4,train", "run/a.mp4,train", "walk/b.mp4,train", "walk/b.mp4,test"]
    (data / "all.csv").write_text("\n".join(["path,split", *rows]))
    report = check(capsys, data / "all.csv", "--data_root", data / "train", "--json")
    assert list(report["splits"]) == ["train", "test"]
    assert problems(report) == [("missing", "gone.mp4"), ("same_path", "a.mp4"), ("overlap", "b.mp4")]
    assert [report[key] for key in ("videos", "unreadable", "missing", "duplicates")] == [5, 1, 1, 1]


def test_frame_folders_are_compared_by_content_and_range(tmp_path, capsys):
    for name, colour in (("a", "red"), ("b", "blue"), ("c", "red")):
        (tmp_path / name).mkdir()
        for number in range(4):
            Image.new("RGB", (8, 6), colour).save(tmp_path / name / f"{number}.png")
    (tmp_path / "list.txt").write_text("path offset total\na 0 2\na 2 2\nb 0 2\nc 0 2\n")
    assert problems(check(capsys, tmp_path / "list.txt", "--json")) == [("same_content", "c")]


def test_notes_on_frame_folders(tmp_path, capsys):
    for name in ("a/img_1.png", "a/img_2.png", "b/img_1.png", "b/img_2.png", "b/flow_x_1.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (8, 6), "red" if name < "b" else "blue").save(tmp_path / name)
    (tmp_path / "list.csv").write_text("a\nb\n")
    report = check(capsys, tmp_path / "list.csv", "--json")
    assert report["splits"]["train"]["frame_rates"] == {}
    for words in ("b/flow_x_1.png", "their seconds are a guess"):
        assert any(words in note for note in report["notes"])
    report = check(capsys, tmp_path / "list.csv", "--recorded_fps", 4, "--json")
    assert (report["splits"]["train"]["frame_rates"], report["splits"]["train"]["seconds"]["max"]) == ({"4": 2}, 0.5)


def test_two_labels_for_one_range_are_shown_and_left_for_the_user_to_settle(tmp_path, capsys):
    write(tmp_path / "a.mp4", 5)
    (tmp_path / "list.csv").write_text("path,label\na.mp4,sit\na.mp4,walk\na.mp4,walk\n")
    report = check(capsys, tmp_path / "list.csv", "--write_clean", tmp_path / "clean.csv", "--json")
    assert problems(report) == [("other_label", "a.mp4"), ("same_path", "a.mp4")]
    assert 'line 2 has a.mp4 as "sit" and list.csv line 3 has a.mp4 as "walk"' in report["notes"][0]
    assert read_index([tmp_path / "clean.csv"]).labels.tolist() == [0, 1]


def test_the_clean_lists_pass_the_check(data, capsys):
    clean, val = data.parent / "clean.csv", data.parent / "clean_val.csv"
    check(capsys, data, "--write_clean", clean, "--json")
    assert [(Path(video.path).name, video.label) for video in read_index([str(clean)])] == [
        ("a.mp4", 0),
        ("b.mp4", 1),
    ]
    report = check(capsys, clean, "--val_path", val, "--json")
    assert (report["videos"], report["problems"]) == (4, [])
    before = clean.read_bytes()
    assert main(["check", str(clean), "--write_clean", str(clean), "--global_batch", "2"]) == 2
    assert "is an input of this command" in capsys.readouterr().err
    assert clean.read_bytes() == before


def test_ranges_of_a_recording_are_no_duplicates_and_survive_cleaning(tmp_path, capsys):
    write(tmp_path / "a.mp4", 100)
    rows = ["0,1,sit,p1", "1,2.5,walk,p1", "0,1,sit,p1", "3,9,sit,p1", "4,5,walk,p1"]
    lines = ["film,start_time,end_time,act,subject", *(f"a.mp4,{row}" for row in rows)]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    columns = "--path_column", "film", "--label_column", "act"
    report = check(capsys, tmp_path / "list.csv", *columns, "--write_clean", tmp_path / "clean.csv", "--json")

    assert problems(report) == [("unreadable", "a.mp4"), ("same_path", "a.mp4")]
    assert report["problems"][0]["reason"] == "its range starts at 4 s, but the recording ends at 4 s"
    assert any("past the end of their recording stop there: 1 in" in note for note in report["notes"])
    train = report["splits"]["train"]
    assert train["hours"] == pytest.approx(4.52 / 3600, abs=1e-4)
    assert train["bytes"] == (tmp_path / "a.mp4").stat().st_size
    clean = read_index([str(tmp_path / "clean.csv")])
    assert [(v.start_time, v.end_time, clean.classes[v.label]) for v in clean] == [
        (0, 1, "sit"),
        (1, 2.5, "walk"),
        (3, 9, "sit"),
    ]
    assert clean.other_columns == ("subject",)


def test_an_annotation_is_summed_up_and_written_as_a_plain_table(tmp_path, capsys):
    for number, name in enumerate("abc"):
        write(tmp_path / f"data/{name}.mp4", 50, first=number)
    rows = [f"{n},{int(5 <= n < 15 or n == 20) if n < 40 else -1},{int(10 <= n < 30)}" for n in range(50)]
    (tmp_path / "data/a_labels.csv").write_text("\n".join([",sit,walk", *rows]))
    (tmp_path / "data/b_labels.csv").write_text("\n".join([",sit,walk", *(f"{n},0,0" for n in range(50))]))
    train = check(capsys, tmp_path / "data", "--write_clean", tmp_path / "clean.csv", "--json")["splits"]["train"]
    assert train["events"] == {
        "sit": {"bouts": 2, "seconds": 0.44, "median": 0.22},
        "walk": {"bouts": 1, "seconds": 0.8, "median": 0.8},
    }
    assert [[*one.values()] for one in train["recordings"].values()] == [[2, 0.5, 0.2], [2, 0, 0], [2, 0, 1]]
    assert re.search(r"2\.0 +50\.0% +20\.0% .*a\.mp4", check(capsys, tmp_path / "data"))
    original, clean = (read_index([tmp_path / name], Reading(label_kind="events")) for name in ("data", "clean.csv"))
    assert (list(clean), clean.classes) == (list(original), ("sit", "walk", "unannotated"))


def test_only_shared_footage_is_dropped_but_a_shared_recording_or_group_is_named(tmp_path, capsys):
    write(tmp_path / "a.mp4")
    rows = ["0,0.4,train", "0.4,1,train", "0.8,1.2,val"]
    lines = ["path,start_time,end_time,split,subject", *(f"a.mp4,{row},p1" for row in rows)]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    out = check(capsys, tmp_path / "list.csv", "--group_by", "subject", "--write_clean", tmp_path / "clean.csv")
    for words in ("in both training and a held-out split: 1", "share the recording", 'share the subject "p1"'):
        assert words in out
    assert [video.end_time for video in read_index([str(tmp_path / "clean.csv")])] == [0.4]


def test_differing_frame_rates_get_a_suggestion(tmp_path, capsys):
    write(tmp_path / "a.mp4", 4, rate="30000/1001")
    write(tmp_path / "b.mkv", 5, rate=30)
    out = check(capsys, tmp_path)
    assert "fps      30 (2)" in out
    assert "--fps" not in out
    write(tmp_path / "c.mp4", 6, rate=15)
    assert "from 15 to 30, so clips span different times. Train with --fps 30" in check(capsys, tmp_path)


@pytest.mark.parametrize(
    ("make", "guard", "blind"),
    [
        (stamped_on_arrival, "_timestamps_hold", lambda *_: True),
        (headers_sent_once, "carries_headers", lambda *_: False),
    ],
)
def test_a_file_that_seeking_misreads_is_named(tmp_path, capsys, monkeypatch, make, guard, blind):
    """No such file is known, so this takes away the guard against a kind that was."""
    path = make(tmp_path / "a.mp4")
    assert check(capsys, path, "--json")["misread"] == 0
    monkeypatch.setattr(scan, guard, blind)
    report = check(capsys, path, "--json")
    assert (report["misread"], problems(report)) == (1, [("misread", "a.mp4")])


def test_long_files_that_are_slow_are_named_and_prepare_cures_them(tmp_path, capsys, monkeypatch):
    for module in (scan, track):
        monkeypatch.setattr(module, "LONG_FRAMES", 35)
    for name in ("a.mp4", "b.mkv", "c.ts"):
        write(tmp_path / "data" / name)
    (note,) = check(capsys, tmp_path / "data", "--json")["notes"]
    assert 'slow to read from "' + str(tmp_path / "data/c.ts") in note
    assert "a.mp4" not in note and "b.mkv" not in note
    assert main(["prepare", str(tmp_path / "data"), "--output_dir", str(tmp_path / "out"), "--num_workers", "0"]) == 0
    capsys.readouterr()
    assert check(capsys, tmp_path / "out", "--json")["notes"] == []


def test_a_set_with_nothing_readable(tmp_path, capsys):
    (tmp_path / "a.mp4").touch()
    out = check(capsys, tmp_path)
    assert "a.mp4: it is empty" in out
    assert "set --global_batch to 1 or less" in out


def test_only_a_recipe_gives_a_batch(data, dsvideo):
    words = "check", data / "val", "--num_workers", 0
    assert "batch" not in dsvideo(*words)[1]
    expected = load_settings("pretrain", "demo").recipe.global_batch
    assert f"at a global batch of {expected}." in dsvideo(*words, "--recipe", "demo")[1]
    assert "2 updates at a global batch of 1." in dsvideo(*words, "--recipe", "few_videos")[1]


def test_a_test_split_is_checked_and_cleaned_as_a_validation_split_is(tmp_path, capsys):
    for number, name in enumerate("abc"):
        write(tmp_path / f"{name}.mp4", 5, first=number)
    lines = ["path,label,split,subject", "a.mp4,x,train,s1", "b.mp4,y,train,s2", "c.mp4,x,val,s3"]
    source, clean = tmp_path / "list.csv", tmp_path / "clean.csv"
    source.write_text("\n".join([*lines, "b.mp4,y,test,s2", "gone.mp4,z,test,s4"]))
    report = check(capsys, source, "--group_by", "subject", "--write_clean", clean, "--json")
    assert problems(report) == [("missing", "gone.mp4"), ("overlap", "b.mp4")]
    for words in ('Training and test share the subject "s2"', 'the class "z" of "gone.mp4" is not one of the 2'):
        assert any(words in note for note in report["notes"])
    kept = {path.name: [Path(video.path).stem for video in read_index([path])] for path in tmp_path.glob("clean*")}
    assert kept == {"clean.csv": ["a"], "clean_val.csv": ["c"], "clean_test.csv": ["b"]}
    source.write_text("\n".join(lines))
    check(capsys, source, "--write_clean", clean)
    assert not (tmp_path / "clean_test.csv").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "a folder or a list of videos"),
        ([".", "--global_batch", "0"], "--global_batch 0 is not valid"),
        ([".", "--num_workers", "1e9"], "--num_workers 1e9 is not valid"),
        ([".", "--decoder", "pyaw"], "or 'pyav'"),
        ([".", "--write_clean", "out"], "must end in .csv"),
    ],
)
def test_bad_flags(words, message, capsys):
    assert main(["check", *words]) == 2
    assert message in capsys.readouterr().err
