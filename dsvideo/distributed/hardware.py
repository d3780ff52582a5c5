"""The machine that the ranks find, and how its memory shows."""

import re
import resource
import shlex
from dataclasses import replace

import torch

from dsvideo.distributed.tuning import release_memory
from dsvideo.distributed.world import World
from dsvideo.errors import UserError
from dsvideo.plan.cost.memory import context_bytes
from dsvideo.plan.explain.command import launch_words
from dsvideo.plan.hardware.machine import Machine, default_workers
from dsvideo.settings.fields import Fit
from dsvideo.settings.units import shortened
from dsvideo.system.host import available_cores, cpu_has_bf16, free_host_memory

# cuBLAS, cuDNN, NCCL, Triton and the driver allocate outside torch, and report a failure in these words.
_ALLOCATION_FAILED = re.compile(r"_ALLOC_FAILED|_DEVICE_ALLOCATION_FAILED|cublasCreate|(?i:cuda.*out.of.memory)")


def find_machine(fit: Fit, world: World) -> Machine:
    """The machine of the weakest rank, so that all make the same plan. Memory that others hold does not count."""
    if fit.gpus not in (None, world.size):
        launcher = shlex.join(launch_words(fit.gpus))
        raise UserError(f"--gpus {fit.gpus} starts no ranks; this job has {world.size}. Use `{launcher}`.")
    on_gpu = world.device.type == "cuda"
    gpu_memory = fit.gpu_memory or 0
    if on_gpu:
        release_memory(world.device)
        # The plan counts the whole context, of which this process has allocated about half by now.
        free = torch.cuda.mem_get_info(world.device)[0] + context_bytes(world.size) // 2
        gpu_memory = min(free, gpu_memory or free)
    # Ranks that are bound to cores of their own need not share them.
    cores = available_cores() // world.gather(world.placement).count(world.placement)
    host_share = (fit.host_memory or free_host_memory()) / world.local_size

    of_each_rank = world.gather([gpu_memory, host_share, has_bf16(world.device), cores])
    gpu_memory, host_share, bf16, cores = map(min, zip(*of_each_rank, strict=True))
    machine = Machine(
        gpus=world.size,
        hosts=world.hosts,
        gpu_memory=gpu_memory or None,
        bf16=bf16,
        fallback="fp16" if on_gpu else "fp32",
        workers=default_workers(cores) if fit.num_workers is None else fit.num_workers,
    )
    if on_gpu:
        machine = machine.with_card(world.gather(torch.cuda.get_device_name(world.device))[0])
    return replace(machine, host_memory=int(host_share * machine.gpus_per_host))


def has_bf16(device: torch.device) -> bool:
    """Whether the device has instructions for bf16. Without them it is emulated slowly, or fails."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bf16()


def check_compiler(device: torch.device) -> None:
    """Compile one small function. That alone shows what this torch and its Triton want of the host and the card."""
    try:
        torch.compile(lambda x: x + 1)(torch.ones(8, device=device))
    except Exception as error:  # Each compiler has errors of its own.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        raise UserError(
            f"--compile does not work here ({shortened(lines[0], 200)}). It needs gcc, g++ and Python's headers, "
            "and a card no older than the V100. Install them, or leave the flag out."
        ) from None


def peak_memory(device: torch.device) -> int:
    """The most bytes that tensors have taken on a GPU, or that the whole process has taken without one."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the GPU's memory has run out, whichever library noticed it."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_ALLOCATION_FAILED.search(str(error)))
