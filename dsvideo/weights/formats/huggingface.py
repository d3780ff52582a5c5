"""The VideoMAE of `transformers`, read and written without importing it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsvideo.models.layers.tokens import MEAN, STD
from dsvideo.settings.architecture import Architecture
from dsvideo.system.outputs import Outputs
from dsvideo.weights.files.native import migrated, stream_tensors
from dsvideo.weights.files.stored import Lazy, Stored
from dsvideo.weights.formats.config import CONFIG, Config, read_config, read_processor, square_side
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
    facts["input_size"] = square_side(config.image_size, folder)
    # The published models were trained with 1e-6, and their configs have the library's default of 1e-12.
    facts["norm_eps"] = max(config.layer_norm_eps or 0, Architecture.norm_eps)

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
        version = ours.pop("format_version", 1)
        facts.update(migrated(ours, version, folder / CONFIG))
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
    is_classifier, is_first = bool(architecture.classes), architecture.pooling == "first"
    parts = {
        "learnt positions": architecture.positions != "fixed",
        "a choice of tokens (--keep_tokens 1 uses them all)": architecture.keep_tokens < 1,
        "attentive pooling": architecture.pooling == "attentive",
        "a norm before the pooling": is_classifier and architecture.norm_before_pooling and not is_first,
        "a norm after the first token": is_classifier and is_first and not architecture.norm_before_pooling,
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
    outputs.write_text(folder / _PROCESSOR, json.dumps(_processor(architecture.input_size), indent=2) + "\n")


def _processor(size: int) -> dict[str, Any]:
    return {
        "image_processor_type": "VideoMAEImageProcessor",
        "do_resize": True,
        "size": {"shortest_edge": size},
        "resample": 2,  # bilinear
        "do_center_crop": True,
        "crop_size": {"height": size, "width": size},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": MEAN,
        "image_std": STD,
    }


def _config(model: Architecture) -> dict[str, Any]:
    ours = {
        name: value
        for name, value in model.stored().items()
        if name in ("sampling", "sampling_rate", "fps", "window_seconds")
    }
    if model.format_version > 1:
        ours["format_version"] = model.format_version
    config = {
        "model_type": "videomae",
        "architectures": ["VideoMAEForVideoClassification" if model.classes else "VideoMAEForPreTraining"],
        "dtype": "float32",
        "image_size": model.input_size,
        "num_frames": model.num_frames,
        "patch_size": model.patch_size,
        "tubelet_size": model.tubelet_size,
        "hidden_size": model.encoder_embed_dim,
        "num_hidden_layers": model.encoder_depth,
        "num_attention_heads": model.encoder_num_heads,
        "intermediate_size": model.mlp_width(model.encoder_embed_dim),
        "hidden_act": "gelu",
        "layer_norm_eps": model.norm_eps,
        "qkv_bias": True,
        # In an autoencoder, this setting only says whether the encoder's last norm is left out.
        "use_mean_pooling": model.pooling == "mean" if model.classes else not model.encoder_norm,
        "dsvideo": ours,
    }
    if model.classes:
        config["id2label"] = dict(enumerate(model.classes))
        config["label2id"] = {name: number for number, name in enumerate(model.classes)}
        if model.problem_type != "single_label_classification":
            config["problem_type"] = model.problem_type
    else:
        config["decoder_hidden_size"] = model.decoder_embed_dim
        config["decoder_num_hidden_layers"] = model.decoder_depth
        config["decoder_num_attention_heads"] = model.decoder_num_heads
        config["decoder_intermediate_size"] = model.mlp_width(model.decoder_embed_dim)
        config["norm_pix_loss"] = True
    return config
