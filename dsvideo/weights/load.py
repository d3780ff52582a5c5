"""Opening weights of any format, and making the model that they belong to."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dsvideo.data.provenance import Provenance
from dsvideo.errors import UserError
from dsvideo.models import Classifier, MaskedAutoencoder, Model
from dsvideo.settings.architecture import Architecture
from dsvideo.weights import formats
from dsvideo.weights.files import checksum
from dsvideo.weights.files.json_file import checked_architecture
from dsvideo.weights.files.locate import licence_in, locate, refuse_by_config
from dsvideo.weights.files.stored import Lazy, Stored, bare
from dsvideo.weights.fit.adapt import adopt_position_tables, fold_normalisation
from dsvideo.weights.fit.inflate import inflate, is_image_model
from dsvideo.weights.fit.matching import DECODER_FIELDS, Match, match_tensors
from dsvideo.weights.fit.shapes import infer_architecture, unknown_heads

_NO_HEAD: dict[str, Any] = {"classes": (), "target_mean": (), "target_std": ()}


@dataclass(frozen=True)
class Weights:
    source: str
    path: Path
    trained: Architecture  # the model that was saved
    stored: Stored  # its tensors, by `bare` name, and what else the source says
    unadapted: Mapping[str, Lazy]  # the tensors as the format's reader gave them

    @property
    def architecture(self) -> Architecture:
        """The model that dsvideo can build from them. It has no classes if the head was a user's own module."""
        return replace(self.trained, **_NO_HEAD) if self.trained.custom_head else self.trained

    @property
    def tensors(self) -> Mapping[str, Lazy]:
        return self.stored.tensors

    @property
    def notes(self) -> list[str]:
        notes = [*self.stored.notes, *self.stored.cautions]
        if self.trained.custom_head:
            notes.append(_about_custom_head(self.trained))
        return notes

    @property
    def is_ours(self) -> bool:
        return "dsvideo" in self.stored.extras or "architecture" in self.stored.extras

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
    """`stated` holds fields of `Architecture`, which fill in what the file does not say.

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
        inflate(source, stored, stated.get("tubelet_size", Architecture.tubelet_size), trains_embedding)
    architecture = infer_architecture(source, stored, stated)
    fold_normalisation(stored)
    if adopt_position_tables(source, stored, architecture):
        architecture = replace(architecture, positions="learnt")
    licence = licence_in(path.parent)
    if licence:
        stored.notes.insert(0, f"Licence: {licence}.")
    return Weights(source, path, architecture, stored, unadapted)


def match(weights: Weights, target: Architecture, shapes: Mapping[str, Any]) -> Match:
    """Which of the parameters in `shapes` come from `weights`. Raises unless all of the encoder does."""
    return match_tensors(weights.source, weights.trained, weights.stored, target, shapes)


def load_model(source: str, head: nn.Module | None = None, **stated: Any) -> Model:
    """A classifier or an autoencoder, in fp32 on the CPU. `stated` are fields of `Architecture`.

    `head` is the module that stood in for the linear head in training, if one did. It gets its stored values.
    Whatever may make the outputs differ from the source's own is a warning.
    """
    weights = open_weights(source, stated)
    model, matched = fit(weights, head, **stated)
    cautions = list(weights.stored.cautions)
    if weights.trained.custom_head and head is None:
        cautions.append(_about_custom_head(weights.trained))
    for caution in cautions:
        warnings.warn(f"{source}: {caution}", stacklevel=3)
    return fill(model, matched)


def fit(weights: Weights, head: nn.Module | None = None, **changes: Any) -> tuple[Model, Match]:
    """The model that `weights` are of, still without values, with `changes` such as another frame count."""
    if head is not None and not weights.trained.custom_head:
        raise UserError(f"{weights.source} was not trained with a head of your own. Leave head out.")
    start = weights.architecture if head is None else weights.trained
    changes = {name: value for name, value in changes.items() if value is not None}
    target = checked_architecture(asdict(start) | changes, weights.source)
    if target.decoder_embed_dim and not target.decoder_num_heads:
        raise unknown_heads(weights.source, "decoder", target.decoder_embed_dim)

    with torch.device("meta"):  # Nothing is allocated until the tensors are known to fit.
        model = _model_for(target, weights)
    if head is not None:
        model.head = head
    matched = match(weights, target, {name: value.shape for name, value in model.named_parameters()})
    if head is not None and any(f"head.{name}" not in matched.tensors for name, _ in head.named_parameters()):
        raise UserError(f"The parameters of this head are not those in {weights.source}. Give the one that it had.")
    lost_decoder = target.decoder_embed_dim and "mask_token" not in matched.tensors
    lost_head = target.classes and head is None and "head.weight" not in matched.tensors
    if lost_decoder or lost_head:
        fields = (*DECODER_FIELDS, "classes", "pooling", "problem_type", "custom_head")
        wrong = [name for name in fields if getattr(start, name) != getattr(target, name)]
        raise UserError(f"{weights.source} was not trained with this {' and '.join(wrong)}. Leave it out.")
    for layer in model.modules():
        if any(parameter.is_meta for parameter in layer.parameters(recurse=False)):
            layer.to_empty(device="cpu", recurse=False)
    return model, matched


@torch.no_grad()
def fill(model: Model, matched: Match) -> Model:
    for name, parameter in model.named_parameters():
        value = matched.get(name)
        if value is not None:
            parameter.copy_(value)
        elif parameter.numel():
            parameter.copy_(model.initial_value(name, parameter.shape, seed=0))
    return model.eval()


def _model_for(target: Architecture, weights: Weights) -> Model:
    """Without a head or a decoder, it is whichever kind of model ends in the norm that the weights have."""
    if target.classes:
        return Classifier(target)
    ends_as_classifier = target.norm_before_pooling or "fc_norm.weight" in weights.tensors
    if ends_as_classifier and not target.decoder_embed_dim:
        return Classifier(target)
    return MaskedAutoencoder(target)


def _by_bare_name(tensors: Mapping[str, Lazy]) -> dict[str, Lazy]:
    by_name = {bare(name): tensor for name, tensor in tensors.items() if name != "pos_embed"}
    if "pos_embed" in tensors:  # In the original autoencoder, the table outside the encoder is the decoder's.
        is_the_decoders = "encoder.patch_embed.proj.weight" in tensors and "mask_token" in tensors
        by_name["decoder_pos_embed" if is_the_decoders else "pos_embed"] = tensors["pos_embed"]
    return by_name


def _about_custom_head(trained: Architecture) -> str:
    return (
        f"Its head is a module of your own ({trained.custom_head}), which dsvideo cannot build, so it gives only "
        "features. For its answers, give that module as head= to dsvideo.load_model, evaluate or predict."
    )
