"""timm's plain ViTs, as a folder with its config or as a bare state dict. MAE's and DINOv2's files are the latter."""

from pathlib import Path
from typing import Any

from torch import nn

from dsvideo.errors import UserError
from dsvideo.weights.files.json_file import read_json
from dsvideo.weights.files.stored import Lazy, Normalisation, Stored, derived, zeros
from dsvideo.weights.formats.config import CONFIG, READABLE, Deviation, Kind, Section

# The arguments that choose a kind of layer. No others are passed on, so a config cannot make timm open a file.
_LAYER_ARGUMENTS = ("act_layer", "norm_layer", "block_fn", "mlp_layer", "attn_layer", "pre_norm", "qk_norm")
_RENAMED = {"register_tokens": "reg_token", "mask_token": "input_mask_token"}


class _Preprocessing(Section):
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[Deviation, Deviation, Deviation] = (0.5, 0.5, 0.5)


class _Config(Section):
    architecture: str
    model_args: dict[str, Any] | None = None
    pretrained_cfg: _Preprocessing = _Preprocessing()


def recognises(stored: Stored) -> bool:
    embedding = stored.tensors.get("patch_embed.proj.weight")
    return embedding is not None and len(embedding.shape) == 4 and "pos_embed" in stored.tensors


def read(path: Path, stored: Stored) -> None:
    tensors = stored.tensors = {_RENAMED.get(name, name): tensor for name, tensor in stored.tensors.items()}
    for attention in [name.removesuffix("qkv.weight") for name in tensors if name.endswith(".attn.qkv.weight")]:
        width = tensors[attention + "qkv.weight"].shape[-1]
        bias = tensors.pop(attention + "qkv.bias", zeros(3 * width))
        tensors[attention + "q_bias"] = _third(bias, 0)
        tensors[attention + "v_bias"] = _third(bias, 2)  # The key's bias cancels in the softmax.
    stored.antialias = True

    config_path = path.with_name(CONFIG)
    if not config_path.exists() or not is_its_config(config_path):
        stored.cautions.append(
            f"No {CONFIG} of timm is beside it, so dsvideo takes it for a plain ViT with GELU that normalises pixels "
            "with ImageNet's mean and deviation."
        )
        return
    stored.facts.update(facts_of(config_path, path.parent))
    preprocessing = read_json(config_path, _Config).pretrained_cfg
    stored.normalisation = Normalisation(preprocessing.mean, preprocessing.std)


def is_its_config(path: Path) -> bool:
    return bool(read_json(path, Kind).architecture)


def facts_of(config_path: Path, source: object) -> dict[str, Any]:
    """Raises unless the config is of a plain ViT. It holds only a name, so timm builds one block of that model."""
    import timm
    from timm.layers import Mlp, PatchEmbed
    from timm.models.vision_transformer import Attention, Block, VisionTransformer

    config = read_json(config_path, _Config)
    arguments = config.model_args or {}
    refusal = UserError(f'{source} is timm\'s "{config.architecture[:60]}", which is not a plain ViT. {READABLE}')
    name = config.architecture
    if not timm.is_model(name) or not timm.models.is_model_in_modules(name, ["vision_transformer", "deit"]):
        raise refusal
    layers = {key: arguments[key] for key in _LAYER_ARGUMENTS if key in arguments}
    try:
        model = timm.models.model_entrypoint(name.partition(".")[0])(depth=1, num_classes=0, **layers)
        block = model.blocks[0]
        kinds = [type(part) for part in (model, model.patch_embed, block, block.attn, block.mlp)]
        absent = (model.norm_pre, model.patch_embed.norm, block.attn.q_norm, block.mlp.norm)
    except Exception:  # Each kind of model fails in its own way on arguments or attributes that it lacks.
        raise refusal from None
    is_plain = kinds == [VisionTransformer, PatchEmbed, Block, Attention, Mlp]
    is_exact_gelu = isinstance(block.mlp.act, nn.GELU) and block.mlp.act.approximate == "none"
    has_extra_norms = not all(isinstance(layer, nn.Identity) for layer in absent)
    if not is_plain or not is_exact_gelu or has_extra_norms or not isinstance(block.norm1, nn.LayerNorm):
        raise refusal
    return {"encoder_num_heads": arguments.get("num_heads", block.attn.num_heads), "norm_eps": block.norm1.eps}


def _third(bias: Lazy, number: int) -> Lazy:
    return derived((bias.shape[0] // 3,), lambda whole: whole.unflatten(0, (3, -1))[number], bias)
