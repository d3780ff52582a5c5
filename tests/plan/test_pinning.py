"""Offloaded memory is pinned where the host has room, so a run that fits without pinning is never refused."""

import json

import pytest

from benchmarks.harness import plan_for
from dsvideo.plan.deepspeed.layout import engine_config

GB = 10**9


def huge(file, host_memory, gpus=1):
    return plan_for("k400_huge", gpus=gpus, gpu_memory=12 * GB, host_memory=host_memory, deepspeed_config=file)


def is_pinned(plan):
    return engine_config(plan.layout, plan.recipe, plan.split())["zero_optimization"]["offload_optimizer"]["pin_memory"]


@pytest.mark.parametrize("gpus", [1, 4])
@pytest.mark.parametrize("file", ["zero2_offload", "zero3_offload", "zero3_offload_params"])
def test_more_host_memory_pins_and_never_costs_a_clip(file, gpus):
    least = huge(file, None, gpus)
    plans = [huge(file, size, gpus) for size in range(least.memory.host_bytes, 64 * GB, 3 * GB)]
    assert not is_pinned(least) and not is_pinned(plans[0]) and is_pinned(plans[-1])
    assert all(plan.fits and plan.limits == least.limits for plan in plans)


def test_a_host_too_small_to_pin_is_mentioned():
    assert any("too little memory to pin" in note for note in huge("zero3_offload", 24 * GB).layout.notes)
    assert not huge("zero3_offload", 64 * GB).layout.notes


@pytest.mark.parametrize(("stated", "host_memory"), [(True, 24 * GB), (False, 64 * GB)])
def test_a_file_that_says_whether_to_pin_is_obeyed(tmp_path, stated, host_memory):
    zero = {"stage": 3, "offload_optimizer": {"device": "cpu", "pin_memory": stated}}
    (tmp_path / "own.json").write_text(json.dumps({"zero_optimization": zero}))
    plan = huge(str(tmp_path / "own.json"), host_memory)
    assert is_pinned(plan) is stated and not plan.layout.notes
