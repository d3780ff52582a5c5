"""Deciding which of a model's parameters come from stored weights, strictly, and saying what became of the rest."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.settings.architecture import Architecture
from dsvideo.weights.files.stored import Lazy, Stored, bare
from dsvideo.weights.fit.adapt import head_for, resized_positions
from dsvideo.weights.fit.shapes import unknown_heads

Shapes = Mapping[str, Sequence[int]]

DECODER_FIELDS = ("decoder_embed_dim", "decoder_depth", "decoder_num_heads")
_ENCODER_FIELDS = ("encoder_embed_dim", "encoder_depth", "encoder_num_heads", "patch_size", "tubelet_size")
_TRUNK = ("patch_embed.", "positions.", "blocks.")
_DECODER = ("mask_token", "encoder_to_decoder.", "decoder_positions.", "decoder.")
_WHERE_BOTH_HAVE_THEM = ("norm.", "fc_norm.", "pool.")


@dataclass(frozen=True)
class Match:
    tensors: Mapping[str, Lazy]  # by the target's names
    summary: str

    def get(self, name: str) -> Tensor | None:
        """In fp32, or None for a parameter that must be newly made."""
        return self.tensors[name].read() if name in self.tensors else None


def match_tensors(source: str, trained: Architecture, stored: Stored, target: Architecture, shapes: Shapes) -> Match:
    """`stored` holds the tensors of the model `trained`, and `shapes` are the parameters of the model `target`."""
    notes = [*stored.notes, *stored.cautions]
    _check_encoder(source, trained, target, notes)
    offered = dict(stored.tensors)
    required: tuple[str, ...] = _TRUNK  # These parts must be the same on both sides, tensor for tensor.

    if target.decoder_embed_dim and trained.decoder_embed_dim:
        if _is_same_decoder(source, trained, target):
            required += (*_DECODER, "norm.")
        else:
            notes.append(f"Its decoder is {_decoder_size(trained)} and this one {_decoder_size(target)}.")
    if target.classes and trained.classes:
        head, reason = _usable_head(trained, stored, target, shapes)
        if reason:
            notes.append(reason)
        else:
            offered.update(head)
            required += ("head.", "norm." if trained.norm_before_pooling else "fc_norm.")
    if target.grid != trained.grid:
        notes.append(f"Positions are made for {target.num_frames} frames of {target.input_size} pixels.")

    tensors = {}
    for name, shape in shapes.items():
        if bare(name).startswith(required + _WHERE_BOTH_HAVE_THEM) and bare(name) in offered:
            tensor = offered.pop(bare(name))
            is_on_another_grid = "positions." in name and len(tensor.shape) == 4 and tensor.shape != tuple(shape)
            tensors[name] = resized_positions(tensor, shape, stored.antialias) if is_on_another_grid else tensor
    # A model without a head or a decoder has parameters for them that are empty or never used.
    unused = (() if target.decoder_embed_dim else _DECODER) + (() if target.classes else ("head.",))
    made = [name for name in shapes if name not in tensors and not name.startswith(unused)]

    _refuse(source, "lacks", [name for name in made if bare(name).startswith(required)])
    _refuse(source, "has the wrong shape for", [name for name in tensors if tensors[name].shape != tuple(shapes[name])])
    _refuse(source, "has parts that VideoMAE lacks:", [name for name in offered if name.startswith(required)])
    _check_values(source, tensors)
    values = sum(math.prod(tensor.shape) for tensor in tensors.values())
    summary = (
        f"Loaded {len(tensors)} of {len(tensors) + len(made)} tensors ({values:,} values) from {source}. "
        f"Dropped: {_modules([*offered, *stored.dropped])}. Newly made: {_modules(made)}."
    )
    return Match(tensors, " ".join([summary, *notes]))


def _check_encoder(source: str, trained: Architecture, target: Architecture, notes: list[str]) -> None:
    wrong = [name for name in _ENCODER_FIELDS if getattr(trained, name) != getattr(target, name)]
    if trained.mlp_width(trained.encoder_embed_dim) != target.mlp_width(trained.encoder_embed_dim):
        wrong.append("mlp_ratio")
    if wrong:
        theirs = ", ".join(f"{name} {getattr(trained, name):g}" for name in wrong)
        ours = ", ".join(f"{name} {getattr(target, name):g}" for name in wrong)
        flags = " ".join(f"--{name} {getattr(trained, name)}" for name in wrong)
        problem = f"{source} has {theirs}, but the model has {ours}."
        raise UserError(" ".join([problem, f"Choose a model of its size, or give {flags}.", *notes]))
    if trained.positions != target.positions:
        raise UserError(f"{source} has {trained.positions} positions, but the model has {target.positions} ones.")


def _is_same_decoder(source: str, trained: Architecture, target: Architecture) -> bool:
    if (trained.decoder_embed_dim, trained.decoder_depth) != (target.decoder_embed_dim, target.decoder_depth):
        return False
    if not trained.decoder_num_heads:
        raise unknown_heads(source, "decoder", trained.decoder_embed_dim)
    return trained.decoder_num_heads == target.decoder_num_heads


def _usable_head(
    trained: Architecture, stored: Stored, target: Architecture, shapes: Shapes
) -> tuple[dict[str, Lazy], str]:
    """The stored head's tensors as the target needs them, or else the reason why it gets a new head."""
    head = {name: tensor for name, tensor in stored.tensors.items() if name.startswith("head.")}
    rows = _head_rows(trained.classes, target.classes, has_names="classes" in stored.facts)
    if not rows:
        return {}, f"Its {len(trained.classes)} classes are not these {len(target.classes)}."
    if trained.problem_type != target.problem_type:
        return {}, f"Its head was trained for {trained.problem_type}."
    # Attentive pooling starts out as the mean, so a head that was trained on the mean suits it.
    if trained.pooling != target.pooling and (trained.pooling, target.pooling) != ("mean", "attentive"):
        return {}, f"Its head was trained with {trained.pooling} pooling."

    if trained.custom_head or target.custom_head:
        target_shapes = {name: tuple(shape) for name, shape in shapes.items() if name.startswith("head.")}
        has_same_shapes = target_shapes == {name: tensor.shape for name, tensor in head.items()}
        fields = ("custom_head", "classes", "target_mean", "target_std")
        if has_same_shapes and all(getattr(trained, name) == getattr(target, name) for name in fields):
            return head, ""
        return {}, f"Its head ({trained.custom_head or 'linear'}) is not this one."
    if "head.bias" in head:
        head["head.weight"], head["head.bias"] = head_for(target, trained, head["head.weight"], head["head.bias"], rows)
    return head, ""


