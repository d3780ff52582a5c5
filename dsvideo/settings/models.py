"""The published sizes of models, and the words by which settings choose among their parts."""

from typing import Any, Literal

from dsvideo.settings.reading import LabelKind

Sampling = Literal["dense", "segments"]
Framing = Literal["crops", "whole"]
Pooling = Literal["mean", "attentive", "first"]
ProblemType = Literal["single_label_classification", "multi_label_classification", "regression"]
LABEL_KINDS: dict[str, LabelKind] = {
    "single_label_classification": "class",
    "multi_label_classification": "classes",
    "regression": "numbers",
}

SIZE_KEYS = (
    *("encoder_embed_dim", "encoder_depth", "encoder_num_heads"),
    *("decoder_embed_dim", "decoder_depth", "decoder_num_heads"),
    *("patch_size", "mlp_ratio"),
)
SIZES: dict[str, dict[str, Any]] = {
    name: dict(zip(SIZE_KEYS, values, strict=True))
    for name, values in {
        "small": (384, 12, 6, 192, 4, 3, 16, 4.0),
        "base": (768, 12, 12, 384, 4, 6, 16, 4.0),
        "large": (1024, 24, 16, 512, 12, 8, 16, 4.0),
        "huge": (1280, 32, 16, 640, 12, 8, 16, 4.0),
        "giant": (1408, 40, 16, 512, 4, 8, 14, 48 / 11),
    }.items()
}
SIZES["vjepa2_large"] = SIZES["large"] | {"encoder_kind": "vjepa2"}

# What a plan knows of weights that it does not download.
HUB_MODELS = {"facebook/vjepa2-vitl-fpc64-256": SIZES["vjepa2_large"] | {"input_size": 256}}
