"""Settings of a rank's own process: torch's threads and CUDA's allocator. What the user has set is kept if it works."""

import gc
import os

import torch

from dsvideo.system.host import available_cores

_ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
_EXPANDABLE = "expandable_segments:True"


def prepare_allocator() -> None:
    """Let CUDA's allocator grow and shrink its segments. This has an effect only before CUDA starts.

    With fixed segments, ZeRO's streams leave free memory in pieces that no large tensor fits, so a run that
    has passed its trial can still run out of memory some updates later.
    """
    name, settings = _allocator_settings()
    if "expandable_segments" not in settings and "backend" not in settings:
        os.environ[name] = ",".join(filter(None, [settings, _EXPANDABLE]))


def start_allocator(device: torch.device) -> None:
    """Make the first tensor. Some virtual GPUs and some drivers under WSL2 can do that only with fixed segments."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        name, settings = _allocator_settings()
        os.environ[name] = settings.replace(_EXPANDABLE, "expandable_segments:False")
        # torch has read the variable by now. The second name is that of older versions.
        apply = (
            getattr(torch._C, "_accelerator_setAllocatorSettings", None) or torch.cuda.memory._set_allocator_settings
        )
        apply(os.environ[name])
        torch.ones(1, device=device).item()


def release_memory(device: torch.device) -> None:
    """Give back what finished work still holds, on the card and pinned on the host.

    An engine's parts refer to each other, so only a collection frees them, and torch then keeps their blocks.
    """
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        torch._C._host_emptyCache()


def share_cores(ranks: int) -> None:
    """Divide torch's threads among the `ranks` that run on the same cores.

    This matters beside a GPU too, because an offloaded optimiser steps on the host, on all ranks at once.
    """
    if "OMP_NUM_THREADS" not in os.environ:
        cores = min(torch.get_num_threads(), available_cores())
        torch.set_num_threads(max(1, cores // ranks))


def _allocator_settings() -> tuple[str, str]:
    """The variable that torch reads, and its value."""
    name = next((name for name in _ALLOCATOR_VARIABLES if os.environ.get(name)), "PYTORCH_CUDA_ALLOC_CONF")
    return name, os.environ.get(name, "")
