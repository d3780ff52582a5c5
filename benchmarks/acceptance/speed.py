"""Step 4: clips a second of training, beside `transformers` under the same DeepSpeed settings."""

from functools import partial
from importlib.util import find_spec
from statistics import median

import torch

from benchmarks.acceptance.check import Check, Result, judged
from benchmarks.harness import VJEPA2_AS_THE_PEER, plan_here
from benchmarks.timing import ACCUMULATION, dsvideo_step, matmul_rate, seconds_of, update_of
from dsvideo.distributed.world import join
from dsvideo.plan.hardware.cards import recognise

TIMED_SECONDS = 3
# The task, the recipe and its settings, then the settings of a tiny model on the recipe "demo".
MODELS = {
    "ViT-Base": ("pretrain", "k400_base", {}, {}),
    "ViT-Huge": ("pretrain", "k400_huge", {}, {"encoder_embed_dim": 96, "encoder_depth": 3}),
    "V-JEPA 2": (
        "finetune",
        "few_videos_tuned",
        VJEPA2_AS_THE_PEER | {"encoder_depth": 24, "global_batch": 256},
        {"model": "vjepa2_large", "encoder_embed_dim": 96, "encoder_depth": 2},
    ),
}
PEER = "transformers"
MOTION = "dsvideo --mask_type motion"
COMPILED = "dsvideo --compile"
FLAGS = {MOTION: {"mask_type": "motion"}, COMPILED: {"compile": True}}


def clips_a_second(model, contender, bench):
    if contender == PEER and not find_spec("transformers"):
        return Result("skipped", reason="transformers is not installed.")
    with join() as world:
        plan = _shared_plan(model, world, bench.tiny, FLAGS.get(contender, {}))
        if plan is None:
            return Result("skipped", reason="It does not fit this card at stage 2 without recomputation.")
        if contender == PEER:
            from benchmarks.peer import sharded_peer_step

            micro_step = sharded_peer_step(plan, world)
        else:
            micro_step = dsvideo_step(plan, world)
        for _ in range(2):  # These warm up, and compile.
            update_of(micro_step, 2)
        times = []
        while not times or (sum(times) < TIMED_SECONDS and not bench.tiny):
            times.append(seconds_of(partial(update_of, micro_step, ACCUMULATION), world.device))
        product_rate = matmul_rate(world.device, plan.layout.precision, side=64 if bench.tiny else 4096)

    speed = plan.split().clips / median(times)
    rate = speed * plan.load().flops()  # dsvideo's operations, also for the peer, which does a few percent more
    figures = {
        "setting": f"{plan.layout.file.name} in {plan.layout.precision}",
        "batch_size": plan.split().batch_size,
        "clips_per_s": speed,
        "share_of_matmul_rate": rate / product_rate,
    }
    card = recognise(torch.cuda.get_device_name()) if world.device.type == "cuda" else None
    if card:
        figures["share_of_peak"] = rate / (card.tflops * 1e12)
    peer = bench.earlier.get(f"{model}, {PEER}")
    if peer:
        figures["times_transformers"] = speed / peer["clips_per_s"]
    alike = not peer or all(peer[key] == figures[key] for key in ("setting", "batch_size"))
    return judged(figures, {"The peer had another setting, because the free memory has changed.": alike})


def _shared_plan(model, world, tiny, own_flags):
    """A setting for every contender, with half of dsvideo's largest micro-batch since the peer needs more memory."""
    task, recipe, flags, tiny_flags = MODELS[model]
    if tiny:
        recipe, flags = "demo", tiny_flags
    for file in ("zero2", "zero2_offload"):
        plan_with = partial(plan_here, world, recipe, task, deepspeed_config=file, recompute="none", **flags)
        largest = plan_with()
        if largest.fits and largest.split().batch_size >= 2:
            size = largest.split().batch_size // 2
            return plan_with(batch_size=size, global_batch=size * ACCUMULATION, **own_flags)
    return None


# Compiling takes longest, so it comes last.
_ORDER = [(model, contender) for model in MODELS for contender in (PEER, "dsvideo")]
_ORDER += [("ViT-Base", MOTION)]
_ORDER += [(model, COMPILED) for model in ("ViT-Base", "ViT-Huge")]
CHECKS = [Check(f"{model}, {contender}", partial(clips_a_second, model, contender)) for model, contender in _ORDER]
