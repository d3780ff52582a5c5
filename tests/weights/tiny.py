"""Small models in which no parameter is zero or one, so that a lost or swapped one shows."""

import torch

from dsvideo.data.sampling.clips import ClipSpec
from dsvideo.parts import Architecture, LabelHead, PixelDecoder
from dsvideo.weights.files.native import describe, write_tensors

SPEC = ClipSpec(num_frames=4, sampling_rate=2, input_size=32)
_SHAPE = SPEC.settings | {"encoder_embed_dim": 24, "encoder_depth": 2, "encoder_num_heads": 3, "patch_size": 8}
AUTOENCODER = Architecture.of(
    _SHAPE | {"decoder_embed_dim": 16, "decoder_depth": 2, "decoder_num_heads": 2}, PixelDecoder
)
CLASSIFIER = Architecture.of(_SHAPE | {"classes": ("down", "left", "right", "up")}, LabelHead)


@torch.no_grad()
def randomise(model, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for name, value in model.named_parameters():
        value.normal_(float("norm" in name and name.endswith("weight")), 0.15, generator=generator)
    return model.eval()


def make(architecture, seed=0):
    return randomise(architecture.build(), seed)


def save(path, model):
    state = model.state_dict()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_tensors(path, {k: v.shape for k, v in state.items()}, state.values(), describe(model.architecture))
    return str(path)


def shapes_of(architecture):
    with torch.device("meta"):
        return {name: value.shape for name, value in architecture.build().named_parameters()}


def clips_for(architecture, count=3):
    shape = (count, 3, architecture.clip.num_frames, *architecture.clip.input_size)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)
