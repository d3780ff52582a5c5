import json
import os
import re
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsvideo.data.lists.read import read_index
from dsvideo.data.video import NO_LABEL, Video
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.system import text
from tests.data.lists.layouts import frames, labelled, read, touch

ROWS = [("clips/take 2.mp4", 1), ("clips/café.AVI", 0), ("clips/a, b; c.mp4", 2)]


def lines(pattern, end="\n"):
    return "".join(pattern.format(*row) + end for row in ROWS)


CLEAN = lines("{} {}")
SPELLINGS = {
    "unknown header": "Datei;Klasse\n" + lines('"{}";{}'),
    "label first": "class_id\tsize\tfile\n" + lines("{1}\t9\t{0}"),
    "spaced header": "path label\n" + CLEAN,
    "single quotes": lines("'{}' {}"),
    "padding": "\n,,\n" + lines("  {} ; {};; ", "\n\n"),
    "clutter": "clips/._take 2.mp4 1\n" + CLEAN,
    "json": json.dumps([{"path": path, "label": label} for path, label in ROWS]),
}


@st.composite
def spellings(draw):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    mark, header = one_of(" ", ",", ";", "\t"), one_of("", "path{}label\n", "Video Path{}Label\n")
    header = "" if mark == " " else header.format(mark)
    name = '"{}"' if header else one_of("{}", '"{}"', "./{}")
    title = one_of("", "Training list 2024\n# by Ana\n\n", "My videos,,\n\nsep=;\n" if header else "")
    content = title + header + lines(name + mark + one_of("{}", "{}.0")) + one_of("", f"Total{mark}3\n")
    content = content.replace("\n", one_of("\n", "\r\n", "\r")).replace("/", one_of("/", "\\"))
    encoding = one_of("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
    return unicodedata.normalize("NFC" if encoding == "cp1252" else one_of("NFC", "NFD"), content).encode(encoding)


@pytest.fixture
def root(tmp_path):
    touch(tmp_path, *(path for path, _ in ROWS), "a.mp4", "b.mp4")
    return tmp_path


@given(content=spellings() | st.sampled_from(list(SPELLINGS.values())))
def test_every_spelling_gives_the_same_index(root, content):
    index = read(root, content)
    assert (labelled(index, root), index.classes) == (ROWS, ("0", "1", "2"))
    assert index.fingerprint == read(root, CLEAN).fingerprint


@pytest.mark.parametrize("row", ['"a.mp4" "ice skating" 3 "ok, fine"', 'a.mp4 "ice skating" 3 "ok, fine"'])
def test_quoted_cells_between_spaces_stay_whole(root, row):
    index = read(root, f'path label subject notes\n{row}\nb.mp4 walk 4 "not sure"\n')
    assert index.classes == ("ice skating", "walk")
    assert [index.other_cells(place) for place in (0, 1)] == [["3", "ok, fine"], ["4", "not sure"]]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_label_in_a_cell_of_its_own_may_hold_numbers(root, delimiter):
    index = read(root, f"a.mp4{delimiter}count 1 to 10\nb.mp4{delimiter}walk\n")
    assert index.classes == ("count 1 to 10", "walk")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no videos"),
        ("path,label\n", "lists no videos"),
        (b"PK\x03\x04\x14\0\0\0", "Save the list as CSV"),
        ("a.mp4 0\nb.mp4 1\n\na.mp4 n/a\n", 'line 4: the label "n/a"'),
        ("a.mp4,run,fast\n", "line 1: cannot tell .* header"),
        ("path,label\na.mp4,0\na, b.mp4,1\n", "line 3: 3 cells under 2 headings"),
        ('path,label\na.mp4,0\n"b.mp4,1\na.mp4,0\n', "line 3: .* close them"),
        ("path,label\na.mp4,0\n,1\n", "line 3 has no path"),
        ("path,total\na.mp4,many\n", "line 2: total must be a number"),
        ("a.mp4 0 -1\nb.mp4 3\n", "line 2: expected path start total"),
        ("path,label,class\na.mp4,0,run\nb.mp4,0,walk\n", 'line 3: label 0 is "walk" here'),
        ("youtube_id,time_start,time_end\n#NAME?,1,11\n", "line 2: a spreadsheet"),
        ('[{"id": "a"},]', "not valid JSON"),
        ('[{"id": "a"}, {"id": "b\\u0000"}]', "entry 2 names no video"),
        ('{"run": "0"}', "not a list of videos"),
        ("\nclips/a b.mp4 0\n", r'line 2: "clips/a b.mp4" not found \(looked beside .* Set --data_root'),
    ],
)
def test_bad_lists_name_the_line_and_the_cause(root, content, message):
    with pytest.raises(UserError, match=message):
        read(root, content)


def test_lists_past_the_limits_are_refused(root):
    with pytest.raises(UserError, match="10,000,000 lines"):
        read(root, b"\n" * (text.MAX_LINES + 1))
    os.truncate(root / "list.csv", text.MAX_BYTES + 1)
    with pytest.raises(UserError, match="1 GiB"):
        read_index([str(root / "list.csv")])


