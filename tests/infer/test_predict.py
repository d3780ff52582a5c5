import csv
import io
import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from dsvideo.cli import main
from dsvideo.data.sampling.clips import view_clips
from dsvideo.data.tools.synthetic import write_motion_videos
from dsvideo.data.video import Video
from dsvideo.infer.output.timeline import Timeline
from dsvideo.infer.output.timeline_picture import draw_timeline
from dsvideo.infer.predict import predict
from dsvideo.infer.sweep.jobs import CLIPS_PER_JOB
from dsvideo.scores import PROBLEMS
from dsvideo.weights.load import load_model
from tests.ranks import on_ranks
from tests.weights.tiny import CLASSIFIER, SPEC, make, save

SINGLE, MULTI, NUMBERS = PROBLEMS.values()
WINDOWS_PER_JOB = CLIPS_PER_JOB // 3
FRAMES = 4 * WINDOWS_PER_JOB * 8 + 5  # Four jobs of whole windows, and a tail.


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    write_motion_videos(folder, 1, size=32, frames=FRAMES)
    return folder / "down/0000.mp4"


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def timeline(problem, outputs, starts=None, classes="ab"):
    starts = np.arange(len(outputs), dtype=float) if starts is None else np.array(starts, float)
    return Timeline(problem, classes, starts, starts + 1, np.array(outputs), problem.present(np.array(outputs)))


def test_the_windows_tile_the_recording_and_each_has_its_own_clips_answer(classifier, recording):
    summary = predict(weights=classifier, data_path=recording, num_workers=0).summary
    windows = rows("timeline/timeline.csv")
    bounds = [round(frame / 12, 3) for frame in [*range(0, FRAMES, 8), FRAMES]]
    assert [float(row["start"]) for row in windows] == bounds[:-1]
    assert [float(row["end"]) for row in windows] == bounds[1:]
    model = load_model(classifier)
    for number in (0, WINDOWS_PER_JOB, len(windows) - 1):
        clip = view_clips(Video(str(recording), start=min(8 * number, FRAMES - 8), total=8), SPEC)
        expected = model(torch.from_numpy(clip.copy())).softmax(1)[0].tolist()
        assert [float(windows[number][name]) for name in CLASSIFIER.classes] == pytest.approx(expected, abs=1e-5)
    assert [{key: str(value) for key, value in event.items()} for event in summary["events"]] == rows(
        "timeline/events.csv"
    )
    assert [Path(path).name for path in summary["files"][2:]] == ["0000.srt", "0000_timeline.png"]


def test_neighbouring_windows_merge_but_not_across_a_gap():
    outputs = [[0.9, 0.1], [0.7, 0.3], [0.4, 0.6], [0.2, 0.8]]
    assert timeline(SINGLE, outputs).events() == [(0, 2, "a", 0.8), (2, 4, "b", 0.7)]
    with_gap = timeline(SINGLE, outputs, starts=[0, 1, 2, 3661.5])
    assert with_gap.events()[1:] == [(2, 3, "b", 0.6), (3661.5, 3662.5, "b", 0.8)]
    assert list(with_gap.subtitles())[2] == "3\n01:01:01,500 --> 01:01:02,500\nb: 80%\n\n"


def test_events_of_several_labels_overlap_but_their_subtitles_do_not():
    several = timeline(MULTI, [[0.9, 0.1], [0.7, 0.6], [0.1, 0.8], [0.1, 0.1]], classes=["<b>a\n\n{\\x}", "b"])
    assert [event[:2] for event in several.events()] == [(0, 2), (1, 3)]
    cues = [cue.split("\n")[1:-2] for cue in several.subtitles()]
    assert [len(cue) for cue in cues] == [2, 3, 2]
    assert cues[2] == ["00:00:02,000 --> 00:00:03,000", "b: 80%"]
    assert cues[0][1] == "\u2039b\u203aa (/x): 90%"


