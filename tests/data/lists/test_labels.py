import json

import numpy as np
import pytest

from dsvideo.data.lists.read import read_index
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from tests.data.lists.layouts import frames, notes, read, touch

MULTI = "--problem_type multi_label_classification"
REGRESSION = "--problem_type regression"
SEVERAL = {
    "semicolons": "path,label\na.mp4,walk;outdoor\nb.mp4,walk\n",
    "bars": "path,labels\na.mp4,outdoor | walk\nb.mp4,walk;\n",
    "python": "path,label\na.mp4,\"['walk', 'outdoor']\"\nb.mp4,['walk']\n",
    "numpy": "path,label\na.mp4,['walk' 'outdoor']\nb.mp4,['walk']\n",
    "json": json.dumps([{"path": "a.mp4", "label": ["walk", "outdoor"]}, {"path": "b.mp4", "label": ["walk"]}]),
    "no header": "a.mp4 walk;outdoor\nb.mp4 walk\n",
    "columns": "path,outdoor,walk,subject\na.mp4,1,1,7\nb.mp4,0,1,8\n",
    "ticks": "path,outdoor,walk\na.mp4,x,TRUE\nb.mp4,,1.0\n",
    "commas": 'path,label\na.mp4,"walk, outdoor"\nb.mp4,walk\n',
}


@pytest.mark.parametrize("form", SEVERAL)
def test_several_classes_in_each_form(root, form):
    index = read(root, SEVERAL[form], label_kind="classes")
    index.require_labels()
    assert (index.classes, index.targets().tolist()) == (("outdoor", "walk"), [[1, 1], [0, 1]])
    assert (index.targets(1).tolist(), index.labels.tolist(), index[0].label) == ([0, 1], [-1, -1], -1)


@pytest.mark.parametrize("form", SEVERAL)
def test_several_classes_read_as_one_name_the_flag(root, form):
    index = read(root, SEVERAL[form])
    if form == "commas":  # Class names hold commas too, so this is only a doubt.
        assert MULTI in notes(index)
        return
    with pytest.raises(UserError, match=MULTI):
        index.require_labels()
    assert not [name for name in index.classes if "outdoor" in name]


@pytest.mark.parametrize(
    "content",
    [
        "a.mp4 0 2\nb.mp4 1\n",
        "path,label\na.mp4,0;2\nb.mp4,1\n",
        "path;label\na.mp4;[1, 0, 1]\nb.mp4;[0, 1, 0]\n",
        "folder 4 0 2\nother 4 1\n",
    ],
)
def test_several_classes_by_number(root, content):
    frames(root, "folder", 4)
    frames(root, "other", 4)
    index = read(root, content, label_kind="classes")
    assert (index.classes, index.targets().tolist()) == (("0", "1", "2"), [[1, 0, 1], [0, 1, 0]])


def test_several_classes_follow_given_ones_and_join_with_folders(root):
    known = ("walk", "rain", "outdoor")
    for form in ("semicolons", "columns"):
        index = read(root, SEVERAL[form], classes=known, label_kind="classes")
        assert index.targets().tolist() == [[1, 0, 1], [1, 0, 0]]
    with pytest.raises(UserError, match=r'"outdoor" of "a\.mp4" is not one of the 2'):
        read(root, SEVERAL["semicolons"], classes=known[:2], label_kind="classes")
    touch(root, "more/rain/g.mp4")
    joined = read_index([root / "list.csv", root / "more", root / "c.mp4"], Reading(label_kind="classes"))
    np.testing.assert_equal(joined.targets(), [[1, 0, 1], [0, 0, 1], [0, 1, 0], [np.nan] * 3])
    assert joined.select([2, 0]).targets().tolist() == [[0, 1, 0], [1, 0, 1]]


def test_a_blank_among_several_classes_means_none(root):
    index = read(root, "path,label\na.mp4,x;y\nb.mp4,\n", label_kind="classes")
    assert (index.targets(1).tolist(), index.labelled.tolist()) == ([0, 0], [True, True])
    assert "line 3: a blank label means that no class applies" in notes(index)


