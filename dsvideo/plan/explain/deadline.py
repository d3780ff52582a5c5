"""Fitting a run to the time that there is, by giving it fewer epochs."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dsvideo.errors import UserError
from dsvideo.plan.planner import Plan


def epochs_in_time(plan: Plan, videos: int, seconds: Callable[[Plan], float], limit: float) -> int:
    """The most epochs, up to the recipe's, for which `seconds` stays within the limit. It may be 0."""

    def needed(epochs: int) -> float:
        try:
            return seconds(shortened(plan, videos, epochs))
        except UserError:  # It is too short for multigrid.
            return 0.0

    epochs = bisect_right(range(1, plan.recipe.epochs + 1), limit, key=needed)
    return epochs if epochs and needed(epochs) else 0


def shortened(plan: Plan, videos: int, epochs: int) -> Plan:
    workload = plan.workload.changed(scaled_settings(plan, epochs))
    return replace(plan, workload=workload, schedule=workload.schedule(videos))


def scaled_settings(plan: Plan, epochs: int) -> dict[str, Any]:
    """The warm-up keeps its share of the run. The decay always ends with the last epoch."""
    return {"epochs": epochs, "warmup_steps": round(plan.schedule.warmup * epochs / plan.recipe.epochs)}
