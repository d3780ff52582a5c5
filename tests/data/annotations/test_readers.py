import csv
import io
import os
import shutil
from pathlib import Path

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dsvideo.data.annotations.read import MAX_MARKUP_BYTES
from dsvideo.data.decode.read import read_frames
from dsvideo.data.lists.read import read_index
from dsvideo.data.splits.groups import group_numbers
from dsvideo.data.splits.read import read_splits
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from tests.data.annotations import layouts as tools
from tests.data.decode.films import numbers, write
from tests.data.lists.layouts import events, names, notes, read, save, touch

A, A_AND_B = {"a.mp4": 2}, {"a.mp4": 2, "b.mp4": 2}
TWO = [(400, 800, "groom"), (1000, 1200, "rear")]
ON_A = [("a", 0.4, 0.8, "groom"), ("a", 1, 1.2, "rear")]
EVENTS = Reading(label_kind="events")


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    return [write(folder / f"{name}.mp4", 50, first=100 * number, size=(32, 16)) for number, name in enumerate("ab")]


@pytest.fixture
def root(films, tmp_path):
    """a.mp4 and b.mp4 each last two seconds."""
    for film in films:
        shutil.copy(film, tmp_path)
    return tmp_path


def read_events(root, content, name="export.txt", **flags):
    return read(root, content, name, label_kind="events", **flags)