NUMBERS = [
    "path,label\na.mp4,4.22\nb.mp4,-1e3\n",
    "path;label\na.mp4;4,22\nb.mp4;-1.000,0\n",
    "a.mp4 4.22\nb.mp4 -1000\n",
    "a.mp4;4,22\nb.mp4;-1000\n",
    json.dumps([{"path": "a.mp4", "target": 4.22}, {"path": "b.mp4", "target": [-1000]}]),
]


@pytest.mark.parametrize("content", NUMBERS)
def test_numbers_in_each_form(root, content):
    assert read(root, content, label_kind="numbers").targets().tolist() == [[4.22], [-1000]]
    index = read(root, content)
    assert REGRESSION in notes(index)
    with pytest.raises(UserError, match=REGRESSION):
        index.require_labels()


def test_numbers_are_named_after_their_columns(root):
    content = "path,valence,site,arousal\na.mp4,0.5,x,2\nb.mp4,n/a,y,3\n"
    index = read(root, content, label_kind="numbers", label_column="arousal,valence")
    assert (index.classes, index.other_columns) == (("arousal", "valence"), ("site",))
    np.testing.assert_equal(index.targets(), [[2, 0.5], [np.nan, np.nan]])
    with pytest.raises(UserError, match="line 3 has no label"):
        index.require_labels()
    assert read(root, content, classes=index.classes, label_kind="numbers").targets(0).tolist() == [2, 0.5]
    assert read(root, "path,mos\na.mp4,3\n", label_kind="numbers").classes == ("mos",)
    assert read(root, "a.mp4,1.5,2\n", label_kind="numbers").classes == ("label_1", "label_2")
    other = read(root, "path,label\na.mp4,3\n", classes=("mos",), label_kind="numbers")
    assert (other.classes, other.targets().tolist()) == (("mos",), [[3]])
    assert other.fingerprint != read(root, "path,label\na.mp4,4\n", label_kind="numbers").fingerprint


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ("a.mp4 walk\n", "numbers", f"line 1: label must be a number for {REGRESSION}"),
        ("a.mp4 1\nb.mp4 1 2\n", "numbers", f"line 2: .* {MULTI}"),
        ("path,age,height\na.mp4,1,2\n", "numbers", "--label_column: age, height"),
        ("a.mp4 4.22\n", "classes", REGRESSION),
        *(("a.mp4,1\nb.mp4,#N/A\n", kind, "line 2: .* no value") for kind in ("class", "classes", "numbers")),
        ("a.mp4,walk\nb.mp4,nan\n", "class", "line 2: .* no value"),
        ("path,start_time,label\na.mp4,1,c000 1.00 2.40;c001 3.20 4.00\n", "classes", "line 2: .* holds times"),
        ("path,x,y\na.mp4,1,0\nb.mp4,0,1\nc.mp4,n/a,1\n", "classes", "line 4: x must be 0 or 1"),
        ('[{"path": "a.mp4", "label": {"action": [3]}}]', "classes", "entry 1: .* is an object"),
        ('[{"path": "a.mp4", "label": {"action": [3]}}]', "class", "entry 1: .* is an object"),
        ('[{"path": "a.mp4", "label": [["run", 1, 2]]}]', "class", "a nested list"),
    ],
)
def test_labels_of_another_kind_are_refused(root, content, kind, message):
    with pytest.raises(UserError, match=message):
        read(root, content, label_kind=kind).require_labels()


def test_classes_that_only_look_odd_stay_classes(root):
    classes = ("Lifting it, then dropping it", "[none]", "phase 2")
    index = read(root, "".join(f'{video}.mp4,"{name}"\n' for video, name in zip("abc", classes, strict=True)))
    assert (index.classes, index.notes) == (classes, [])
    assert read(root, "a.mp4 x;y\n", classes=("x", "x;y")).labels.tolist() == [1]


def test_whole_numbers_that_look_like_measurements_get_a_note(root):
    assert REGRESSION in notes(read(root, "a.mp4 23\nb.mp4 45\nc.mp4 31\nd.mp4 67\ne.mp4 52\n"))
