import pytest

from dsvideo.data.lists.read import read_index
from dsvideo.errors import UserError
from tests.data.lists.layouts import read, touch

NAMES = ("Bike", "Dive", "Run")


@pytest.fixture
def root(tmp_path):
    touch(tmp_path, "Bike/a.avi", "Dive/b.avi", "Run/c.avi", "a.avi", "b.avi")
    return tmp_path


@pytest.mark.parametrize("class_file", [True, False])
def test_ucf101_counts_from_one_and_its_test_list_agrees(root, class_file):
    if class_file:
        (root / "classInd.txt").write_text("1 Bike\r\n2 Dive\r\n3 Run\r\n")
    train = read(root, "Bike/a.avi 1\nDive/b.avi 2\nRun/c.avi 3\n", "trainlist01.txt")
    assert (train.labels.tolist(), train.classes) == ([0, 1, 2], NAMES)
    assert "start at 1" in train.notes[0]
    for name, content in (
        ("testlist01.txt", "Run/c.avi\nDive/b.avi\n"),
        ("val.txt", "Run/c.avi 3\nDive/b.avi 2\n"),
    ):
        val = read(root, content, name, classes=train.classes)
        val.require_labels()
        assert val.labels.tolist() == [2, 1]


def test_a_list_from_zero_that_lacks_class_zero_is_not_shifted(root):
    index = read(root, "Dive/b.avi 1\nRun/c.avi 2\n")
    assert index.labels.tolist() == [1, 2]
    assert "No video has label 0" in index.notes[0]
    (root / "classInd.txt").write_text("1 Bike\n2 Dive\n3 Run\n")
    index = read(root, "Dive/b.avi 1\nRun/c.avi 2\n")
    assert (index.labels.tolist(), index.classes, index.notes) == ([1, 2], NAMES, [])


def test_labels_map_onto_given_classes(root):
    assert read(root, "a.avi 2\nb.avi 1\n", classes=NAMES).labels.tolist() == [2, 1]
    assert read(root, "a.avi run\nb.avi Bike\n", classes=NAMES).labels.tolist() == [2, 0]
    assert read(root, "path,label,class\na.avi,1,x\n", classes=("0", "1")).labels.tolist() == [1]
    touch(root, "val/Run/c.avi")
    index = read_index([str(root / "val")], classes=NAMES)
    assert (index.labels.tolist(), index.classes) == ([2], NAMES)


@pytest.mark.parametrize(
    ("content", "classes", "message"),
    [
        ("a.avi Diving\n", NAMES, '"Diving" of "a.avi" .* Did you mean Dive'),
        ("a.avi 3\n", NAMES, '"3" of "a.avi" is not one of the 3'),
        ("a.avi 2\n", ("0", "1"), '"2" of "a.avi" is not one of the 2'),
        ("a.avi Run\n", ("0", "1"), '"Run"'),
        ("Bike/a.avi\nDive/b.avi\nRun/c.avi\n", NAMES[:2], '"Run" of "Run/c.avi"'),
    ],
)
def test_an_unknown_class_is_an_error(root, content, classes, message):
    with pytest.raises(UserError, match=message):
        read(root, content, classes=classes)


def test_joined_sources_merge_classes_by_name(tmp_path):
    touch(tmp_path, "one/run/a.mp4", "one/walk/b.mp4", "two/jump/c.mp4", "two/run/d.mp4")
    index = read_index([str(tmp_path / "one"), str(tmp_path / "two")])
    assert (index.labels.tolist(), index.classes) == ([1, 2, 0, 1], ("jump", "run", "walk"))
    assert index[2].path == str(tmp_path / "two/jump/c.mp4")


def test_folders_named_by_number_agree_with_a_numbered_list(tmp_path):
    touch(tmp_path, "train/2/a.mp4", "train/10/b.mp4")
    classes = read_index([str(tmp_path / "train")]).classes
    assert classes == ("2", "10")
    assert read(tmp_path, "train/10/b.mp4 10\n", classes=classes).labels.tolist() == [1]


def test_class_names_that_look_alike(root):
    assert read(root, "a.avi,caf\xe9 au\nb.avi,cafe\u0301\xa0au\n").classes == ("café au",)
    assert '"Run" and "run" are two classes' in read(root, "a.avi,run\nb.avi,Run\n").notes[0]


def test_folder_names_are_not_guessed_onto_numbered_classes(root):
    index = read(root, "Run/c.avi\n", "testlist01.txt", classes=("0", "1", "2"))
    with pytest.raises(UserError, match="line 1 has no label"):
        index.require_labels()


@pytest.mark.parametrize("class_file", ["1 one\n3 three\n4 four\n7 seven\n", "0 none\n1 one\n3 three\n4 four\n"])
def test_classes_keep_their_names_when_class_ind_has_gaps(root, class_file):
    (root / "classInd.txt").write_text(class_file)
    index = read(root, "a.avi 4\nb.avi 1\na.avi 3\n", "trainlist01.txt")
    assert [index.classes[label] for label in index.labels] == ["four", "one", "three"]


@pytest.mark.parametrize("folders", [("", "", ""), ("Bike/", "Dive/", "Run/")])
@pytest.mark.parametrize("first", [0, 1])
def test_a_test_list_counts_as_its_training_list_does(root, first, folders):
    touch(root, "c.avi")
    lines = [f"{folder}{'abc'[place]}.avi {first + place}\n" for place, folder in enumerate(folders)]
    train = read(root, "".join(lines), "trainlist01.txt")
    assert read(root, "".join(lines[1:]), "testlist01.txt", classes=train.classes).labels.tolist() == [1, 2]
