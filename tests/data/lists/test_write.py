import csv
import os

import numpy as np
import pytest

from dsvideo.data.lists.join import join_listings
from dsvideo.data.lists.listing import Listing
from dsvideo.data.lists.read import read_index
from dsvideo.data.lists.write import write_rows
from dsvideo.data.splits.groups import group_numbers
from dsvideo.data.video import Video
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.system.outputs import claiming
from tests.data.lists.layouts import labelled, read, touch


def write_list(path, index, copies=None):
    with claiming("check", [path], flag="--write_clean") as outputs, outputs.open(path) as file:
        write_rows(file, path.parent, index, copies)


def written(root, index, copies=None, **reading):
    write_list(root / "clean.csv", index, copies)
    return read_index([root / "clean.csv"], Reading(**reading))


def test_written_lists_read_back_the_same_and_hold_no_formulas(tmp_path):
    names = ["=1+1.mp4", "-a.mp4", "# b.mp4", 'c,"d";.mp4', "e\r\nf.mp4", " g.mp4 ", "h\\i.mp4", "~/j.mp4", "path"]
    names += ["é.mp4", os.fsdecode(b"\xff.mp4"), "../outside.mp4"]
    classes = ("z", "=cmd()", "'quoted", " padded ", "a,b\nc", "7", "@x", "0;3", "unused")
    root = tmp_path / "set"
    touch(root, *names)
    numbers = np.arange(len(names))
    spans = np.stack([numbers % 3, np.where(numbers % 4, numbers % 4, -1)], axis=1)
    listing = Listing(root, names, root=root, labels=numbers % 9 - 1, classes=classes, spans=spans)
    index = join_listings([listing], Reading(), classes, None)
    again = written(root, index)
    assert (list(again), again.classes) == (list(index), classes)
    with (root / "clean.csv").open(newline="", encoding="utf-8-sig", errors="replace") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]


def test_a_written_list_moves_with_its_videos_and_replaces_only_its_own_kind(tmp_path):
    old = tmp_path / "old"
    touch(old, "a.mp4")
    for label in (0, 1):
        write_list(old / "clean.csv", read(old, f"a.mp4 {label}"))
    new = old.rename(tmp_path / "new")
    index = read_index([new / "clean.csv"])
    assert labelled(index, new) == [("a.mp4", 1)]
    with pytest.raises(UserError, match="was not written by"):
        write_list(new / "list.csv", index)
    assert (new / "list.csv").read_text() == "a.mp4 1"


def test_ranges_and_other_columns_survive_and_the_same_flags_still_work(root):
    content = (
        "Film;Start (s);Stop (s);Duration (s);Behavior;category;=who\n"
        "a.mp4;0;0,1;0,1;walk;gait;=1+1\na.mp4;1:00,125;1:02;2;run;gait;-4\n"
    )
    flags = {"path_column": "Film", "label_column": "Behavior"}
    index = read(root, content, **flags)
    again = written(root, index, **flags)
    assert (list(again), again.classes, again.fingerprint) == (list(index), index.classes, index.fingerprint)
    assert again.other_columns == ("Duration (s)", "category", "=who")
    assert [again.other_cells(place) for place in (0, 1)] == [["0,1", "gait", "=1+1"], ["2", "gait", "-4"]]


def test_frames_and_times_from_two_lists_survive_in_one(root):
    read(root, "path,start_frame,total\na.mp4,3,4\nb.mp4,,\n", "frames.csv")
    read(root, "path,start_time,end_time\nc.mp4,0,2\nd.mp4,1,\n", "times.csv")
    index = read_index([root / "frames.csv", root / "times.csv"])
    assert list(written(root, index)) == list(index)


@pytest.mark.parametrize("kind_when_written", ["same", "class"])
@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ('path,label\na.mp4,"x;y, z"\nb.mp4,x\nc.mp4,\n', {"label_kind": "classes"}),
        ("a.mp4 0 2\nb.mp4 1\n", {"label_kind": "classes"}),
        ("path,x,y\na.mp4,1,1\nb.mp4,0,0\n", {"label_kind": "classes"}),
        ("path,x,y\na.mp4,1,1\nb.mp4,0,0\n", {"label_kind": "classes", "label_column": "x,y"}),
        ("path,mos\na.mp4,-4.22\nb.mp4,3\n", {"label_kind": "numbers", "label_column": "mos"}),
        ("path,mos\na.mp4,40\nb.mp4,3\n", {"label_kind": "numbers", "label_column": "mos"}),
        ("path,u,v\na.mp4,0.1,-2\nb.mp4,3,4\n", {"label_kind": "numbers", "label_column": "u,v"}),
    ],
)
def test_labels_of_every_kind_survive_even_without_the_flag(root, content, flags, kind_when_written):
    wanted = read(root, content, **flags)
    index = wanted if kind_when_written == "same" else read(root, content, label_column=flags.get("label_column"))
    assert written(root, index, **flags).targets().tolist() == wanted.targets().tolist()


def test_copies_of_one_recording_stay_together(root):
    index = read(root, "path,start_time,end_time,label\na.mp4,0,1,x\nb.mp4,0,1,y\na.mp4,1,2,y\n")
    again = written(root, index, [Video(str(root / f"{name}.mp4")) for name in "def"])
    assert labelled(again, root) == [("d.mp4", 0), ("e.mp4", 1), ("f.mp4", 1)]
    assert (group_numbers(again).tolist(), again.has_ranges, again.notes) == ([0, 1, 0], False, [])


@pytest.mark.parametrize("scores", [(3, 3, 5), (3, 4, 5), (3, 4, 3), (0.5, 1, 2)])
def test_a_category_beside_scores_stays_a_column(root, scores):
    content = "path,label,category\na.mp4,{},in\nb.mp4,{},out\nc.mp4,{},in\n".format(*scores)
    again = written(root, read(root, content, any_labels=True), label_kind="numbers")
    assert (again.targets()[:, 0].tolist(), list(again.columns["category"])) == (list(scores), ["in", "out", "in"])


def test_names_with_commas_keep_their_numbers_and_their_parts(root):
    (root / "labels.json").write_text('{"z": 0, "unused": 1, "x,y": 2}')
    index = read(root, 'path,label\na.mp4,"x,y"\nb.mp4,z\n', any_labels=True)
    again = written(root, index)
    assert (again.classes, again.labels.tolist()) == (("z", "unused", "x,y"), [2, 0])
    assert written(root, index, label_kind="classes").classes == ("x", "y", "z")
