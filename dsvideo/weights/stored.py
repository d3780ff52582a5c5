"""The tensors of a file, read one at a time, whatever model they belong to."""

import re
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import is_zipfile

import torch
from safetensors import safe_open
from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.weights.native import read_metadata, read_tensor

# Trainers pickle objects of these packages beside the weights. None is imported: `_Leftover` stands in.
_LEFTOVERS = re.compile(r"(argparse|datetime|deepspeed|numpy|pathlib)\.|types\.SimpleNamespace$")


class Lazy(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], Tensor]


@dataclass
class Stored:
    """What an adapter makes of a source: tensors under the original names, and what else it says."""

    tensors: dict[str, Lazy]
    facts: dict[str, Any] = field(default_factory=dict)  # fields of `Architecture`
    doubts: dict[str, Any] = field(default_factory=dict)  # likewise, but the user may know better
    notes: list[str] = field(default_factory=list)


def is_safetensors(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(24)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")
    return start[8:9] == b"{" or path.suffix == ".safetensors"


def open_safetensors(path: Path) -> dict[str, Lazy]:
    read_metadata(path)  # says so if the file is cut short
    with safe_open(path, "pt") as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    return {name: Lazy(shape, partial(read_tensor, path, name)) for name, shape in shapes.items()}


def tensors_in(state: Mapping[Any, Any]) -> dict[str, Lazy]:
    return {
        str(name): Lazy(tuple(value.shape), value.detach().float)
        for name, value in state.items()
        if isinstance(value, Tensor)
    }


def read_pickled(path: Path) -> Mapping[str, Any]:
    """What `torch.save` wrote, mapped into memory. Runs no code that the file names."""
    try:
        zipped = is_zipfile(path)  # files of torch before 1.6 are not, and can be neither listed nor mapped
        named = set(torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else ())
        if foreign := sorted(name for name in named if not _LEFTOVERS.match(name)):
            raise UserError(
                f"{path} holds Python objects ({', '.join(foreign[:3])}) whose loading could run code. "
                "Where it was made, save the weights alone: torch.save(model.state_dict(), path)."
            )
        stand_ins = [(type("Leftover", (_Leftover,), {}), name) for name in named - {"argparse.Namespace"}]
        with torch.serialization.safe_globals([Namespace, *stand_ins]):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    except UserError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"{path} is not a whole file of weights alone ({type(error).__name__}). "
            "Give a .pth or .safetensors file, or copy this one again."
        ) from None
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}, not named weights. Give a state dict.")
    return content


class _Leftover:
    """Takes any arguments and any state, and does nothing with them."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass
