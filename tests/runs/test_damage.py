"""A changed bit in any file of a run is caught or harmless."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from dsvideo import UserError
from dsvideo.runs import best, checkpoints, identity, records
from dsvideo.runs.folder import stored_identity
from dsvideo.runs.metrics import Metrics, changed_logs
from dsvideo.runs.records import Damaged
from dsvideo.train.console import Console
from dsvideo.weights.files.native import write_tensors
from tests.runs.damage import each_flip, edit, flip
from tests.train.runs import assert_same_run

TOP_1 = best.Contest("val_top1", higher_is_better=True, held_out=1)


def test_a_run_falls_back_past_every_damaged_checkpoint(pretrain, stopped, unbroken):
    run = stopped(8)
    edit(run / "checkpoints/step-00000008/state.json", '"step": 8', '"step": 9')
    os.truncate(run / "checkpoints/step-00000006/model.safetensors", 1000)
    flip(run / "checkpoints/step-00000004/exp_avg_sq.safetensors", -9)
    flip(run / "model.safetensors", -9)
    flip(run / "config.yaml", 0, 0x80)
    status, said = pretrain()
    assert status == 0 and said.count("Falling back to step-00000002") == said.count("warning") == 3
    for file in ("8/state.json", "6/model.safetensors", "4/exp_avg_sq.safetensors"):
        assert f"{file} is damaged" in said
    assert len(list(run.glob("checkpoints/*.damaged"))) == 3
    assert_same_run(run, unbroken)


def test_a_damaged_checkpoint_given_to_resume_is_refused(pretrain, stopped):
    checkpoint = stopped(2, "source") / "checkpoints" / "step-00000002"
    (checkpoint / "exp_avg.safetensors").unlink()
    status, said = pretrain(resume=checkpoint)
    assert status == 2 and "exp_avg.safetensors is damaged: it is missing" in said


def test_no_changed_bit_of_state_json_gets_through(stopped):
    checkpoint = stopped(2) / "checkpoints" / "step-00000002"
    whole = checkpoints.verify(checkpoint)
    for _ in each_flip(checkpoint / "state.json"):
        with suppress(Damaged):
            assert checkpoints.verify(checkpoint) == whole
    for text in ("", "[" * 100_000, "[]", '{"format_version": ' + "9" * 5000 + "}"):
        (checkpoint / "state.json").write_text(text)
        with pytest.raises(Damaged):
            checkpoints.verify(checkpoint)


@pytest.mark.parametrize("checkpoint", ["run/checkpoints/step-00000003", "classifier/checkpoints/step-00000007"])
def test_state_json_of_format_1_is_held_to_the_rest_of_the_run(format_1, checkpoint):
    path = Path(checkpoint)
    whole = checkpoints.verify(path)
    for _ in each_flip(path / "state.json"):
        try:
            record = checkpoints.verify(path)
        except Damaged:
            continue
        for key in ("step", "adam_step", "files"):
            assert record[key] == whole[key]
        if whole["loss_scaler"]:
            assert record["loss_scaler"]["cur_scale"] == whole["loss_scaler"]["cur_scale"]
        # A changed setting is reported by name, and --allow_changes gets past it.
        changes = identity.differences(record["identity"], whole["identity"])
        assert bool(changes) == (record["identity"] != whole["identity"]) and not identity.is_another_model(changes)


def test_a_newer_record_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(records, "FORMAT_VERSION", 99)
        records.write(tmp_path / "record.json", {})
    with pytest.raises(UserError, match="format 99, from a newer dsvideo"):
        records.read(tmp_path / "record.json")


@pytest.mark.parametrize("name", ["metrics.jsonl", "log.txt"])
def test_every_changed_bit_of_a_log_is_noticed_and_none_stops_the_run(stopped, name, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # There are hundreds of writes.
    run = stopped(8)
    marks = checkpoints.verify(run / "checkpoints" / "step-00000008")["logs"]
    assert changed_logs(run, 8, marks) == []
    other = run / next(log for log in marks if log != name)
    other_content = other.read_bytes()
    for _ in each_flip(run / name, every=7):
        other.write_bytes(other_content)
        assert changed_logs(run, 8, marks) == [run / name]
        Metrics(run, 7, 3, {}, 1.0).add({"step": 8, "epoch": 3, "lr": 0.1, "loss": 1.0}, ends_epoch=True)


def test_a_damaged_log_gives_a_warning_and_the_same_updates(pretrain, stopped, unbroken):
    run = stopped(6)
    edit(run / "metrics.jsonl", '"epoch"', '"dpoch"')
    status, said = pretrain()
    assert status == 0 and "metrics.jsonl is damaged" in said
    edit(run / "metrics.jsonl", '"dpoch"', '"epoch"')
    assert_same_run(run, unbroken)


def test_a_gap_in_a_log_of_format_1_is_noticed(format_1):
    assert changed_logs(Path("run"), 3, None) == []
    edit(Path("run/metrics.jsonl"), '"step": 2', '"step": 3')
    assert changed_logs(Path("run"), 3, None) == [Path("run/metrics.jsonl")]


def test_a_changed_bit_of_config_yaml_gives_no_traceback(format_1):
    whole = stored_identity(Path("run"))
    outcomes = set()
    for _ in each_flip(Path("run/config.yaml"), every=29):
        with suppress(UserError):
            earlier = stored_identity(Path("run"))
            outcomes.add(earlier and bool(identity.differences(earlier, whole)))
    assert outcomes == {None, False, True}


def keep_best(folder, contest, value):
    checksum = write_tensors(best.staged(folder), {"x": (2,)}, [torch.full((2,), value)], {})
    best.commit(folder, contest, 1, value, records.describe_file(best.staged(folder), checksum))


def test_the_best_value_follows_the_scores_direction():
    loss = best.Contest("val_loss", higher_is_better=False, held_out=1)
    assert TOP_1.beats(2, 1) and not TOP_1.beats(1, 1) and loss.beats(1, 2) and not loss.beats(2, 1)
    assert loss.beats(5, None) and not loss.beats(float("nan"), None)


@pytest.mark.parametrize(
    ("change", "contest", "message"),
    [
        (lambda run: flip(run / "best.safetensors", -1), TOP_1, "best.safetensors is damaged"),
        (lambda run: edit(run / "best.json", "80.0", "90.0"), TOP_1, "best.json is damaged"),
        (lambda run: None, best.Contest("val_loss", False, 1), "followed val_top1, and now follows val_loss"),
        (lambda run: None, best.Contest("val_top1", True, 2), "other held-out clips"),
    ],
)
def test_best_weights_that_cannot_be_compared_are_kept_aside(tmp_path, capsys, change, contest, message):
    console = Console(speaks=True)
    keep_best(tmp_path, TOP_1, 80.0)
    assert best.value_to_beat(tmp_path, TOP_1, console) == 80.0
    change(tmp_path)
    assert best.value_to_beat(tmp_path, contest, console) is None
    assert message in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["earlier-best-1.safetensors"]


def test_a_kill_between_the_record_and_the_best_weights_loses_nothing(tmp_path):
    keep_best(tmp_path, TOP_1, 70.0)
    older = (tmp_path / "best.safetensors").read_bytes()
    keep_best(tmp_path, TOP_1, 80.0)
    (tmp_path / "best.safetensors").rename(best.staged(tmp_path))
    (tmp_path / "best.safetensors").write_bytes(older)
    assert best.value_to_beat(tmp_path, TOP_1, Console(speaks=False)) == 80.0
    records.check_file(
        tmp_path / "best.safetensors", json.loads((tmp_path / "best.json").read_text())["files"]["best.safetensors"]
    )


@pytest.mark.parametrize(("old", "new"), [(b'"25.0"', b'"35.0"'), (b'"25.0"', b'"2u.0"'), (b"__meta", b"_\xdfmeta")])
def test_the_score_in_best_weights_of_format_1_is_held_to_the_log(format_1, old, new):
    run, console = Path("classifier"), Console(speaks=False)
    assert best.value_to_beat(run, TOP_1, console) == 25.0
    assert records.read(run / "best.json")["value"] == 25.0
    (run / "best.json").unlink()
    (run / "best.safetensors").write_bytes((run / "best.safetensors").read_bytes().replace(old, new, 1))
    assert best.value_to_beat(run, TOP_1, console) is None
