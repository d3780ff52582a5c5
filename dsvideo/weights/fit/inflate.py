"""From an image ViT to a video model.

On a clip that repeats one picture, every time step of the result gives the patch features that the image model
gives without its class token and registers.
"""

import math

import torch
from torch import Tensor

from dsvideo.errors import UserError
from dsvideo.weights.files.stored import Lazy, Stored, derived, zeros
from dsvideo.weights.formats.config import READABLE

_EMBEDDING = "patch_embed.proj.weight"
_NEEDED = ("pos_embed", "patch_embed.proj.bias", "blocks.0.attn.qkv.weight")
_DECODER = ("mask_token", "decoder_pos_embed", "encoder_to_decoder.bias", "decoder.head.weight", "decoder.head.bias")
_KEPT = ("patch_embed.", "pos_embed", "blocks.", "norm.", "fc_norm.")
_KEPT_OF_AN_MAE = ("mask_token", "encoder_to_decoder.", "decoder.", "decoder_pos_embed")
# These come after the patch features or beside them. With any other tensor, the model is not one that we know.
_DROPPED = ("cls_token", "reg_token", "input_mask_token", "head.", "pooler.", "pre_logits.", "attn_pool.", "decoder")


def is_image_model(stored: Stored) -> bool:
    return _EMBEDDING in stored.tensors and len(stored.tensors[_EMBEDDING].shape) == 4 and "pos_embed" in stored.tensors


def inflate(source: str, stored: Stored, tubelet: int, will_train: bool) -> None:
    """Changes `stored`, which has timm's names, into a video model with `tubelet` frames in a token.

    `will_train` says whether the embedding is going to be trained.
    """
    tensors = stored.tensors
    has_decoder = all(name in tensors for name in _DECODER)
    kept = _KEPT + _KEPT_OF_AN_MAE if has_decoder else _KEPT
    others = [name for name in tensors if not name.startswith(kept)]
    unknown = [name for name in others if not name.startswith(_DROPPED)]
    if unknown:
        raise UserError(f"{source} has parts that a plain ViT lacks, such as {unknown[0]}. {READABLE}")
    missing = [name for name in _NEEDED if name not in tensors]
    if missing:
        raise UserError(f"{source} lacks {missing[0]}. {READABLE}")

    registers = math.prod(tensors["reg_token"].shape[:-1]) if "reg_token" in tensors else 0
    side = _move_positions(source, tensors, "pos_embed", "positions", registers)
    tensors[_EMBEDDING] = _over_tubelet(tensors[_EMBEDDING], tubelet, will_train)
    _fold_layer_scale(tensors)
    if has_decoder:
        _move_positions(source, tensors, "decoder_pos_embed", "decoder_positions", registers)
        _inflate_decoder(stored, tubelet)
    for name in others:
        del tensors[name]

    stored.dropped += others
    stored.facts["positions"] = "separable"
    stored.facts["norm_before_pooling"] = "norm.weight" in tensors
    stored.facts["encoder_norm"] = "norm.weight" in tensors or "fc_norm.weight" in tensors
    if not stored.doubts.get("input_size"):
        stored.doubts["input_size"] = side * tensors[_EMBEDDING].shape[-1]
    stored.cautions.append(
        "It is an image model: the video model made from it sees all frames at once and has no class token, "
        "so its features are not the image model's."
    )


def _over_tubelet(weight: Lazy, tubelet: int, will_train: bool) -> Lazy:
    """An embedding that will be trained starts on the central frame, which ViViT found best.

    A frozen one could never learn to read the other frames. It reads their mean, in which motion shows as a blur.
    """
    width, channels, height, side = weight.shape
    shape = (width, channels, tubelet, height, side)

    def spread(image_weight: Tensor) -> Tensor:
        if not will_train:
            return (image_weight / tubelet).unsqueeze(2).repeat(1, 1, tubelet, 1, 1)
        video_weight = torch.zeros(shape)
        video_weight[:, :, tubelet // 2] = image_weight
        return video_weight

    return derived(shape, spread, weight)


def _move_positions(source: str, tensors: dict[str, Lazy], name: str, module: str, registers: int) -> int:
    """Keeps the patches' rows, and adds a row of zeros for time. Returns the side of the stored grid."""
    table = tensors.pop(name)
    rows, width = math.prod(table.shape[:-1]), math.prod(table.shape[-1:])
    # Some models have rows for the class token and the registers, in front of the patches', and some do not.
    patch_counts = [rows - extra for extra in (1 + registers, 1, registers, 0) if rows > extra]
    patches = next((count for count in patch_counts if math.isqrt(count) ** 2 == count), None)
    if patches is None:
        raise UserError(f"The {rows} positions of {source} form no square. Give a model of square pictures.")
    side = math.isqrt(patches)
    shape = (1, side, side, width)
    tensors[f"{module}.table"] = derived(shape, lambda whole: whole.reshape(rows, width)[-patches:].view(shape), table)
    tensors[f"{module}.time"] = zeros(1, 1, 1, width)
    return side


def _fold_layer_scale(tensors: dict[str, Lazy]) -> None:
    """A factor for each channel of a branch's output is a factor for each row of the branch's last layer."""
    for suffix, layer in {"ls1.gamma": "attn.proj", "ls2.gamma": "mlp.fc2"}.items():
        for name in [name for name in tensors if name.endswith(suffix)]:
            prefix = name.removesuffix(suffix) + layer
            weight, bias = tensors.get(f"{prefix}.weight"), tensors.get(f"{prefix}.bias")
            if weight and bias:
                scale = tensors.pop(name)
                tensors[f"{prefix}.weight"] = derived(weight.shape, lambda w, s: w * s[:, None], weight, scale)
                tensors[f"{prefix}.bias"] = derived(bias.shape, torch.mul, bias, scale)


def _inflate_decoder(stored: Stored, tubelet: int) -> None:
    tensors = stored.tensors
    # Our `encoder_to_decoder` has no bias. Every token gets it through its position, and the mask token takes it back.
    bias = tensors.pop("encoder_to_decoder.bias")
    table, mask_token = tensors["decoder_positions.table"], tensors["mask_token"]
    tensors["decoder_positions.table"] = derived(table.shape, torch.add, table, bias)
    tensors["mask_token"] = derived(mask_token.shape, torch.sub, mask_token, bias)

    def for_every_frame(head: Tensor) -> Tensor:
        by_pixel = head.unflatten(0, (-1, 3))
        if stored.raw_pixel_decoder:  # Our targets have no mean, and taking it out of the prediction is linear.
            by_pixel = by_pixel - by_pixel.mean(dim=0)
        return torch.cat([by_pixel.flatten(0, 1)] * tubelet)

    for name in ("decoder.head.weight", "decoder.head.bias"):
        rows, *columns = tensors[name].shape
        tensors[name] = derived((tubelet * rows, *columns), for_every_frame, tensors[name])
    if stored.raw_pixel_decoder:
        stored.notes.append("Its decoder predicted raw pixels, and now predicts their difference from a patch's mean.")
