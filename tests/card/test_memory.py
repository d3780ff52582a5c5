"""Memory on the simulated card, which tells the card's tensors from the host's by where they really are."""

import gc
from dataclasses import replace

import pytest
import torch

from benchmarks.harness import noise_batch, plan_here, run_update, start_engine
from dsvideo.distributed.world import COLLECTIVE_TIMEOUT
from tests.card import P100, on_card
from tests.card.simulation import collectives, ledger

MODEL = {"encoder_embed_dim": 128, "encoder_depth": 8, "num_frames": 4, "input_size": 48}
CASES = [
    ("zero2_offload", "64GB"),
    ("zero3_offload", "64GB"),
    ("zero3_offload_params", "64GB"),
    ("zero3_offload_params", "6GB"),  # too little to pin the optimiser
]


def measure(world, file, host_memory):
    settings = {"deepspeed_config": file, "host_memory": host_memory, "recompute": "none"}
    plan = plan_here(world, "demo", global_batch=8, batch_size=2, **MODEL, **settings)
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    card_before, host_before = ledger.memory.allocated, ledger.memory.rounding
    engine = start_engine(plan, world)
    batches = [noise_batch(plan, 2, world.device) for _ in range(2)]
    outcomes = [run_update(engine, plan, batches[0]) for _ in range(2)]
    engine.close()
    return {
        "precision": plan.layout.precision,
        "skipped": any(outcome.skipped for outcome in outcomes),
        "card": [torch.cuda.max_memory_allocated() - card_before, plan.memory.gpu_tensor_bytes],
        "rounding": [ledger.memory.rounding - host_before, plan.memory.host["pinning"] / world.size],
    }


def measure_all(world):
    return {
        "cases": [measure(world, *case) for case in CASES],
        "allocator": ledger.memory.settings,
        "timeouts": [timeout.total_seconds() for timeout in collectives.nccl_timeouts.values()],
    }


@pytest.fixture(scope="module")
def ranks():
    return on_card(replace(P100, count=2), measure_all)


@pytest.mark.parametrize("number", range(len(CASES)), ids=map("-".join, CASES))
def test_offloading_stays_within_the_plan_from_start_up_on(ranks, number):
    for rank in ranks:
        for where in ("card", "rounding"):
            measured, planned = rank["cases"][number][where]
            assert 0 < measured <= planned


def test_a_card_older_than_the_v100_trains_in_fp16(ranks):
    assert {(case["precision"], case["skipped"]) for case in ranks[0]["cases"]} == {("fp16", False)}


def test_the_allocator_is_set_before_cuda_starts(ranks):
    assert all("expandable_segments:True" in rank["allocator"] for rank in ranks)


def test_there_is_one_nccl_group_and_it_has_our_timeout(ranks):
    assert ranks[0]["timeouts"] == [COLLECTIVE_TIMEOUT.total_seconds()]
