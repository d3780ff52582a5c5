"""The VideoMAE classifiers of mmaction2, which differ from the original's in a few names."""

from pathlib import Path

from dsvideo.weights.files.stored import Stored

_RENAMED = (  # a part of their name, then ours
    ("patch_embed.projection.", "patch_embed.proj."),
    (".mlp.layers.0.0.", ".mlp.fc1."),
    (".mlp.layers.1.", ".mlp.fc2."),
    ("cls_head.fc_cls.", "head."),
)


def recognises(stored: Stored) -> bool:
    return "patch_embed.projection.weight" in stored.tensors


def read(path: Path, stored: Stored) -> None:
    stored.tensors = {_our_name(name): tensor for name, tensor in stored.tensors.items()}


def _our_name(name: str) -> str:
    return next((name.replace(theirs, ours) for theirs, ours in _RENAMED if theirs in name), name)
