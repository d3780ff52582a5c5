"""What a run leaves behind, and what it does with what it finds."""

import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from dsvideo import load_model
from dsvideo.runs.folder import claim
from dsvideo.train.console import Console
from tests.runs.damage import contents
from tests.train.runs import assert_same_run, column, metrics, saved


def test_the_folder_and_the_screen(pretrain, dsvideo, tmp_path):
    status, said = pretrain(batch_size=2, save_steps=3, save_ckpt_freq=2, keep_checkpoints=3)
    run = tmp_path / "run"
    assert status == 0
    assert "1 x 2 x 3" in said and "2 per epoch" in said and said.count("clips/s") == 8
    assert "The global batch is 5, not 2 x 1" in said
    assert saved(run) == [4, 6, 8]
    assert column(run, "step") == list(range(1, 9)) and column(run, "epoch") == [0, 0, 1, 1, 2, 2, 3, 3]
    for row in metrics(run):
        assert row["data_wait"] + row["compute"] + row["communication"] == pytest.approx(1)
        assert (row["clips"], row["loss_scale"], row["skipped"]) == (5, 1, False) and row["peak_memory_bytes"] > 0
    log = [json.loads(line) for line in (run / "log.txt").read_text().splitlines()]
    assert [line["epoch"] for line in log] == [0, 1, 2, 3]
    assert log[1]["train_loss"] == pytest.approx(sum(column(run, "loss")[2:4]) / 2)
    assert log[0]["n_parameters"] == sum(p.numel() for p in load_model(run).parameters())
    assert yaml.safe_load((run / "config.yaml").read_text())["resolved"]["deepspeed"]["gradient_clipping"] == 0
    assert dsvideo("report", run, "--output", tmp_path / "report.html")[0] == 0
    assert "planned" in (tmp_path / "report.html").read_text().lower()

    before = contents(run)
    status, said = pretrain()
    assert status == 0 and "is finished" in said and contents(run) == before


def test_a_runs_config_is_a_recipe(unbroken, dsvideo, tmp_path):
    again = ["--output_dir", tmp_path / "again", "--precision", "fp32", "--num_workers", 0]
    assert dsvideo("pretrain", "--recipe", unbroken / "config.yaml", *again)[0] == 0
    assert_same_run(tmp_path / "again", unbroken)


def test_saving_by_the_clock(pretrain, tmp_path):
    pretrain(save_every="0.001s", max_steps=3)
    assert saved(tmp_path / "run") == [1, 2, 3]


def test_what_cannot_be_continued_is_left_alone(pretrain, stopped, tmp_path):
    record = Path("checkpoints", "step-00000002", "state.json")
    cases = {
        "No whole checkpoint": lambda run: (run / record).unlink(),
        "never overwritten": lambda run: shutil.rmtree(run / "checkpoints"),
        "newer dsvideo": lambda run: (run / record).write_text('{"format_version": 99}'),
        "is damaged": lambda run: (run / record).write_text('{"format_version": 2}'),
    }
    for number, (message, change) in enumerate(cases.items()):
        run = stopped(2, str(number))
        change(run)
        before = contents(run)
        status, said = pretrain(str(number))
        assert status == 2 and message in said and contents(run) == before
    for name in ("log.txt", "config.yaml"):
        theirs = tmp_path / f"their {name}"
        theirs.mkdir()
        (theirs / name).write_text('{"epoch": 0}\n')
        status, said = pretrain(theirs.name)
        assert status == 2 and "never overwritten" in said and contents(theirs) == {theirs / name: b'{"epoch": 0}\n'}


def test_a_folder_in_use_is_refused(pretrain, tmp_path):
    with claim(tmp_path / "run", Console(speaks=False)):
        status, said = pretrain()
    assert status == 2 and "Another command is writing" in said


def test_the_loss_scale_and_bf16_state_survive(pretrain, tmp_path):
    config = tmp_path / "scale.json"
    fp16 = {"enabled": True, "initial_scale_power": 26, "loss_scale_window": 2}
    config.write_text(json.dumps({"fp16": fp16, "zero_optimization": {"stage": 2}}))
    for precision, epochs, stops in (("fp16", 8, (2, 11, None)), ("bf16", 2, (2, None))):
        settings = {"deepspeed_config": config, "precision": precision, "epochs": epochs}
        pretrain(f"{precision} unbroken", **settings)
        for stop in stops:
            pretrain(precision, max_steps=stop, **settings)
        for key in ("loss", "grad_norm", "loss_scale", "skipped"):
            assert column(tmp_path / precision, key) == column(tmp_path / f"{precision} unbroken", key)
    assert column(tmp_path / "fp16", "skipped")[:2] == [True, True] and not all(column(tmp_path / "fp16", "skipped"))
    assert column(tmp_path / "fp16", "grad_norm")[0] is None


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_a_run_that_keeps_overflowing_stops_and_says_why(pretrain, tmp_path, precision):
    status, said = pretrain(precision=precision, lr=1e6, weight_decay=1e6, epochs=50)
    assert status == 2 and "skipped: gradient not finite" in said and "in a row" in said and "--lr" in said
    assert len(metrics(tmp_path / "run")) < 40


def test_a_write_that_fails_leaves_earlier_checkpoints_whole(pretrain, stopped, unbroken):
    run = stopped(2)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limit[1]))
    try:
        status, said = pretrain(save_steps=4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert status == 2 and "Cannot write" in said and "Traceback" not in said
    assert os.listdir(run / "checkpoints") == ["step-00000002"]  # noqa: PTH208
    assert pretrain()[0] == 0
    assert_same_run(run, unbroken)


def test_a_full_disk_and_a_read_only_one(pretrain, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2600k", "none", disk], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    try:
        status, said = pretrain("disk", save_steps=1, keep_checkpoints=9)
        assert status == 2 and "will fill up" in said and "No space left" in said
        whole = saved(disk)
        status, said = pretrain("disk")
        assert status == 2 and "a save takes" in said and "update 1" not in said
        subprocess.run(["mount", "-o", "remount,ro,size=20m", disk], check=True)
        status, said = pretrain("disk")
        assert status == 2 and "Read-only" in said and "parameters" not in said
        subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
        assert f"Resuming after update {whole[-1]}" in pretrain("disk")[1]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_folder_that_cannot_be_made_is_found_at_the_start(pretrain, tmp_path):
    (tmp_path / "file").touch()
    status, said = pretrain("file/run")
    assert status == 2 and "Cannot write" in said and "parameters" not in said
