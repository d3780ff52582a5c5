"""The VideoMAE of `transformers`, read and written without importing it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsvideo.models.layers.tokens import MEAN, STD
from dsvideo.parts import Architecture, Clip, Head, LabelHead, PixelDecoder
from dsvideo.parts.encoder import NORM_EPS
from dsvideo.system.outputs import Outputs
from dsvideo.weights.files.native import FORMAT_VERSION, check_version, stream_tensors
from dsvideo.weights.files.stored import Lazy, Stored
from dsvideo.weights.formats.config import CONFIG, Config, read_config, read_processor
from dsvideo.weights.formats.huggingface_names import embedding_of, with_our_names, with_their_names

WEIGHTS_FILE = "model.safetensors"
_PROCESSOR = "preprocessor_config.json"


def recognises(stored: Stored) -> bool:
    return embedding_of(stored) is not None


def read(path: Path, stored: Stored) -> None:
    tensors = stored.tensors = with_our_names(stored.tensors)
    if "norm.weight" not in tensors and "fc_norm.weight" not in tensors:
        stored.facts["encoder_norm"] = False  # `use_mean_pooling`, which is on by default, leaves it out.
    config = read_config(path.parent)
    if config:
        _add_config(stored, config, path.parent)
    read_processor(path.parent, stored)


def _add_config(stored: Stored, config: Config, folder: Path) -> None:
    facts = stored.facts
    facts["encoder_num_heads"] = config.num_attention_heads
    facts["decoder_num_heads"] = config.decoder_num_attention_heads or 6
    facts["num_frames"] = config.num_frames
    facts["input_size"] = config.image_size
    # The published models were trained with 1e-6, and their configs have the library's default of 1e-12.
    facts["norm_eps"] = max(config.layer_norm_eps or 0, NORM_EPS)

    labels = config.id2label or {}
    classes = [labels.get(str(number), f"LABEL_{number}") for number in range(len(labels))]
    if any(name != f"LABEL_{number}" for number, name in enumerate(classes)):
        facts["classes"] = classes
    if config.problem_type:
        facts["problem_type"] = config.problem_type
    elif len(classes) == 1 and config.dsvideo is None:
        facts["problem_type"] = "regression"  # This is how `transformers` trains a single output.

    if config.dsvideo is not None:
        facts.update(our_settings(config, folder))
    elif (config.hidden_size, config.num_attention_heads) == (384, 16):
        stored.doubts["encoder_num_heads"] = facts.pop("encoder_num_heads")
        stored.notes.append(
            "Its config says 16 heads, but the published small models were trained with 6. "
            "Unless it was trained further with 16, give --encoder_num_heads 6."
        )
    if config.norm_pix_loss is False and "mask_token" in stored.tensors:
        stored.cautions.append("Its decoder predicts raw pixels, and dsvideo expects normalised ones.")


def our_settings(config: Config, folder: Path) -> dict[str, Any]:
    """What an export of ours says of its clips."""
    ours = dict(config.dsvideo or {})
    check_version(ours.pop("format_version", 1), folder / CONFIG)
    return {name: value for name, value in ours.items() if name in Clip.setting_names()}


def files(folder: Path) -> list[Path]:
    return [folder / WEIGHTS_FILE, folder / CONFIG, folder / _PROCESSOR]


def cannot_hold(architecture: Architecture) -> list[str]:
    """The parts of a model that the `transformers` classes lack."""
    encoder, head = architecture.encoder, architecture.head
    pooling = head.pooling if isinstance(head, LabelHead) else None
    parts = {
        f"a head of the kind {head.kind}": type(head) not in (Head, LabelHead, PixelDecoder),
        f"{'learnt' if encoder.positions == 'separable' else encoder.positions} positions": encoder.positions
        != "fixed",
        "a choice of tokens (--keep_tokens 1 uses them all)": encoder.keep_tokens < 1,
        "standardised tokens": isinstance(head, LabelHead) and head.standardise,
        "attentive pooling": pooling == "attentive",
        "a norm before the pooling": pooling not in (None, "first") and encoder.norm_before_pooling,
        "a norm after the first token": pooling == "first" and not encoder.norm_before_pooling,
    }
    return [part for part, is_present in parts.items() if is_present]


def write(
    outputs: Outputs, folder: Path, architecture: Architecture, tensors: Mapping[str, Lazy], carried: Mapping[str, str]
) -> None:
    pictures = {"image_processor_type": "VideoMAEImageProcessor", **processor(*architecture.clip.input_size)}
    write_folder(outputs, files(folder), with_their_names(tensors), carried, _config(architecture), pictures)


def write_folder(
    outputs: Outputs,
    paths: list[Path],
    tensors: Mapping[str, Lazy],
    carried: Mapping[str, str],
    *settings: dict[str, Any],
) -> None:
    """The first of `paths` gets the tensors, and each of the others one of `settings`."""
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    with outputs.open(paths[0]) as file:
        stream_tensors(file, shapes, (tensor.read() for tensor in tensors.values()), {"format": "pt", **carried})
    for path, values in zip(paths[1:], settings, strict=True):
        outputs.write_text(path, json.dumps(values, indent=2) + "\n")


def processor(height: int, width: int) -> dict[str, Any]:
    return {
        "do_resize": True,
        "size": {"shortest_edge": height} if height == width else {"height": height, "width": width},
        "resample": 2,  # bilinear
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": MEAN,
        "image_std": STD,
    }


def encoder_config(model: Architecture) -> dict[str, Any]:
    """The keys that the library's video models share."""
    encoder = model.encoder
    return {
        "dtype": "float32",
        "patch_size": encoder.patch_size,
        "tubelet_size": encoder.tubelet_size,
        "hidden_size": encoder.width,
        "num_hidden_layers": encoder.depth,
        "num_attention_heads": encoder.heads,
        "hidden_act": "gelu",
        "layer_norm_eps": encoder.norm_eps,
        "qkv_bias": True,
        "dsvideo": {"format_version": FORMAT_VERSION, **model.clip.settings},
    }


def _config(model: Architecture) -> dict[str, Any]:
    clip, encoder, head = model.clip, model.encoder, model.head
    config: dict[str, Any] = {
        "model_type": "videomae",
        "architectures": ["VideoMAEModel"],
        "image_size": clip.input_size.height if len(set(clip.input_size)) == 1 else list(clip.input_size),
        "num_frames": clip.num_frames,
        "intermediate_size": encoder.mlp_width(encoder.width),
        **encoder_config(model),
        # Without labels, this setting only says whether the encoder's last norm is left out.
        "use_mean_pooling": not encoder.encoder_norm,
    }
    if isinstance(head, LabelHead):
        config["architectures"] = ["VideoMAEForVideoClassification"]
        config["use_mean_pooling"] = head.pooling == "mean"
        config["id2label"] = dict(enumerate(head.classes))
        config["label2id"] = {name: number for number, name in enumerate(head.classes)}
        if head.problem_type != "single_label_classification":
            config["problem_type"] = head.problem_type
    if isinstance(head, PixelDecoder):
        config["architectures"] = ["VideoMAEForPreTraining"]
        config["decoder_hidden_size"] = head.width
        config["decoder_num_hidden_layers"] = head.depth
        config["decoder_num_attention_heads"] = head.heads
        config["decoder_intermediate_size"] = encoder.mlp_width(head.width)
        config["norm_pix_loss"] = True
    return config
