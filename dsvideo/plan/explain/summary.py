"""A plan in words, and as JSON."""

from typing import Any

from dsvideo.plan.planner import Plan
from dsvideo.settings.units import show_bytes


def facts(plan: Plan) -> dict[str, Any]:
    split, layout, memory = plan.split(), plan.layout, plan.memory
    return {
        "fits": plan.fits,
        "parameters": plan.workload.model_parameters,
        "global_batch": plan.recipe.global_batch,
        "clips_per_update": split.clips,
        "gpus": plan.machine.gpus,
        "hosts": plan.machine.hosts,
        "batch_size": split.batch_size,
        "accumulation_steps": split.accumulation_steps,
        "deepspeed_config": layout.file.name,
        "zero_stage": layout.stage,
        "offload_optimizer": layout.offload_optimizer,
        "offload_param": layout.offload_param,
        "precision": layout.precision,
        "recompute": plan.recompute,
        "lr": plan.schedule.peak,
        "updates": len(plan.schedule),
        "updates_per_epoch": plan.schedule.per_epoch,
        "gpu_memory": plan.machine.gpu_memory,
        "host_memory": plan.machine.host_memory,
        "gpu_bytes": memory.gpu_bytes,
        "gpu_tensor_bytes": memory.gpu_tensor_bytes,
        "host_bytes": memory.host_bytes,
        "gpu_terms": dict(memory.gpu),
        "host_terms": dict(memory.host),
    }


def overview(plan: Plan) -> dict[str, str]:
    """Labelled lines."""
    recipe, schedule, memory = plan.recipe, plan.schedule, plan.memory
    repeats = f" ({recipe.global_batch:,} videos x {recipe.num_sample} repeats)" * (recipe.num_sample > 1)
    lines = {
        "model": str(plan.workload),
        "batch": f"GPUs x micro-batch x accumulation = global batch: {plan.split()}{repeats}",
        "schedule": f"peak rate {schedule.peak:.3g}; updates: {schedule.per_epoch:,} per epoch, "
        f"{schedule.warmup:,} of warm-up, {len(schedule):,} in all",
        "engine": f"{plan.layout}, recompute {plan.recompute}" + ", compiled" * plan.compiled,
        "memory": f"predicted {show_bytes(memory.gpu_bytes)} per GPU and {show_bytes(memory.host_bytes)} per host",
    }
    if plan.machine.gpu_memory is None:
        total = memory.host_bytes + plan.machine.gpus_per_host * memory.gpu_bytes
        lines["memory"] = f"no GPU, so each rank runs on the CPU; predicted {show_bytes(total)} per host"
    if len(plan.limits) > 1:
        shapes = {(shape.frames, shape.size): plan.split(shape).batch_size for shape in plan.limits}
        lines["multigrid"] = "micro-batch by frames x height x width: " + ", ".join(
            f"{frames} x {size}: {clips}" for (frames, size), clips in shapes.items()
        )
    return lines


def notes(plan: Plan, batch_size: int | None) -> list[str]:
    """Where the run will not be what its flags suggest."""
    recipe, schedule, split = plan.recipe, plan.schedule, plan.split()
    said = list(plan.layout.notes)
    if batch_size and batch_size * split.ranks != split.clips:
        said.append(
            f"--batch_size {batch_size} only limits the clips on a GPU at once. The global batch is "
            f"{recipe.global_batch:,}, not {batch_size} x {split.ranks}; --global_batch changes it."
        )
    if batch_size and plan.limits[schedule.full] < min(batch_size, split.clips // split.ranks):
        said.append(f"A micro-batch of {batch_size} does not fit, so it is {split.batch_size}.")
    if schedule.warmup >= schedule.batches:
        said.append("The run ends inside its warm-up. Lower --warmup_epochs.")
    if recipe.min_lr > recipe.lr:
        said.append(f"min_lr {recipe.min_lr:g} is above lr {recipe.lr:g}, so the rate rises to the end.")
    return said


def table(lines: dict[str, str]) -> str:
    return "\n".join(f"{label:<10} {text}" for label, text in lines.items())
