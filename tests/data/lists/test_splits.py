import random
import shutil

import numpy as np
import pytest

from dsvideo.data.lists.read import read_index
from dsvideo.data.splits.groups import group_numbers
from dsvideo.data.splits.read import Holdout, read_splits, shared_notes, split_names
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from tests.data.lists.layouts import names, notes, read, save, touch


def marked(heading, *words):
    rows = (f"{video}.mp4,x,{word}\n" for video, word in zip("abcdef", words, strict=False))
    return f"path,label,{heading}\n{''.join(rows)}"


@pytest.mark.parametrize("heading", ["split", "set", "Subset", "Phase", "used for"])
def test_a_split_column_serves_every_command_under_any_heading(root, heading):
    path = save(root, marked(heading, "train", "Validation", "TEST", "training"))
    splits = read_splits([path])
    assert (names(splits.train), names(splits.val), names(splits.test)) == (["a", "d"], ["b"], ["c"])
    assert "1 test row" in notes(splits)
    assert (split_names(path), splits.train.other_columns) == (("train", "val", "test"), ())


@pytest.mark.parametrize(
    "content",
    [marked("set", "train", "test"), marked("split", "train", "dev"), marked("is_valid", False, True)],
)
def test_one_held_out_split_both_validates_and_tests(root, content):
    path = save(root, content)
    splits = read_splits([path])
    assert (names(splits.train), names(splits.val), splits.test) == (["a"], ["b"], None)


def test_test_rows_without_labels_do_not_stop_training(root):
    splits = read_splits([save(root, "path,label,split\na.mp4,x,train\nb.mp4,,test\n")])
    assert (names(splits.train), splits.val) == (["a"], None)
    assert "cannot stand in" in notes(splits)


def test_rows_in_no_split_are_named(root):
    splits = read_splits([save(root, marked("split", "train", "", "trian", "val"))])
    assert (names(splits.train), names(splits.val)) == (["a"], ["d"])
    assert 'left out 2 rows whose split is not train, val or test but blank, "trian", from line 3' in notes(splits)


def test_a_command_that_asks_for_no_split_takes_the_rows_that_are_in_none(root):
    index = read(root, marked("split", "train", "", "new", "unused", "val"))
    assert names(index) == ["a", "b", "c", "e"]
    assert 'left out 1 row whose split is not train, val or test but "unused", from line 5' in notes(index)


def test_columns_that_divide_nothing(root):
    index = read(root, marked("set", "A", "B"), split="train")
    assert (len(index), index.other_columns) == (2, ("set",))
    assert read(root, "path,label\na.mp4,train\nb.mp4,test\n", split="train").classes == ("test", "train")
    splits = read_splits([save(root, marked("split", "test", "test"))])
    assert (len(splits.train), splits.val) == (2, None)
    assert 'every row is marked "test"' in notes(splits)


def test_split_folders(tmp_path):
    touch(tmp_path, "train/x/a.mp4", "train/y/b.mp4", "test/y/c.mp4")
    assert read_splits([tmp_path]).val is None
    assert read_splits([tmp_path], or_test=True).val.labels.tolist() == [1]
    touch(tmp_path, "val/z/d.mp4")
    assert names(read_splits([tmp_path], same_classes=False).val) == ["d"]
    assert names(read_index([tmp_path], split="test")) == ["c"]
    touch(tmp_path, "extra/x/e.mp4")
    assert "extra is in no split" in notes(read_index([tmp_path], split="train"))
    with pytest.raises(UserError, match="not one of the 2 in training"):
        read_splits([tmp_path])


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_a_folder_with_one_split_serves_as_any(root, split):
    save(root, "a.mp4 0\nb.mp4 1\n", f"{split}.csv")
    splits = read_splits([root], or_test=True)
    assert (names(splits.train), splits.val, split_names(root)) == (["a", "b"], None, (split,))
    given = read_splits([save(root, "c.mp4 0\nd.mp4 1\n")], holdout=Holdout(val_path=[root]))
    assert names(given.val) == names(read_index([root], split="test")) == ["a", "b"]


@pytest.mark.parametrize("split", ["val", "test"])
def test_what_is_on_both_sides_of_a_given_split_is_named(root, split):
    def said(row):
        rows = f"a.mp4,0,1,S1,train\nb.mp4,0,1,s2,train\ne.mp4,0,1,s9,val\n{row},{split}\n"
        splits = read_splits([save(root, f"path,start_time,end_time,subject,split\n{rows}")])
        return " ".join(shared_notes(splits, "subject"))

    for name in "bd":
        (root / f"{name}.mp4").write_text("the same content")
    assert said("c.mp4,0,1,s3") == ""
    assert 'share the subject "s1"' in said("c.mp4,0,1,s1")
    assert f'share the recording "{root}/b.mp4"' in said("b.mp4,1,2,s3")
    assert f'share the recording "{root}/d.mp4"' in said("d.mp4,1,2,s3")


def test_copies_of_a_file_stay_on_one_side(tmp_path):
    for number in range(40):
        (tmp_path / f"{number}.mp4").write_text(f"content {number % 20}")
    for fold in range(1, 6):
        splits = read_splits([tmp_path], holdout=Holdout(fold=f"{fold}/5"))
        train, val = ({int(name) % 20 for name in names(part)} for part in (splits.train, splits.val))
        assert (len(train), len(val), train & val) == (16, 4, set())


