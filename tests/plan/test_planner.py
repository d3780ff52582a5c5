import json
import shlex
import subprocess
import sys

import pytest

from benchmarks.harness import plan_for
from dsvideo import plan_run
from dsvideo.tasks import shipped_recipes


@pytest.mark.parametrize("card", ["12GB", "16GB", "24GB", "48GB"])
@pytest.mark.parametrize(("recipe", "batch"), {"k400_base": 2048, "k400_large": 512, "k400_huge": 1024}.items())
def test_the_published_batch_fits_one_card(recipe, batch, card):
    plan = plan_run(recipe, gpu_memory=card, gpus=1)
    assert plan["fits"] and plan["gpu_bytes"] <= plan["gpu_memory"] and plan["global_batch"] == batch
    assert (
        plan["batch_size"] * (plan["accumulation_steps"] - 1) < batch <= plan["batch_size"] * plan["accumulation_steps"]
    )
    assert plan["recompute"] == "none"
    assert plan["offload_optimizer"] == (recipe == "k400_huge" and card in ("12GB", "16GB"))


@pytest.mark.parametrize(
    ("recipe", "task", "card"),
    [("k400_huge", "pretrain", "4GB"), ("v2_giant", "pretrain", "6GB"), ("k400_huge", "finetune", "12GB")],
)
def test_the_tightest_fits(recipe, task, card):
    assert plan_run(recipe, task=task, gpu_memory=card)["fits"]


def test_several_cards_without_nvlink_reduce_once_an_update():
    plan = plan_run("k400_huge", gpu_memory="10.76GiB", gpus=8)
    assert plan["fits"] and not plan["offload_optimizer"] and plan["zero_stage"] == 1
    parameters, steps = plan["parameters"], plan["accumulation_steps"]
    expected = {"1": 10 * parameters, "2": (8 * steps + 2) * parameters, "3": 8 * steps * parameters}
    assert plan["traffic_bytes"] == pytest.approx({stage: size * 7 / 8 for stage, size in expected.items()})


@pytest.mark.parametrize("task", ["pretrain", "finetune"])
def test_every_recipe_has_a_plan(task):
    assert all(plan_run(name, task=task, gpu_memory="24GB")["fits"] for name in shipped_recipes(task))


def test_it_plans_within_a_file_and_says_what_would_help():
    assert plan_run("k400_base", gpu_memory="12GB", deepspeed_config="zero3")["zero_stage"] == 3
    plan = plan_run("k400_huge", gpu_memory="12GB", deepspeed_config="zero3")
    assert not plan["fits"] and plan["command"] is None
    assert "of GPU memory" in plan["advice"] and "--deepspeed_config zero2_offload" in plan["advice"]
    assert "of host memory" in plan_run("k400_huge", gpu_memory="12GB", host_memory="8GB")["advice"]


def test_batch_size_is_a_limit():
    assert plan_run("k400_base", gpu_memory="12GB", batch_size=8)["batch_size"] == 8
    plan = plan_run("k400_huge", gpu_memory="12GB", batch_size=512, recompute="none")
    assert plan["fits"] and plan["batch_size"] < 16 and "does not fit" in plan["notes"][1]


def test_cheaper_recipes_are_planned():
    plain, dual = (plan_for("k400_large", gpu_memory=12 * 10**9, decoder_mask_ratio=r) for r in (0, 0.5))
    assert dual.split().batch_size > plain.split().batch_size and dual.seconds < 0.8 * plain.seconds
    multigrid = plan_for("k400_large", gpu_memory=12 * 10**9, multigrid=True)
    assert multigrid.fits and max(multigrid.limits.values()) > 8 * multigrid.limits[multigrid.schedule.full]
    once, four = (plan_run("k400_base", gpu_memory="24GB", gpus=64, num_sample=n) for n in (1, 4))
    assert four["lr"] == once["lr"] and four["decoding_cores"] < once["decoding_cores"] / 2


@pytest.mark.parametrize(("recipe", "gflop"), {"k400_small": 64, "k400_base": 202, "k400_huge": 1408}.items())
def test_flops_are_a_little_under_the_published_counts(recipe, gflop):
    assert 0.96 * gflop < plan_for(recipe).load().flops() / 1e9 < gflop


def test_the_printed_command_gives_the_same_plan(dsvideo):
    words = [
        "plan",
        "--recipe",
        "k400_huge",
        "--gpu-memory",
        "12GB",
        "--gpus",
        2,
        "--output_dir",
        "a b;$x",
        "--videos",
        9999,
    ]
    status, said = dsvideo(*words)
    assert status == 0 and all(term in said for term in ("buckets", "loader", "CUDA context", "headroom", "ZeRO-3"))
    command = shlex.split(said.splitlines()[-1])
    assert command[:6] == ["deepspeed", "--num_gpus", "2", "--module", "dsvideo", "pretrain"] and "a b;$x" in command
    first, second = (json.loads(dsvideo(*words, *extra, "--json")[1]) for extra in ([], command[6:]))
    assert all(first[key] == second[key] for key in ("gpu_bytes", "batch_size", "zero_stage", "days_low"))


def test_a_timed_trial_replaces_the_assumed_rate(dsvideo, monkeypatch):
    monkeypatch.setattr("dsvideo.engine.trial._TIMED_SECONDS", 0.05)
    assumed, timed = (
        json.loads(dsvideo("plan", "--recipe", "demo", "--json", *extra)[1]) for extra in ([], ["--trial"])
    )
    assert 0 < timed["flops_per_second"] != assumed["flops_per_second"] and timed["days_low"] != assumed["days_low"]


@pytest.mark.parametrize("weights", ["owner/model", "."])
def test_weights_that_cannot_be_opened_get_a_note_and_the_recipes_plan(weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own, other = (
        plan_run("few_videos_small", task="finetune", gpu="3090", **flag) for flag in ({}, {"finetune": weights})
    )
    assert other["parameters"] == own["parameters"]
    assert not any("shape of the weights" in note for note in own["notes"])
    assert any("shape of the weights" in note for note in other["notes"])


def test_planning_imports_nothing_heavy():
    code = "import sys, dsvideo.cli; dsvideo.cli.main(['plan', '--gpu_memory', '12GB']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()
    assert "dsvideo.plan.planner" in modules and not {"torch", "numpy", "deepspeed"} & set(modules)
