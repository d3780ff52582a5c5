"""Choosing the fastest setting that fits."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.plan.batch import Split
from dsvideo.plan.cost.memory import Memory, estimate
from dsvideo.plan.cost.speed import update_seconds
from dsvideo.plan.deepspeed.conflicts import check_against
from dsvideo.plan.deepspeed.file import DeepSpeedFile, read_file
from dsvideo.plan.deepspeed.layout import Layout, make_layout
from dsvideo.plan.hardware.machine import Machine
from dsvideo.plan.schedule import Schedule, Shape
from dsvideo.plan.workload import Workload
from dsvideo.settings.fields import Fit, Recipe
from dsvideo.settings.recompute import Recompute, chunk_clips

_PLAIN_FILES = ("zero2", "zero1", "zero3")
_OFFLOADING_FILES = ("zero2_offload", "zero3_offload", "zero3_offload_params")
_WORTH_IT = 1.2  # offloading and recomputation are chosen only for a predicted gain above this
_MOST_TOKENS = 64 * 1568  # in a micro-batch that nobody asked for: larger ones gain nothing


@dataclass(frozen=True)
class Plan:
    workload: Workload  # at the full clip shape
    schedule: Schedule
    machine: Machine
    layout: Layout
    recompute: Recompute
    compiled: bool
    limits: dict[Shape, int]  # the micro-batch of each clip shape

    @property
    def recipe(self) -> Recipe:
        return self.workload.recipe

    @property
    def architecture(self) -> Architecture:
        return self.workload.architecture

    def load(self, shape: Shape | None = None) -> Workload:
        return self.workload.at(shape) if shape else self.workload

    def split(self, shape: Shape | None = None) -> Split:
        load = self.load(shape)
        return Split(load.clips, self.machine.gpus, self.limits[load.shape])

    def memory_of(self, shape: Shape) -> Memory:
        size = self.split(shape).batch_size
        return estimate(self.load(shape), self.layout, self.machine, size, self.recompute, self.compiled)

    @cached_property
    def memory(self) -> Memory:
        """Of the shape that needs the most."""
        each = [self.memory_of(shape) for shape in self.limits]
        return Memory(max(each, key=lambda m: m.gpu_bytes).gpu, max(each, key=lambda m: m.host_bytes).host)

    @property
    def short(self) -> dict[str, int]:
        return _short(self.memory, self.machine)

    @property
    def fits(self) -> bool:
        return not self.short

    @cached_property
    def seconds(self) -> float:
        """Predicted, for the whole run."""
        return sum(
            count * update_seconds(self.load(shape), self.layout, self.machine, self.split(shape), self.recompute)
            for shape, count in self.schedule.shapes().items()
        )


def make_plan(workload: Workload, fit: Fit, machine: Machine, videos: int) -> Plan:
    """The best plan within what `fit` fixes. If none fits, the one that comes closest."""
    plans = list(_candidates(workload, fit, machine, workload.schedule(videos)))
    fitting = [plan for plan in plans if plan.fits]
    if not fitting:
        return min(plans, key=lambda plan: (plan.short.get("GPU", 0), plan.short.get("host", 0)))
    fastest = min(plan.seconds for plan in fitting)
    near = [plan for plan in fitting if plan.seconds <= _WORTH_IT * fastest]
    plain = [plan for plan in near if not plan.layout.offload_optimizer and plan.recompute == "none"]
    return min(plain or near, key=lambda plan: plan.seconds)


def _candidates(full: Workload, fit: Fit, machine: Machine, schedule: Schedule) -> Iterator[Plan]:
    loads = [full.at(shape) for shape in schedule.shapes()]
    blocks = len(full.blocks)
    asked = "all" if fit.use_checkpoint else fit.recompute
    if isinstance(asked, int) and asked > blocks:
        raise UserError(f"--recompute {asked} is more than the model's {blocks} blocks. Use all, or fewer.")
    choices: list[Recompute] = ["none", "light", *(blocks * n // 4 for n in (1, 2, 3)), "all"]
    for file in _files(fit, machine):
        check_against(file, full.recipe, machine.gpus)
        layout = make_layout(file, full, machine, fit.precision)
        if layout.precision == "bf16" and not machine.bf16 and machine.fallback == "fp16":
            raise UserError('This GPU has no bf16. Use --precision fp16, or "auto" in the DeepSpeed file.')
        stated = fit.batch_size or file.number("train_micro_batch_size_per_gpu", least=1)
        if not stated and (steps := file.number("gradient_accumulation_steps", least=1)):
            stated = ceil(full.clips / machine.gpus / steps)
        for recompute in choices if asked is None else [asked]:
            plan = Plan(full, schedule, machine, layout, recompute, fit.compile, {})
            yield replace(plan, limits={load.shape: _limit(plan, load, full, stated) for load in loads})


def _files(fit: Fit, machine: Machine) -> list[DeepSpeedFile]:
    """The user's file, or else the shipped ones. Without a GPU there is nowhere to offload from."""
    if fit.deepspeed_config:
        return [read_file(fit.deepspeed_config)]
    names = _PLAIN_FILES + _OFFLOADING_FILES if machine.gpu_memory else _PLAIN_FILES
    return [read_file(name) for name in names]


def _limit(plan: Plan, load: Workload, full: Workload, stated: int | None) -> int:
    """The largest micro-batch that fits, and at least 1."""
    tokens = load.pieces * load.tokens
    most = max(1, _MOST_TOKENS // tokens) if plan.machine.gpu_memory else chunk_clips(tokens)
    if stated:
        most = int(stated) * full.tokens // load.tokens  # stated for the full shape
    sizes = range(1, min(most, ceil(load.clips / plan.machine.gpus)) + 1)

    def too_large(size: int) -> bool:
        memory = estimate(load, plan.layout, plan.machine, size, plan.recompute, plan.compiled)
        return bool(_short(memory, plan.machine))

    if not too_large(sizes[-1]):
        return sizes[-1]
    return max(1, bisect_left(sizes, True, key=too_large))


def _short(memory: Memory, machine: Machine) -> dict[str, int]:
    """The bytes that are missing, by where."""
    needs = {"GPU": (memory.gpu_bytes, machine.gpu_memory), "host": (memory.host_bytes, machine.host_memory)}
    if machine.gpu_memory is None:
        needs["host"] = (memory.host_bytes + machine.gpus_per_host * memory.gpu_bytes, machine.host_memory)
    return {where: need - have for where, (need, have) in needs.items() if have is not None and need > have}
