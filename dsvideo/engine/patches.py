"""Every change that dsvideo makes to DeepSpeed, each with the fault that it corrects.

They replace private names of one version of DeepSpeed. To move to another version, check each fault against it,
and the private names that `shards.py` reads.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import torch.distributed as dist
from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.system.versions import DEEPSPEED


def patch_library(deepspeed: ModuleType) -> None:
    """Call this after the ranks have joined, and before `deepspeed.init_distributed`."""
    _skip_the_search_for_compilers(deepspeed)
    _allow_fp16_everywhere(deepspeed)
    _reuse_the_world_group(deepspeed)
    _pin_only_what_the_host_allows(deepspeed)


def patch_optimizer(zero: Any, stage: int) -> None:
    """Call this on the ZeRO optimiser that `deepspeed.initialize` has made."""
    _leave_the_loss_scale_alone(zero)
    _survive_the_lowest_loss_scale(zero)
    if stage == 3:
        _skip_the_overflow_scan(zero)


@contextmanager
def always_zero_optimizer(deepspeed: ModuleType) -> Iterator[None]:
    """For stage 1 in bf16 with fp32 sums, `initialize` picks another optimiser, which lets NaN reach the weights."""
    engine = deepspeed.DeepSpeedEngine
    zero = deepspeed.runtime.zero.config.ZERO_OPTIMIZATION
    original = _replace(engine, "_do_optimizer_sanity_check", lambda *_: zero)
    try:
        yield
    finally:
        _replace(engine, "_do_optimizer_sanity_check", original)


def _skip_the_search_for_compilers(deepspeed: ModuleType) -> None:
    """DeepSpeed runs compilers, and a CPU probe that hangs on some virtual machines, to see what it could build.

    On a CPU it then builds an op, or fails without a compiler. dsvideo needs none of its ops.
    """
    _replace(deepspeed.ops, "_probe_compatible_ops", dict)
    deepspeed.ops.__compatible_ops__ = {}  # The search may have run already, and this holds its result.


def _allow_fp16_everywhere(deepspeed: ModuleType) -> None:
    """DeepSpeed refuses fp16 on most CPUs and on cards before the V100, where torch's kernels are right too."""
    _replace(deepspeed.get_accelerator(), "is_fp16_supported", lambda: True)


def _reuse_the_world_group(deepspeed: ModuleType) -> None:
    """DeepSpeed clones the group of all ranks, and the clone times out after NCCL's 10 minutes instead of ours.

    The clone would also take a second set of NCCL's buffers, after the memory has been planned.
    """
    _replace(deepspeed.utils.groups, "_WORLD_GROUP", dist.group.WORLD)


def _pin_only_what_the_host_allows(deepspeed: ModuleType) -> None:
    """Some hosts, such as WSL2, pin little memory, and then fail with "CUDA error: out of memory" like a full card.

    Ordinary memory gives the same results, more slowly.
    """
    accelerator = deepspeed.get_accelerator()

    def pin_memory(tensor: Tensor, **options: Any) -> Tensor:
        try:
            return type(accelerator).pin_memory(accelerator, tensor, **options)
        except RuntimeError:
            _warn_once_of_unpinned_memory()
            return tensor

    _replace(accelerator, "pin_memory", pin_memory)


@cache
def _warn_once_of_unpinned_memory() -> None:
    print("warning: This host cannot pin all that is offloaded, so copies to the GPU are slower.", file=sys.stderr)


def _leave_the_loss_scale_alone(zero: Any) -> None:
    """ZeRO doubles the loss scale before it divides by it, which halves the gradient of that update.

    `Engine.step` updates the scale instead, after the step.
    """
    _replace(zero, "_update_scale", lambda overflow: None)


def _survive_the_lowest_loss_scale(zero: Any) -> None:
    """An overflow at the lowest loss scale raises a bare Exception. The loop saves and explains instead."""
    if zero.loss_scaler.dynamic:
        _replace(zero.loss_scaler, "raise_error_at_min_scale", False)


def _skip_the_overflow_scan(zero: Any) -> None:
    """ZeRO-3's scan of the gradient takes five bytes a parameter, though the norm shows an overflow as well."""
    _replace(zero, "check_overflow", lambda: None)


def _replace(owner: Any, name: str, value: Any) -> Any:
    """Set a name that must exist already, since a patch that nothing reads would fail in silence.

    Returns the old value.
    """
    if not hasattr(owner, name):
        owner_name = getattr(owner, "__name__", type(owner).__name__)
        raise UserError(
            f"This DeepSpeed has no {owner_name}.{name}, which dsvideo has to correct. "
            f"Run `pip install --use-pep517 --force-reinstall --no-deps deepspeed=={DEEPSPEED}`."
        )
    original = getattr(owner, name)
    setattr(owner, name, value)
    return original