@pytest.fixture
def uneven(tmp_path):
    touch(tmp_path / "data", *(f"{kind}/{kind}{n}.mp4" for kind, count in (("x", 50), ("y", 10)) for n in range(count)))
    return tmp_path / "data"


def test_a_share_is_stratified_and_never_changes(uneven, tmp_path):
    holdout = Holdout(val_share=0.2)
    splits = read_splits([uneven], holdout=holdout)
    assert (np.bincount(splits.train.labels).tolist(), np.bincount(splits.val.labels).tolist()) == ([40, 8], [10, 2])
    # Stopped runs and their weights depend on these very videos.
    assert " ".join(names(splits.val)) == "x13 x15 x17 x23 x24 x35 x36 x37 x41 x9 y4 y6"
    moved = shutil.move(uneven, tmp_path / "moved")
    assert read_splits([moved], holdout=holdout).train.fingerprint == splits.train.fingerprint
    assert names(read_splits([moved], holdout=holdout, classes=("y", "z", "x")).val) == names(splits.val)
    rows = [{"path": video.path, "label": video.label} for video in read_index([moved])]
    random.Random(0).shuffle(rows)
    assert sorted(names(read_splits(rows, holdout=holdout).val)) == sorted(names(splits.val))


def test_folds_are_stratified_and_hold_out_each_video_once(uneven):
    folds = [read_splits([uneven], holdout=Holdout(fold=f"{fold}/5")).val for fold in range(1, 6)]
    assert [np.bincount(fold.labels).tolist() for fold in folds] == [[10, 2]] * 5
    assert sorted(name for fold in folds for name in names(fold)) == sorted(names(read_index([uneven])))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("group_by", [None, "Subject"])
def test_recordings_and_groups_stay_on_one_side(tmp_path, seed, group_by):
    chance = random.Random(seed)
    touch(tmp_path, *(f"{number}.mp4" for number in range(60)))
    rows = [
        {"path": f"{number}.mp4", "start_time": n, "end_time": n + 1, "label": chance.choice("xxy"), "subject": subject}
        for number in range(60)
        for subject in {number // 3, 0 if number == 30 else number // 3}  # Two subjects share a recording.
        for n in range(chance.randint(1, 8))
    ]
    for holdout in (Holdout(val_share=0.25, group_by=group_by), Holdout(fold="2/4", group_by=group_by)):
        splits = read_splits(rows, Reading(data_root=str(tmp_path)), holdout)
        assert len(splits.train) + len(splits.val) == len(rows)
        assert not set(names(splits.train)) & set(names(splits.val))
        assert not group_by or not set(splits.train.columns["subject"]) & set(splits.val.columns["subject"])
        shares = np.bincount(splits.val.labels) / [sum(row["label"] == label for row in rows) for label in "xy"]
        assert shares == pytest.approx(0.25, abs=0.05)


def test_other_kinds_of_label_are_stratified(tmp_path):
    touch(tmp_path, *(f"{number}.mp4" for number in range(50)))

    def held_out(kind, label):
        rows = [{"path": f"{number}.mp4", "label": label(number)} for number in range(50)]
        return read_splits(
            rows, Reading(data_root=str(tmp_path), label_kind=kind), Holdout(val_share=0.2)
        ).val.targets()

    assert np.bincount(held_out("numbers", float)[:, 0].astype(int) // 10).tolist() == [2] * 5
    assert held_out("classes", lambda number: "common;rare" if number < 5 else "common").sum(0).tolist() == [10, 1]


def test_groups_join_through_recordings(root):
    index = read(root, "path,subject\na.mp4,1\nb.mp4,2\nb.mp4,3\nc.mp4,3\nd.mp4,1\ne.mp4,4\n")
    assert group_numbers(index).tolist() == [0, 1, 1, 2, 3, 4]
    assert group_numbers(index, "subject").tolist() == [0, 1, 1, 1, 0, 2]


def test_a_tiny_share_still_holds_out_a_video_and_names_absent_classes(root):
    splits = read_splits([save(root, "a.mp4 x\nb.mp4 x\nc.mp4 y\nd.mp4 y\n")], holdout=Holdout(val_share=0.01))
    assert (len(splits.train), len(splits.val)) == (3, 1)
    assert "No held-out video is of the class" in notes(splits)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a.mp4\n", {"fold": "0/5"}, '--fold is "0/5"'),
        ("a.mp4\n", {"fold": "1/1"}, '--fold is "1/1"'),
        ("a.mp4\n", {"fold": "1/2", "val_share": 0.2}, "Give one of them"),
        ("a.mp4\n", {"val_path": ["b.mp4"], "val_share": 0.2}, "Give one of them"),
        ("a.mp4\na.mp4\n", {"val_share": 0.5}, "at least 2 recordings, and the data has 1"),
        ("path,who\na.mp4,1\nb.mp4,1\nc.mp4,2\n", {"fold": "1/3", "group_by": "who"}, "at least 3 separate groups"),
        ("path,subject\na.mp4,1\n", {"fold": "1/2", "group_by": "subjects"}, "Did you mean subject"),
        ("path,who\na.mp4,1\nb.mp4,\n", {"fold": "1/2", "group_by": "who"}, r'b\.mp4" has no who'),
        (marked("split", "train", "train", "val"), {"val_share": 0.5}, "this data has its own"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(root, content, flags, message):
    with pytest.raises(UserError, match=message):
        read_splits([save(root, content)], holdout=Holdout(**flags))
