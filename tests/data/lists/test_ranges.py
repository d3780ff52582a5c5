import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsvideo.data.lists.read import read_index
from dsvideo.data.video import Video
from dsvideo.errors import UserError
from tests.data.lists.layouts import frames, notes, read, save, touch
from tests.data.lists.test_write import written


def ranges(index):
    return [(video.start, video.total, video.start_time, video.end_time) for video in index]


IN_SECONDS = ["62.5;3723.5", "1:02.5;1:02:03.5", "62,5;3.723,5", "00:01:02,500;62:03.5", "62.5 s;3,723.5"]
HEADINGS = {
    "start;end start_time;end_time Start_(s);Stop_(s) start_sec;end_sec startTime;end time_start;time_end t_start;t_end"
    " start_timestamp;stop_timestamp temporal_segment_start;temporal_segment_end onset;offset from;to": IN_SECONDS,
    "start;duration offset_(s);duration_(s) Begin_Time_-_ss.msec;Duration_-_ss.msec": ["62,5;3661", "62.5;1:01:01"],
    "Begin_Time_-_msec;End_Time_-_msec start_ms;end onset_ms;offset": ["62500;3723500"],
    "Begin_Time_-_hh:mm:ss.ms;End_Time_-_hh:mm:ss.ms": ["00:01:02,500;01:02:03,500"],
    "start_ms;duration": ["62500;3661000", "62500;1:01:01"],
}


@given(data=st.data(), kind=st.sampled_from(list(HEADINGS)), space=st.sampled_from("_ "))
def test_times_under_each_heading(root, data, kind, space):
    headings, cells = data.draw(st.sampled_from(kind.split())), data.draw(st.sampled_from(HEADINGS[kind]))
    index = read(root, f"video;{headings.replace('_', space)};label\na.mp4;{cells};walk\n")
    assert list(index) == [Video(str(root / "a.mp4"), 0, start_time=62.5, end_time=3723.5)]
    assert (index.classes, index.notes) == (("walk",), [])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("path,start_frame,end_frame\na.mp4,3,15\n", (3, 13, 0, None)),
        ("path,first_frame,last_frame\na.mp4,3,3\n", (3, 1, 0, None)),
        ("path,start_frame,end\na.mp4,3,15\n", (3, 13, 0, None)),
        ("path,start_frame,duration_frames\na.mp4,3,13\n", (3, 13, 0, None)),
        ("path,start,total\na.mp4,3,13\n", (3, 13, 0, None)),
        ("path,start,end,total\na.mp4,3,15,13\n", (3, 13, 0, None)),
        ("path,start_frame,end_frame\nfolder,3,15\n", (2, 13, 0, None)),
        ("path start end label\na.mp4 1,5 3,25 ice skating\n", (0, None, 1.5, 3.25)),
        ("path,start_min,end_min\na.mp4,1,1.5\n", (0, None, 60, 90)),
        ("path,start_ms,duration\na.mp4,10000,1.5\n", (0, None, 10, 11.5)),
        ("path,start (mm.ss),end (mm.ss)\na.mp4,1.3,2.45\n", (0, None, 90, 165)),
        ("path,start (min.sec),end\na.mp4,0.05,2\n", (0, None, 5, 120)),
        ("path,start,end,startFrame,endFrame\na.mp4,1.0,2.4,25,60\n", (0, None, 1, 2.4)),
        ("path,start_time,end,start_frame,end_frame\na.mp4,1,2,25,60\n", (0, None, 1, 2)),
        ("path,start,end,start_frame,end_frame\na.mp4,1,2,25,49\n", (25, 25, 0, None)),
        ("path,Time offset (s),Start (s),Stop (s)\na.mp4,0,1,2\n", (0, None, 1, 2)),
        ("path,start_time\na.mp4,7\n", (0, None, 7, None)),
        ("path,end_time\na.mp4,7\n", (0, None, 0, 7)),
    ],
)
def test_other_ranges(root, content, expected):
    frames(root, "folder", 2)
    assert ranges(read(root, content)) == [expected]


