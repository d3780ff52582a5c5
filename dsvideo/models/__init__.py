"""The networks: plain `nn.Module`s with the original parameter names."""

from collections.abc import Sequence

import torch

from dsvideo.models.heads.autoencoder import MaskedAutoencoder
from dsvideo.models.heads.classifier import Classifier
from dsvideo.settings.architecture import Architecture

Model = MaskedAutoencoder | Classifier


def build_model(architecture: Architecture) -> Model:
    """A model without values. Fill it from its `initial_value` or from stored weights."""
    return Classifier(architecture) if architecture.classes else MaskedAutoencoder(architecture)


def parameter_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    with torch.device("meta"):
        return {name: tuple(value.shape) for name, value in build_model(architecture).named_parameters()}


def decays(name: str, shape: Sequence[int]) -> bool:
    """Whether weight decay applies. It does to matrices, but not to positions, the mask token or the query."""
    return len(shape) > 1 and name not in ("mask_token", "pool.query") and "positions." not in name
