"""The encoder of V-JEPA 2 as `transformers` stores it, read and written without importing that."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch

from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.parts.vjepa2 import RotaryEncoder
from dsvideo.system.outputs import Outputs
from dsvideo.weights.files.stored import Lazy, Stored, bare, derived, zeros
from dsvideo.weights.formats import huggingface
from dsvideo.weights.formats.config import CONFIG, read_config, read_processor
from dsvideo.weights.formats.huggingface_names import third

_NAMES = (  # a part of our name, then theirs
    ("patch_embed.", "embeddings.patch_embeddings."),
    ("blocks.", "layer."),
    (".attn.q_bias", ".attention.query.bias"),
    (".attn.k_bias", ".attention.key.bias"),
    (".attn.v_bias", ".attention.value.bias"),
    (".attn.", ".attention."),
    ("norm.", "layernorm."),
)
_ENCODER = re.compile(r"(vjepa2\.)?encoder\.")
_THIRDS = ("query", "key", "value")
_PUBLISHED_SIDE = 256


def recognises(stored: Stored) -> bool:
    return any(name.endswith("encoder.embeddings.patch_embeddings.proj.weight") for name in stored.tensors)


def read(path: Path, stored: Stored) -> None:
    config = read_config(path.parent)
    if config is None:
        raise UserError(f"{path} is a V-JEPA 2 model, but no {CONFIG} is beside it. Give its folder.")
    stored.dropped = [name.removeprefix("vjepa2.") for name in stored.tensors if not _ENCODER.match(name)]
    tensors = {_ENCODER.sub("", name): tensor for name, tensor in stored.tensors.items() if _ENCODER.match(name)}
    for ours, theirs in _NAMES:
        tensors = {name.replace(theirs, ours): tensor for name, tensor in tensors.items()}
    for attention in [name.removesuffix("query.weight") for name in tensors if name.endswith(".query.weight")]:
        thirds = [tensors.pop(f"{attention}{part}.weight", zeros(0)) for part in _THIRDS]
        width = thirds[0].shape[-1]
        tensors[f"{attention}qkv.weight"] = derived((3 * width, width), lambda *parts: torch.cat(parts), *thirds)
        for bias in ("q_bias", "k_bias", "v_bias"):  # They are absent with `qkv_bias` off.
            tensors.setdefault(attention + bias, zeros(width))
    stored.tensors = tensors
    stored.facts = {
        "encoder_kind": RotaryEncoder.kind,
        "encoder_num_heads": config.num_attention_heads,
        "norm_eps": config.layer_norm_eps,
        **huggingface.our_settings(config, path.parent),
    }
    stored.doubts["input_size"] = config.crop_size or _PUBLISHED_SIDE
    if any(name.startswith("classifier.") for name in stored.dropped):
        stored.cautions.append("Its classifier cannot be used, so only its encoder is loaded.")
    read_processor(path.parent, stored)


def files(folder: Path) -> list[Path]:
    return [folder / huggingface.WEIGHTS_FILE, folder / CONFIG, folder / "video_preprocessor_config.json"]


def cannot_hold(architecture: Architecture) -> list[str]:
    return ["a choice of tokens (--keep_tokens 1 uses them all)"] if architecture.encoder.keep_tokens < 1 else []


def write(
    outputs: Outputs, folder: Path, architecture: Architecture, tensors: Mapping[str, Lazy], carried: Mapping[str, str]
) -> None:
    """`VJEPA2Model` insists on a predictor, so it gets one without blocks, of zeros."""
    clip, encoder = architecture.clip, architecture.encoder
    predictor = {
        "embeddings.mask_tokens": (1, 1, 1, 2),
        "embeddings.predictor_embeddings.weight": (2, encoder.width),
        "embeddings.predictor_embeddings.bias": (2,),
        "layernorm.weight": (2,),
        "layernorm.bias": (2,),
        "proj.weight": (encoder.width, 2),
        "proj.bias": (encoder.width,),
    }
    named = {f"predictor.{name}": zeros(*shape) for name, shape in predictor.items()}
    for name, tensor in tensors.items():
        name = bare(name)
        for ours, theirs in _NAMES:
            name = name.replace(ours, theirs)
        if name.endswith(".qkv.weight"):
            named |= {f"encoder.{name}".replace("qkv", part): third(tensor, n) for n, part in enumerate(_THIRDS)}
        else:
            named[f"encoder.{name}"] = tensor
    # The library takes each token's row and column from `crop_size`, so it is right only for squares of that side.
    side = max(clip.input_size)
    config = {
        "model_type": "vjepa2",
        "architectures": ["VJEPA2Model"],
        "crop_size": side,
        "frames_per_clip": clip.num_frames,
        "mlp_ratio": (encoder.mlp_width(encoder.width) + 1e-6) / encoder.width,  # The library rounds the width down.
        "pred_hidden_size": 2,
        "pred_num_attention_heads": 1,
        "pred_num_hidden_layers": 0,
        "pred_num_mask_tokens": 1,
        **huggingface.encoder_config(architecture),
    }
    processor = {"video_processor_type": "VJEPA2VideoProcessor", **huggingface.processor(side, side)}
    huggingface.write_folder(outputs, files(folder), named, carried, config, processor)
