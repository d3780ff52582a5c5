"""V-JEPA 2 in our blocks, against `transformers`."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dsvideo import UserError, load_model
from dsvideo.models.layers.tokens import MEAN, STD
from dsvideo.weights.export import export
from tests.weights.tiny import randomise

transformers = pytest.importorskip("transformers")


def tiny_vjepa2(folder, width=48, heads=2, side=32, kind="VJEPA2Model", **config):
    config = {"num_hidden_layers": 3, "patch_size": 8, "frames_per_clip": 4, "crop_size": side, **config}
    predictor = {"pred_hidden_size": 12, "pred_num_attention_heads": 1, "pred_num_hidden_layers": 1}
    config = transformers.VJEPA2Config(hidden_size=width, num_attention_heads=heads, **predictor, **config)
    model = randomise(getattr(transformers, kind)(config))
    model.save_pretrained(folder)
    return model


def noise(frames, height, width):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (2, 3, frames, height, width), dtype=torch.uint8, generator=generator)


@torch.no_grad()
def their_tokens(model, clips):
    mean, std = (torch.tensor(values).view(3, 1, 1, 1) for values in (MEAN, STD))
    return model.get_vision_features(((clips / 255 - mean) / std).transpose(1, 2))


def assert_close(ours, theirs):
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


@settings(max_examples=8)
@given(
    size=st.sampled_from([(48, 2, 4), (64, 1, 4), (88, 1, 48 / 11), (160, 2, 2)]),
    frames=st.sampled_from([2, 6]),
    side=st.sampled_from([16, 40]),
    qkv_bias=st.booleans(),
)
def test_tokens_match_at_any_width_and_clip(tmp_path_factory, size, frames, side, qkv_bias):
    folder, (width, heads, ratio) = tmp_path_factory.mktemp("vjepa2"), size
    theirs = tiny_vjepa2(folder, width, heads, side, mlp_ratio=ratio, qkv_bias=qkv_bias)
    ours, clips = load_model(folder), noise(frames, side, side)
    assert_close(ours(clips), their_tokens(theirs, clips))
    assert ours.architecture.parameters == sum(parameter.numel() for parameter in ours.parameters())


def test_a_rectangle_is_a_square_with_tokens_left_out(tmp_path):
    tiny_vjepa2(tmp_path)
    model, square = load_model(tmp_path), noise(4, 32, 32)
    inside = torch.arange(32).view(2, 4, 4)[:, :2, :3].flatten().expand(2, -1)
    assert_close(model(square[..., :16, :24]), model(square, inside))


def test_upper_blocks_stay_out_and_the_export_opens_with_the_same_tokens(tmp_path):
    theirs = tiny_vjepa2(tmp_path / "start", mlp_ratio=48 / 11, width=88, heads=1)
    theirs.encoder.layer = theirs.encoder.layer[:2]
    ours, clips = load_model(tmp_path / "start", encoder_depth=2), noise(4, 32, 32)
    assert len(ours.blocks) == 2
    assert_close(ours(clips), their_tokens(theirs, clips))
    export(str(tmp_path / "start"), "hf", tmp_path / "out", encoder_depth=2)
    again, loading = transformers.AutoModel.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    assert_close(their_tokens(again, clips), ours(clips))
    assert_close(load_model(tmp_path / "out")(clips), ours(clips))


def test_a_classifier_gives_its_encoder_and_other_layers_are_refused_by_name(tmp_path):
    theirs, clips = tiny_vjepa2(tmp_path, kind="VJEPA2ForVideoClassification"), noise(4, 32, 32)
    with pytest.warns(UserWarning, match="only its encoder"):
        assert_close(load_model(tmp_path)(clips), their_tokens(theirs.vjepa2, clips))
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"use_SiLU": True}))
    with pytest.raises(UserError, match="SwiGLU"):
        load_model(tmp_path)
