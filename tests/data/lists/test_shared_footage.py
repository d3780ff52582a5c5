"""Rows that show the same footage."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsvideo.data.lists.read import read_index
from dsvideo.data.segments import join_overlaps
from dsvideo.data.video import Video
from dsvideo.errors import UserError
from tests.data.lists.layouts import notes, read, save, touch
from tests.data.lists.test_write import written


def test_ranges_that_were_not_understood_stop_only_training_with_labels(root):
    content = "video,bout_start,bout_end,label\na.mp4,0:00,0:02,x\nb.mp4,0:00,0:01,x\na.mp4,0:01,0:03,y\n"
    index = read(root, content)
    message = r'line 2 has a.mp4 as "x" and list.csv line 4 has a.mp4 as "y".*\(bout_start, bout_end\).*--start_column'
    with pytest.raises(UserError, match=message):
        index.select([1]).require_labels()
    overlapping = read(root, content, start_column="bout_start", end_column="bout_end")
    overlapping.select_ranges([0, 2], [Video("", start_time=1, end_time=2)] * 2).require_labels()
    assert overlapping.notes == []


def test_two_lists_can_contradict_each_other(root):
    lists = [save(root, f"path,start_frame,end_frame,label\na.mp4,3,9,{name}\n", f"{name}.csv") for name in "xy"]
    with pytest.raises(UserError, match=r"x\.csv line 2 .* y\.csv line 2"):
        read_index(lists).require_labels()


def test_a_stray_contradiction_in_a_long_list_is_only_named(root):
    index = read(root, "a.mp4 0\na.mp4 1\n" + "".join(f"{number}.mp4 0\n" for number in range(200)))
    index.require_labels()
    assert "has two labels (1 in all)" in notes(index)


def classes_of(index):
    return [{name for name, has in zip(index.classes, row, strict=True) if has} for row in index.targets()]


ROWS = st.tuples(
    st.sampled_from("ab"), st.integers(0, 8), st.sampled_from([1, 2, 5, math.inf]), st.sampled_from("wxyz")
)


@given(rows=st.lists(ROWS, min_size=1, max_size=8), in_frames=st.booleans())
def test_each_row_has_the_classes_of_all_rows_that_share_its_footage(tmp_path_factory, rows, in_frames):
    root = tmp_path_factory.getbasetemp() / "shared"
    touch(root, "a.mp4", "b.mp4")
    lines = ["path,start_frame,end_frame,label" if in_frames else "path,start_time,end_time,label"]
    for video, start, length, name in rows:  # Ranges that adjoin share a frame, or a moment.
        bounds = (10 * start, 10 * (start + length)) if in_frames else (start, start + length + 0.04)
        lines.append(f"{video}.mp4,{bounds[0]},{bounds[1]},{name}".replace("inf", ""))
    index = read(root, "\n".join(lines), label_kind="classes")
    expected = [
        {
            name
            for other, begin, span, name in rows
            if other == video and begin < start + length and start < begin + span
        }
        for video, start, length, _ in rows
    ]
    assert classes_of(index) == classes_of(written(root, index, label_kind="classes")) == expected


def test_a_segment_has_only_the_classes_that_it_shows(root):
    index = read(root, "path,start_time,end_time,label\na.mp4,0,20,walk\na.mp4,12,14,talk\n", label_kind="classes")
    ranges = [Video("", start_time=start, end_time=end) for start, end in ((0, 10), (10, 20), (12, 14))]
    assert classes_of(index.select_ranges([0, 0, 1], ranges)) == [{"walk"}, {"walk", "talk"}, {"walk", "talk"}]


def test_added_up_labels_have_one_fingerprint_in_every_process(root):
    rows = "".join(f"{video}.mp4,0,2,{video}\n{video}.mp4,1,3,x\n" for video in "abcdef")
    assert read(root, f"path,start_time,end_time,label\n{rows}", label_kind="classes").fingerprint == "132622a5f170d9ed"


@given(rows=st.lists(ROWS, min_size=1, max_size=8))
def test_joined_ranges_show_each_moment_once(root, rows):
    lines = (f"{video}.mp4,{start},{start + length}".replace("inf", "") for video, start, length, _ in rows)
    index = read(root, "\n".join(["path,start_time,end_time", *lines]))

    def seconds(videos):
        return [(video.path, n) for video in videos for n in range(int(video.start_time), int(video.end_time or 20))]

    assert sorted(seconds(join_overlaps(index))) == sorted(set(seconds(index)))
