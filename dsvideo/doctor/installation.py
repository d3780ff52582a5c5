"""The checks that a rank makes alone: its packages, its device and its host."""

import importlib
import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from dsvideo.doctor.findings import Finding, Report, Status, describe
from dsvideo.errors import UserError
from dsvideo.settings.units import show_bytes
from dsvideo.system.versions import DEEPSPEED

_PACKAGES = ("dsvideo", "torch", "deepspeed", "timm", "numpy", "av", "decord")
_REINSTALL = "Install dsvideo and its dependencies again, in a new environment."


class _Check(NamedTuple):
    name: str
    run: Callable[[], Finding]
    # These two apply when `run` raises.
    status: Status
    fix: str


def check_installation() -> Report:
    report = Report({"python": platform.python_version()} | {name: _version(name) for name in _PACKAGES})
    for check in _CHECKS:
        try:
            report.checks[check.name] = check.run()
        except Exception as error:  # A broken library may raise anything.
            report.checks[check.name] = Finding(describe(error), check.status, check.fix)
    return report


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _torch() -> Finding:
    import torch

    built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    return Finding(f"{torch.__version__}, built with {built}")


def _device() -> Finding:
    """Also settles DS_ACCELERATOR, so that the later checks go on without a card that cannot be used."""
    import torch

    from dsvideo.distributed.device import CpuBuild, UnusableCard, open_card
    from dsvideo.distributed.launchers import find_place

    card = None
    try:
        card = open_card(find_place())
    except UnusableCard as problem:
        return Finding(problem.fault, "warning" if isinstance(problem, CpuBuild) else "error", problem.fix)
    finally:
        os.environ["DS_ACCELERATOR"] = "cuda" if card else "cpu"
    if card is None:
        fix = "If there is one, check nvidia-smi, CUDA_VISIBLE_DEVICES and DS_ACCELERATOR."
        return Finding("no GPU in use; the CPU is enough for the demonstration only", "warning", fix)
    square = torch.ones(8, 8, device=card)
    (square @ square).sum().item()  # This loads cuBLAS, which a damaged installation may lack.
    free, total = map(show_bytes, torch.cuda.mem_get_info(card))
    return Finding(f"{torch.cuda.get_device_name(card)}, {free} free of {total}; {torch.cuda.device_count()} visible")


def _bf16() -> Finding:
    import torch

    from dsvideo.system.host import cpu_has_bf16

    if os.environ.get("DS_ACCELERATOR") == "cuda":
        supported, instead = torch.cuda.is_bf16_supported(including_emulation=False), "fp16"
    else:
        supported, instead = cpu_has_bf16(), "fp32"
    if supported:
        return Finding("supported")
    return Finding("not supported by this device", "warning", f"Use --precision {instead}.")


def _deepspeed() -> Finding:
    import torch

    from dsvideo.engine.engine import load_deepspeed

    device = torch.device(os.environ.get("DS_ACCELERATOR", "cpu"))
    return Finding(load_deepspeed(device).__version__)


def _trainer() -> Finding:
    importlib.import_module("dsvideo.pipeline")
    return Finding("all that training needs imports")


def _decoder(package: str) -> Finding:
    from dsvideo.data.decode.decord_track import DecordTrack
    from dsvideo.data.decode.track import Track
    from dsvideo.data.tools.synthetic import write_motion_videos

    importlib.import_module(package)
    with tempfile.TemporaryDirectory() as folder:
        write_motion_videos(Path(folder), 1, size=64, frames=8)
        (path,) = Path(folder).glob("*/*.mp4")
        with closing(Track(path) if package == "av" else DecordTrack(path)) as reader:
            frames = list(reader.read(range(8)))
    if {frame.shape for frame in frames} != {(64, 64, 3)} or len({frame.tobytes() for frame in frames}) != 8:
        raise UserError("it gave wrong frames of a generated clip")
    return Finding(f"{_version(package)} decodes a generated H.264 clip")


def _compiler() -> Finding:
    import torch

    from dsvideo.distributed.hardware import check_compiler

    check_compiler(torch.device(os.environ.get("DS_ACCELERATOR", "cpu")))
    return Finding("--compile works")


def _shared_memory() -> Finding:
    free = shutil.disk_usage("/dev/shm").free
    if free < 1e9:
        raise UserError(f"only {show_bytes(free)} free in /dev/shm")
    return Finding(f"{show_bytes(free)} free in /dev/shm, for NCCL; the workers use none")


_CHECKS = (
    _Check("torch", _torch, "error", _REINSTALL),
    _Check("device", _device, "error", "Start one rank per GPU, with a torch built for this card and driver."),
    _Check("bf16", _bf16, "warning", "Put torch and the device right first."),
    _Check("deepspeed", _deepspeed, "error", f"pip install --use-pep517 deepspeed=={DEEPSPEED}; ds_report tells more."),
    _Check("trainer", _trainer, "error", _REINSTALL),
    _Check("pyav", partial(_decoder, "av"), "error", "pip install --force-reinstall av"),
    _Check(
        "decord",
        partial(_decoder, "decord"),
        "warning",
        "PyAV is enough for nearly every file. On x86-64 Linux: pip install decord",
    ),
    _Check("compiler", _compiler, "warning", "Only --compile needs it."),
    _Check("shared memory", _shared_memory, "warning", "NCCL needs it between GPUs. Give Docker --shm-size=2g."),
)