def test_paths_resolve_under_the_root_or_beside_the_list_or_in_the_working_folder(tmp_path, monkeypatch):
    touch(tmp_path, "root/a.mp4", "lists/a.mp4", "work/a.mp4", "work/b.mp4")
    monkeypatch.chdir(tmp_path / "work")
    lists = tmp_path / "lists"
    assert labelled(read(lists, "a.mp4", data_root="../root"), tmp_path) == [("root/a.mp4", NO_LABEL)]
    assert labelled(read(lists, "a.mp4"), tmp_path) == [("lists/a.mp4", NO_LABEL)]
    assert labelled(read(lists, "b.mp4"), tmp_path) == [("work/b.mp4", NO_LABEL)]
    assert labelled(read(lists, "../root/a.mp4"), tmp_path) == [("root/a.mp4", NO_LABEL)]
    with pytest.raises(UserError, match="nowhere is not a folder"):
        read(lists, "a.mp4", data_root="nowhere")


def test_absolute_paths_of_another_machine_move_under_the_root(root):
    index = read(root, lines("/mnt/old/{} {}"), data_root=str(root))
    assert labelled(index, root) == ROWS
    assert "/mnt/old/ is read as" in index.notes[0]


def test_missing_files_stay_and_many_get_a_note(root):
    assert not read(root, "gone.mp4 0\na.mp4 0\n").notes
    index = read(root, "gone.mp4 0\na.mp4 0\nlost.mp4 0\n")
    assert len(index) == 3
    assert "only 1 of 3" in index.notes[0]


def test_accents_in_an_ascii_locale(root):
    read(root, CLEAN)
    code = "import os; from dsvideo.data.lists.read import *; os.stat(read_index(['list.csv'])[1].path)"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=root, env=os.environ | ascii_only, check=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a.mp4 0 -1\nlong 11 5\n", [("a.mp4", NO_LABEL, 0, None), ("long", NO_LABEL, 10, 5)]),
        ("long 1 10\nlong 11 10\n", [("long", NO_LABEL, 0, 10), ("long", NO_LABEL, 10, 10)]),
        ("long 30 7\nx.mp4 4 0\n", [("long", 7, 0, 30), ("x.mp4", 0, 0, 4)]),
        ("long 2 5 7\n", [("long", 7, 2, 5)]),
        ("long 3\nmy clip 0\n", [("long", 3, 0, None), ("my clip", 0, 0, None)]),
        ("path total label\nlong 5 3\n", [("long", 3, 0, 5)]),
        ("a.mp4 0 16\n", [("a.mp4", NO_LABEL, 0, 16)]),
        ("path start total\na.mp4 8 16\n", [("a.mp4", NO_LABEL, 8, 16)]),
    ],
)
def test_frame_ranges_and_counts_are_told_apart(root, content, expected):
    for name, count in (("long", 30), ("x.mp4", 4), ("my clip", 2)):
        frames(root, name, count)
    assert list(read(root, content)) == [Video(str(root / name), *rest) for name, *rest in expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.mp4 1\nb.mp4 0 2 4\n", "line 2 has several labels"),
        ("a.mp4 3 5\nb.mp4 1 2\n", "line 1 has several labels"),
        ("a.mp4 1\nb.mp4\n", "line 2 has no label"),
        ("a.mp4 0.5\nb.mp4 1e3\n", 'line 1: the label "0.5"'),
        ("a.mp4 0\nb.mp4 -2\n", 'line 2: the label "-2"'),
        ("a.mp4 0\nb.mp4 99999999999\n", "line 2: the label"),
    ],
)
def test_rows_without_one_label_serve_only_for_pretraining(root, content, message):
    index = read(root, content)
    assert index[1] == Video(str(root / "b.mp4"))
    with pytest.raises(UserError, match=message):
        index.require_labels()


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/{id}_{span}.mp4",
        "{id}_{span}.mkv",
        "{id}.mp4",
        "val/{snake}/{id}_{span}.mp4",
        "val/{id}_{span}.mp4",
    ],
)
def test_kinetics_videos_are_found_in_each_downloader_s_layout(tmp_path, layout):
    first = layout.format(label="ice skating", snake="ice_skating", id="-a_b", span="000007_000017")
    second = layout.format(label="diving", snake="diving", id="xyz", span="000120_000130")
    touch(tmp_path, first, second)
    content = 'label,youtube_id,time_start,time_end,split\n"ice skating",-a_b,7,17,val\ndiving,xyz,120,130,val\n'
    index = read(tmp_path, content, split="train")
    assert labelled(index, tmp_path) == [(first, 1), (second, 0)]
    assert index.classes == ("diving", "ice skating")


