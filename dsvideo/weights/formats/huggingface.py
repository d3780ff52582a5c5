"""The VideoMAE of `transformers`, read and written without importing it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsvideo.models.layers.tokens import MEAN, STD
from dsvideo.parts import Architecture, Head, LabelHead, PixelDecoder
from dsvideo.parts.encoder import NORM_EPS
from dsvideo.settings.values import Size
from dsvideo.system.outputs import Outputs
from dsvideo.weights.files.native import FORMAT_VERSION, check_version, stream_tensors
from dsvideo.weights.files.stored import Lazy, Stored
from dsvideo.weights.formats.config import CONFIG, Config, read_config, read_processor
from dsvideo.weights.formats.huggingface_names import embedding_of, with_our_names, with_their_names

_WEIGHTS = "model.safetensors"
_PROCESSOR = "preprocessor_config.json"
_MARK = {"format": "pt", "exported_by": "dsvideo"}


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
        ours = dict(config.dsvideo)
        check_version(ours.pop("format_version", 1), folder / CONFIG)
        facts.update(ours)
    elif (config.hidden_size, config.num_attention_heads) == (384, 16):
        stored.doubts["encoder_num_heads"] = facts.pop("encoder_num_heads")
        stored.notes.append(
            "Its config says 16 heads, but the published small models were trained with 6. "
            "Unless it was trained further with 16, give --encoder_num_heads 6."
        )
    if config.norm_pix_loss is False and "mask_token" in stored.tensors:
        stored.cautions.append("Its decoder predicts raw pixels, and dsvideo expects normalised ones.")


def files(folder: Path) -> list[Path]:
    return [folder / _WEIGHTS, folder / CONFIG, folder / _PROCESSOR]


def cannot_hold(architecture: Architecture) -> list[str]:
    """The parts of a model that the `transformers` classes lack."""
    encoder, head = architecture.encoder, architecture.head
    pooling = head.pooling if isinstance(head, LabelHead) else None
    parts = {
        f"a head of the kind {head.kind}": type(head) not in (Head, LabelHead, PixelDecoder),
        f"{'learnt' if encoder.positions == 'separable' else encoder.positions} positions": encoder.positions
        != "fixed",
        "a choice of tokens (--keep_tokens 1 uses them all)": encoder.keep_tokens < 1,
        "attentive pooling": pooling == "attentive",
        "a norm before the pooling": pooling not in (None, "first") and encoder.norm_before_pooling,
        "a norm after the first token": pooling == "first" and not encoder.norm_before_pooling,
    }
    return [part for part, is_present in parts.items() if is_present]


def write(
    outputs: Outputs, folder: Path, architecture: Architecture, tensors: Mapping[str, Lazy], carried: Mapping[str, str]
) -> None:
    theirs = with_their_names(tensors)
    shapes = {name: tensor.shape for name, tensor in theirs.items()}
    with outputs.open(folder / _WEIGHTS) as file:
        stream_tensors(file, shapes, (tensor.read() for tensor in theirs.values()), {**_MARK, **carried})
    outputs.write_text(folder / CONFIG, json.dumps(_config(architecture), indent=2) + "\n")
    outputs.write_text(folder / _PROCESSOR, json.dumps(_processor(architecture.clip.input_size), indent=2) + "\n")


def _processor(size: Size) -> dict[str, Any]:
    return {
        "image_processor_type": "VideoMAEImageProcessor",
        "do_resize": True,
        "size": {"shortest_edge": size.height} if size.height == size.width else size._asdict(),
        "resample": 2,  # bilinear
        "do_center_crop": True,
        "crop_size": size._asdict(),
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": MEAN,
        "image_std": STD,
    }


def _config(model: Architecture) -> dict[str, Any]:
    clip, encoder, head = model.clip, model.encoder, model.head
    ours = {name: value for name, value in clip.settings.items() if name not in ("num_frames", "input_size")}
    config: dict[str, Any] = {
        "model_type": "videomae",
        "dtype": "float32",
        "image_size": clip.input_size.height if len(set(clip.input_size)) == 1 else list(clip.input_size),
        "num_frames": clip.num_frames,
        "patch_size": encoder.patch_size,
        "tubelet_size": encoder.tubelet_size,
        "hidden_size": encoder.width,
        "num_hidden_layers": encoder.depth,
        "num_attention_heads": encoder.heads,
        "intermediate_size": encoder.mlp_width(encoder.width),
        "hidden_act": "gelu",
        "layer_norm_eps": encoder.norm_eps,
        "qkv_bias": True,
        "dsvideo": {"format_version": FORMAT_VERSION, **ours},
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
