import csv
import json
import runpy
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score

from dsvideo.cli import main
from dsvideo.data.sampling.clips import view_clips
from dsvideo.data.video import Video
from dsvideo.errors import UserError
from dsvideo.infer.evaluate import evaluate as evaluate_function
from dsvideo.infer.output.confusion import draw_confusion
from dsvideo.infer.output.pictures import save_figure
from tests.ranks import rank_environments, start, status_of
from tests.weights.tiny import CLASSIFIER, SPEC, make, save

LAUNCH = Path(__file__).resolve().parents[2] / "launch/evaluate.py"


def words(weights, data, *flags):
    return ["--weights", str(weights), "--data_path", str(data), "--num_workers", "0", *map(str, flags)]


@pytest.fixture
def evaluate(capsys):
    def run(*args):
        assert main(["evaluate", *words(*args), "--json", "--precision", "fp32"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def rows(folder="evaluation"):
    with Path(folder, "predictions.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("batch_size", [4, 64])
def test_accuracy_is_that_of_the_mean_softmax_over_views(tmp_path, evaluate, motion, batch_size):
    classes = ("a", "b", "c", *CLASSIFIER.classes)
    model = make(CLASSIFIER.but(classes=classes), seed=3)
    report = evaluate(save(tmp_path / "w.safetensors", model), motion, "--batch_size", batch_size)
    ranks = []
    for path, row in zip(sorted(motion.glob("*/*.mp4")), rows(), strict=True):
        views = torch.from_numpy(view_clips(Video(str(path)), SPEC, 5, 3))
        chances = model(views).softmax(1).mean(0)
        order = [classes[number] for number in chances.argsort(descending=True)]
        ranks.append(order.index(path.parent.name))
        assert (row["path"], row["label"]) == (str(path), path.parent.name)
        assert (row["prediction"], row["prediction_5"]) == (order[0], order[4])
        assert float(row["probability"]) == pytest.approx(chances.max().item(), abs=1e-5)
    top1, top5 = (100 * np.mean(np.array(ranks) < top) for top in (1, 5))
    assert 0 < top1 < top5 < 100
    assert (report["top1"], report["top5"], report["videos"]) == pytest.approx((top1, top5, 7), abs=1e-3)
    per_class = [100 * np.mean(np.array(ranks[first : first + 2]) == 0) for first in range(0, 7, 2)]
    assert [row["recall"] for row in report["per_class"]] == per_class
    assert report["balanced_accuracy"] == pytest.approx(np.mean(per_class))
    assert json.loads(Path("evaluation/evaluation.json").read_text()) == report
    assert Path("evaluation/confusion.png").exists()


def as_a_script(flags):
    sys.argv[1:] = flags
    runpy.run_path(LAUNCH, run_name="__main__")


def test_ranks_count_each_video_once_and_report_the_unreadable(tmp_path, evaluate, classifier, motion):
    data = tmp_path / "data"
    for name in CLASSIFIER.classes:
        (data / name).mkdir(parents=True)
        shutil.copy(next((motion / name).iterdir()), data / name / "same.mp4")
    (data / "down/torn.mp4").write_text("not a video")  # the second, so not rank 0's
    alone = evaluate(classifier, data)
    assert (alone["videos"], alone["unreadable"]) == (4, 1)
    assert alone["problems"][0]["path"] == str(data / "down/torn.mp4")
    assert [bool(row["error"]) for row in rows()] == [not row["prediction"] for row in rows()]

    flags = words(classifier, data, "--json", "--output_dir", "two", "--num_workers", 1)
    ranks = [start(as_a_script, flags, env=env, log=tmp_path / "log") for env in rank_environments(2)]
    statuses, said = list(map(status_of, ranks)), (tmp_path / "log").read_text()
    assert statuses == [0, 0], said
    notes, brace, report = said.partition("{")
    assert json.loads(brace + report) == alone | {"output_dir": "two"}
    assert notes.count("torn.mp4") == 1
    for one, two in zip(rows(), rows("two"), strict=True):
        assert (one["path"], one["prediction"]) == (two["path"], two["prediction"])
        assert float(one["probability"] or 0) == pytest.approx(float(two["probability"] or 0), abs=1e-4)


def test_one_video_without_a_label_is_just_predicted(evaluate, classifier, motion, capsys):
    video = motion / "left/0001.mp4"
    assert evaluate(classifier, motion)["labelled"] == 7
    report = evaluate(classifier, video, "--sampling", "segments")
    assert (report["videos"], report["test_num_segment"]) == (1, 2) and "top1" not in report
    assert not Path("evaluation/confusion.png").exists()
    assert main(["evaluate", *words(classifier, video)]) == 0
    assert f"{video}: {rows()[0]['prediction']} (" in capsys.readouterr().out


def test_a_data_set_gives_its_test_split_or_else_its_validation_split(tmp_path, evaluate, classifier, motion):
    videos, data = sorted(motion.glob("*/*.mp4")), tmp_path / "data"
    data.mkdir()
    table = "path,label,split\n"
    for count, split in enumerate(("train", "val", "test"), start=1):
        chosen, videos = videos[:count], videos[count:]
        (data / f"{split}.csv").write_text("".join(f"{video} 0\n" for video in chosen))
        table += "".join(f"{video},0,{split}\n" for video in chosen)
        Path("all.csv").write_text(table)
        if split != "train":
            assert evaluate(classifier, data)["videos"] == evaluate(classifier, "all.csv")["videos"] == count


def test_a_head_without_names_takes_class_folders_in_order(evaluate, classifier, motion):
    torch.save({"model": make(CLASSIFIER).state_dict()}, "w.pth")
    stated = ("--encoder_num_heads", 3, "--num_frames", 4, "--input_size", 32, "--sampling_rate", 2)
    evaluate("w.pth", motion, *stated, "--output_dir", "numbered")
    evaluate(classifier, motion)
    assert rows("numbered") == rows()


def test_names_stay_text(tmp_path, motion, capsys):
    classes = ("=1+1", "$\\wrong$, 跑")
    for name, folder in zip(classes, ("up", "left"), strict=True):
        shutil.copytree(motion / folder, tmp_path / "data" / name, ignore=shutil.ignore_patterns("0005.*"))
    copy = shutil.copyfile(motion / "up/0003.mp4", tmp_path / "data" / classes[1] / "0001.mp4")
    copy.write_bytes(copy.read_bytes() + b"\0\0\0\x08free")  # The same picture, and another recording.
    weights = save(tmp_path / "w.safetensors", make(CLASSIFIER.but(classes=classes)))
    assert main(["evaluate", *words(weights, "data")]) == 0
    printed = capsys.readouterr().out
    assert "top-1 50.00% (95% interval 1.26% to 98.74%; always guessing the largest class gets 50.00%)" in printed
    assert "AUC 0.500" in printed and "no better than" in printed and "top-5" not in printed
    for row in rows():
        assert {row["prediction"], row["prediction_2"]} == {"'=1+1", classes[1]}


@pytest.mark.parametrize("count", [400, 50_000])
def test_the_picture_of_many_classes_has_a_bounded_size(tmp_path, count):
    pairs = np.stack([np.arange(count), (np.arange(count) + 7) % count], axis=1)
    classes = [f"${'long name ' * 20}{number}" for number in range(count)]
    tracemalloc.start()
    figure = draw_confusion(pairs, classes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with (tmp_path / "c.png").open("wb") as file:
        save_figure(file, lambda: figure)
    width, height = Image.open(tmp_path / "c.png").size
    assert 2 * 400 < height < width < 4000 and peak < 50e6


def test_half_precision_is_close(evaluate, classifier, motion):
    evaluate(classifier, motion / "up/0003.mp4")
    flags = words(classifier, motion / "up/0003.mp4", "--precision", "bf16", "--output_dir", "half")
    assert main(["evaluate", *flags]) == 0
    assert 0 < abs(float(rows()[0]["probability"]) - float(rows("half")[0]["probability"])) < 0.02


def test_bad_input_gets_one_error_and_nothing_is_written(tmp_path, classifier, autoencoder, motion, capsys):
    Path("torn.mp4").write_text("not a video")
    Path("predictions.csv").write_text("mine\n")
    shutil.copytree(motion / "up", "other/sideways")
    overflowing = make(CLASSIFIER)
    overflowing.head.bias.data.fill_(1e6)
    large = save(tmp_path / "large.safetensors", overflowing)
    for flags, message in [
        (words(autoencoder, motion), "has no trained head"),
        (words(classifier, "other"), '"sideways"'),
        (words(classifier, "torn.mp4"), "No video is readable"),
        (words(classifier, motion, "--short_side_size", 16), "Give 32 or more"),
        (words(classifier, motion, "--test_num_crop", 0), "greater than or equal to 1"),
        (words(classifier, motion, "--batch_size", "9" * 5000), "over the limit"),
        (words(classifier, motion, "--num_frames", 64, "--input_size", 1024), "limit of 131,072"),
        (words(classifier, motion, "--input_size", 1024, "--test_num_segment", 200), "limit of 4 GiB"),
        (words(classifier, motion, "--precision", "half"), "'bf16', 'fp16' or 'fp32'"),
        (words(classifier, motion, "--encoder_num_heads", 2), "--encoder_num_heads 3"),
        (words(classifier, motion, "--output_dir", "."), "predictions.csv exists"),
        (words(classifier, motion, "--output_dir", "torn.mp4"), "Cannot write"),
        (words(large, motion, "--precision", "fp16"), "Try --precision fp32"),
    ]:
        assert main(["evaluate", *flags]) == 2
        out, err = capsys.readouterr()
        assert (out, err.count("error: ")) == ("", 1)
        assert message in err
    assert Path("predictions.csv").read_text() == "mine\n"
    assert not Path("evaluation").exists()


@pytest.mark.parametrize("name", ["evaluation.json", "confusion.png"])
def test_a_foreign_file_is_refused_even_beside_ours(evaluate, dsvideo, classifier, motion, name):
    evaluate(classifier, motion / "up/0003.mp4")
    Image.new("RGB", (4, 4)).save(Path("evaluation", name), "PNG")
    before = {path: path.read_bytes() for path in Path("evaluation").iterdir()}
    status, printed = dsvideo("evaluate", *words(classifier, motion / "up/0003.mp4"))
    assert status == 2 and f"evaluation/{name}" in printed and "Views" not in printed
    assert before == {path: path.read_bytes() for path in Path("evaluation").iterdir()}


def test_rows_keep_their_range_and_columns_and_the_interval_follows_the_groups(evaluate, classifier, motion):
    lines = ["clip,start_time,end_time,what,subject,error,depth"]
    for number, video in enumerate(sorted(motion.glob("*/*.mp4"))):
        lines += [f"{video},{start},{start + 1},{video.parent.name},s{number % 3},=1,-2.5" for start in (0, 0.75)]
    Path("list.csv").write_text("\n".join(lines))
    flags = ("--path_column", "clip", "--label_column", "what", "--test_num_segment", 1, "--test_num_crop", 1)
    by_recording = evaluate(classifier, "list.csv", *flags)
    by_subject = evaluate(classifier, "list.csv", *flags, "--group_by", "subject")
    assert (by_recording["labelled"], by_recording["groups"], by_subject["groups"]) == (14, 7, 3)
    assert by_recording["top1_interval"] != by_subject["top1_interval"]
    kept = {
        "start_time": "0.75",
        "end_time": "1.75",
        "subject": "s0",
        "error": "",
        "list_error": "'=1",
        "depth": "-2.5",
    }
    assert kept.items() <= rows()[1].items()
    wrong = [float(row["probability"]) for row in rows() if row["correct"] == "0"]
    assert f"({max(wrong):.1%})" in by_subject["mistakes"][0]["prediction"]


def test_several_labels_are_scored_on_the_mean_sigmoid(tmp_path, evaluate, dsvideo, motion):
    model = make(CLASSIFIER.but(classes=("a", "b"), problem_type="multi_label_classification"))
    videos, labels = sorted(motion.glob("*/*.mp4"))[:4], ["a", "a;b", "b", "b"]
    Path("list.csv").write_text("path,label\n" + "".join(map("{},{}\n".format, videos, labels)))
    weights = save(tmp_path / "w.safetensors", model)
    report = evaluate(weights, "list.csv")
    clips = [torch.from_numpy(view_clips(Video(str(video)), SPEC, 5, 3)) for video in videos]
    expected = torch.stack([model(views).sigmoid().mean(0) for views in clips]).detach()
    assert report["map"] == pytest.approx(100 * average_precision_score([[1, 0], [1, 1], [0, 1], [0, 1]], expected))
    assert report["constant_map"] == 62.5 and "top1" not in report
    assert [row["label"] for row in rows()] == labels
    assert [float(row["probability_b"]) for row in rows()] == pytest.approx(expected[:, 1].tolist(), abs=1e-5)
    assert "mean average precision" in dsvideo("evaluate", *words(weights, "list.csv"))[1]


def test_numbers_are_scored_in_their_own_units(tmp_path, dsvideo, motion):
    numbers = {"classes": ("score",), "problem_type": "regression", "target_mean": (100.0,), "target_std": (10.0,)}
    weights = save(tmp_path / "w.safetensors", make(CLASSIFIER.but(**numbers)))
    labels = [-4.22, 100, 110]
    Path("list.csv").write_text("path,score\n" + "".join(map("{},{}\n".format, motion.glob("*/*.mp4"), labels)))
    status, printed = dsvideo("evaluate", *words(weights, "list.csv", "--label_column", "score"))
    assert status == 0 and [float(row["label"]) for row in rows()] == labels
    predictions = np.array([float(row["prediction"]) for row in rows()])
    assert abs(predictions - 100).max() < 30
    assert (
        f"mean absolute error {abs(predictions - labels).mean():.4g} (always guessing the median gets 38.07)" in printed
    )
    assert dsvideo("report", "evaluation")[0] == 0 and "Spearman" in Path("report.html").read_text()


def test_the_function_takes_rows_and_names_a_wrong_keyword(classifier, motion):
    data = [{"path": str(video), "label": video.parent.name} for video in motion.glob("up/*.mp4")]
    summary = evaluate_function(weights=Path(classifier), data_path=data, num_workers=0).summary
    assert summary == json.loads(Path("evaluation/evaluation.json").read_text()) and summary["labelled"] == 1
    with pytest.raises(UserError, match="Did you mean batch_size"):
        evaluate_function(weights=classifier, data_path=data, batchsize=2)


def test_help_imports_no_torch():
    commands = ", ".join(f"dsvideo.cli.{name}" for name in ("evaluate", "extract", "predict", "reconstruct", "export"))
    subprocess.run([sys.executable, "-c", f"import sys, {commands}; assert 'torch' not in sys.modules"], check=True)
