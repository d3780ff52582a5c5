"""Step 3: planned against real peak memory, with the allocator capped at the size of a smaller card."""

from dataclasses import replace
from functools import partial

import torch

from benchmarks.acceptance.check import Check, Result, judged
from benchmarks.harness import (
    counted_memory,
    noise_batch,
    plan_here,
    repeating_weights,
    run_update,
    start_encoder,
    start_engine,
    task_of,
)
from benchmarks.tiny import write_teacher
from dsvideo.distributed.world import join
from dsvideo.engine.trial import confirm
from dsvideo.plan.cost.memory import CUDA_CONTEXT
from dsvideo.settings.units import parse_bytes, show_bytes

UPDATES = 3  # ZeRO-3 prefetches from the second on, and fragmentation has shown in the third.
# The allocator also counts cuBLAS's workspaces, which the plan books under the CUDA context.
WORKSPACES = CUDA_CONTEXT // 4
TINY = {"encoder_embed_dim": 128, "encoder_depth": 12, "num_frames": 4, "input_size": 48}
VJEPA2 = "facebook/vjepa2-vitl-fpc64-256"  # The plan knows its shape, and it gets random weights.
TINY_ROOM = 1 / 300  # of a card's memory beyond the context, which makes the tiny model offload as ViT-Huge does
ALL_24 = {"model": "vjepa2_large", "encoder_depth": 24, "train_blocks": None, "input_size": 256}


def within_the_plan(task, recipe, card, bench, **flags):
    size = parse_bytes(card)
    if bench.tiny:
        size = CUDA_CONTEXT + int(TINY_ROOM * (size - CUDA_CONTEXT))
        recipe, flags = "demo", flags | TINY
        if "teacher" in flags:
            flags |= {"teacher": write_teacher(bench.scratch), "encoder_depth": 4}
    with join() as world:
        on_card = world.device.type == "cuda"
        if on_card and torch.cuda.mem_get_info()[0] < size - CUDA_CONTEXT:
            return Result("skipped", reason=f"This card has less than {card} free.")
        plan = plan_here(world, recipe, task, gpu_memory=size, **flags)
        if "host" in plan.short:
            return Result("skipped", reason=f"The host is {show_bytes(plan.short['host'])} short of memory.")
        # The setting that was chosen for the published batch, with two micro-batches an update.
        clips = 2 * plan.split().batch_size // plan.recipe.num_sample
        short = plan_here(world, recipe, task, gpu_memory=size, global_batch=clips, **flags)
        plan = replace(short, layout=plan.layout, recompute=plan.recompute, limits=plan.limits)
        if on_card:
            tried, peak = _peak_on_card(plan, world, size - CUDA_CONTEXT)
        else:
            tried, peak = plan, counted_memory(plan, world, bench.scratch)["update"]

    planned = tried.memory.gpu_tensor_bytes
    figures = {
        "setting": f"{plan.layout.file.name} in {plan.layout.precision}, recompute {plan.recompute}",
        "planned_batch_size": plan.split().batch_size,
        "batch_size": tried.split().batch_size,
        "planned_bytes": planned,
        "peak_bytes": peak,
        "ratio": peak / planned,
    }
    if on_card:
        figures["reserved_bytes"] = torch.cuda.max_memory_reserved()
    workspaces = WORKSPACES * TINY_ROOM if bench.tiny else WORKSPACES
    conditions = {
        "The planner says that it does not fit.": plan.fits,
        "The peak is above the plan.": peak <= planned + workspaces,
        "The plan is more than 10% above the peak.": planned <= 1.1 * peak,
    }
    return judged(figures, conditions)


def _peak_on_card(plan, world, cap):
    """The plan as the trial leaves it, and the peak of the updates that follow."""
    torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.mem_get_info()[1])
    plan = confirm(task_of(plan), plan, world)
    encode = start_encoder(plan, world.device) if plan.workload.outside else int
    torch.cuda.reset_peak_memory_stats()
    encode()
    # The loader's thread may be at this peak at any moment of an update.
    encoding = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    engine = start_engine(plan, world, repeating_weights(plan))
    # The loader holds the next micro-batch beside the current one.
    batches = [noise_batch(plan, plan.split().batch_size, world.device) for _ in range(2)]
    for _ in range(UPDATES):
        print(run_update(engine, plan, batches[0]))
    return plan, torch.cuda.max_memory_allocated() + encoding


CHECKS = [
    Check("ViT-Huge pretraining in 12 GB", partial(within_the_plan, "pretrain", "k400_huge", "12GB")),
    Check("ViT-Huge fine-tuning in 12 GB", partial(within_the_plan, "finetune", "k400_huge", "12GB")),
    Check("ViT-Base pretraining in 6 GB", partial(within_the_plan, "pretrain", "k400_base", "6GB")),
    Check("ViT-Huge pretraining in 4 GB", partial(within_the_plan, "pretrain", "k400_huge", "4GB")),
    Check(
        "ViT-Huge pretraining in 12 GB, with 8-bit moments and no offloading",
        partial(within_the_plan, "pretrain", "k400_huge", "12GB", opt="adamw8bit", deepspeed_config="zero2"),
    ),
    Check(
        "ViT-Base fine-tuning in 6 GB, on the tokens that move most",
        partial(within_the_plan, "finetune", "k400_base", "6GB", keep_tokens=0.6),
    ),
    Check(
        "ViT-Base learning from V-JEPA 2 L in 12 GB, with no offloading",
        partial(within_the_plan, "pretrain", "distil", "12GB", teacher=VJEPA2, deepspeed_config="zero2"),
    ),
    Check("V-JEPA 2 fine-tuning in 12 GB", partial(within_the_plan, "finetune", "few_videos_tuned", "12GB", **ALL_24)),
]