@pytest.mark.parametrize(
    ("content", "expected", "note"),
    [
        ("path,start_frame,stop_frame,start_time,end_time\na.mp4,6,9,1,2\n", (0, None, 1, 2), "start_frame, stop_f"),
        ("path,start_frame,stop_frame,start_time,end_time\nfolder,6,9,1,2\n", (5, 4, 0, None), "start_time, end_t"),
        ("path,start_time,end_time,duration\na.mp4,1,2,600\n", (0, None, 1, 2), "split: duration"),
        ("path,start_frame,end_frame,total_frames\na.mp4,1,2,600\n", (1, 2, 0, None), "split: total_frames"),
        ("path,start,total,duration\na.mp4,3,20,9.5\n", (3, 20, 0, None), "split: duration"),
        ("path,start_frame,duration\na.mp4,3,9.5\n", (3, None, 0, None), "split: duration"),
        ("path,duration\na.mp4,9.5\n", (0, None, 0, None), "split: duration"),
        ("path,start_time\na.mp4,2024-03-01 10:00:00\n", (0, None, 0, None), "split: start_time"),
        ("path,from\na.mp4,a camera trap\n", (0, None, 0, None), "split: from"),
        ("path,start\na.mp4,4\n", (4, None, 0, None), "start is read as frames"),
        ("path,time_start,time_end\nx_000007_000017.mp4,7,17\n", (0, None, 0, None), "time_start, time_end"),
        ("path,youtube_id,time_start,time_end\na.mp4,x,7,17\n", (0, None, 0, None), "time_start, time_end"),
        ("path,start_time,end_time\na.mp4,4,\nb.mp4,1,2\n", (0, None, 4, None), "line 2: a start or an end is blank"),
        ("path;start_time;end_time\na.mp4;1,250;2,500\n", (0, None, 1.25, 2.5), '"1,250" under start_time is read'),
        ("folder 2 5 7\n", (2, 5, 0, None), "read as offset, total and label"),
    ],
)
def test_what_is_guessed_or_unused_gets_a_note(root, content, expected, note):
    frames(root, "folder", 9)
    touch(root, "x_000007_000017.mp4")
    index = read(root, content)
    assert ranges(index)[0] == expected
    assert note in notes(index)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,start,end,label\na.mp4,10,20,x\n", "start_frame,end_frame for frames, or start_time,end_time for"),
        ("video,start,end\na.mp4,10.0,20.0\n", "frames or seconds"),
        ("video,start,duration\na.mp4,10,20\n", "start_time,duration_time"),
        ("video,start,end,total_frames\na.mp4,10,20,9000\n", "frames or seconds"),
        ("video,start_frame,end_time\na.mp4,10,20\n", "line 2 mixes frames and seconds"),
        ("video,start_time,end_frame\na.mp4,10,20\n", "line 2 mixes frames and seconds"),
        ("video,start_time,end_time\na.mp4,1,2\na.mp4,5,5\n", "line 3: the range does not end after it starts"),
        ("video,start_frame,end_frame\na.mp4,5,4\n", "line 2: the range does not end"),
        ("video,start_frame,end_frame\na.mp4,1.5,4\n", "line 2: start_frame must be a number of frames"),
        ("video,start_time,end_time\na.mp4,-1,2\n", "line 2: start_time must be a time"),
        ("video,start_time,end_time\na.mp4,1,inf\n", "line 2: end_time must be a time"),
        ("video,start_time,end_time\na.mp4,0:01,0:75\n", "line 2: end_time must be a time"),
        ("video,start_time,end_time\na.mp4,00:00:01:12,00:00:02:00\n", "line 2: start_time must be a time"),
        ("video;start_ms;end_ms\na.mp4;1,500;2,500\n", "fraction or thousands"),
        ("video;start_time;end_time\na.mp4;1;2.5\na.mp4;3;1,200\n", "fraction or thousands"),
        ("video,start_ms,duration\na.mp4,10000,2\n", "seconds or in milliseconds. Say which with --range_unit"),
        ("video,start (mm:ss),end (mm:ss)\na.mp4,1.30,2.45\n", "--range_unit seconds or mm.ss"),
        ("video,start (mm.ss),end (mm.ss)\na.mp4,1.30,2.75\n", "line 2: end .* a time such as 1.30"),
        ("video,start_time,end_time\na.mp4,01.05.2024,2\na.mp4,2.25,3\n", "line 2: start_time must be a time"),
        ("video,start_time,end_time\na.mp4,1,#REF!\n", 'line 2: end_time is "#REF!", which is no value'),
        ("a.mp4 1.5 3.0 walk\n", "cannot tell .* path,start_time,end_time,label"),
        ("a.mp4\t1.5 3.0 walk\n", "cannot tell"),
        ("a.mp4  Fall  10  20  -1  -1\n", "cannot tell"),
        ("folder 5 9 0\n", "cannot be an offset, a total and a label, because that folder holds 9 frames"),
        ("video_id frame_id path\n0 0 folder/img_00001.jpg\n", "lists single frames"),
        ("v 0 0 folder/img_00001.jpg\n", "lists single frames"),
    ],
)
def test_unclear_and_impossible_ranges_are_refused(root, content, message):
    frames(root, "folder", 9)
    with pytest.raises(UserError, match=message):
        read(root, content)


