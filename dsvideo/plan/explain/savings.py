"""Settings that make a run cheaper by changing what is learnt. The planner suggests them, and never chooses them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dsvideo.plan.planner import Plan, make_plan
from dsvideo.settings.fields import Fit

_SMALLER_STATES = {"opt": "adamw8bit"}


class Saving(NamedTuple):
    flags: str  # as they are typed
    plan: Plan


def smaller_states(plan: Plan, fit: Fit) -> Saving | None:
    """The plan with Adam's moments in 8 bits, unless it has them already."""
    return _with(plan, fit, _SMALLER_STATES)


def fewer_tokens(plan: Plan, fit: Fit) -> Saving | None:
    """The plan with only the tokens that move, unless it has no others already."""
    return _with(plan, fit, plan.workload.fewer_tokens)


def savings_that_fit(plan: Plan, fit: Fit) -> Iterator[str]:
    """The flags of each saving that is enough by itself, or else of both if they are enough together."""
    alone = [saving for saving in (smaller_states(plan, fit), fewer_tokens(plan, fit)) if saving]
    enough = [saving.flags for saving in alone if saving.plan.fits]
    yield from enough
    if len(alone) == 2 and not enough:
        both = _with(plan, fit, {**_SMALLER_STATES, **plan.workload.fewer_tokens})
        if both and both.plan.fits:
            yield both.flags


def _with(plan: Plan, fit: Fit, settings: Mapping[str, Any]) -> Saving | None:
    changes = {name: value for name, value in settings.items() if getattr(plan.recipe, name) != value}
    if not changes:
        return None
    videos = plan.schedule.per_epoch * plan.recipe.global_batch
    flags = " ".join(f"--{name} {value}" for name, value in changes.items())
    return Saving(flags, make_plan(plan.workload.changed(changes), fit, plan.machine, videos))
