"""Opening weights of any format, and making the model that they belong to."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dsvideo.data.provenance import Provenance
from dsvideo.errors import UserError, did_you_mean
from dsvideo.models import Model
from dsvideo.parts import SETTINGS, Architecture, PixelDecoder
from dsvideo.settings.units import shortened
from dsvideo.weights import formats
from dsvideo.weights.files import checksum
from dsvideo.weights.files.locate import licence_in, locate, refuse_by_config
from dsvideo.weights.files.stored import Lazy, Stored, bare
from dsvideo.weights.fit.adapt import adopt_position_tables, fold_normalisation
from dsvideo.weights.fit.inflate import inflate, is_image_model
from dsvideo.weights.fit.matching import Match, match_tensors
from dsvideo.weights.fit.shapes import infer_architecture, unknown_heads


@dataclass(frozen=True)
class Weights:
    source: str
    path: Path
    architecture: Architecture
    stored: Stored  # its tensors, by `bare` name, and what else the source says
    unadapted: Mapping[str, Lazy]  # the tensors as the format's reader gave them
    licence: str | None = None  # as their model card names it, or that of the weights that they were trained from

    @property
    def notes(self) -> list[str]:
        notes = [*self.stored.notes, *self.stored.cautions]
        if self.architecture.head.own_module:
            notes.append(_about_custom_head(self.architecture))
        return notes

    @cached_property
    def provenance(self) -> Provenance | None:
        text = self.stored.extras.get("provenance")
        return None if text is None else Provenance.from_stored(text, self.source)

    @property
    def progress(self) -> tuple[int | None, int | None]:
        """The updates that the run had made, and those that it was to make, if the file says."""
        step, updates = (str(self.stored.extras.get(key))[:18] for key in ("step", "updates"))
        return (int(step), int(updates)) if step.isdecimal() and updates.isdecimal() else (None, None)

    @cached_property
    def fingerprint(self) -> str:
        """Of every tensor's name, shape and first values. Runs store it, so it must stay the same across versions."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.unadapted.items()):
            try:
                values = tensor.read().flatten()[:4096]
            except RuntimeError:
                raise UserError(f"{self.source} has the wrong shape for {name}. Give a whole model.") from None
            digest.update(f"{name}{tensor.shape}".encode() + values.numpy().tobytes())
        return digest.hexdigest()[:16]


def open_weights(source: str, stated: Mapping[str, Any] | None = None, trains_embedding: bool = False) -> Weights:
    """`stated` holds settings of the model, which fill in what the file does not say.

    `trains_embedding` decides how an image model's embedding is spread over the frames of a token.
    """
    source = str(source)
    stated = {name: value for name, value in (stated or {}).items() if value is not None}
    path = locate(source)
    checksum.verify(path)
    stored = formats.read(path)
    unadapted = {bare(name): tensor for name, tensor in stored.tensors.items()}
    stored.tensors = _by_bare_name(stored.tensors)
    if "blocks.0.mlp.fc1.weight" not in stored.tensors:
        refuse_by_config(path.parent, source)  # A config says best what this is.
    if is_image_model(stored):
        inflate(source, stored, stated.get("tubelet_size", 2), trains_embedding)
    architecture = stored.architecture or infer_architecture(source, stored, stated)
    if "patch_embed.proj.weight" not in stored.tensors:
        raise UserError(f"{source} holds only a part of a model, as a fold does. Give the folder of the whole run.")
    fold_normalisation(stored)
    if adopt_position_tables(source, stored, architecture):
        architecture = architecture.but(positions="learnt")
    licence = licence_in(path.parent) or shortened(str(stored.extras.get("licence", "")), 40) or None
    if licence:
        stored.notes.insert(0, f"Licence: {licence}.")
    return Weights(source, path, architecture, stored, unadapted, licence)


def match(weights: Weights, target: Architecture, shapes: Mapping[str, Any]) -> Match:
    """Which of the parameters in `shapes` come from `weights`. Raises unless all of the encoder does."""
    return match_tensors(weights.source, weights.architecture, weights.stored, target, shapes)


def load_model(source: str, head: nn.Module | None = None, **stated: Any) -> Model:
    """The model, in fp32 on the CPU. `stated` are settings of it.

    `head` is the module that stood in for the linear head in training, if one did. It gets its stored values.
    Whatever may make the outputs differ from the source's own is a warning.
    """
    weights = open_weights(source, stated)
    model, matched = fit(weights, head, **stated)
    cautions = list(weights.stored.cautions)
    if weights.architecture.head.own_module and head is None:
        cautions.append(_about_custom_head(weights.architecture))
    for caution in cautions:
        warnings.warn(f"{source}: {caution}", stacklevel=3)
    return fill(model, matched)


def fit(
    weights: Weights, head: nn.Module | None = None, for_features: bool = False, **changes: Any
) -> tuple[Model, Match]:
    """The model that `weights` are of, still without values, with `changes` such as another frame count."""
    for name in changes.keys() - SETTINGS:
        raise UserError(f"A model has no {name[:40]}.{did_you_mean(name, SETTINGS)}")
    saved = weights.architecture
    if head is not None and not saved.head.own_module:
        raise UserError(f"{weights.source} was not trained with a head of your own. Leave head out.")
    target = saved.but(**{name: value for name, value in changes.items() if value is not None})
    if for_features or (saved.head.own_module and head is None):
        target = replace(target, head=target.head.for_features)
    if isinstance(target.head, PixelDecoder) and not target.head.heads:
        raise unknown_heads(weights.source, "decoder", target.head.width)
    with torch.device("meta"):  # Nothing is allocated until the tensors are known to fit.
        model = target.build()
    if head is not None:
        model.head = head
    shapes = {name: value.shape for name, value in model.named_parameters()}
    matched = match(weights, target, shapes)
    if any(bare(name).startswith(target.head.tensors) for name in shapes.keys() - matched.tensors.keys()):
        if head is not None:
            raise UserError(f"The parameters of this head are not those in {weights.source}. Give the one that it had.")
        wrong = [name for name, value in saved.settings.items() if value != target.settings[name]]
        raise UserError(f"{weights.source} was not trained with this {' and '.join(wrong)}. Leave it out.")
    for layer in model.modules():
        if any(parameter.is_meta for parameter in layer.parameters(recurse=False)):
            layer.to_empty(device="cpu", recurse=False)
    return model, matched


@torch.no_grad()
def fill(model: Model, matched: Match) -> Model:
    for name, parameter in model.named_parameters():
        value = matched.get(name)
        parameter.copy_(model.initial_value(name, parameter.shape, seed=0) if value is None else value)
    return model.eval()


def _by_bare_name(tensors: Mapping[str, Lazy]) -> dict[str, Lazy]:
    by_name = {bare(name): tensor for name, tensor in tensors.items() if name != "pos_embed"}
    if "pos_embed" in tensors:  # In the original autoencoder, the table outside the encoder is the decoder's.
        is_the_decoders = "encoder.patch_embed.proj.weight" in tensors and "mask_token" in tensors
        by_name["decoder_pos_embed" if is_the_decoders else "pos_embed"] = tensors["pos_embed"]
    return by_name


def _about_custom_head(trained: Architecture) -> str:
    return (
        f"Its head is a module of your own ({trained.head.own_module}), which dsvideo cannot build, so it gives only "
        "features. For its answers, give that module as head= to dsvideo.load_model, evaluate or predict."
    )
