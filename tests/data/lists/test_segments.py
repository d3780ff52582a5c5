import numpy as np
import pytest

from dsvideo.data.decode.read import read_frames
from dsvideo.data.segments import cut_into_segments, long_files_note
from dsvideo.errors import UserError
from tests.data.decode.films import write
from tests.data.lists.layouts import read


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """long.mp4 lasts 64 seconds at 2 frames a second, and each frame is brighter than the last."""
    folder = tmp_path_factory.mktemp("segments")
    (folder / "broken.mp4").touch()
    images = [np.full((16, 16, 3), 2 * number, np.uint8) for number in range(128)]
    write(folder / "long.mp4", images=images, rate=2, options={"crf": "0"})
    return folder


def times(index):
    return [(video.start_time, video.end_time) for video in index]


@pytest.mark.parametrize("content", ["long.mp4\n", "path,start_frame,total\nlong.mp4,7,100\n"])
def test_segments_hold_every_frame_once(root, content):
    index = read(root, content)
    segments = cut_into_segments(index, 10)
    assert [end - start for start, end in times(segments)] == ([10] * 5 if "total" in content else [10] * 5 + [14])
    joined = np.concatenate([read_frames(video, range) for video in segments])
    np.testing.assert_array_equal(joined, read_frames(index[0], range))


def test_segments_keep_their_row_and_stop_at_the_end_of_the_file(root):
    content = "path,start_time,end_time,label,who\nlong.mp4,1,3,x,a\nbroken.mp4,0,90,x,b\nlong.mp4,48,900,y,c\n"
    index = read(root, content)
    segments = cut_into_segments(index, 10)
    assert times(segments) == [(1, 3), (0, 90), (48, 58), (58, 64)]
    assert (segments.labels.tolist(), list(segments.columns["who"])) == ([0, 0, 1, 1], ["a", "b", "c", "c"])
    assert segments.fingerprint != index.fingerprint
    assert cut_into_segments(index, 1000).fingerprint == index.fingerprint


def test_too_many_segments_are_refused(root):
    with pytest.raises(UserError, match="over the limit"):
        cut_into_segments(read(root, "long.mp4\n"), 1e-9)


def test_only_long_videos_get_the_note(root):
    index = read(root, "long.mp4\nbroken.mp4\n")
    assert "about 1.1 minutes each" in long_files_note(index)
    assert long_files_note(cut_into_segments(index, 10)) is None
