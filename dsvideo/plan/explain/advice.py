"""What to tell someone whose run does not fit."""

from collections.abc import Iterator
from dataclasses import replace

from dsvideo.plan.explain.savings import savings_that_fit
from dsvideo.plan.planner import Plan, make_plan
from dsvideo.settings.fields import Fit
from dsvideo.settings.units import show_bytes

_LEFT_TO_THE_PLANNER = {"recompute": None, "use_checkpoint": False, "precision": None, "compile": False}


def advise(plan: Plan, fit: Fit) -> str:
    """What is short, and only such changes as the planner finds to be enough."""
    missing = " and ".join(f"{show_bytes(size)} of {where} memory" for where, size in plan.short.items())
    return (
        f"This does not fit. The closest setting ({plan.layout}, recompute {plan.recompute}, micro-batch "
        f"{plan.split().batch_size}) is short by {missing}. What would help: {'; '.join(_remedies(plan, fit))}; "
        "a smaller --model, --input_size or --num_frames."
    )


def _remedies(plan: Plan, fit: Fit) -> Iterator[str]:
    machine = plan.machine
    videos = plan.schedule.per_epoch * plan.recipe.global_batch

    def replan(gpus: int = machine.gpus, /, **changes: object) -> Plan:
        return make_plan(plan.workload, fit.model_copy(update=changes), replace(machine, gpus=gpus), videos)

    same_file = replan(**_LEFT_TO_THE_PLANNER)
    if same_file.fits:
        yield f"--recompute {same_file.recompute} --precision {same_file.layout.precision}, without --compile"
    elif fit.deepspeed_config:
        any_file = replan(deepspeed_config=None, **_LEFT_TO_THE_PLANNER)
        if any_file.fits:
            yield f"--deepspeed_config {any_file.layout.file.name}"

    yield from savings_that_fit(plan, fit)

    if machine.gpu_memory and not fit.deepspeed_config:
        for gpus in (2, 4, 8):
            if gpus > machine.gpus and replan(gpus).fits:
                yield f"{gpus} GPUs"
                break

    where, size = next(iter(plan.short.items()))
    yield f"{show_bytes(size)} more {where} memory"
    if "host" in plan.short and machine.workers > 1:
        yield "fewer --num_workers"
