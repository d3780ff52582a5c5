"""The architecture that the tensors of another library's file belong to."""

import re
from collections.abc import Mapping
from typing import Any

from dsvideo.errors import UserError
from dsvideo.parts import Architecture, Clip, Encoder, Head, LabelHead, PixelDecoder
from dsvideo.settings.models import SIZES
from dsvideo.weights.files.stored import Lazy, Stored
from dsvideo.weights.formats.config import READABLE

_KNOWN_PARTS = re.compile(
    r"(patch_embed|(decoder_)?pos_embed|(decoder_)?positions|blocks|norm|fc_norm|pool|head"
    r"|mask_token|encoder_to_decoder|decoder)(\.|$)"
)


def infer_architecture(source: str, stored: Stored, stated: Mapping[str, Any]) -> Architecture:
    """Shapes come first, then what the file says, then what the user says, then the published sizes."""
    settings = _trunk_settings(source, stored, stated)
    unknown = [name for name in stored.tensors if not _KNOWN_PARTS.match(name)]
    if unknown:
        stored.cautions.append(
            f"It has tensors that dsvideo does not use, such as {', '.join(unknown[:3])}. "
            "If they are part of the model, the outputs here differ from its own."
        )
    try:
        encoder = Architecture.of(settings).encoder
        if labels := _label_settings(stored, encoder):
            return Architecture.of(settings | labels, LabelHead)
        if decoder := _decoder_settings(stored, stated, encoder):
            return Architecture.of(settings | decoder, PixelDecoder)
        # Without a usable head, it still ends in the norm that it has.
        return Architecture.of(settings, LabelHead if "fc_norm.weight" in stored.tensors else Head)
    except UserError as error:
        raise UserError(f"{error} Correct the flag, or the description of the model in {source}.") from None


def unknown_heads(source: str, part: str, width: int) -> UserError:
    return UserError(
        f"{source} does not say how many heads its {part} has, and {width} is no published width. "
        f"Give --{part}_num_heads."
    )


def _trunk_settings(source: str, stored: Stored, stated: Mapping[str, Any]) -> dict[str, Any]:
    tensors = stored.tensors
    embedding, mlp = tensors.get("patch_embed.proj.weight"), tensors.get("blocks.0.mlp.fc1.weight")
    if embedding and not all(embedding.shape):
        raise UserError(f"{source} is one rank's part of a ZeRO-3 checkpoint. Join it with zero_to_fp32.py.")
    if not embedding or not mlp or len(embedding.shape) != 5 or len(mlp.shape) != 2:
        contents = f"it has {', '.join(list(tensors)[:3])}, ..." if tensors else "it has no tensors"
        raise UserError(
            f"{source} is not a VideoMAE or a plain ViT: it lacks their embedding or their blocks ({contents}). "
            + READABLE
        )
    width, _, tubelet, _, patch = embedding.shape
    heads = _heads("encoder", width, stored, stated)
    if not heads:
        raise unknown_heads(source, "encoder", width)
    known = {**stored.doubts, **stated, **stored.facts}
    return {
        "encoder_embed_dim": width,
        "encoder_depth": _depth(tensors, "blocks"),
        "encoder_num_heads": heads,
        "patch_size": patch,
        "mlp_ratio": mlp.shape[0] / width,
        "tubelet_size": tubelet,
        **{name: known[name] for name in (*Clip.setting_names(), "keep_tokens") if name in known},
        **{name: stored.facts[name] for name in ("encoder_kind", *Encoder.inherited) if name in stored.facts},
    }


def _label_settings(stored: Stored, encoder: Encoder) -> dict[str, Any]:
    """Empty if the weights have no head that we can use."""
    tensors, facts = stored.tensors, stored.facts
    head = {name: tensor.shape for name, tensor in tensors.items() if name.startswith("head.")}
    if not head:
        return {}
    if len(head.get("head.weight", ())) != 2 or "cls_token" in tensors:
        stored.cautions.append("Its head cannot be used: it is not one linear layer on the tokens of the clip.")
        return {}
    if "fc_norm.weight" not in tensors and "norm.weight" not in tensors:
        stored.cautions.append("Its head cannot be used: the norm in front of it is missing.")
        return {}
    count = head["head.weight"][0]
    if len(facts.get("classes") or ()) != count:
        facts.pop("classes", None)
    settings = {
        "classes": facts.get("classes") or [str(n) for n in range(count)],
        "problem_type": facts.get("problem_type"),
    }
    if "fc_norm.weight" not in tensors and not encoder.norm_before_pooling:  # `use_mean_pooling` was off.
        settings.update(pooling="first", norm_before_pooling=True)
    return settings


def _decoder_settings(stored: Stored, stated: Mapping[str, Any], encoder: Encoder) -> dict[str, Any]:
    mlp = stored.tensors.get("decoder.blocks.0.mlp.fc1.weight")
    if not mlp or len(mlp.shape) != 2:
        return {}
    hidden, width = mlp.shape
    if hidden != encoder.mlp_width(width):
        stored.cautions.append("Its decoder cannot be used: it has another MLP ratio than its encoder.")
        return {}
    return {
        "decoder_embed_dim": width,
        "decoder_depth": _depth(stored.tensors, "decoder.blocks"),
        "decoder_num_heads": _heads("decoder", width, stored, stated),  # 0 is fine until the decoder is needed.
    }


def _heads(part: str, width: int, stored: Stored, stated: Mapping[str, Any]) -> int:
    """0 if nothing says. A count that was stated for another width is about another model."""
    heads, dim = f"{part}_num_heads", f"{part}_embed_dim"
    for fields in (stored.facts, stated, stored.doubts, *SIZES.values()):
        if fields.get(heads) and fields.get(dim, width) == width:
            return fields[heads]
    return 0


def _depth(tensors: Mapping[str, Lazy], stack: str) -> int:
    blocks = (re.match(rf"{stack}\.(\d{{1,9}})\.", name) for name in tensors)
    return 1 + max(int(block[1]) for block in blocks if block)
