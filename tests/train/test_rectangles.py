"""Clips that are wider than high, from pretraining to the answers. test_any_split.py moves such runs between ranks."""

import csv

import pytest
import torch
import yaml

from dsvideo import evaluate, finetune, load_model, predict, pretrain, read_clip
from tests.train.runs import TINY, column


def test_rectangular_clips_are_pretrained_fine_tuned_scored_and_predicted(videos, tmp_path):
    multigrid = {"multigrid": True, "num_frames": 8, "global_batch": 1, "epochs": 5, "max_steps": 3}
    start = pretrain(**TINY | multigrid, input_size="32x48", data_path=videos, output_dir=tmp_path / "start")
    assert yaml.safe_load((start / "config.yaml").read_text())["input_size"] == "32x48"

    settings = {
        "cutmix": 1.0,
        "global_batch": 5,
        "max_steps": 2,
        "sampling": "segments",
        "num_workers": 0,
        "precision": "fp32",
    }
    run = finetune(**settings, finetune=start, data_path=videos, output_dir=tmp_path / "run")
    model, video = load_model(run), videos / "val/up/0003.mp4"
    clip = read_clip(video, model)
    assert clip.shape == (3, 8, 32, 48)

    assert evaluate(run, output_dir=tmp_path / "all", num_workers=0)["top1"] == pytest.approx(
        column(run, "val_top1")[-1], abs=1e-3
    )
    evaluate(run, video, output_dir=tmp_path, num_workers=0, test_num_segment=1, test_num_crop=1)
    (row,) = csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines())
    with torch.no_grad():
        assert float(row["probability"]) == pytest.approx(model(clip[None]).softmax(1).max().item(), abs=1e-5)
    answer = predict(run, video, output_dir=tmp_path / "timeline", num_workers=0)["recordings"][0]["mean"]
    assert answer.keys() == set(model.architecture.classes) and sum(answer.values()) == pytest.approx(1, abs=1e-4)
