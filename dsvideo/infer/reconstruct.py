"""What an autoencoder makes of a masked clip."""

from typing import Any, NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from dsvideo.data.lists.read import read_index
from dsvideo.data.sampling.clips import view_clips
from dsvideo.errors import UserError
from dsvideo.infer.options import ReconstructOptions
from dsvideo.infer.output import filmstrip, tables
from dsvideo.infer.sweep.clips import clip_spec
from dsvideo.models.heads.autoencoder import MaskedAutoencoder, targets
from dsvideo.models.layers.tokens import cut
from dsvideo.parts import Architecture
from dsvideo.system.printing import say
from dsvideo.tasks.pretrain.masks import motion_mask, place_on_motion, tube_mask
from dsvideo.weights.load import fill, fit, open_weights

CAVEAT = "Each patch's mean and contrast are taken from the original, not predicted."
_GREY = 128


class Reconstruction(NamedTuple):
    clips: dict[str, np.ndarray]  # The original, the masked and the reconstructed one: uint8, (T, H, W, 3).
    loss: float
    zero_loss: float  # Of predicting each patch's mean, which is what a model that knows nothing does.
    has_unused_tokens: bool

    @property
    def caption(self) -> list[str]:
        lines = [f"Loss on the hidden patches: {self.loss:.3f}. Predicting zero gives {self.zero_loss:.3f}.", CAVEAT]
        if self.has_unused_tokens:
            lines.append("The dark patches move least, and are neither shown to the model nor predicted.")
        return lines


def draw_reconstruction(**flags: Any) -> tuple[Reconstruction, str]:
    """`flags` are the fields of `ReconstructOptions`. Also returns the path of the video that was drawn."""
    options = ReconstructOptions.checked(flags)
    index = read_index(options.data_path, options.reading())
    video = index[options.seed % len(index)]
    weights = open_weights(options.weights, options.stated)
    with tables.claim("reconstruct", [options.output], index, weights.path, "--output") as outputs:
        model, matched = fit(weights, **options.stated)
        if not isinstance(model, MaskedAutoencoder):
            raise UserError(f"{options.weights} has no decoder. Give the weights of a pretraining run.")
        (clip,) = view_clips(video, clip_spec(model.architecture))
        fill(model, matched)
        say(matched.summary)
        result = reconstruct(model, clip, options.mask_ratio, options.seed, options.mask_type)
        save = filmstrip.save_animation if options.output.suffix.lower() == ".gif" else filmstrip.save_still
        with outputs.open(options.output) as file:
            save(file, result.clips, result.caption)
    return result, video.path


@torch.no_grad()
def reconstruct(
    model: MaskedAutoencoder, clip: np.ndarray, mask_ratio: float, seed: int, mask_type: str = "tube"
) -> Reconstruction:
    """clip: uint8, (3, T, H, W). The model predicts normalised patches, so the original lends their scale."""
    shape = model.architecture
    clips = torch.from_numpy(np.ascontiguousarray(clip))[None]
    visible, hidden = _mask(clips, shape, mask_type, mask_ratio, seed)
    prediction = rearrange(model.predict(clips, visible, hidden), "1 n (p c) -> n c p", c=3)
    target = targets(clips, hidden, shape.encoder)[0]

    original = cut(clips, shape.encoder)[0].float()
    masked = original // 4  # Tokens that are neither visible nor hidden stay dark.
    masked[visible[0]] = original[visible[0]]
    masked[hidden[0]] = _GREY
    patches = original[hidden[0]]
    reconstructed = masked.clone()
    reconstructed[hidden[0]] = prediction * patches.std(dim=-1, keepdim=True) + patches.mean(-1, keepdim=True)
    sizes = {"y": shape.grid[1], "x": shape.grid[2], "dy": shape.encoder.patch_size, "dx": shape.encoder.patch_size}
    pattern = "(t y x) c (dt dy dx) -> (t dt) (y dy) (x dx) c"
    frames = {
        name: rearrange(tokens.round().clamp(0, 255).byte().numpy(), pattern, **sizes)
        for name, tokens in {"original": original, "masked": masked, "reconstructed": reconstructed}.items()
    }
    loss, zero_loss = (prediction - target).square().mean().item(), target.square().mean().item()
    return Reconstruction(frames, loss, zero_loss, visible.numel() + hidden.numel() < len(original))


def _mask(clips: Tensor, shape: Architecture, mask_type: str, mask_ratio: float, seed: int) -> list[Tensor]:
    """The numbers of the visible tokens, and of the hidden ones."""
    draw = motion_mask if mask_type == "motion" else tube_mask
    mask = draw(np.random.default_rng(seed), shape.grid, mask_ratio)
    if not len(mask.visible) or not len(mask.scored):
        places = shape.grid[1] * shape.grid[2]
        raise UserError(f"--mask_ratio {mask_ratio} hides none or all of {places} patches. Try 0.5.")
    visible, hidden = torch.from_numpy(mask.visible)[None], torch.from_numpy(mask.scored)[None]
    return place_on_motion(clips, shape.encoder, visible, hidden) if mask_type == "motion" else [visible, hidden]
