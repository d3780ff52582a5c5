"""Workbooks, rows from Python, named columns, and folders with a metadata file."""

import json
import re
import zipfile
from datetime import time, timedelta

import numpy as np
import openpyxl
import pytest

from dsvideo.data.lists.read import read_index
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from tests.data.lists.layouts import frames, labelled, names, notes, read, save, touch

CLEAN = "path,start_time,end_time,label,subject\na.mp4,1.5,90,walk,s1\nb.mp4,0,3723.5,run,\n"
ROWS = [
    {"path": "a.mp4", "start_time": 1.5, "end_time": 90, "label": "walk", "subject": "s1"},
    {"path": "b.mp4", "start_time": np.float32(0), "end_time": timedelta(seconds=3723.5), "label": ["run"]},
]


def assert_clean(index, root):
    clean = read(root, CLEAN)
    assert (list(index), index.classes, index.fingerprint) == (list(clean), clean.classes, clean.fingerprint)
    assert (index.other_columns, index.other_cells(0), index.other_cells(1)) == (("subject",), ["s1"], [""])


def test_a_workbook_reads_as_it_is_shown(root):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Coding scheme"])
    sheet = workbook.create_sheet("Events")
    sheet.append(["Season 2024"])
    sheet.append([])
    sheet.append([None, "Video", "Start (s)", "Stop\n(s)", "Label", "subject"])
    sheet.append([None, "a.mp4", 1.5, time(1, 30), "walk ", "s1"])
    sheet.append([None, "b.mp4", 0, timedelta(seconds=3723.5), "run"])
    sheet["D4"].number_format = "h:mm"  # This is what typing 1:30 gives.
    workbook.save(root / "events.xlsx")
    index = read_index([root / "events.xlsx"])
    assert_clean(index, root)
    assert 'only the sheet "Events" is read, not "Sheet"' in notes(index)
    assert 'skipped 1 row above the header ("Season 2024")' in notes(index)
    sheet.append([None, "c.mp4", "soon", 4, "run"])
    workbook.save(root / "events.xlsx")
    with pytest.raises(UserError, match=r"events\.xlsx row 6: Start \(s\) must be a time"):
        read_index([root / "events.xlsx"])


def workbook(root, rows, edit=None):
    """A time that is given with a number format is stored with it."""
    book = openpyxl.Workbook()
    for number, row in enumerate([["video", "start_time", "end_time", "label", "duration"], *rows], 1):
        for column, value in enumerate(row, 1):
            cell = book.active.cell(number, column, value[0] if isinstance(value, tuple) else value)
            if isinstance(value, tuple):
                cell.number_format = value[1]
    if edit:
        edit(book)
    book.save(root / "list.xlsx")
    return root / "list.xlsx"


@pytest.mark.parametrize(
    ("forms", "expected"),
    [
        (("h:mm", "[h]:mm:ss"), (1430, 1450)),  # This is what typing 23:50 and 24:10 gives.
        (("h:mm", "h:mm"), (1430, 1450)),
        (("[h]:mm:ss", "[h]:mm:ss"), (85800, 87000)),
    ],
)
def test_times_in_a_workbook_go_on_past_24(root, forms, expected):
    times = timedelta(hours=23, minutes=50), timedelta(hours=24, minutes=10)
    (video,) = read_index([workbook(root, [["a.mp4", *zip(times, forms, strict=True), "x"]])])
    assert (video.start_time, video.end_time) == expected


@pytest.mark.parametrize("stored", ["", "0"])
@pytest.mark.parametrize("column", range(5))
def test_a_formula_without_its_value_is_refused_where_it_matters(root, column, stored):
    row = ["a.mp4", 1, 2, "x", 1]
    row[column] = "=F2"
    with zipfile.ZipFile(workbook(root, [row])) as old, zipfile.ZipFile(root / "new.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(r"</f><v ?/>|</f><v></v>", f"</f><v>{stored}</v>", old.read(name).decode()))
    if column == 4:
        assert read_index([root / "new.xlsx"])[0].end_time == 2
        return
    with pytest.raises(UserError, match=r"row 2: .* is a formula whose value was never stored"):
        read_index([root / "new.xlsx"]).require_labels()


def test_merged_cells_fill_their_rows_and_hidden_sheets_come_last(root):
    def edit(book):
        sheet = book.active
        sheet.merge_cells("A2:A3")
        sheet.merge_cells("D3:D4")
        sheet["XFD3"].number_format = "0.0"
        old = book.create_sheet("Old", 0)
        old.append(["c.mp4", "run"])
        old.sheet_state = "hidden"
        book.active = sheet

    index = read_index([workbook(root, [["a.mp4", 0, 1, "sit"], [None, 1, 2, "walk"], ["b.mp4", 0, 1]], edit)])
    assert labelled(index, root) == [("a.mp4", 0), ("a.mp4", 1), ("b.mp4", 1)]
    assert 'only the sheet "Sheet" is read, not "Old"' in notes(index)


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "not a workbook"), ("a.xls", r"Save the list as \.xlsx")])
def test_other_workbooks_are_refused(root, name, message):
    with pytest.raises(UserError, match=message):
        read(root, b"\xd0\xcf\x11\xe0\0\0", name)


