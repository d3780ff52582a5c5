"""A timeline, from an annotation to the files of `predict` and `evaluate`."""

import csv
import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

import dsvideo
from dsvideo import UserError
from dsvideo.data.sampling.loader import collate
from dsvideo.data.sampling.samples import Decoded, Slice
from dsvideo.data.tools.synthetic import write_recordings
from dsvideo.models.heads.timeline import tally
from dsvideo.report.page import write_report
from dsvideo.tasks import load_settings
from dsvideo.tasks.timeline.task import TimelineTask
from dsvideo.train.resolve import resolve
from tests.ranks import on_ranks
from tests.train.runs import assert_same_run, column
from tests.weights.test_vjepa2 import tiny_vjepa2

# A step lasts 1/3 s, and a window 4/3 s.
SMALL = {"num_frames": 8, "input_size": "16x24", "fps": 12, "sampling_rate": 2, "global_batch": 5, "num_workers": 0}
EVENTS = """video,start_time,end_time,label,subject
recording_000.mp4,0.5,2.25,groom,s1
recording_000.mp4,3,5,<b>rear</b>,s1
recording_000.mp4,5.5,7,unannotated,s1
recording_001.mp4,1,4,groom,s2
recording_001.mp4,5,6.2,<b>rear</b>,s2
recording_002.mp4,,,,s2
slow.mp4,0,3,<b>rear</b>,s3
slow.mp4,4,6,groom,s3
"""
OVERLAP = "recording_001.mp4,3,4.5,<b>rear</b>,s2\n"
RUNS = {
    "frozen": {},
    "tuned and overlapping": {"train_blocks": 1, "drop_path": 0.2, "reach": 2, "data_path": "overlapping.csv"},
}


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def train(data, folder, **settings):
    settings = SMALL | {"finetune": Path(data, "start"), "epochs": 2, "precision": "fp32"} | settings
    settings["data_path"] = Path(data, settings.get("data_path", "list.csv"))
    return dsvideo.finetune("timeline", **settings, output_dir=folder)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    write_recordings(folder, 4, seconds=7, size=32)
    with av.open(folder / "recording_003.mp4") as source, av.open(folder / "slow.mp4", "w") as copy:
        stream = copy.add_stream("libx264", rate=4, width=32, height=32)
        for frame in list(source.decode(video=0))[::3]:
            copy.mux(stream.encode(av.VideoFrame.from_image(frame.to_image())))
        copy.mux(stream.encode())
    (folder / "list.csv").write_text(EVENTS)
    (folder / "overlapping.csv").write_text(EVENTS + OVERLAP)
    tiny_vjepa2(folder / "start")
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("timeline") / "run", fold="1/2", epochs=6, lr=1)


@pytest.mark.parametrize("reach", [0, 1, 4])
def test_an_epoch_weighs_every_annotated_second_alike_and_sees_what_predict_sees(data, reach):
    settings = load_settings("finetune", "timeline_demo", data_path=data / "list.csv", reach=reach)
    datasets = TimelineTask.read_data(settings.recipe, settings.options)
    task = TimelineTask().bind(resolve(settings, None, 1, TimelineTask.fitted(settings.recipe, datasets))[1])
    samples = task.samples(datasets.train, settings.options)
    part, windows, seconds = Slice(0, 1, range(1), 8, task.architecture.clip.input_size), samples.windows, 0
    votes = torch.randn(24, 2 * reach + 1, 2, generator=torch.Generator().manual_seed(0))
    for row, number in enumerate(windows.numbers):
        batch = collate([samples.sample(part, 0, {0: Decoded(None, row)})])
        seconds += batch["outcomes"][0].sum(dim=0).numpy() / samples._class_weights * 4 / 3
        steps = torch.cat(
            [torch.arange(4) + 4 * request.job.keywords["first"] for request in samples.requests(part, 0, row)]
        )
        counted = batch["outcomes"][0].sum(dim=1) > 0
        in_training, on_the_whole = tally(votes[steps][None], batch["bounds"])[0], tally(votes[None, :21])[0]
        assert torch.equal(in_training[counted], on_the_whole[steps[counted]]) and 4 * number in steps
    assert task.architecture.classes == ("<b>rear</b>", "groom")
    assert seconds == pytest.approx([28 - 1.5 - 6.2 - 6.75, 6.2, 6.75], abs=0.01)


