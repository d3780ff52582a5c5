"""Fitting a run to --time_limit, and telling when it will end."""

import json
import re
import shlex

import pytest

from benchmarks.harness import plan_for
from dsvideo.engine import trial
from dsvideo.settings.units import parse_seconds
from dsvideo.train.console import Console
from dsvideo.train.loop import Loop
from tests.train.runs import column, flags

DAY = 86400
LATE_RUNS = {
    "published": "--recipe k400_base --time_limit 5d",
    "a stated pace on two cards": "--recipe k400_huge --time_limit 20d --gpus 2 --efficiency 0.3",
    "a slow loader": "--recipe one_gpu --time_limit 2d --num_workers 1",
    "a warm-up in updates": "--recipe k400_base --time_limit 5d --warmup_steps 9000",
    "a warm-up under one epoch": "--recipe distil --time_limit 5d",
    "a teacher whose tokens are kept": "--recipe distil --time_limit 1h --fixed_views 2 --videos 5000",
    "multigrid": "--recipe k400_base --time_limit 2d --multigrid",
    "multigrid on few videos": "--recipe k400_base --time_limit 2h --multigrid --videos 9000",
    "folds": "--task finetune --recipe k400_base --time_limit 9d --folds 2",
    "folds fitted to the data": "--recipe few_videos_tuned --time_limit 40m --folds 3 --videos 2000",
}


@pytest.fixture
def plan(dsvideo):
    def run(*words):
        status, said = dsvideo("plan", "--gpu", "4090", "--json", *words)
        assert status == 0, said
        return json.loads(said)

    return run


def settings_in(command):
    """The task of a printed command, and its flags without the placeholders."""
    task, *words = shlex.split(re.sub(r" --\w+ (VIDEOS|WEIGHTS)", "", command.partition("--module dsvideo ")[2]))
    return task, words


def schedule_of(task, words, videos):
    pairs = re.findall(r"--(\w+)(?: (?!--)(\S+))?", " ".join(words))
    settings = {name: value or True for name, value in pairs}
    return plan_for(settings.pop("recipe"), task, videos=videos, **settings).schedule


@pytest.mark.parametrize("asked", LATE_RUNS.values(), ids=LATE_RUNS)
def test_the_printed_command_ends_in_time_and_one_more_epoch_does_not(plan, asked):
    whole, limit = plan(*asked.split()), parse_seconds(re.search(r"--time_limit (\S+)", asked)[1]) / DAY
    task, words = settings_in(whole["command_in_time"])
    machine = " ".join(re.findall(r"--(?:gpus|efficiency|videos) \S+", asked)).split()
    short = plan("--task", task, *words, *machine)
    longer = plan("--task", task, *words, *machine, "--epochs", whole["epochs_in_time"] + 1)
    assert short["days_high"] <= limit < longer["days_high"] <= whole["days_high"]
    assert "epochs_in_time" not in short and longer["epochs_in_time"] == whole["epochs_in_time"]

    # A fold has fewer videos than the plan, and so may the folder that takes the place of VIDEOS.
    before = schedule_of(*settings_in(whole["command"]), whole["videos"])
    for videos in (whole["videos"], whole["videos"] // 2):
        after = schedule_of(task, words, videos)
        assert after.warmup == pytest.approx(after.batches * before.warmup / before.batches, rel=0.005, abs=1)


def test_it_says_that_it_fits_only_of_a_run_that_is_sure_to_end_in_time(dsvideo, plan):
    def verdict(limit, *words):
        return dsvideo("plan", "--gpu", "4090", "--recipe", "one_gpu", "--time_limit", limit, *words)[1]

    facts = plan("--recipe", "one_gpu", "--time_limit", "5d")
    assert facts["days_low"] < 5 < facts["days_high"] < 30
    said = verdict("5d")
    assert "It fits." not in said and facts["command_in_time"] in said
    assert f"At the slowest pace, and without validation, there is time for {facts['epochs_in_time']} of them" in said
    assert "It fits. Run it with" in verdict("30d")
    assert "No shorter run is sure" in verdict("10m")
    assert "No shorter run is sure" in verdict("1m", "--multigrid", "--videos", 3000)  # It needs some epochs.
    assert plan("--recipe", "one_gpu", "--time_limit", "10m")["command_in_time"] is None
    assert "time for" not in verdict("5d", "--gpu_memory", "700MB")


def test_a_trial_counts_the_epochs_at_the_pace_that_it_measured(dsvideo, monkeypatch):
    monkeypatch.setattr(trial, "_TIMED_SECONDS", 0.1)
    words = ["plan", *flags(epochs=10**6, warmup_epochs=10**5, time_limit="1h"), "--videos", 500, "--json"]
    timed = json.loads(dsvideo(*words, "--trial")[1])
    epochs, seconds = timed["epochs_in_time"], timed["days_high"] * DAY / 10**6
    assert timed["days_low"] == timed["days_high"]
    assert epochs * seconds <= 3600 < (epochs + 1) * seconds
    assert float(re.search(r"--warmup_epochs (\S+)", timed["command_in_time"])[1]) == pytest.approx(epochs / 10, 0.01)


@pytest.fixture
def updates_of_an_hour(monkeypatch):
    update = Loop._update
    monkeypatch.setattr(Loop, "_update", lambda *args: update(*args) | {"seconds": 3600.0})


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [(None, ""), ("5h", " That is within --time_limit."), ("3h", " That is past --time_limit, so it will save and")],
)
def test_a_run_says_once_when_it_will_end(dsvideo, videos, tmp_path, updates_of_an_hour, limit, verdict):
    status, said = dsvideo("pretrain", *flags(data_path=videos / "train", output_dir=tmp_path, time_limit=limit))
    (line,) = [line for line in said.splitlines() if "At this pace" in line]
    assert status == 0 and len(column(tmp_path, "step")) == 8
    assert re.search(rf"the run ends in 4.0 h, on \w+ \d\d \w+ \d\d:\d\d\.{verdict or '$'}", line)


def test_the_end_includes_the_other_folds_and_the_last_model(dsvideo, videos, tmp_path, updates_of_an_hour):
    settings = {"folds": 2, "global_batch": 2, "epochs": 2, "encoder_depth": 1, "val_freq": 9}
    status, said = dsvideo("finetune", *flags(data_path=videos / "train", output_dir=tmp_path, **settings))
    assert status == 0, said
    assert re.findall(r"the run ends in (\S+) h", said) == [f"{len(re.findall('(?m)^update ', said)) - 4}.0"]


def test_a_run_that_falls_behind_says_so_once(capsys):
    console = Console(speaks=True)
    for seconds in (900, 950, 1100, 950, 1200):
        console.foretell(seconds, allowed=1000)
    first, second = capsys.readouterr().out.splitlines()
    assert "15.0 min" in first and "within" in first
    assert "18.3 min" in second and "past --time_limit, so it will save and stop in 16.7 min" in second
    Console(speaks=True).foretell(60, allowed=float("inf"))
    assert not capsys.readouterr().out