def test_rows_from_python(root, monkeypatch):
    assert_clean(read_index(ROWS, Reading(data_root=str(root))), root)
    monkeypatch.chdir(root)
    assert names(read_index([ROWS, "c.mp4"])) == ["a", "b", "c"]
    with pytest.raises(UserError, match="entry 2 names no video"):
        read_index([*ROWS, {"label": "run"}])
    with pytest.raises(UserError, match="--path_column: film"):
        read_index([{"film": "a.mp4"}])


def test_a_data_frame(root):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(ROWS)
    for form in (frame, frame.set_index("path"), frame.convert_dtypes(), [frame]):
        assert_clean(read_index(form, Reading(data_root=str(root))), root)


@pytest.mark.parametrize(
    "content",
    [
        "id;Datei;label;Verhalten\n1;a.mp4;x;walk\n2;b.mp4;y;run\n",
        "Datei Verhalten\na.mp4 walk\nb.mp4 run\n",
        json.dumps([{"Datei": "a.mp4", "Verhalten": "walk"}, {"Datei": "b.mp4", "Verhalten": "run"}]),
    ],
)
def test_flags_name_any_column(root, content):
    index = read(root, content, path_column="datei", label_column="Verhalten")
    assert (labelled(index, root), index.classes) == ([("a.mp4", 1), ("b.mp4", 0)], ("run", "walk"))


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("path,behavior\na.mp4,x\n", {"label_column": "behaviour"}, "--label_column: .* Did you mean behavior"),
        ("film,label\na.mp4,x\n", {"path_column": "movie"}, '--path_column: .* no column "movie".*film,label'),
        ("a.mp4,x\n", {"label_column": "label"}, "--label_column needs a header"),
        ("id,film,label\n1,a.mp4,x\n", {}, '"1" not found .* --path_column'),
        ("path,label\na.mp4,run,3,0\n", {}, "4 cells under 2 headings. Give every column a heading"),
        ("path,gait,site\na.mp4,x,y\n", {}, "Name their column with --label_column: gait, site"),
    ],
)
def test_a_column_that_is_missing_names_the_flag(root, content, flags, message):
    with pytest.raises(UserError, match=message):
        read(root, content, **flags).require_labels()


def test_every_other_column_is_kept_and_named(root):
    index = read(root, ',path,label,label,empty,"site, room"\n0,a.mp4,x,y,,lab\n')
    assert index.other_columns == ("column 1", "label (column 4)", "site, room")
    assert "column 1, label (column 4), site, room" in notes(index)
    spaced = read(root, "path label subject\na.mp4 ice skating s1\n")
    assert (spaced.classes, spaced.other_cells(0)) == (("ice skating",), ["s1"])


@pytest.mark.parametrize("name", ["train/metadata.csv", "train/metadata.jsonl", "metadata.csv"])
def test_a_metadata_file_labels_its_folder(tmp_path, name):
    touch(tmp_path, "train/cam1/a.mp4", "train/cam2/b.mp4", "train/cam2/c.mp4", "val/d.mp4")
    rows = [("cam2/b.mp4", "cat"), ("cam1/a.mp4", "dog")]
    if "/" not in name:
        rows = [*((f"train/{path}", label) for path, label in rows), ("val/d.mp4", "cat")]
    if name.endswith("csv"):
        save(tmp_path, "file_name,label\n" + "".join(f"{path},{label}\n" for path, label in rows), name)
    else:
        save(tmp_path, "\n".join(json.dumps({"file_name": path, "label": label}) for path, label in rows), name)
    index = read_index([tmp_path], split="train")
    assert (labelled(index, tmp_path), index.classes) == (
        [("train/cam1/a.mp4", 1), ("train/cam2/b.mp4", 0)],
        ("cat", "dog"),
    )
    assert "leaves out 1 video" in notes(index)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("file_name,caption\nrun/b.mp4,fast\nhop/a.mp4,high\n", "the subfolders give the classes"),
        ("file_name,caption\nrun/b.mp4,fast\n", "is not used"),
        ("licence,year\nfree,2024\n", "is not used"),
        ("file_name,label\nrun/b.mp4,run\nhop/a.mp4,hop\n", ""),
    ],
)
def test_metadata_that_adds_no_labels_leaves_the_index_as_it_was(tmp_path, content, note):
    touch(tmp_path, "hop/a.mp4", "run/b.mp4")
    before = read_index([tmp_path]).fingerprint
    save(tmp_path, content, "metadata.csv")
    index = read_index([tmp_path])
    assert (index.fingerprint, index.classes) == (before, ("hop", "run"))
    assert note in notes(index)


def test_optical_flow_is_neither_a_video_nor_counted_as_frames(tmp_path):
    for name in ("run/a/rgb", "run/a/flow_x", "run/a/flow_y"):
        frames(tmp_path, name, 4)
    index = read_index([tmp_path])
    assert labelled(index, tmp_path) == [("run/a/rgb", 0)]
    assert "optical flow" in notes(index)
    touch(tmp_path / "run/a/rgb", *(f"flow_{axis}_{number:05}.jpg" for axis in "xy" for number in (1, 2, 3, 4)))
    index = read(tmp_path, "run/a/rgb 4 3\n")
    assert (index[0].start, index[0].total, index[0].label) == (0, 4, 3)
    assert "flow_x_00001.jpg" in notes(index)
