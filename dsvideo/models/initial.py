"""The published initialisation, one parameter at a time, so that no rank ever holds the model in fp32."""

import math
import re
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dsvideo.models.layers.linear import Linear
from dsvideo.models.layers.positions import LearntPositions, sinusoids
from dsvideo.models.layers.tokens import Projection


def draw(model: nn.Module, name: str, shape: Sequence[int], seed: int, matrix_std: float | None) -> Tensor:
    """The first value of one of `model`'s parameters, in fp32. The model itself need hold no values.

    matrix_std: the deviation of the weights of our linear layers, or None for Xavier's uniform distribution.
    """
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    value = torch.empty(tuple(shape), dtype=torch.float32)
    layer_name, _, role = name.rpartition(".")
    layer = model.get_submodule(layer_name)
    if isinstance(layer, Projection):  # torch's default for a convolution, for weight and bias alike
        bound = 1 / math.sqrt(layer.in_channels * math.prod(layer.kernel_size))
        return value.uniform_(-bound, bound, generator=generator)
    if name == "mask_token":
        return nn.init.trunc_normal_(value, std=0.02, a=-0.02, b=0.02, generator=generator)
    if "bias" in role or getattr(layer, "starts_at_zero", False):
        return value.zero_()
    if isinstance(layer, LearntPositions):
        # Only a new decoder on an image model's encoder has these to make. It starts from the published table.
        places = math.prod(layer.architecture.grid[1:])
        stride = places if role == "time" else 1
        return sinusoids(stride * torch.arange(math.prod(shape[:-1])), shape[-1]).reshape(value.shape)
    if not isinstance(layer, Linear):
        return _by_convention(value, layer, role, generator)
    if matrix_std is None:
        return nn.init.xavier_uniform_(value, generator=generator)
    return value.normal_(std=matrix_std, generator=generator)


def _by_convention(value: Tensor, layer: nn.Module, role: str, generator: torch.Generator) -> Tensor:
    """For norms, and for the layers of a user's own head."""
    if isinstance(layer, nn.PReLU):
        return value.fill_(layer.init)
    if re.search("shift|beta|offset|^log_", role):
        return value.zero_()
    is_norm = isinstance(layer, nn.LayerNorm | nn.RMSNorm)
    is_factor = role == "weight" or re.search("scale|gain|gamma|temperature", role)
    if is_norm or not value.ndim or (value.ndim == 1 and is_factor):
        return value.fill_(1)
    if value.ndim == 1:
        return value.normal_(std=0.02, generator=generator)
    bound = 1 / math.sqrt(math.prod(value.shape[1:]))  # torch's default for linear layers and convolutions
    return value.uniform_(-bound, bound, generator=generator)