def test_the_picture_of_a_day_keeps_an_event_of_one_window():
    outputs = np.tile([1.0, 0.0], (86_400, 1))
    outputs[50_000] = 0, 1
    _, rare = draw_timeline(timeline(SINGLE, outputs), "day").axes
    values, edges, _ = rare.patches[0].get_data()
    assert len(values) <= 2000 and edges[values.argmax()] <= 50_000 < edges[values.argmax() + 1]


def test_numbers_get_a_timeline_and_subtitles_but_no_events(tmp_path, dsvideo, recording):
    numbers = {"classes": ("end",), "problem_type": "regression", "target_mean": (-100.0,), "target_std": (1.0,)}
    weights = save(tmp_path / "w.safetensors", make(CLASSIFIER.but(**numbers)))
    for _ in range(2):  # The second run knows the files of the first.
        status, printed = dsvideo("predict", "--weights", weights, "--data_path", recording, "--num_workers", 0)
        assert status == 0 and "on average end -" in printed
    assert -105 < float(rows("timeline/timeline.csv")[0]["class_end"]) < -95
    assert rows("timeline/events.csv") == []
    assert Path("timeline/0000.srt").read_text().count("\nend: -") == len(rows("timeline/timeline.csv"))


def test_a_short_clip_just_prints_the_answer_that_evaluate_gives(tmp_path, dsvideo, classifier):
    write_motion_videos(tmp_path, 1, size=32, frames=12)
    words = ("--weights", classifier, "--data_path", "down/0000.mp4", "--num_workers", 0)
    status, printed = dsvideo("predict", *words)
    assert status == 0 and [path.name for path in tmp_path.iterdir()] == ["down"]
    answer = next(line for line in printed.splitlines() if "0000.mp4: " in line)
    assert answer in dsvideo("evaluate", *words)[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("0000.srt", "1\n00:00:01,000 --> 00:00:02,000\nHello.\n"),
        ("events.csv", "path,start,end,label\n"),
        ("timeline.csv", "path,start,end,label\na.mp4,0.5,1.5,walk\n"),
    ],
)
def test_a_users_own_subtitles_and_annotations_are_never_replaced(dsvideo, classifier, recording, name, text):
    Path(name).write_text(text)
    words = ("--weights", classifier, "--data_path", recording, "--num_workers", 0, "--output_dir", ".")
    status, printed = dsvideo("predict", *words)
    assert status == 2 and f"{name} exists" in printed
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, text)]


def a_job_a_round(world, commands, folder):
    with (
        chdir(folder),
        mock.patch("dsvideo.infer.sweep.sweep._JOBS_PER_ROUND", 1),
        redirect_stdout(io.StringIO()) as said,
        redirect_stderr(said),
    ):
        return [main([*command, "--output_dir", "two"]) for command in commands], said.getvalue()


def test_ranks_share_out_recordings_and_write_what_one_process_does(dsvideo, classifier, recording):
    for folder in ("data/monday", "data/tuesday"):
        Path(folder).mkdir(parents=True)
        shutil.copy(recording, folder)
    Path("data/monday/torn.mp4").write_text("not a video")
    flags = ["--weights", classifier, "--data_path", "data", "--num_workers", "0"]
    commands = [["predict", *flags], ["extract", *flags, "--windows"]]
    for command in commands:
        assert dsvideo(*command, "--output_dir", "one")[0] == 0
    assert {"monday_0000.srt", "tuesday_0000.srt"} <= {path.name for path in Path("one").iterdir()}

    (statuses, said), silent = on_ranks(2, a_job_a_round, commands, Path.cwd())
    assert (statuses, silent) == ([0, 0], [[0, 0], ""]), said
    assert (said.count("Wrote"), said.count("torn.mp4")) == (2, 2)
    assert rows("two/features.csv") == rows("one/features.csv")
    vectors = [load_file(f"{folder}/features.safetensors")["features"] for folder in ("one", "two")]
    np.testing.assert_allclose(*vectors, atol=1e-4)
    for one, two in zip(rows("one/timeline.csv"), rows("two/timeline.csv"), strict=True):
        assert list(one.values())[:3] == list(two.values())[:3]
        assert float(one["up"]) == pytest.approx(float(two["up"]), abs=1e-5)
