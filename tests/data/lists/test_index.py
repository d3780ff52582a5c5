import pickle
import subprocess
import sys
import tracemalloc

import pytest

from dsvideo.data.lists.folders import find_splits
from dsvideo.data.lists.read import read_index
from dsvideo.data.video import NO_LABEL, Video
from dsvideo.errors import UserError
from tests.data.lists.layouts import frames, labelled, read, touch


def test_a_folder_per_class_is_read_in_order_and_without_clutter(tmp_path):
    touch(tmp_path, "walk/z.MP4", "walk/day 1/a.mov", "walk/._z.MP4", "walk/cover/a.jpg", "walk/notes.txt")
    touch(tmp_path, "run/é.webm", "__MACOSX/run/a.mp4", ".cache/a.mp4", "empty/README")
    frames(tmp_path, "run/extracted", 2)
    (tmp_path / "walk/up").symlink_to(tmp_path)
    index = read_index([str(tmp_path)])
    index.require_labels()
    assert index.classes == ("run", "walk")
    expected = [("run/extracted", 0), ("run/é.webm", 0), ("walk/day 1/a.mov", 1), ("walk/z.MP4", 1)]
    assert labelled(index, tmp_path) == expected


def test_a_flat_folder_and_single_videos_have_no_labels(tmp_path):
    touch(tmp_path, "a.mp4")
    frames(tmp_path, "b", 2)
    for sources in ([tmp_path], [tmp_path / "a.mp4", tmp_path / "b"]):
        index = read_index([str(source) for source in sources])
        assert (labelled(index, tmp_path), index.classes) == ([("a.mp4", NO_LABEL), ("b", NO_LABEL)], ())
        with pytest.raises(UserError, match=r'a\.mp4" has no label'):
            index.require_labels()


def test_sources_without_videos(tmp_path):
    touch(tmp_path, "mine.csv")
    with pytest.raises(UserError, match=r"holds no videos .* Did you mean the list .*mine\.csv"):
        read_index([str(tmp_path)])
    with pytest.raises(UserError, match="does not exist"):
        read_index([str(tmp_path / "typo")])


def test_splits_are_found_and_are_not_classes(tmp_path):
    touch(tmp_path, "Train/run/a.mp4", "Train/walk/b.mp4", "validation/walk/c.mp4")
    path = str(tmp_path)
    assert find_splits(tmp_path) == {"train": tmp_path / "Train", "val": tmp_path / "validation"}
    assert read_index([path]).labels.tolist() == [0, 1, 1]
    assert len(read_index([path], split="train")) == 2
    assert labelled(read_index([path], split="test"), tmp_path) == [("validation/walk/c.mp4", 0)]
    (tmp_path / "val.csv").write_text("validation/walk/c.mp4 1")
    assert find_splits(tmp_path)["val"] == tmp_path / "val.csv"
    assert find_splits(tmp_path / "val.csv") == {}


def test_a_class_called_train_is_not_a_split(tmp_path):
    touch(tmp_path, "train/a.mp4", "bus/b.mp4")
    assert read_index([str(tmp_path)], split="train").classes == ("bus", "train")


def test_the_fingerprint_follows_the_entries_and_not_their_place(tmp_path, monkeypatch):
    old, new = tmp_path / "old", tmp_path / "new"
    touch(old, "x/a.mp4", "y/b.mp4")
    fingerprint = read(old, f"{old}/x/a.mp4 0\n{old}/y/b.mp4 1\n").fingerprint
    old.rename(new)
    monkeypatch.chdir(new)
    assert read_index(["."]).fingerprint == fingerprint
    assert read(new, f"x/a.mp4 0\n{new}/y/b.mp4 1\n").fingerprint == fingerprint
    others = ["y/b.mp4 1\nx/a.mp4 0", "x/a.mp4 1\ny/b.mp4 0", "x/a.mp4 0\ny/c.mp4 1", "x/a.mp4 0"]
    others.append("path label total\nx/a.mp4 0 9\ny/b.mp4 1 9")
    assert fingerprint not in [read(new, content).fingerprint for content in others]


def test_duplicates_are_the_same_path_and_range_in_any_source(tmp_path):
    touch(tmp_path, "a.mp4", "b.mp4")
    assert read(tmp_path, f"a.mp4 0 -1\n./a.mp4 0 -1\n{tmp_path}/a.mp4 0 -1\na.mp4 0 9\n").duplicates() == 2
    assert read_index([str(tmp_path / "list.csv"), str(tmp_path)]).duplicates() == 3


def test_a_long_index_is_a_few_objects_and_pickles(tmp_path):
    touch(tmp_path, "0.mp4")
    content = "".join(f"{number}.mp4 {number % 7}\n" for number in range(20_000))
    read(tmp_path, content)  # fills the caches of imports and patterns
    tracemalloc.start()
    index = read(tmp_path, content)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 50 * len(index)
    assert pickle.loads(pickle.dumps(index))[-1] == Video(f"{tmp_path}/19999.mp4", 19_999 % 7)
    with pytest.raises(IndexError):
        index[len(index)]


def test_fingerprints_are_those_that_stored_checkpoints_hold(tmp_path):
    touch(tmp_path, "set/x/café.mp4", "set/y/b.mp4")
    contents = [
        "set/x/café.mp4 1\nset/y/b.mp4 0\n",
        "set/x/café.mp4 0 2\nset/y/b.mp4 1\n",
        "path,label,start,total,split,who\nset/x/café.mp4,run,3,9,train,1\nset/y/b.mp4,hop,0,-1,val,2\n",
    ]
    assert [read(tmp_path, content, split="train").fingerprint for content in contents] == [
        "1b8cffc4b23d6a4c",
        "e72637fd848542a4",
        "ee237c4ccf53274a",
    ]


def test_indexing_and_checking_import_no_torch():
    code = "import sys, dsvideo.data.tools.survey, dsvideo.cli.check; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
