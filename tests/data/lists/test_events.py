"""Annotations as plain tables: events, unannotated time, and recordings in which nothing happens."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsvideo.data.lists.read import read_index
from dsvideo.data.splits.holdout import Holdout
from dsvideo.data.splits.read import read_splits
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from tests.data.lists.layouts import events, names, notes, read, save
from tests.data.lists.test_write import written

EVENTS = Reading(label_kind="events")
TABLE = """video,start_time,end_time,label,cage
a.mp4,1,3,walk;7,x
a.mp4,1,3,groom,x
a.mp4,5,,Unannotated,x
b.mp4,,,,y
c.mp4,,,walk,y
"""


def test_each_label_of_each_range_is_a_row(root):
    index = read(root, TABLE, label_kind="events")
    index.require_labels()
    assert index.classes == ("7", "groom", "walk", "unannotated")
    on_a = [("a", 1, 3, "walk"), ("a", 1, 3, "7"), ("a", 1, 3, "groom"), ("a", 5, None, "unannotated")]
    assert events(index) == [*on_a, ("b", 0, None, None), ("c", 0, None, "walk")]
    assert list(index.columns["cage"]) == list("xxxxyy")
    known = ("walk", "rear", "7", "groom")
    assert read(root, TABLE, classes=known, label_kind="events").classes == (*known, "unannotated")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.mp4,,,,\nb.mp4,1,2,,\nc.mp4,1,2,x,", "line 3 has a range and no label"),
        ("a.mp4,,,,\nb.mp4,,,,", "has no events"),
        ("a.mp4,1,2,x,train\nb.mp4,1,2,x,val\na.mp4,3,4,x,val", "line 4 is not in the split of its recording"),
    ],
)
def test_what_would_pass_for_background_is_refused(root, rows, message):
    with pytest.raises(UserError, match=message):
        read_splits([save(root, f"video,start_time,end_time,label,split\n{rows}")], EVENTS).train.require_labels()


@pytest.mark.parametrize(("kind", "label"), [("class", "x"), ("class", "1"), ("classes", "x;y"), ("numbers", "0.5")])
def test_other_kinds_leave_out_what_is_no_event_only_if_they_need_labels(root, kind, label):
    rows = f"a.mp4,1,2,{label}\na.mp4,2,3,unannotated\nb.mp4,,,\nc.mp4,,,"
    path, reading = save(root, f"video,start_time,end_time,label\n{rows}"), Reading(label_kind=kind)
    splits = read_splits([path], reading)
    splits.train.require_labels()
    kept, left_out = (["a", "b", "c"], ".") if kind == "classes" else (["a"], " and 2 empty recordings")
    assert (names(splits.train), "unannotated" in splits.train.classes) == (kept, False)
    assert notes(splits).count(f"Left out: 1 unannotated range{left_out}") == 1
    for index in (read_index([path], reading), read_splits([path], reading, same_classes=False).train):
        assert names(index) == ["a", "a", "b", "c"]


def test_a_classifier_of_an_earlier_release_keeps_its_class_called_unannotated(root):
    path = save(root, "video,start_time,end_time,label\na.mp4,1,2,x\na.mp4,2,3,Unannotated")
    stopped = read_splits([path], holdout=Holdout(by_content=False)).train
    scored = read_index([path], classes=stopped.classes)
    assert stopped.classes == ("Unannotated", "x") and stopped.labels.tolist() == scored.labels.tolist() == [1, 0]


def test_behaviour_heads_the_labels_unless_a_stopped_run_knows_the_list_without_them(root):
    assert read(root, "video,Behaviour\na.mp4,walk\n").classes == ("walk",)
    assert read_splits([root / "list.csv"], same_classes=False).train.classes == ()
    assert read(root, "video,behavior,action\na.mp4,walk,gait\n").classes == ("gait",)


def test_predicted_events_are_seconds(root):
    index = read(root, "path,start,end,label,probability\na.mp4,2.0,4.0,'=x,0.9\nb.mp4,,,,\n", label_kind="events")
    assert events(index) == [("a", 2, 4, "=x"), ("b", 0, None, None)]


def test_folds_keep_recordings_whole_and_share_out_the_classes(root):
    rows = [f"{video}.mp4,{n},{n + 1},{label}" for video, label in zip("abcd", "xxyy", strict=True) for n in range(3)]
    path = save(root, "\n".join(["video,start_time,end_time,label", *rows, "e.mp4,,,", "f.mp4,,,"]))
    for fold in ("1/2", "2/2"):
        splits = read_splits([path], EVENTS, Holdout(fold=fold))
        assert not set(names(splits.train)) & set(names(splits.val))
        assert sorted(splits.val.labels) == [-1, 0, 0, 0, 1, 1, 1]


LABELS = [["walk", "groom", "walk;groom", "up, then down"], ["0", "3", "3 5"], ["2", "0.5", "walk"]]


@settings(max_examples=40)
@given(data=st.data(), labels=st.sampled_from(LABELS), unit=st.sampled_from(["time", "frame"]))
def test_a_written_list_keeps_every_row(root, data, labels, unit):
    cells = st.sampled_from([*(f'1,4,"{label}"' for label in labels), "2,,unannotated", ",,"])
    rows = data.draw(st.lists(st.tuples(st.sampled_from("abc"), cells).map(".mp4,".join), max_size=6))
    content = "\n".join([f"video,start_{unit},end_{unit},label", f"d.mp4,0,1,{labels[0]}", *rows])
    original = read(root, content, label_kind="events")
    for index in (original, read(root, content, any_labels=True)):
        copy = written(root, index, label_kind="events")
        assert (list(copy), copy.classes) == (list(original), original.classes)
