"""Trying a plan on the device at hand, for memory and for speed.

Trials run without the engine, because a rank that ran out of memory inside a collective would hang the others.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn

from dsvideo.data.sampling.loader import Batch, collate
from dsvideo.data.sampling.samples import Slice
from dsvideo.distributed.hardware import check_compiler, is_out_of_memory
from dsvideo.distributed.tuning import release_memory
from dsvideo.distributed.world import World
from dsvideo.engine.engine import DTYPES
from dsvideo.errors import UserError
from dsvideo.models.layers.block import configure_blocks
from dsvideo.parts import Architecture
from dsvideo.plan.planner import Plan
from dsvideo.plan.schedule import Shape
from dsvideo.tasks.task import Task

_TIMED_SECONDS = 5


def confirm(task: Task, plan: Plan, world: World) -> Plan:
    """Shrink each shape's micro-batch until a trial of it passes on every rank."""
    for shape in plan.limits:
        while any(world.gather(not _passes(task, plan, shape, world.device))):
            size = plan.split(shape).batch_size
            if size == 1:
                raise UserError(out_of_memory(plan))
            plan = replace(plan, limits=plan.limits | {shape: size * 3 // 4})
    return plan


def out_of_memory(plan: Plan) -> str:
    """What to tell a user whose run has run out of memory."""
    size = plan.split().batch_size
    remedies = []
    if size > 1:
        remedies.append(f"--batch_size {size // 2}")
    if plan.recompute != "all":
        remedies.append("--use_checkpoint")
    if not plan.layout.offload_param:
        remedies.append("--deepspeed_config zero3_offload_params")
    remedies.append("a smaller --gpu_memory")
    return (
        f"Out of GPU memory with {plan.layout} and a micro-batch of {size}. Check with nvidia-smi whether another "
        f"program holds some of it, or run again with {', or '.join(remedies)}. "
        "The run continues from its last checkpoint, with the same updates."
    )


@contextmanager
def on_out_of_memory(message: str) -> Iterator[None]:
    """Running out of GPU memory in this block becomes a `UserError` with this message."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise UserError(message) from None
        raise


def measure_flops(task: Task, plan: Plan, device: torch.device) -> float:
    """Counted operations a second that the device sustains on the plan's micro-batch."""
    size = plan.split().batch_size
    if plan.compiled:
        check_compiler(device)
    with on_out_of_memory(f"A micro-batch of {size} does not fit this GPU. Time a smaller --batch_size."):
        step, flops = _timed_step(task, plan, device)
        step().item()  # The first step warms up, and compiles.
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < _TIMED_SECONDS or not steps:
            step().item()
            steps += 1
    return steps * flops / (time.perf_counter() - began)


def _timed_step(task: Task, plan: Plan, device: torch.device) -> tuple[Callable[[], torch.Tensor], int]:
    """A micro-step and its operations, with those of a frozen encoder that sees every clip.

    Where encoding each view once is most of the run's work, that alone is timed.
    """
    load, size = plan.workload, plan.split().batch_size
    encode = _encoding_step(task, plan, device, load.outside) if load.outside else None
    if encode and load.kept_views * load.outside_flops > plan.recipe.epochs * load.flops():
        return encode, load.outside_flops
    model, batch = stand_in(task, plan, device), black_batch(task, plan.schedule.full, size, device)

    def step() -> torch.Tensor:
        if encode and not load.kept_views:
            for _ in range(size):
                encode().item()  # The host waits for each clip's tokens.
        return micro_step(task, model, batch)

    return step, size * load.flops(plan.recompute)


def _encoding_step(task: Task, plan: Plan, device: torch.device, frozen: Architecture) -> Callable[[], torch.Tensor]:
    encoder, clip = stand_in(task, plan, device, frozen), frozen.clip
    pixels = torch.zeros((1, 3, clip.num_frames, *clip.input_size), dtype=torch.uint8, device=device)
    return lambda: encoder(pixels).sum()


def stand_in(task: Task, plan: Plan, device: torch.device, frozen: Architecture | None = None) -> nn.Module:
    """The model with all parameters of one shape tied together: the same activations, and next to no weights."""
    with torch.device("meta"):
        model = frozen.build() if frozen else task.build_model()
    tied: dict[tuple[torch.Size, bool], nn.Parameter] = {}
    for name, parameter in list(model.named_parameters()):
        trained = not frozen and bool(task.rate_scale(name))
        key = (parameter.shape, trained)
        if key not in tied:
            value = 0.02 * torch.randn(parameter.shape, dtype=DTYPES[plan.layout.precision], device=device)
            tied[key] = nn.Parameter(value, requires_grad=trained)
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, tied[key])
    configure_blocks(model, plan.recompute, compiled=plan.compiled)
    return model


def black_batch(task: Task, shape: Shape, clips: int, device: torch.device) -> Batch:
    black = task.black_samples().sample(Slice(0, 1, range(0), shape.frames, shape.size), 0, {})
    return {key: value.to(device) for key, value in collate([black] * clips).items()}


def micro_step(task: Task, model: nn.Module, batch: Batch) -> torch.Tensor:
    loss = task.losses(model, batch).sum()
    if loss.requires_grad:
        loss.backward()
    return loss.detach()


def _passes(task: Task, plan: Plan, shape: Shape, device: torch.device) -> bool:
    passed = True
    try:
        _attempt(task, plan, shape, device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        passed = False
    if plan.compiled:
        torch.compiler.reset()  # The stand-in's graphs would count against the compiler's limit.
    release_memory(device)
    return passed


def _attempt(task: Task, plan: Plan, shape: Shape, device: torch.device) -> None:
    """A real micro-step, beside the next batch and a block of memory as large as all else that the run will hold."""
    _start_libraries(device, DTYPES[plan.layout.precision])
    memory, size = plan.memory_of(shape), plan.split(shape).batch_size
    model = stand_in(task, plan, device)
    weights_and_gradients = 2 * sum(parameter.nbytes for parameter in model.parameters())
    other_bytes = max(0, memory.gpu_tensor_bytes - memory.gpu["activations"] - weights_and_gradients)
    # ZeRO's streams fragment memory more than this step does, so half of the headroom is kept for them.
    # A single clip goes without it, since the only alternative is to refuse a run that may well fit.
    if size > 1:
        other_bytes += memory.gpu["headroom"] // 2
    ballast = torch.empty(other_bytes, dtype=torch.uint8, device=device)
    next_batch = black_batch(task, shape, size, device)
    micro_step(task, model, black_batch(task, shape, size, device))
    del ballast, next_batch


def _start_libraries(device: torch.device, dtype: torch.dtype) -> None:
    """cuBLAS takes memory outside torch for each thread that calls it, and the backward pass has its own thread.

    A tiny product makes both threads take it now, and not at the peak of the trial.
    """
    matrix = torch.ones(8, 8, dtype=dtype, device=device).requires_grad_()
    (matrix @ matrix).sum().backward()
