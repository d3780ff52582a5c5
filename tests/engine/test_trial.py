"""Running out of memory, on a CPU whose tensors are capped as a card's would be."""

from dataclasses import replace

import pytest
import torch

from benchmarks.counting import Counter
from benchmarks.harness import CPU, plan_for, planned_host_tensors, start_engine, task_of
from dsvideo.distributed.world import join
from dsvideo.engine.engine import parameter_groups
from dsvideo.engine.trial import black_batch, confirm, measure_flops, micro_step, stand_in
from dsvideo.errors import UserError
from tests.ranks import on_ranks
from tests.train.runs import flags


def shrink(world):
    plan = plan_for(
        "demo", gpus=world.size, global_batch=128, batch_size=64, deepspeed_config="zero2", recompute="none"
    )
    memory = replace(plan, limits={plan.schedule.full: 32}).memory
    sizes = []
    for room in (None, memory.gpu_tensor_bytes + memory.gpu["headroom"], memory.gpu_tensor_bytes):
        with Counter(limit=room if world.rank == 1 else None):
            sizes.append(confirm(task_of(plan), plan, world).split().batch_size)
    return sizes


def test_a_trial_that_fails_or_leaves_no_headroom_on_one_rank_shrinks_the_micro_batch_on_all():
    assert on_ranks(2, shrink) == [[64, 32, 22]] * 2


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
        "CUDA driver error: out of memory",
        "Triton Error [CUDA]: out of memory",
        "NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'",
    ],
)
def test_a_library_that_runs_out_of_memory_shrinks_the_micro_batch(message):
    plan = plan_for("demo", global_batch=4, precision="fp32")
    with join() as world:
        assert confirm(failing_above(2, plan, message), plan, world).split().batch_size == 2
    with pytest.raises(UserError, match="smaller --batch_size"):
        measure_flops(failing_above(2, plan, message), plan, CPU)


def test_another_error_in_a_trial_is_not_taken_for_a_lack_of_memory():
    plan = plan_for("demo", global_batch=4, precision="fp32")
    with join() as world, pytest.raises(RuntimeError, match="illegal"):
        confirm(failing_above(2, plan, "CUDA error: an illegal memory access was encountered"), plan, world)


def failing_above(clips, plan, message):
    """The plan's task, which raises an error with this message for a larger micro-batch."""
    task = task_of(plan)
    losses = task.losses

    def failing_losses(model, batch):
        if len(batch["clips"]) > clips:
            raise RuntimeError(message)
        return losses(model, batch)

    task.losses = failing_losses
    return task


@pytest.mark.parametrize("compiled", [False, True])
def test_the_trial_is_compiled_if_the_run_is(graphs, compiled):
    plan = plan_for("demo", global_batch=2, precision="fp32", compile=compiled)
    with join() as world:
        confirm(task_of(plan), plan, world)
    assert bool(graphs) == compiled


def test_a_failed_trial_of_one_clip_gives_advice():
    with join() as world, Counter(limit=10**6), pytest.raises(UserError, match="zero3_offload_params"):
        confirm(task_of(plan_for("demo")), plan_for("demo"), world)


def test_running_out_later_gives_advice(dsvideo, videos, tmp_path):
    with Counter(limit=6 * 10**6):
        status, said = dsvideo("pretrain", *flags(data_path=videos, output_dir=tmp_path, global_batch=64))
    assert status == 2 and "Out of GPU memory" in said and "--batch_size 32" in said


@pytest.mark.parametrize("file", ["zero1", "zero2", "zero3", "zero3_offload_params"])
def test_starting_up_stays_within_the_plan(file):
    """Here the host's tensors count too, since a CPU cannot tell the two apart while they are being made."""
    plan = plan_for("demo", encoder_embed_dim=128, encoder_depth=12, batch_size=1, deepspeed_config=file)
    with join() as world, Counter() as counter:
        start_engine(plan, world).close()
    host = planned_host_tensors(plan) + plan.memory.host["buckets"]
    assert counter.peak <= plan.memory.gpu_tensor_bytes + host


def test_groups_cover_each_parameter_once_and_stay_small():
    plan = plan_for("k400_huge")
    with torch.device("meta"):
        model = plan.architecture.build()
    groups = parameter_groups(model, task_of(plan), plan.layout.group)
    sizes = [sum(parameter.numel() for parameter in group["params"]) for group in groups]
    assert sum(sizes) == plan.architecture.parameters and max(sizes) <= sum(sizes) / 16
    assert sum(len(group["params"]) for group in groups) == len(task_of(plan).parameter_shapes())


def test_each_width_is_compiled_for_its_own_sizes(graphs):
    plan = plan_for("demo", global_batch=2, precision="fp32", compile=True, encoder_embed_dim=32, decoder_embed_dim=16)
    task = task_of(plan)
    micro_step(task, stand_in(task, plan, CPU), black_batch(task, plan.schedule.full, 2, CPU))
    inputs = [node.meta["example_value"] for graph in graphs for node in graph.graph.find_nodes(op="placeholder")]
    assert len(graphs) > 1
    assert not any(isinstance(value, torch.SymInt) for value in inputs)