@pytest.mark.parametrize(
    ("content", "unit", "expected"),
    [
        ("bout_start,bout_end\na.mp4,0:01,0:02", None, (0, None, 1, 2)),
        ("BoutStartMs,bout end (ms)\na.mp4,1000,2000", None, (0, None, 1, 2)),
        ("t_min,t_max\na.mp4,1.5,2", None, (0, None, 1.5, 2)),
        ("in_frame,out_frame,start_time,end_time\na.mp4,3,4,1,2", None, (3, 2, 0, None)),
        ("von,bout_duration\na.mp4,1,2", "seconds", (0, None, 1, 3)),
        ("von,bis\na.mp4,1,2", "frames", (1, 2, 0, None)),
        ("start_time,end_time\na.mp4,1000,2000", "milliseconds", (0, None, 1, 2)),
        ("start_ms,duration\na.mp4,1000,2", "seconds", (0, None, 1, 3)),
        ("start (mm:ss),end (mm:ss)\na.mp4,1.30,2", "mm.ss", (0, None, 90, 120)),
    ],
)
def test_flags_name_the_columns_and_the_unit_also_for_a_written_list(root, content, unit, expected):
    start, end, *_ = content.partition("\n")[0].split(",")
    flags = {"start_column": start, "end_column": end, "range_unit": unit}
    index = read(root, f"path,{content}", **flags)
    assert ranges(index) == ranges(written(root, index, **flags)) == [expected]
    with pytest.raises(UserError, match=r"--end_column: .* no column"):
        read(root, f"path,{content}", end_column="finale")


def test_one_fraction_makes_seconds_of_every_split(root):
    content = "path,start,end,split\na.mp4,1,2.5,train\nb.mp4,3,4,val\n"
    assert ranges(read(root, content, split="val")) == [(0, None, 3, 4)]


def test_ranges_of_one_recording_are_no_duplicates_and_change_the_fingerprint(root):
    index = read(root, "path,start_time,end_time\na.mp4,0,1\na.mp4,1,2\na.mp4,0,2\na.mp4,2,4\na.mp4,1,2\n")
    assert index.duplicates() == 1
    assert len({index.select([place]).fingerprint for place in range(5)}) == 4


def test_a_list_of_ranges_takes_little_more_memory_than_a_plain_one(root):
    def peak(headings, cells):
        rows = (f"day_{row // 50:04}/camera_{row:06}.mp4,{row % 70}{cells(row)}\n" for row in range(10_000))
        path = save(root, f"{headings}\n{''.join(rows)}")
        tracemalloc.start()
        read_index([path])
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    touch(root, "day_0000/camera_000000.mp4")
    read(root, "path,start_time\na.mp4,1.5\n")  # This fills the caches of imports and patterns.
    plain = peak("path,label", lambda row: "")
    assert peak("path,label,start_time,end_time", lambda row: f",{row / 4},{row / 4 + 2}") < 1.5 * plain
