import csv
import resource
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from dsvideo.cli import main
from dsvideo.data.sampling.clips import view_clips
from dsvideo.data.tools.synthetic import write_motion_videos
from dsvideo.data.video import Video
from dsvideo.infer.sweep.jobs import CLIPS_PER_JOB
from dsvideo.weights.files.native import read_metadata
from dsvideo.weights.load import load_model
from tests.weights.tiny import CLASSIFIER, SPEC, make, save


def extract(weights, *words):
    flags = ["--weights", weights, "--num_workers", "0", "--precision", "fp32", "--batch_size", "5"]
    assert main(["extract", *flags, "--data_path", *map(str, words)]) == 0
    with Path("features/features.csv").open(newline="") as file:
        return load_file("features/features.safetensors")["features"], list(csv.DictReader(file))


def assert_features(row, model, video, *views):
    expected = model.features(torch.from_numpy(view_clips(video, SPEC, *views))).mean(0)
    torch.testing.assert_close(row, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["classifier", "autoencoder"])
def test_a_row_for_each_readable_video(request, motion, capsys, kind):
    weights = request.getfixturevalue(kind)
    shutil.copytree(motion, "data")
    Path("data/down/torn.mp4").write_text("not a video")
    features, rows = extract(weights, "data", "--test_num_segment", 2)
    assert features.shape == (7, 24)
    model = load_model(weights)
    for row in rows:
        assert_features(features[int(row["row"])], model, Video(row["path"]), 2)
        assert row["label"] == Path(row["path"]).parent.name
    assert "torn.mp4" in capsys.readouterr().err
    assert read_metadata(Path("features/features.safetensors"))["format_version"] == "1"


def test_windows_cover_a_long_video_in_order(tmp_path, classifier):
    count = 2 * CLIPS_PER_JOB + 3
    write_motion_videos(tmp_path / "long", 1, size=32, frames=count * SPEC.span + 2)
    write_motion_videos(tmp_path / "short", 1, size=32, frames=3)
    features, rows = extract(classifier, "long", "short", "--windows")
    assert [int(row["start_frame"]) for row in rows] == [*range(0, count * SPEC.span, SPEC.span), 0]
    model = load_model(classifier)
    for vector, row in zip(features, rows, strict=True):
        assert_features(vector, model, Video(row["path"], start=int(row["start_frame"]), total=SPEC.span))


def test_a_failed_run_leaves_the_earlier_features(classifier, motion, capsys):
    extract(classifier, motion)
    before = {path: path.read_bytes() for path in Path("features").iterdir()}
    Path("torn.mp4").write_text("not a video")
    assert main(["extract", "--weights", classifier, "--data_path", "torn.mp4", "--num_workers", "0"]) == 2
    assert "No video is readable" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in Path("features").iterdir()}


def test_rows_keep_their_range_and_columns_and_windows_follow_the_weights_fps(tmp_path, classifier):
    write_motion_videos(tmp_path, 1, size=32, frames=72)  # Six seconds at 12 fps.
    Path("list.csv").write_text("path,start_time,end_time,subject\ndown/0000.mp4,1,5,s1\n")
    _, (row,) = extract(classifier, "list.csv")
    assert (row["start_time"], row["end_time"], row["subject"]) == ("1.0", "5.0", "s1")
    _, rows = extract(save(tmp_path / "slow.safetensors", make(CLASSIFIER.but(fps=4))), "list.csv", "--windows")
    bounds = [(row["start_frame"], row["start_time"], row["end_time"], row["subject"]) for row in rows]
    assert bounds == [("12", "1.0", "3.0", "s1"), ("36", "3.0", "5.0", "s1")]


def test_keep_tokens_reaches_the_model(classifier, motion):
    (vector,), (row,) = extract(classifier, motion / "up", "--keep_tokens", 0.5)
    assert_features(vector, load_model(classifier, keep_tokens=0.5), Video(row["path"]))
    assert not torch.allclose(vector, extract(classifier, motion / "up")[0][0], atol=1e-2)


def test_somebody_elses_vectors_are_not_replaced(classifier, motion, dsvideo):
    Path("features").mkdir()
    save_file({"features": torch.ones(2)}, "features/features.safetensors")
    status, printed = dsvideo("extract", "--weights", classifier, "--data_path", motion, "--num_workers", 0)
    assert status == 2 and "features.safetensors exists" in printed
    assert load_file("features/features.safetensors")["features"].tolist() == [1, 1]


def test_a_full_disk_is_one_error_and_keeps_the_earlier_features(classifier, motion, dsvideo):
    extract(classifier, motion / "up")
    before = {path: path.read_bytes() for path in Path("features").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        status, printed = dsvideo("extract", "--weights", classifier, "--data_path", motion, "--num_workers", 0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "Free some space" in printed
    assert before == {path: path.read_bytes() for path in Path("features").iterdir()}
