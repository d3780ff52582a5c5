"""The image models of `transformers`: ViT, ViT-MAE with its decoder, and DINOv2 with or without registers."""

from pathlib import Path

from dsvideo.errors import UserError
from dsvideo.weights.files.stored import Normalisation, Stored
from dsvideo.weights.formats.config import CONFIG, read_config, read_processor
from dsvideo.weights.formats.huggingface_names import embedding_of, with_our_names

# What these models have beyond VideoMAE: a part of their name, then what `weights/inflate.py` calls it.
_RENAMED = (
    ("videomae.embeddings.position_embeddings", "pos_embed"),
    ("videomae.embeddings.cls_token", "cls_token"),
    ("videomae.embeddings.register_tokens", "reg_token"),
    ("videomae.embeddings.mask_token", "input_mask_token"),
    (".layer_scale1.lambda1", ".ls1.gamma"),
    (".layer_scale2.lambda1", ".ls2.gamma"),
    ("decoder.decoder_embed.", "encoder_to_decoder."),
    ("decoder.decoder_pos_embed", "decoder_pos_embed"),
    ("decoder.decoder_norm.", "decoder.norm."),
    ("decoder.decoder_pred.", "decoder.head."),
    ("decoder.mask_token", "mask_token"),
)


def recognises(stored: Stored) -> bool:
    embedding = embedding_of(stored)
    return embedding is not None and len(embedding.shape) == 4


def read(path: Path, stored: Stored) -> None:
    folder = path.parent
    config = read_config(folder)
    if config is None:
        raise UserError(f"{path} is an image model of transformers, but no {CONFIG} is beside it. Give its folder.")
    if not isinstance(config.image_size, int) and len(set(config.image_size)) > 1:
        raise UserError(f"{folder} is a model of {config.image_size} pixels. Give a model of square pictures.")
    stored.tensors = {_renamed(name): tensor for name, tensor in with_our_names(stored.tensors).items()}
    is_dinov2 = config.model_type.startswith("dinov2")
    stored.facts["encoder_num_heads"] = config.num_attention_heads
    stored.facts["decoder_num_heads"] = config.decoder_num_attention_heads or 16
    stored.facts["norm_eps"] = config.layer_norm_eps or (1e-6 if is_dinov2 else 1e-12)
    stored.doubts["input_size"] = config.image_size
    stored.antialias = config.model_type == "dinov2_with_registers"
    stored.raw_pixel_decoder = not config.norm_pix_loss

    processor = read_processor(folder, stored)
    if processor is None and config.model_type == "vit":
        stored.normalisation = Normalisation(mean=(0.5,) * 3, std=(0.5,) * 3)
    if processor is None:
        stored.cautions.append(f"It has no processor, so pixels are normalised as is usual for {config.model_type}.")
    elif is_dinov2 and processor.crop_size:  # Its positions are stored for 518 pixels, but it is used at 224.
        crop = processor.crop_size
        stored.doubts["input_size"] = crop if isinstance(crop, int) else crop.get("height")


def _renamed(name: str) -> str:
    return next((name.replace(theirs, ours) for theirs, ours in _RENAMED if theirs in name), name)
