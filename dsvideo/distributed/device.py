"""Choosing a rank's device, after finding out whether this torch can use the card."""

import os
import sys
import warnings

import torch

from dsvideo.distributed.launchers import Place, find_place
from dsvideo.distributed.torch_builds import has_kernels, install_advice
from dsvideo.distributed.tuning import prepare_allocator, start_allocator
from dsvideo.errors import ReportedElsewhere, UserError
from dsvideo.system.cards import driver_cuda, visible_cards

CPU = torch.device("cpu")


class UnusableCard(UserError):
    """There is a card, and this torch cannot compute on it."""

    def __init__(self, card: str, cause: str, fix: str, whole_host: bool = True) -> None:
        self.fault = f"torch {torch.__version__} cannot use {card}: {cause}."
        self.fix = f"{fix}\nTo train on the CPU instead, put DS_ACCELERATOR=cpu before the command."
        self.whole_host = whole_host  # Whether the host's first rank meets the same fault.
        super().__init__(f"{self.fault} {self.fix}")


class CpuBuild(UnusableCard):
    """Someone installed a torch for the CPU alone, so even training goes on without the card."""


def find_device(place: Place | None = None, cpu_will_do: bool = False) -> torch.device:
    """This rank's card, which becomes the current one, or the CPU if there is none.

    A card that this torch cannot use is an error. If `cpu_will_do`, it is a warning and the CPU is used.
    """
    place = place or find_place()
    try:
        return open_card(place) or CPU
    except UnusableCard as problem:
        reported_by_another = problem.whole_host and place.local_rank > 0
        if not (cpu_will_do or isinstance(problem, CpuBuild)):
            raise (ReportedElsewhere if reported_by_another else UserError)(str(problem)) from None
        if not reported_by_another:
            print(f"warning: Running on the CPU, because {problem}", file=sys.stderr, flush=True)
        return CPU


def open_card(place: Place) -> torch.device | None:
    """This rank's card, or None if there is none or none is wanted. Raises `UnusableCard`."""
    # DeepSpeed and its launcher set this to 1, and torch then calls a card available without trying the driver.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    wanted = os.environ.get("DS_ACCELERATOR")
    if wanted == "cpu":
        return None
    prepare_allocator()
    with warnings.catch_warnings(record=True) as torch_warnings:  # One message of ours replaces these.
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            device = torch.device("cuda", _card_index(place))
            _try_card(device)
            return device
        _explain_unavailable([str(warning.message) for warning in torch_warnings])
    if wanted == "cuda":
        raise UserError("DS_ACCELERATOR is cuda, but no card is visible. Unset it, or check CUDA_VISIBLE_DEVICES.")
    return None


def bound_by_slurm() -> bool:
    """Whether each rank sees only its own card, as after `srun --gpus-per-task=1`."""
    return "SLURM_PROCID" in os.environ and "RANK" not in os.environ and torch.cuda.device_count() == 1


def _card_index(place: Place) -> int:
    if bound_by_slurm():
        return 0
    count = torch.cuda.device_count()
    if place.local_rank >= count:
        raise UserError(f"Rank {place.local_rank} of this host has no GPU: it has {count}. Start one rank per GPU.")
    return place.local_rank


def _explain_unavailable(torch_warnings: list[str]) -> None:
    """Raise `UnusableCard` if torch finds no card although the host has one."""
    cards = visible_cards()
    if not cards and torch.cuda.device_count() == 0:  # This count comes from the driver's management library.
        return
    name = f"the {cards[0].name}" if cards else "this host's NVIDIA card"
    supported = driver_cuda()
    advice = install_advice(cards[0].capability if cards else None, supported)
    if not torch.version.cuda:
        raise CpuBuild(name, "it was built without CUDA", advice)
    if supported and int(supported) < int(float(torch.version.cuda)):
        cause = f"it was built for CUDA {torch.version.cuda}, and the driver supports only CUDA {supported}"
        raise UnusableCard(name, cause, advice)
    reason = _first_line(torch_warnings[0]) if torch_warnings else "it finds no card"
    raise UnusableCard(
        name, f"CUDA does not start ({reason})", "Check the driver with nvidia-smi, or restart the host."
    )


def _try_card(device: torch.device) -> None:
    """Make the card the current one, and compute on it."""
    name, capability = "this host's NVIDIA card", None
    try:
        name, capability = f"the {torch.cuda.get_device_name(device)}", _capability(device.index)
        architectures = torch.cuda.get_arch_list() if torch.version.cuda else []  # ROCm has other names.
        if not architectures or has_kernels(architectures, capability):
            torch.cuda.set_device(device)
            start_allocator(device)
            return
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            fix = "See with nvidia-smi whether another program holds the card."
            raise UnusableCard(name, _first_line(str(error)), fix, whole_host=False) from None
    cause = f"it has no kernels for compute capability {capability}"
    raise UnusableCard(name, cause, install_advice(capability, driver_cuda()), whole_host=capability == _capability(0))


def _capability(index: int) -> float:
    major, minor = torch.cuda.get_device_capability(index)
    return float(f"{major}.{minor}")


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].partition(" (Triggered internally")[0].rstrip(".")
