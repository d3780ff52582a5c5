"""Deciding which of a model's parameters come from stored weights, strictly, and saying what became of the rest."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.parts import Architecture, Encoder, LabelHead, PixelDecoder
from dsvideo.settings.units import shortened
from dsvideo.weights.files.stored import Lazy, Stored, bare
from dsvideo.weights.fit.adapt import head_for, resized_positions
from dsvideo.weights.fit.shapes import unknown_heads

Shapes = Mapping[str, Sequence[int]]

_ENCODER_FIELDS = ("encoder_embed_dim", "encoder_depth", "encoder_num_heads", "patch_size", "tubelet_size")
_TRUNK = ("patch_embed.", "positions.", "blocks.")
_WHERE_BOTH_HAVE_THEM = ("norm.", "fc_norm.", "pool.", "standardise.")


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
    _check_encoder(source, trained.encoder, target.encoder, notes)
    above = tuple(f"blocks.{number}." for number in range(target.encoder.depth, trained.encoder.depth))
    offered = {name: tensor for name, tensor in stored.tensors.items() if not name.startswith(above)}
    if above:
        notes.append(f"Only the first {target.encoder.depth} of its {trained.encoder.depth} blocks are used.")
    required: tuple[str, ...] = _TRUNK  # These parts must be the same on both sides, tensor for tensor.

    if type(target.head) is type(trained.head) and not above:
        head, reason = _usable_head(source, trained, stored, target, shapes)
        notes += filter(None, [reason])
        offered |= head
        required += () if reason else target.head.tensors
    if target.grid != trained.grid and not target.encoder.rotates:
        notes.append(f"Positions are made for {target.clip.num_frames} frames of {target.clip.input_size} pixels.")

    tensors = {}
    for name, shape in shapes.items():
        if bare(name).startswith(required + _WHERE_BOTH_HAVE_THEM) and bare(name) in offered:
            tensor = offered.pop(bare(name))
            is_on_another_grid = "positions." in name and len(tensor.shape) == 4 and tensor.shape != tuple(shape)
            tensors[name] = resized_positions(tensor, shape, stored.antialias) if is_on_another_grid else tensor
    made = [name for name in shapes if name not in tensors]

    needed = (*required, "norm.", "fc_norm.") if required != _TRUNK else required  # A head needs the norm before it.
    _refuse(source, "lacks", [name for name in made if bare(name).startswith(needed)])
    _refuse(source, "has the wrong shape for", [name for name in tensors if tensors[name].shape != tuple(shapes[name])])
    _refuse(source, "has parts that VideoMAE lacks:", [name for name in offered if name.startswith(required)])
    _check_values(source, tensors)
    values = sum(math.prod(tensor.shape) for tensor in tensors.values())
    summary = (
        f"Loaded {len(tensors)} of {len(tensors) + len(made)} tensors ({values:,} values) from {source}. "
        f"Dropped: {_modules([*offered, *stored.dropped])}. Newly made: {_modules(made)}."
    )
    return Match(tensors, " ".join([summary, *notes]))


def _check_encoder(source: str, trained: Encoder, target: Encoder, notes: list[str]) -> None:
    theirs, ours = trained.settings, target.settings
    wrong = [name for name in _ENCODER_FIELDS if theirs[name] != ours[name]]
    if trained.rotates and target.depth < trained.depth:
        wrong.remove("encoder_depth")
    if trained.mlp_width(trained.width) != target.mlp_width(trained.width):
        wrong.append("mlp_ratio")
    if wrong:
        has, wanted = (", ".join(f"{name} {values[name]:g}" for name in wrong) for values in (theirs, ours))
        flags = " ".join(f"--{name} {theirs[name]}" for name in wrong)
        problem = f"{source} has {has}, but the model has {wanted}."
        raise UserError(" ".join([problem, f"Choose a model of its size, or give {flags}.", *notes]))
    if trained.positions != target.positions:
        raise UserError(f"{source} has {trained.positions} positions, but the model has {target.positions} ones.")


def _usable_head(
    source: str, trained: Architecture, stored: Stored, target: Architecture, shapes: Shapes
) -> tuple[dict[str, Lazy], str]:
    """The stored head's tensors that the target needs in another form, or else the reason why it gets a new head."""
    old, new = trained.head, target.head
    if isinstance(old, LabelHead) and isinstance(new, LabelHead):
        return _usable_labels(old, stored, new, shapes)
    if isinstance(old, PixelDecoder) and not old.heads and str(old) == str(new):
        raise unknown_heads(source, "decoder", old.width)
    changed = [f"{name} {value}" for name, value in old.settings.items() if value != new.settings[name]]
    return {}, f"Its {old} is not this one, as it has {shortened(', '.join(changed), 200)}." if changed else ""


def _usable_labels(
    trained: LabelHead, stored: Stored, target: LabelHead, shapes: Shapes
) -> tuple[dict[str, Lazy], str]:
    head = {name: tensor for name, tensor in stored.tensors.items() if name.startswith("head.")}
    if not trained.classes or not target.classes:
        return {}, "No head is loaded."
    rows = _head_rows(trained.classes, target.classes, has_names=bool(stored.architecture or "classes" in stored.facts))
    if not rows:
        return {}, f"Its {len(trained.classes)} classes are not these {len(target.classes)}."
    if trained.problem_type != target.problem_type:
        return {}, f"Its head was trained for {trained.problem_type}."
    if trained.standardise != target.standardise:
        return {}, f"Its head was trained with standardise {trained.standardise}."
    # Attentive pooling starts out as the mean, so a head that was trained on the mean suits it.
    if trained.pooling != target.pooling and (trained.pooling, target.pooling) != ("mean", "attentive"):
        return {}, f"Its head was trained with {trained.pooling} pooling."
    if trained.custom_head or target.custom_head:
        target_shapes = {name: tuple(shape) for name, shape in shapes.items() if name.startswith("head.")}
        has_same_shapes = target_shapes == {name: tensor.shape for name, tensor in head.items()}
        is_same = has_same_shapes and trained.but(pooling=target.pooling) == target
        return {}, "" if is_same else f"Its head ({trained.custom_head or 'linear'}) is not this one."
    if head.keys() >= {"head.weight", "head.bias"}:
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


def _modules(names: Iterable[str]) -> str:
    return ", ".join(sorted({bare(name).partition(".")[0] for name in names})) or "nothing"