def next_leg(world, data, folder):
    hardware = {"deepspeed_config": "zero3", "batch_size": 2, "max_steps": 3, "cache_size": 0}
    for name, settings in RUNS.items():
        train(data, Path(folder, name), **settings, **hardware)


def test_the_update_is_the_same_on_any_split_and_after_a_stop(data, tmp_path):
    on_ranks(2, next_leg, data, tmp_path / "broken")
    for name, settings in RUNS.items():
        unbroken = train(data, tmp_path / name, **settings)
        assert_same_run(
            train(data, tmp_path / "broken" / name, **settings, batch_size=1, use_checkpoint=True), unbroken
        )
        assert dsvideo.load_model(unbroken).architecture.head.overlapping == ("overlapping" in name)


@pytest.mark.parametrize("rules", [{}, {"threshold": 0.6, "shortest_bout": 0}])
def test_evaluate_scores_exactly_what_predict_writes(data, run, tmp_path, rules):
    scores = dsvideo.evaluate(
        run, data / "list.csv", val_share=0, output_dir=tmp_path / "scores", num_workers=0, **rules
    )
    dsvideo.predict(run, data / "list.csv", output_dir=tmp_path, num_workers=0, **rules)
    classes, moments = ["<b>rear</b>", "groom"], np.arange(0.0005, 7, 0.001)

    def marks(table, name, label, start="start", end="end"):
        chosen = [row for row in table if Path(row.get("path") or row["video"]).name == name and row["label"] == label]
        return sum(((float(row[start]) < moments) & (moments < float(row[end])) for row in chosen), 0 * moments) > 0

    truth, said, probabilities, errors = [], [], [], []
    for name in ("recording_000.mp4", "recording_001.mp4", "recording_002.mp4", "slow.mp4"):
        annotated = [
            marks(rows(data / "list.csv"), name, label, "start_time", "end_time") for label in (*classes, "unannotated")
        ]
        predicted, kept = [marks(rows(tmp_path / "events.csv"), name, label) for label in classes], ~annotated.pop()
        steps = [row for row in rows(tmp_path / "timeline.csv") if row["path"].endswith(name)]
        assert [float(step["start"]) for step in steps] == pytest.approx(np.arange(21) / 3, abs=1e-3)
        on_show = np.searchsorted([float(step["end"]) for step in steps], moments[kept])
        probabilities += [[float(steps[step][label]) for label in classes] for step in on_show]
        truth.append(np.transpose(annotated)[kept])
        said.append(np.transpose(predicted)[kept])
        errors.append(abs(said[-1].sum(axis=0) - truth[-1].sum(axis=0)) / 1000)
        totals = [row for row in rows(tmp_path / "totals.csv") if row["path"].endswith(name)]
        assert [float(row["seconds"]) for row in totals] == pytest.approx(np.sum(predicted, axis=1) / 1000)
        assert [int(row["bouts"]) for row in totals] == [(np.diff(one * 1, prepend=0) == 1).sum() for one in predicted]
    truth, said = np.concatenate(truth), np.concatenate(said)
    assert said.any() and not said.any(axis=1).all()
    assert scores["frame_accuracy"] == pytest.approx(100 * (truth == said).all(axis=1).mean(), abs=1e-3)
    assert scores["frame_map"] == pytest.approx(100 * average_precision_score(truth, probabilities), abs=1e-3)
    assert [row["mean_error_seconds"] for row in scores["per_class"]] == pytest.approx(
        np.mean(errors, axis=0), abs=1e-3
    )

    # Given back as labels, the model's own events are what it finds.
    again = dsvideo.evaluate(run, tmp_path / "events.csv", val_share=0, output_dir=tmp_path / "again", **rules)
    assert (again["frame_accuracy"], again["f1_at_50"], again["videos"]) == (100, 100, 4)


