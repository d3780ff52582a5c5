"""How `transformers` names the tensors of a VideoMAE or an image ViT."""

import re
from collections.abc import Iterator, Mapping

import torch

from dsvideo.weights.files.stored import Lazy, Stored, bare, derived, zeros

EMBEDDING = "patch_embeddings.projection.weight"
# Each pair is our name, then theirs. One of the first group applies at the start of a name, then one of the second.
_MODULES = (
    ("patch_embed.proj.", "videomae.embeddings.patch_embeddings.projection."),
    ("blocks.", "videomae.encoder.layer."),
    ("norm.", "videomae.layernorm."),
    ("decoder.blocks.", "decoder.decoder_layers."),
    ("head.", "classifier."),
)
_PARTS = (
    (".norm1.", ".layernorm_before."),
    (".norm2.", ".layernorm_after."),
    (".attn.q_bias", ".attention.attention.q_bias"),
    (".attn.v_bias", ".attention.attention.v_bias"),
    (".attn.q_bias", ".attention.attention.query.bias"),
    (".attn.v_bias", ".attention.attention.value.bias"),
    (".attn.proj.", ".attention.output.dense."),
    (".mlp.fc1.", ".intermediate.dense."),
    (".mlp.fc2.", ".output.dense."),
)
# Version 5 has these names in a ViT's state dict and in the decoder that it saves. Each is paired with the older one.
_NEWER_NAMES = (
    (r"^(\w+\.)?layers\.", "encoder.layer."),
    (r"^decoder\.decoder_encoder\.layer\.", "decoder.decoder_layers."),
    (r"\.attention\.q_proj\.", ".attention.attention.query."),
    (r"\.attention\.k_proj\.", ".attention.attention.key."),
    (r"\.attention\.v_proj\.", ".attention.attention.value."),
    (r"\.attention\.o_proj\.", ".attention.output.dense."),
)
_TRUNK = re.compile(r"^(\w+\.)?(?=embeddings\.|encoder\.layer\.|layernorm\.)")  # "vit.", "dinov2.", or nothing
_QKV = ".attn.qkv.weight"
_THIRDS = [f".attention.attention.{part}.weight" for part in ("query", "key", "value")]


def embedding_of(stored: Stored) -> Lazy | None:
    return next((tensor for name, tensor in stored.tensors.items() if name.endswith(EMBEDDING)), None)


def with_our_names(theirs: Mapping[str, Lazy]) -> dict[str, Lazy]:
    renamed = {_our_name(name): tensor for name, tensor in theirs.items()}
    # A key bias adds the same to all of a query's scores, so the softmax takes it out again.
    tensors = {name: tensor for name, tensor in renamed.items() if not name.endswith(".key.bias")}
    blocks = [name.removesuffix(_THIRDS[0]) for name in tensors if name.endswith(_THIRDS[0])]
    for block in blocks:
        if not all(block + end in tensors and len(tensors[block + end].shape) == 2 for end in _THIRDS):
            continue  # Matching names what is missing.
        thirds = [tensors.pop(block + end) for end in _THIRDS]
        width = thirds[0].shape[1]
        tensors[block + _QKV] = derived((3 * width, width), lambda *parts: torch.cat(parts), *thirds)
        for bias in ("q_bias", "v_bias"):  # They are absent with `qv_bias` off.
            tensors.setdefault(f"{block}.attn.{bias}", zeros(width))
    return tensors


def with_their_names(ours: Mapping[str, Lazy]) -> dict[str, Lazy]:
    """As `VideoMAEForPreTraining` or `VideoMAEForVideoClassification` has them."""
    return dict(pair for name, tensor in ours.items() for pair in _their_tensors(bare(name), tensor))


def _our_name(name: str) -> str:
    for newer, older in _NEWER_NAMES:
        name = re.sub(newer, older, name)
    name = _TRUNK.sub("videomae.", name)
    name = next((ours + name.removeprefix(theirs) for ours, theirs in _MODULES if name.startswith(theirs)), name)
    return next((name.replace(theirs, ours) for ours, theirs in _PARTS if theirs in name), name)


def _their_tensors(name: str, tensor: Lazy) -> Iterator[tuple[str, Lazy]]:
    name = next((theirs + name.removeprefix(ours) for ours, theirs in _MODULES if name.startswith(ours)), name)
    if not name.endswith(_QKV):
        yield next((name.replace(ours, theirs) for ours, theirs in _PARTS if ours in name), name), tensor
        return
    for number, ending in enumerate(_THIRDS):
        yield name.replace(_QKV, ending), third(tensor, number)


def third(qkv: Lazy, number: int) -> Lazy:
    width = qkv.shape[1]
    return derived((width, width), lambda whole: whole.chunk(3)[number], qkv)
