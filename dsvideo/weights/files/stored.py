"""The tensors of a file, read one at a time, whatever model they belong to."""

import re
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import is_zipfile

import torch
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.weights.files.checksum import frozen_part
from dsvideo.weights.files.json_file import read_json
from dsvideo.weights.files.native import read_metadata, read_tensor, utf8_name

# Trainers pickle objects of these packages beside the weights. None is imported: `_Leftover` stands in.
_LEFTOVERS = re.compile(r"(argparse|datetime|deepspeed|numpy|pathlib)\.|types\.SimpleNamespace$")
# Trainers put the weights under one of these keys, and their wrappers put these words in front of each name.
_WRAPPERS = ("model", "module", "state_dict", "model_state_dict", "model_state")
_PREFIXES = re.compile(r"^((module|model|_orig_mod|backbone)\.)+")


class Lazy(NamedTuple):
    """A tensor that is read, in fp32, only when it is needed."""

    shape: tuple[int, ...]
    read: Callable[[], Tensor]


class Normalisation(NamedTuple):
    """A model's input is (pixel / 255 - mean) / std, with one value of each for red, green and blue."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass
class Stored:
    """The tensors of a source, and what else it says. A format's reader gives them the original's names."""

    tensors: dict[str, Lazy]
    extras: Mapping[str, Any] = field(default_factory=dict)  # whatever the file holds beside the weights
    architecture: Architecture | None = None  # Only dsvideo's own files state all of it.
    facts: dict[str, Any] = field(default_factory=dict)  # settings of the model that other files state
    doubts: dict[str, Any] = field(default_factory=dict)  # likewise, but the user may know better
    normalisation: Normalisation | None = None  # None stands for ImageNet's
    antialias: bool = False  # how the source's own library resizes learnt positions
    raw_pixel_decoder: bool = False  # its decoder predicts pixels, not normalised patches
    dropped: list[str] = field(default_factory=list)  # names of tensors that no video model has a place for
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # reasons why our outputs may differ from the source's


def derived(shape: Sequence[int], function: Callable[..., Tensor], *sources: Lazy) -> Lazy:
    """The tensor that `function` makes of `sources`."""
    return Lazy(tuple(shape), lambda: function(*(source.read() for source in sources)))


def zeros(*shape: int) -> Lazy:
    return Lazy(shape, partial(torch.zeros, shape))


def bare(name: str) -> str:
    """The same for a parameter of the encoder, whether it is in an autoencoder or in a classifier."""
    return name.removeprefix("encoder.")


def open_file(path: Path) -> Stored:
    """A safetensors file, a file of `torch.save`, or an index of shards of either kind."""
    if path.suffix == ".json":
        tensors = {}
        for shard in shards_of(path):
            tensors.update(open_file(path.with_name(shard)).tensors)
        return Stored(tensors)
    if is_safetensors(path):
        metadata = read_metadata(path)
        frozen = open_safetensors(frozen_part(path, metadata["frozen"])) if "frozen" in metadata else {}
        return Stored(_unprefixed(frozen | open_safetensors(path)), extras=metadata)
    content = read_pickled(path)
    return Stored(_unprefixed(_tensors_in(_unwrapped(content))), extras=content)


def shards_of(index: Path) -> list[str]:
    shards = sorted({Path(name).name for name in read_json(index, _Index).weight_map.values()})
    if any(shard.endswith(".json") or not shard for shard in shards):
        raise UserError(f"{index} lists itself or another index as a shard. Copy the folder again.")
    return shards


class _Index(BaseModel):
    weight_map: dict[str, str] = {}


def _unwrapped(content: Mapping[str, Any]) -> Mapping[str, Any]:
    for _ in _WRAPPERS:  # A bounded number of times, since a pickled dictionary can contain itself.
        content = next((content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping)), content)
    return content


def _unprefixed(tensors: Mapping[str, Lazy]) -> dict[str, Lazy]:
    return {_PREFIXES.sub("", name): tensor for name, tensor in tensors.items()}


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
    read_metadata(path)  # This raises a clear error if the file is cut short.
    with utf8_name(path) as file_name, safe_open(file_name, "pt") as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    return {name: Lazy(shape, partial(read_tensor, path, name)) for name, shape in shapes.items()}


def _tensors_in(state: Mapping[Any, Any]) -> dict[str, Lazy]:
    return {
        str(name): Lazy(tuple(value.shape), value.detach().float)
        for name, value in state.items()
        if isinstance(value, Tensor)
    }


def read_pickled(path: Path) -> Mapping[str, Any]:
    """What `torch.save` wrote, mapped into memory. Runs no code that the file names."""
    try:
        zipped = is_zipfile(path)  # Files of torch before 1.6 are not, and can be neither listed nor mapped.
        with utf8_name(path) as file_name:
            named = set(torch.serialization.get_unsafe_globals_in_checkpoint(file_name) if zipped else ())
        foreign = sorted(name for name in named if not _LEFTOVERS.match(name))
        if foreign:
            raise UserError(
                f"{path} holds Python objects ({', '.join(foreign[:3])}) whose loading could run code. "
                "Where it was made, save the weights alone: torch.save(model.state_dict(), path)."
            )
        stand_ins = [(type("Leftover", (_Leftover,), {}), name) for name in named - {"argparse.Namespace"}]
        with utf8_name(path) as file_name, torch.serialization.safe_globals([Namespace, *stand_ins]):
            content = torch.load(file_name, map_location="cpu", weights_only=True, mmap=zipped)
    except UserError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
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