def _head_rows(trained: tuple[str, ...], target: tuple[str, ...], has_names: bool) -> list[int]:
    """The stored head's row for each of the target's classes, or none if the classes differ."""
    if trained == target or (len(trained) == len(target) and not has_names):
        return list(range(len(trained)))  # Without names, only the count can be compared, as in the original.
    row_of = {name: row for row, name in enumerate(trained)}
    return [row_of[name] for name in target] if sorted(trained) == sorted(target) else []


def _check_values(source: str, tensors: Mapping[str, Lazy]) -> None:
    for name, tensor in tensors.items():
        try:
            values = tensor.read()
        except (RuntimeError, IndexError):  # It is made from stored tensors that do not fit together.
            values = None
        if values is None or values.shape != tensor.shape:
            raise UserError(f"{source} has the wrong shape for {name}. Give a whole model.")
        if not values.isfinite().all():
            raise UserError(f"{source} has NaN or infinity in {name}. Give an earlier checkpoint.")


def _refuse(source: str, fault: str, names: list[str]) -> None:
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        raise UserError(f"{source} {fault} {', '.join(names[:3])}{more}. Give a whole VideoMAE or plain ViT.")


def _decoder_size(architecture: Architecture) -> str:
    heads = architecture.decoder_num_heads or "unknown"
    return f"{architecture.decoder_embed_dim} x {architecture.decoder_depth} with {heads} heads"


def _modules(names: Iterable[str]) -> str:
    return ", ".join(sorted({bare(name).partition(".")[0] for name in names})) or "nothing"
