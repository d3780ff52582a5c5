"""Step 2: the engine's updates against those of a plain PyTorch loop in float64, on a tiny model."""

import numpy as np

from benchmarks.acceptance.check import Check, judged
from benchmarks.tiny import flat, random_data, random_weights, tiny_plan, train_on
from dsvideo.distributed.hardware import has_bf16
from dsvideo.distributed.world import join

# Relative errors of the loss and of the gradient norm. Half precision rounds a gradient near zero to either sign,
# which Adam makes a whole step of, so there the weights are judged by the relative length of their error.
TOLERANCES = {
    "fp32": {"loss": 1e-5, "grad_norm": 1e-4, "weights": 2e-4},
    "fp16": {"loss": 2e-3, "grad_norm": 1e-2, "weight_change": 3e-2},
    "bf16": {"loss": 1e-2, "grad_norm": 5e-2, "weight_change": 1e-1},
}
FILES = ("zero1", "zero2", "zero3")


def same_update(bench):
    """Each precision that the device has, for both tasks at each stage."""
    with join() as world:
        precisions = [name for name in TOLERANCES if name != "bf16" or has_bf16(world.device)]
        errors = {precision: [] for precision in precisions}
        for task in ("pretrain", "finetune"):
            for precision, row in _errors_of(task, precisions, world):
                errors[precision].append(row)
    figures, conditions = {}, {}
    for precision in precisions:
        for key, limit in TOLERANCES[precision].items():
            worst = float(np.max([row[key] for row in errors[precision]]))  # Unlike Python's, this keeps a NaN.
            figures[f"{precision}_{key}_error"] = worst
            conditions[f"In {precision}, the {key} error is above {limit:g}."] = worst <= limit
    return judged(figures, conditions)


def _errors_of(task, precisions, world):
    from benchmarks.plain import train_plainly  # It imports timm, which no other check should have to wait for.

    plan = tiny_plan(task)
    data, start = random_data(clips=10, updates=4), random_weights(plan)
    rates = [plan.schedule.update(step).lr for step in range(1, 5)]
    expected, expected_end = train_plainly(plan.architecture, start, data, rates)
    change = flat(expected_end) - flat(start)
    for precision in precisions:
        for file in FILES:
            plan = tiny_plan(task, deepspeed_config=file, precision=precision, batch_size=4)
            figures, end = train_on(plan, world, start, data)
            difference = flat(end) - flat(expected_end)
            errors = {
                "loss": largest_relative_error(figures["loss"], expected["loss"]),
                "grad_norm": largest_relative_error(figures["grad_norm"], expected["grad_norm"]),
                "weights": float(difference.abs().max()),
                "weight_change": float(difference.norm() / change.norm()),
            }
            print(task, file, precision, errors)
            yield precision, errors


def largest_relative_error(values, expected):
    return float(np.max(np.abs(np.divide(values, expected) - 1)))


CHECKS = [Check("the same update as plain PyTorch, at stages 1 to 3", same_update)]