def test_something_something_takes_its_numbers_from_the_labels_file(tmp_path):
    touch(tmp_path, "videos/7.webm")
    frames(tmp_path, "videos/8", 2)
    (tmp_path / "labels.json").write_text('{"Turning something": "0", "Dropping it": "2", "Lifting it": "1"}')
    rows = [
        {"id": "7", "label": "a pen", "template": "Dropping [it]"},
        {"id": 8, "template": "Turning [something]"},
    ]
    index = read(tmp_path, json.dumps(rows), "validation.json")
    assert labelled(index, tmp_path) == [("videos/7.webm", 2), ("videos/8", 0)]
    assert index.classes == ("Turning something", "Lifting it", "Dropping it")


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train", [("run/#1.avi", 0), ("wave/c.avi", 1)]),
        ("val", [("run/b.avi", 0)]),
        (None, [("run/#1.avi", 0), ("run/b.avi", 0), ("wave/c.avi", 1)]),
    ],
)
def test_hmdb51_numbers_are_splits_and_the_file_names_the_class(tmp_path, split, expected):
    touch(tmp_path, "run/#1.avi", "run/b.avi", "run/unused.avi", "wave/c.avi")
    (tmp_path / "run_test_split1.txt").write_text("#1.avi 1 \nb.avi 2 \nunused.avi 0 \n")
    (tmp_path / "wave_test_split1.txt").write_text("c.avi 1 \n")
    assert labelled(read_index([f"{tmp_path}/*_split1.txt"], split=split), tmp_path) == expected


REAL = {  # the first video, its label, start and total, and the number of videos
    "hmdb51_brush_hair_test_split1.txt": (
        "brush_hair/April_09_brush_hair_u_nm_np1_ba_goo_0.avi",
        0,
        0,
        None,
        11,
    ),
    "k400_val_frames.list": ("abseiling/_4YTwq0-73Y_000044_000054.mp4", 0, 0, 300, 12),
    "k400_val_videos.list": ("abseiling/_4YTwq0-73Y_000044_000054.mp4", 0, 0, None, 12),
    "kinetics-400_test.csv": ("--6bJUbfpnQ_000017_000027.mp4", NO_LABEL, 0, None, 11),
    "kinetics-400_val.csv": ("abseiling/0wR5jVB-WPk_000417_000427.mp4", 0, 0, None, 11),
    "kinetics-400_val_spaced_labels.csv": ("air_drumming/--nQbRBEz2s_000104_000114.mp4", 0, 0, None, 11),
    "mmaction2_rawframe.txt": ("imgs", 127, 0, 5, 2),
    "mmaction2_rawframe_offset.txt": ("imgs", 127, 2, 5, 2),
    "mmaction2_video_multi_label.txt": ("test.mp4", NO_LABEL, 0, None, 2),
    "mmaction2_video_user.txt": ("typing1.mp4", 1, 0, None, 12),
    "rawframes_hmdb51_train.txt": ("THE_PROTECTOR_fall_floor_f_cm_np1_le_med_98", 12, 0, 77, 12),
    "rawframes_ssv2_val.txt": ("74225", 140, 0, 156, 12),
    "slowfast_k400_val_comma.csv": ("0wR5jVB-WPk.mp4", 341, 0, None, 12),
    "slowfast_k600_val_comma.csv": ("val_videos/feeding_fish/45nH4ftrpcQ_000000_000010.mp4", 0, 0, None, 12),
    "slowfast_ucf101_train.csv": ("ApplyEyeMakeup/v_ApplyEyeMakeup_g08_c01.avi", 0, 0, None, 12),
    "something-something-v2-test.json": ("1420.webm", NO_LABEL, 0, None, 12),
    "something-something-v2-validation.json": ("74225.webm", 140, 0, None, 12),
    "ucf101_testlist01.txt": ("ApplyEyeMakeup/v_ApplyEyeMakeup_g01_c01.avi", 0, 0, None, 12),
    "ucf101_trainlist01.txt": ("ApplyEyeMakeup/v_ApplyEyeMakeup_g08_c01.avi", 0, 0, None, 12),
    "videomae_ssv2_val.csv": ("30152.mp4", 128, 0, None, 12),
    "videomaev2_finetune_video.txt": ("your_path/k400/jf7RDuUTrsQ.mp4", 325, 0, None, 5),
    "videomaev2_pretrain.txt": ("your_path/k400/---QUuC4vJs.mp4", NO_LABEL, 0, None, 10),
}


@pytest.mark.parametrize("name", REAL)
def test_real_lists(shared, tmp_path, name):
    path, label, start, total, count = REAL[name]
    frames(tmp_path, path, start + total) if total else touch(tmp_path, path)
    index = read_index([str(shared / "lists" / name)], Reading(data_root=str(tmp_path)))
    assert (index[0], len(index)) == (Video(str(tmp_path / path), label, start, total), count)


@pytest.mark.parametrize("name", ["ucf101_classInd.txt", "something-something-v2-labels.json"])
def test_real_class_files_are_not_taken_for_lists(shared, name):
    with pytest.raises(UserError, match=re.escape(name) + " (names classes|is not a list)"):
        read_index([str(shared / "lists" / name)])


def test_a_spaced_header_divides_words(root):
    index = read(root, "path label split\na.mp4 ice skating train\nb.mp4 run val\n", split="train")
    assert (len(index), index.classes) == (1, ("ice skating",))