def test_only_held_out_recordings_are_scored_and_validation_agrees(data, run, tmp_path):
    held_out = dsvideo.evaluate(run, output_dir=tmp_path / "own", num_workers=0)
    everything = dsvideo.evaluate(run, data / "list.csv", output_dir=tmp_path / "all", num_workers=0)
    assert held_out["videos"] == everything["videos"] == 2 and everything["trained_on"]
    for key in ("frame_map", "frame_accuracy", "kappa"):
        assert held_out[key] == everything[key] == pytest.approx(column(run, f"val_{key}")[-1], abs=0.5)


def test_folds_pool_every_recording_and_the_report_draws_each(data, tmp_path):
    run = train(data, tmp_path / "run", folds=3, group_by="subject", max_steps=2)
    scores = json.loads((run / "evaluation.json").read_text())
    assert (scores["videos"], scores["seconds"], len(scores["folds"])) == (4, 26.5, 3)
    assert sorted(group["group"] for group in scores["per_group"]) == ["s1", "s2", "s3"]
    assert dsvideo.evaluate(run, output_dir=tmp_path / "again")["frame_map"] == scores["frame_map"]
    assert "4 recordings" in (run / "model_card.md").read_text()
    write_report([run], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    worst_first = sorted(scores["per_recording"], key=lambda one: one["frame_accuracy"])
    places = [page.index(f"{Path(one['path']).name}</b>") for one in worst_first]
    assert places == sorted(places) and "<b>rear" not in page and "&lt;b&gt;rear" in page


def test_a_classifier_that_never_saw_background_is_not_laid_over_whole_recordings(data, tmp_path):
    ranges = [row for row in rows(data / "list.csv") if row["label"] not in ("", "unannotated")]
    ranges = [row | {"video": str(data / row["video"])} for row in ranges]
    small = {"encoder_embed_dim": 16, "max_steps": 1, "global_batch": 2, "num_workers": 0}
    with_gaps = dsvideo.finetune("demo", data_path=ranges, output_dir=tmp_path / "gaps", **small)
    without = dsvideo.finetune("demo", data_path=data / "events.csv", output_dir=tmp_path / "all", **small)
    whole, flags = data / "recording_002.mp4", {"output_dir": tmp_path / "out", "num_workers": 0}
    with pytest.raises(UserError, match=r"--recipe timeline.*--without_background"):
        dsvideo.predict(shutil.copy(with_gaps / "model.safetensors", tmp_path), whole, **flags)
    assert dsvideo.predict(with_gaps, whole, without_background=True, **flags)["events"]
    assert dsvideo.predict(with_gaps, ranges, **flags)["events"] and dsvideo.predict(without, whole, **flags)["events"]
    with pytest.raises(UserError, match="--threshold"):
        dsvideo.predict(without, whole, threshold=0.3, **flags)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("recording_000.mp4,700,900,groom", {}, "ends at 7 s.*--range_unit"),
        ("recording_000.mp4,,,", {}, "No training recording has an event"),
        ("recording_000.mp4,1,2,groom\nstart/config.json,1,2,groom", {}, "config.json"),
        ("recording_000.mp4,1,2,groom", {"reach": 5}, "4 steps"),
        ("recording_000.mp4,1,2,groom", {"segment_seconds": 2}, "whole recordings"),
        ("recording_000.mp4,1,2,groom", {"task": dsvideo.ClassificationTask}, "classifies clips"),
    ],
)
def test_what_cannot_work_is_refused_before_training(data, tmp_path, text, settings, message):
    (data / "bad.csv").write_text(f"video,start_time,end_time,label\n{text}\n")
    with pytest.raises(UserError, match=message):
        train(data, tmp_path / "run", data_path="bad.csv", **settings)
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_the_weights_load_extract_and_export(data, run, tmp_path):
    from dsvideo.infer.extract import extract
    from dsvideo.weights.export import export

    model = dsvideo.load_model(run)
    assert model(dsvideo.read_clip(data / "slow.mp4", model)[None]).shape == (1, 4, 2)
    assert extract(weights=run, data_path=data / "slow.mp4", output_dir=tmp_path / "features", windows=True).rows == 5
    assert "agrees" in export(str(run), "onnx", tmp_path / "onnx")[0]
    with pytest.raises(UserError, match="timeline"):
        export(str(run), "videomae", tmp_path / "original")
