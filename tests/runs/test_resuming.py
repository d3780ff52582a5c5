"""Where a run continues from, and which changes it notices."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from dsvideo import UserError, evaluate, finetune, load_model, predict
from dsvideo.data.lists.read import read_index
from dsvideo.runs import records, videos
from tests.runs.damage import contents, flip
from tests.train.runs import assert_same_run, column, flags, saved


def test_changes_are_named_and_refused_unless_asked_for(pretrain, stopped, videos):
    run = stopped(2)
    before = contents(run)
    changes = {"lr": 0.01, "mask_ratio": 0.5, "input_size": 24, "data_path": videos / "val"}
    status, said = pretrain(**changes)
    assert status == 2
    for change in (
        "lr was 0.025, is now 0.01",
        "mask_ratio was 0.75, is now 0.5",
        "input_size was 32",
        "was 12 videos",
    ):
        assert change in said
    status, said = pretrain(encoder_depth=1, allow_changes=True)
    assert status == 2 and "another model: encoder_depth was 2, is now 1" in said
    assert contents(run) == before
    status, said = pretrain(**changes, allow_changes=True)
    assert status == 0 and "Continuing although lr was" in said and "warning" not in said
    assert column(run, "step") == [1, 2, 3, 4]


def test_a_setting_that_an_older_run_lacks_had_its_default(pretrain, stopped):
    path = stopped(8) / "checkpoints" / "step-00000008" / "state.json"
    record = records.read(path)
    del record["identity"]["clip_grad"], record["identity"]["weight_decay"]
    records.write(path, record)
    assert pretrain()[0] == 0
    status, said = pretrain(clip_grad=1, weight_decay=0.1)
    assert status == 2 and "weight_decay was 0.05, is now 0.1; clip_grad was None, is now 1.0" in said


def test_moved_videos_are_no_change_and_other_videos_are_named(pretrain, stopped, videos, tmp_path):
    stopped(4)
    moved = shutil.copytree(videos / "train", tmp_path / "moved", copy_function=shutil.copyfile)
    status, said = pretrain(data_path=moved, max_steps=5)
    assert status == 0 and "warning" not in said
    first, second = sorted(moved.rglob("*.mp4"))[:2]
    shutil.copyfile(first, second)
    status, said = pretrain(data_path=moved, val_path=videos / "val")
    assert status == 0 and "videos of data_path have the same names as before, but 1 of the 12" in said
    assert str(second) in said and "val_path was none, is now 6 videos" in said
    shutil.copyfile(first, sorted(moved.rglob("*.mp4"))[-1])
    status, said = pretrain(data_path=moved, val_path=videos / "val")
    assert status == 2 and "other content" in said and "has ended. Give another --output_dir" in said


def test_a_sample_sees_files_of_the_same_size_and_folders_of_frames(tmp_path):
    for name in ("a.mp4", "b/1.jpg", "b/2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(10_000))
    (tmp_path / "list.txt").write_text("a.mp4\nb\n")
    index = read_index([str(tmp_path / "list.txt")])
    sample = videos.take_sample(index)
    assert videos.describe_change("data_path", index, sample) is None
    flip(tmp_path / "a.mp4", 5000)
    flip(tmp_path / "b" / "1.jpg", 5000)
    assert "2 of the 2" in videos.describe_change("data_path", index, sample)


def test_resume_continues_another_folders_checkpoint(pretrain, unbroken, tmp_path):
    before = contents(unbroken)
    status, said = pretrain("branch", resume=unbroken / "checkpoints" / "step-00000004")
    assert status == 0 and "warning" not in said
    assert column(tmp_path / "branch", "loss") == column(unbroken, "loss")[4:]
    assert contents(unbroken) == before
    status, said = pretrain("other", resume=unbroken / "model.safetensors")
    assert status == 2 and "--finetune" in said


def test_resume_with_nothing_to_do_leaves_a_folder_that_continues_alone(pretrain, stopped, unbroken, tmp_path):
    source = stopped(6, "source")
    status, said = pretrain(resume=source, max_steps=6)
    assert status == 0 and "Nothing to do" in said and saved(tmp_path / "run") == [6]
    assert (tmp_path / "run" / "config.yaml").exists()
    shutil.rmtree(source)
    status, said = pretrain()
    assert status == 0 and "warning" not in said
    assert column(tmp_path / "run", "loss") == column(unbroken, "loss")[6:]


def test_resume_is_never_ignored_in_silence(pretrain, stopped, unbroken):
    run = stopped(8)
    for unused in (run / "checkpoints" / "step-00000002", unbroken, run / "nowhere"):
        status, said = pretrain(resume=unused)
        assert status == 0 and f"warning: --resume {unused} is not used" in said
    for used in (run, run / "checkpoints" / "step-00000008"):
        assert "warning" not in pretrain(resume=used)[1]


def test_a_run_of_format_1_still_opens_and_continues(dsvideo, format_1):
    stored = load_file("run/checkpoints/step-00000003/model.safetensors")
    assert all(torch.equal(value, stored[name]) for name, value in load_model("run").named_parameters())
    words = ["--recipe", "run/config.yaml", "--output_dir", "run", "--precision", "fp32", "--num_workers", 0]
    status, said = dsvideo("pretrain", *words)
    assert status == 0 and "Resuming after update 3" in said and "warning" not in said
    assert column(Path("run"), "loss") == pytest.approx(json.loads(Path("losses.json").read_text()), rel=1e-5)


def test_a_classifier_of_format_1_continues_with_its_loss_scale_and_its_best(dsvideo, format_1):
    run = Path("classifier")
    best = (run / "best.safetensors").read_bytes()
    words = ["--recipe", run / "config.yaml", "--output_dir", run, "--num_workers", 0, "--precision", "fp16"]
    status, said = dsvideo("finetune", *words, "--deepspeed_config", "scale.json")
    assert status == 0 and "Resuming after update 7" in said and "anew" not in said and "damaged" not in said
    assert column(run, "loss_scale")[7:9] == [2**17, 2**18]
    # Half precision rounds differently from one processor to the next.
    assert column(run, "loss") == pytest.approx(json.loads(Path("classifier_losses.json").read_text()), rel=2e-3)
    assert (run / "best.safetensors").read_bytes() == best


def test_a_classifier_notices_other_held_out_videos_and_other_frozen_weights(dsvideo, videos, tmp_path):
    def finetune(**settings):
        return dsvideo("finetune", *flags(data_path=videos / "train", output_dir=tmp_path, **settings))

    assert finetune(val_path=videos / "val", max_steps=1)[0] == 0
    first_best = (tmp_path / "best.safetensors").read_bytes()
    status, said = finetune(linear_probe=True, allow_changes=True)
    assert status == 2 and "another model: linear_probe was False" in said
    status, said = finetune(val_path=videos / "val" / "up" / "..", val_videos=4, max_steps=2)
    assert status == 0 and "other held-out clips" in said and "starts anew" in said
    assert (tmp_path / "earlier-best-1.safetensors").read_bytes() == first_best
    assert json.loads((tmp_path / "best.json").read_text())["step"] == 2


def test_a_run_resumes_in_a_folder_whose_name_is_not_utf_8(pretrain, stopped, unbroken, tmp_path):
    run = stopped(6, os.fsdecode(b"caf\xe9"))
    status, said = pretrain(run.name)
    assert status == 0 and "Resuming after update 6" in said
    assert_same_run(run.rename(tmp_path / "renamed"), unbroken)


@pytest.fixture
def format_2(tmp_path, monkeypatch):
    """A stopped run of `few_videos` that the second release wrote. A held-out video has a copy in training."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_2", tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_a_run_of_format_2_keeps_its_recipe_and_its_split_across_two_more_starts(format_2):
    settings = {"data_path": "videos", "finetune": "start", "num_frames": 4, "input_size": 16, "fold": "1/3"}
    settings |= {"epochs": 3, "global_batch": 4, "precision": "fp32", "num_workers": 0, "output_dir": "run"}
    old = load_file("run/checkpoints/step-00000003/model.safetensors")
    for max_steps in (4, None):
        finetune("few_videos", **settings, max_steps=max_steps)
    assert column(Path("run"), "loss") == pytest.approx(format_2["loss"], rel=1e-5)
    assert column(Path("run"), "val_videos")[-1] == 3

    # That release kept the frozen weights in every checkpoint.
    frozen, trained = (load_file(f"run/checkpoints/{name}.safetensors") for name in ("frozen", "step-00000006/model"))
    assert frozen and sorted([*frozen, *trained]) == sorted(old)
    expected = {name: old[name] for name in frozen} | trained
    torch.testing.assert_close(load_file("run/model.safetensors"), expected, rtol=0, atol=0)


def test_weights_of_format_2_are_scored_on_their_split_only_while_the_data_is_unchanged(format_2):
    summary = evaluate("run", num_workers=0)
    assert summary["trained_on"] == 1 and "unfinished: it had made 3 of its 6" in summary["caveats"][-1]
    with Path("evaluation/predictions.csv").open() as file:
        answers = {
            Path(row["path"]).name: [row["prediction"], float(row["probability"])] for row in csv.DictReader(file)
        }
    del format_2["answers"]["0000.mp4"]
    assert answers == {name: [label, pytest.approx(p, abs=2e-6)] for name, (label, p) in format_2["answers"].items()}
    assert predict("run", "videos/up/0003.mp4", num_workers=0)["recordings"][0]["windows"] == 1

    Path("videos").rename("moved")
    assert evaluate("run", "moved", num_workers=0)["labelled"] == 3
    Path("moved").rename("videos")
    Path("videos/up/0003.mp4").unlink()
    with pytest.raises(UserError, match="its data has changed"):
        evaluate("run")
    with pytest.raises(UserError, match="may have been trained on all 11"):
        evaluate("run", "videos")
