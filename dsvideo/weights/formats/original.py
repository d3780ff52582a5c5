"""The files of the original VideoMAE and VideoMAE V2, and our own, which have the same names."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dsvideo.parts import Architecture
from dsvideo.parts.encoder import NORM_EPS
from dsvideo.system.outputs import Outputs
from dsvideo.weights.files.native import FORMAT_VERSION, architecture_in
from dsvideo.weights.files.stored import Lazy, Stored
from dsvideo.weights.formats import huggingface

_CHECKPOINT = "checkpoint.pth"


def recognises(stored: Stored) -> bool:
    return True


def read(path: Path, stored: Stored) -> None:
    stored.architecture = architecture_in(stored.extras, path)
    stored.facts = _trainer_flags(stored.extras.get("args"))


def _trainer_flags(args: object) -> dict[str, Any]:
    """What the flags that the original trainer saves beside the weights say about its clips."""
    flags = vars(args) if isinstance(args, Namespace) else args
    if not isinstance(flags, dict):
        return {}
    names = ("num_frames", "input_size", "sampling_rate")
    facts = {name: flags[name] for name in names if isinstance(flags.get(name), int)}
    if flags.get("data_set") == "SSV2":
        facts["sampling"] = "segments"
    return facts


def files(folder: Path) -> list[Path]:
    return [folder / _CHECKPOINT]


def cannot_hold(architecture: Architecture) -> list[str]:
    """The parts of a model that the original's classes lack."""
    parts = huggingface.cannot_hold(architecture)
    if not architecture.encoder.encoder_norm:
        parts.append("an encoder without a last norm")
    if architecture.encoder.norm_eps != NORM_EPS:
        parts.append(f"a LayerNorm epsilon of {architecture.encoder.norm_eps:g}")
    return parts


def write(
    outputs: Outputs, folder: Path, architecture: Architecture, tensors: Mapping[str, Lazy], carried: Mapping[str, str]
) -> None:
    """Tensors and plain values only, so that `torch.load` takes the file with `weights_only` on."""
    state = {name: tensor.read() for name, tensor in tensors.items()}
    ours = {"format_version": FORMAT_VERSION, **architecture.stored()}
    with outputs.open(folder / _CHECKPOINT) as file:
        torch.save({"model": state, "dsvideo": ours, **carried}, file)