@st.composite
def bouts(draw, most):
    """Those of one class are apart, and those of two may overlap."""
    found = []
    for label in ("groom", "rear"):
        edges = sorted(draw(st.sets(st.integers(0, most // 10), min_size=2, max_size=6)))
        found += [(10 * start, 10 * end, label) for start, end in zip(edges[::2], edges[1::2], strict=False)]
    return sorted(found)


@given(truth=bouts(4000), layout=st.sampled_from(tools.BORIS), offset=st.sampled_from([0, 800, -30, 36_000_000]))
@example(truth=[(2000, 2010, "groom")], layout=tools.boris_project, offset=800)
def test_boris_times_fall_to_the_right_moment_of_the_right_file(root, truth, layout, offset):
    index = read_events(root, layout(truth, A_AND_B, offset))
    expected = []
    for name, begin in (("a", 0), ("b", 2000)):
        parts = [(max(start - begin, 0), min(end - begin, 2000), label) for start, end, label in truth]
        in_seconds = [(name, start / 1000, end / 1000, label) for start, end, label in parts if start < end]
        expected += in_seconds or [(name, 0, None, None)]
    assert sorted(events(index)) == sorted(expected)
    assert group_numbers(index, "subject").max() == group_numbers(index, "observation_id").max() == 0


@settings(max_examples=60)
@given(truth=bouts(70_000), layout=st.sampled_from(tools.OTHERS))
def test_other_tools_give_the_plain_table(root, truth, layout):
    expected = [("a", start / 1000, end / 1000, label) for start, end, label in truth]
    assert sorted(events(read_events(root, layout(truth)))) == expected


def test_boris_7_measures_its_files_and_knows_when_one_is_unnamed(root):
    index = read_events(root, tools.boris7_aggregated([TWO[0], (2400, 2800, "rear")], A_AND_B))
    assert events(index) == [ON_A[0], ("b", 0.4, 0.8, "rear")]
    assert events(read_events(root, tools.boris7_aggregated(TWO[:1], A_AND_B))) == ON_A[:1]
    with pytest.raises(UserError, match=r"first file of .* Give the project file"):
        read_events(root, tools.boris7_aggregated([(2400, 2800, "rear")], A_AND_B))


def test_an_offset_that_boris_8_leaves_unsaid_shows_in_its_frames(root):
    header = "Observation id,Source,FPS,Behavior,Behavior type,Time,Media file name,Image index\n"
    rows = (
        f"day,player #1:a.mp4,25,groom,{edge},{n / 25 + 5},a.mp4,{n}\n" for edge, n in (("START", 10), ("STOP", 20))
    )
    index = read_events(root, header + "".join(rows))
    assert (events(index), "time offset of 5 s" in notes(index)) == (ON_A[:1], True)


def test_a_workbook_has_a_sheet_for_each_observation(root):
    book = openpyxl.Workbook()
    book.active.append(["Coded by two students"])
    for name in "ab":
        sheet = book.create_sheet(name)
        for row in csv.reader(io.StringIO(tools.boris7_tabular(TWO, {f"{name}.mp4": 2}))):
            sheet.append(row)
    book.save(root / "all.xlsx")
    index = read_index([root / "all.xlsx"], EVENTS)
    assert (names(index), list(index.columns["cage"])) == (list("aabb"), ["c1"] * 4)
    assert 'are read, not "Sheet"' in notes(index)


def test_what_a_project_has_not_watched_is_unannotated_and_points_are_counted(root):
    idle = {"type": "MEDIA", "file": {"1": ["b.mp4"]}, "events": []}
    occurrences = [[0.4, "", "groom", "", ""], [0.6, "", "jump", "", ""], [0.8, "", "groom", "", ""]]
    limits = {"observation time interval": [0.2, 1.5], "events": occurrences}
    more = {"idle": idle, "live": {"type": "LIVE", "file": []}}
    content = tools.boris_project([], A, more=more, **limits)
    unannotated = [("a", 0, 0.2, "unannotated"), ("a", 1.5, None, "unannotated"), ("b", 0, None, "unannotated")]
    index = read_events(root, content)
    assert events(index) == [ON_A[0], *unannotated]
    for words in ("1 point event", "1 observation. Those are live", '"idle" may not be coded'):
        assert words in notes(index)
    assert ("a", 0.5, 0.7, "jump") in events(read_events(root, content, point_seconds=0.2))


def referring(tier, *values):
    annotations = "".join(
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{tier}{n}" ANNOTATION_REF="a{n}">'
        f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        for n, value in enumerate(values)
    )
    return f'<TIER TIER_ID="{tier}">{annotations}</TIER>'


def test_tiers_are_chosen_by_name_and_a_blank_tier_is_its_own_label(root):
    content = tools.eaf(TWO, origin=300, tiers=referring("pace", "slow", "") + referring("sniff", ""))
    with pytest.raises(UserError, match=r"could be the labels: acts, pace, sniff\. Name one with --label_column"):
        read_events(root, content)
    assert events(read_events(root, content, label_column="Acts")) == ON_A
    both = [("a", 0.4, 0.8, "slow"), ("a", 0.4, 0.8, "sniff"), ("a", 1, 1.2, "unannotated")]
    assert events(read_events(root, content, label_column="pace,sniff")) == both
    assert list(read_events(root, tools.elan_columns(TWO)).columns["place"]) == ["cage"] * 2


def frame_table(header, row, frames=range(50)):
    return "\n".join([header, *(row.format(n, groom=int(10 <= n < 20), late=-int(n >= 40)) for n in frames)])


@pytest.mark.parametrize(
    ("content", "unannotated"),
    [
        (frame_table(",background,groom,rear", "{},1,{groom},{late}"), [(40, 10)]),
        (frame_table(",Nose_x,Nose_p,near,Low_prob_detections_0.1,groom", "{},0.5,1.0,1,1,{groom}.0"), []),
        (frame_table("groom", "{groom}"), []),
        (frame_table("frame;groom;speed", "{0};{groom};{0},5", [*range(30), *range(35, 45)]), [(30, 5), (45, 5)]),
    ],
)
def test_a_row_for_each_frame(root, content, unannotated):
    index = read_events(root, content, "a_labels.csv")
    expected = [(10, 10, "groom"), *((*run, "unannotated") for run in unannotated)]
    assert [(video.start, video.total, index.classes[video.label]) for video in index] == expected


def test_a_folder_of_exports_gives_their_labels_to_those_who_need_them(root):
    for name in "ab":
        (root / "DATA" / name).mkdir(parents=True)
        (root / f"{name}.mp4").rename(root / f"DATA/{name}/{name}.mp4")
        save(root, frame_table(",background,groom", "{},0,{groom}"), f"DATA/{name}/{name}_labels.csv")
        save(root, frame_table(",background,groom", "{},0,1"), f"DATA/{name}/{name}_predictions.csv")
    touch(root, "DATA/c/c.mp4")
    splits = read_splits([root / "DATA"])
    assert (splits.train.classes, [video.total for video in splits.train]) == (("groom",), [10, 10])
    assert "c.mp4" in notes(splits)
    for index in (read_index([root / "DATA"]), read_splits([root / "DATA"], same_classes=False).train):
        assert (names(index), index.has_ranges) == (list("abc"), False)


def test_videos_are_found_by_name_under_the_root_and_never_mixed_up(tmp_path):
    touch(tmp_path, "disk/lab 2/A.MOV", "disk/lab 3/a.mp4")
    content = tools.boris8_tabular(TWO, A)
    with pytest.raises(UserError, match=r"was not found .* --data_root"):
        read_events(tmp_path, content)
    assert read_events(tmp_path, content, data_root=str(tmp_path / "disk"))[0].path.endswith("lab 2/A.MOV")
    elsewhere = content.replace("lab 2", "lab 3").replace("day,", "night,")
    with pytest.raises(UserError, match=r"both .* would be"):
        read_events(tmp_path, content + elsewhere, data_root=str(tmp_path / "disk/lab 3"))


LOG = "time,video,behavior,status\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{LOG}1,a,x,start\n2,a,x,start\n3,a,x,stop", 'line 2: "x" starts at 1 and has no stop'),
        (f"{LOG}1,a,x,start\n2,a,y,stop", 'line 3: "y" stops without a start'),
        (f"{LOG}1,a,x,start\n2,a,x,stop\n3,a,x,pause", 'line 4: "pause" is no start'),
        (f"{LOG}1,a,x,start\nsoon,a,x,stop", "line 3: time must be a time"),
        ("time,behavior,status\n1,x,start\n2,x,stop", "names no video, and none is called as it is"),
        (tools.boris8_tabular([(10**12, 10**12 + 1, "x")], A), "are dates"),
        (tools.boris_project([(0, 1, "fly")], A), '"fly" is not in the ethogram'),
        (tools.boris_project([], A, file=7), "damaged or no BORIS project"),
        (tools.elan_rows(TWO).replace("offset: 0", "offset: 40"), r"offset.* Give the \.eaf"),
        (tools.eaf(TWO).replace(' TIME_VALUE="800"', ""), "without times of their own"),
        (tools.eaf(TWO)[:-9], "damaged or no ELAN file"),
        (tools.eaf(TWO).replace("?>", '?><!DOCTYPE a [<!ENTITY b "c">]>'), "declares XML entities"),
        (tools.eaf(TWO, tiers="<a>" * 10**5), "nested deeper"),
    ],
    ids=range(13),
)
def test_faults_are_named(root, content, message):
    with pytest.raises(UserError, match=message):
        read_events(root, content)


def test_files_that_do_not_fit_their_video_or_the_limit_are_refused(root):
    for header, row, frames in ((",groom", "{},{groom}", 60), ("time,groom", "{}.5,{groom}", 20)):
        with pytest.raises(UserError, match=f"rows for {frames} frames, but .* has 50"):
            read_events(root, frame_table(header, row, range(frames)), "a.csv")
    os.truncate(save(root, "", "a.eaf"), MAX_MARKUP_BYTES + 1)
    with pytest.raises(UserError, match="over the limit of 100 MiB"):
        read_index([root / "a.eaf"])


@pytest.mark.parametrize(
    "content",
    [
        "<annotations><track/></annotations>",
        '{"database": {"a": {"annotations": []}}}',
        '[{"video": "a.mp4", "tags": [{"ranges": [{"start": 1, "end": 9}]}]}]',
        "id,actions\na,c001 0.40 0.80;c002 1.00 1.20",
        "0.4\t0.8\tgroom",
        "a  0.4 0.8",
        "Frame\tPhase\n0\tgroom\n1\tgroom",
        "groom\n" * 50,
        "video,frame,label\n" + "".join(f"a.mp4,{n},groom\n" for n in range(9)),
    ],
    ids=range(9),
)
def test_other_layouts_get_the_table_to_write(root, content):
    with pytest.raises(UserError, match=r"(?s)not in a layout .*BORIS.*ELAN.*video,start_time,end_time,label"):
        read_events(root, content, "a.txt")


def test_every_sample_gives_the_true_frames_or_the_true_refusal(shared, tmp_path):
    write(tmp_path / "day1.mp4", 300, size=(32, 16))
    truth = [(25, 59, "groom"), (80, 99, "rear"), (150, 219, "groom"), (240, 279 % 256, "walk")]
    known = ("boris", "day1.eaf", "elan", "observer", "deepethogram", "simba", "truth")
    for sample in sorted((shared / "annotations").rglob("*.*")):
        name = str(sample.relative_to(shared / "annotations"))
        if "two_files" in name or name == "thumos_table.csv":  # These need another video, and --label_column.
            continue
        path = Path(shutil.copy(sample, tmp_path))
        if name.startswith(known):
            index = read_index([path])
            ends = [numbers(read_frames(video, lambda count: [0, count - 1])) for video in index]
            assert [(*pair, index.classes[label]) for pair, label in zip(ends, index.labels, strict=True)] == truth, (
                name
            )
        else:
            with pytest.raises(UserError, match="not in a layout"):
                read_index([path])
        path.unlink()
