"""Fitting a run to the time that there is, by giving it fewer epochs."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from dsvideo.errors import UserError
from dsvideo.plan.planner import Plan


def plan_in_time(plan: Plan, videos: int, seconds: Callable[[Plan], float], limit: float) -> Plan | None:
    """With the most epochs, up to the recipe's, for which `seconds` stays within the limit."""

    def shortened(epochs: int) -> Plan | None:
        try:
            workload = plan.workload.changed({"epochs": epochs})
            return replace(plan, workload=workload, schedule=workload.schedule(videos))
        except UserError:  # It has no epochs, or too few for multigrid.
            return None

    def needed(epochs: int) -> float:
        short = shortened(epochs)
        return seconds(short) if short else 0.0

    return shortened(bisect_right(range(1, plan.recipe.epochs + 1), limit, key=needed))


def scaled_flags(flags: Mapping[str, Any], whole: Plan, short: Plan) -> dict[str, Any]:
    """The warm-up keeps its share. It is given in epochs, which suit each fold and any number of videos."""
    warmup = whole.schedule.warmup / whole.schedule.batches * short.schedule.batches / short.schedule.per_epoch
    kept = {name: value for name, value in flags.items() if name != "warmup_steps"}
    return kept | {"epochs": short.recipe.epochs, "warmup_epochs": f"{warmup:.3g}"}
