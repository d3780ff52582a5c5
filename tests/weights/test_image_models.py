"""An inflated image model against the image model itself, run without its class token."""

import json
from dataclasses import replace

import pytest
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

from dsvideo.errors import UserError
from dsvideo.models.layers.tokens import MEAN, STD
from dsvideo.parts import LabelHead
from dsvideo.tasks import load_settings
from dsvideo.train.start import open_named_weights
from dsvideo.weights.files.hub import HubError
from dsvideo.weights.load import fill, fit, load_model, match, open_weights
from tests.weights.tiny import randomise, save, shapes_of

pytestmark = pytest.mark.filterwarnings("ignore:.*It is an image model")
SMALL = {"image_size": 32, "patch_size": 8, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
DECODER = {
    "decoder_hidden_size": 16,
    "decoder_num_hidden_layers": 2,
    "decoder_num_attention_heads": 2,
    "decoder_intermediate_size": 64,
}
OTHER_MEAN, OTHER_STD = (0.2, 0.5, 0.6), (0.3, 0.4, 0.5)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def picture(side):
    """Smooth shapes with a little noise: (1, 3, side, side), uint8."""
    generator = torch.Generator().manual_seed(0)
    smooth = torch.nn.functional.interpolate(torch.rand(1, 3, 7, 7, generator=generator), side, mode="bilinear")
    return (235 * smooth + 20 * torch.rand(smooth.shape, generator=generator)).byte()


def still(image, frames):
    return image[:, :, None].repeat(1, 1, frames, 1, 1)


def normalised(image, mean, std):
    return (image / 255 - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


def patch_features(model, pixels):
    """What a model of `transformers` gives when only the patches' tokens enter its blocks."""
    trunk, patches = model.base_model, (pixels.shape[-1] // model.config.patch_size) ** 2
    if model.config.model_type == "vit_mae":
        x = trunk.embeddings.patch_embeddings(pixels) + trunk.embeddings.position_embeddings[:, 1:]
    elif model.config.model_type == "vit":
        x = trunk.embeddings(pixels, interpolate_pos_encoding=True)[:, -patches:]
    else:
        x = trunk.embeddings(pixels)[:, -patches:]
    for layer in trunk.layers if hasattr(trunk, "layers") else trunk.encoder.layer:
        x = layer(x)
    return trunk.layernorm(x)


def timm_patch_features(model, pixels):
    x = model._pos_embed(model.patch_embed(pixels))[:, model.num_prefix_tokens :]
    return model.norm(model.blocks(x))


def assert_every_step_agrees(source, image, frames, expected, **stated):
    """Returns our model, without its decoder."""
    stated.update(num_frames=frames, input_size=image.shape[-1])
    ours = fill(*fit(open_weights(source, stated), for_features=True, **stated))
    steps = ours.norm(ours.encode(still(image, frames))).view(-1, *expected.shape[1:])
    assert len(steps) == frames // ours.architecture.encoder.tubelet_size
    assert (steps - expected).abs().max() < 1e-4 * expected.abs().max()
    return ours


def saved(folder, kind, **changes):
    model_class = getattr(transformers, kind)
    widths = {} if kind.startswith("Dinov2") else {"intermediate_size": 96}
    model = randomise(model_class(model_class.config_class(**SMALL, **widths, **changes)))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": OTHER_MEAN, "image_std": OTHER_STD}))
    return model


@pytest.mark.parametrize(
    ("kind", "side", "tubelet"),
    [
        ("ViTModel", 32, 2),
        ("ViTForImageClassification", 48, 1),
        ("ViTMAEModel", 32, 3),
        ("Dinov2Model", 24, 2),
        ("Dinov2ForImageClassification", 32, 2),
        ("Dinov2WithRegistersModel", 24, 2),
    ],
)
def test_a_still_clip_gives_the_image_models_features(tmp_path, kind, side, tubelet):
    model, image = saved(tmp_path, kind, layer_norm_eps=0.01), picture(side)
    expected = patch_features(model, normalised(image, OTHER_MEAN, OTHER_STD))
    ours = assert_every_step_agrees(tmp_path, image, 6, expected, tubelet_size=tubelet)
    torch.testing.assert_close(ours.features(still(image, 6)), expected.mean(dim=1))
    assert not ours.architecture.classes


@pytest.mark.parametrize(
    ("task", "settings", "shares"),
    [
        ("pretrain", {}, [0, 1]),
        ("finetune", {}, [0, 1]),
        ("finetune", {"train_blocks": 1}, [0.5, 0.5]),
        ("finetune", {"linear_probe": True}, [0.5, 0.5]),
    ],
)
def test_only_an_embedding_that_is_trained_starts_on_one_frame(tmp_path, task, settings, shares):
    image_weight = saved(tmp_path, "ViTModel").embeddings.patch_embeddings.projection.weight
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    weights = open_named_weights(load_settings(task, finetune=str(tmp_path), **settings))
    expected = torch.stack([share * image_weight for share in shares], dim=2)
    assert torch.equal(weights.stored.tensors["patch_embed.proj.weight"].read(), expected)


@pytest.mark.parametrize("norm_pix_loss", [True, False])
def test_an_maes_decoder_predicts_its_patch_in_every_frame(tmp_path, norm_pix_loss):
    model, image = saved(tmp_path, "ViTMAEForPreTraining", **DECODER, norm_pix_loss=norm_pix_loss), picture(32)
    if norm_pix_loss:  # Its state dict has other names than the file that `transformers` saves.
        save_file(model.state_dict(), tmp_path / "model.safetensors")
    order = torch.randperm(16, generator=torch.Generator().manual_seed(0))
    visible, hidden = order[:5], order[5:]
    trunk, decoder = model.vit, model.decoder
    x = trunk.embeddings.patch_embeddings(normalised(image, OTHER_MEAN, OTHER_STD))
    x = (x + trunk.embeddings.position_embeddings[:, 1:])[:, visible]
    for layer in trunk.layers if hasattr(trunk, "layers") else trunk.encoder.layer:
        x = layer(x)
    x = torch.cat([decoder.decoder_embed(trunk.layernorm(x)), decoder.mask_token.expand(1, 11, -1)], dim=1)
    x = x + decoder.decoder_pos_embed[:, 1:][:, order]
    for layer in decoder.decoder_layers:
        x = layer(x)
    expected = decoder.decoder_pred(decoder.decoder_norm(x))[0, 5:].view(11, 1, 64, 3)
    if not norm_pix_loss:
        expected = expected - expected.mean(dim=2, keepdim=True)

    tubes = [torch.cat([places, places + 16])[None] for places in (visible, hidden)]
    prediction = load_model(tmp_path, num_frames=4).predict(still(image, 4), *tubes).view(2, 11, 2, 64, 3)
    assert (prediction - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("vit_tiny_patch16_224", {}),
        ("vit_tiny_patch16_224", {"reg_tokens": 4, "qkv_bias": False}),
        ("deit3_small_patch16_224", {}),
        ("vit_small_patch14_reg4_dinov2", {}),
        ("vit_wee_patch16_reg1_gap_256", {}),
    ],
)
def test_timms_plain_vits(tmp_path, name, arguments):
    arguments = {"embed_dim": 24, "depth": 2, "num_heads": 2, "img_size": 32, "patch_size": 8, **arguments}
    model, image = randomise(timm.create_model(name, **arguments)), picture(32)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    with pytest.warns(UserWarning, match="No config.json of timm"):
        load_model(tmp_path, encoder_num_heads=2)
    config = {"architecture": name, "model_args": arguments, "pretrained_cfg": {"mean": OTHER_MEAN, "std": OTHER_STD}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    expected = timm_patch_features(model, normalised(image, OTHER_MEAN, OTHER_STD))
    ours = assert_every_step_agrees(tmp_path, image, 4, expected)
    torch.testing.assert_close(ours.features(still(image, 4)), model.fc_norm(expected.mean(dim=1)))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "swin"}, 'of type "swin"'),
        ({"model_type": "deit"}, 'of type "deit"'),
        ({"model_type": "dinov2", "use_swiglu_ffn": True}, "SwiGLU"),
        ({"model_type": "vit", "hidden_act": "quick_gelu"}, "hidden_act"),
        ({"architecture": "resnet18"}, "not a plain ViT"),
        ({"architecture": "hf-hub:someone/vit"}, "not a plain ViT"),
        ({"architecture": "vit_xsmall_patch16_clip_224"}, "not a plain ViT"),
        ({"architecture": "deit_tiny_distilled_patch16_224"}, "not a plain ViT"),
        ({"architecture": "vit_tiny_patch16_224", "model_args": {"act_layer": "gelu_tanh"}}, "not a plain ViT"),
    ],
)
def test_other_architectures_are_refused_by_their_config(tmp_path, config, message):
    save_file({"anything": torch.zeros(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        open_weights(tmp_path)


def test_a_classifier_starts_from_the_image_models_features_and_is_stored_whole(tmp_path):
    saved(tmp_path, "Dinov2Model")
    weights, clips = open_weights(tmp_path), still(picture(24), 4)
    fields = {"num_frames": 4, "input_size": 24}
    target = replace(weights.architecture.but(**fields), head=LabelHead(classes=("a", "b"), pooling="attentive"))
    matched = match(weights, target, shapes_of(target))
    assert "Dropped: cls_token, input_mask_token. Newly made: head, pool." in matched.summary
    model = fill(target.build(), matched)
    with pytest.warns(UserWarning, match="no class token"):
        torch.testing.assert_close(model.features(clips), load_model(tmp_path, **fields).features(clips))
    assert torch.equal(load_model(save(tmp_path / "run/model.safetensors", model))(clips), model(clips))


def skip_unless_the_hubs_own_client_gets(name):
    try:
        hf_hub_download(name, "model.safetensors")
    except Exception as error:
        pytest.skip(f"{name} is neither cached nor within reach: {error}")


@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("facebook/dinov2-small", MEAN, STD),
        ("facebook/dinov2-with-registers-small", MEAN, STD),
        ("facebook/vit-mae-base", MEAN, STD),
        ("google/vit-base-patch16-224", (0.5,) * 3, (0.5,) * 3),
    ],
)
def test_the_published_models(name, mean, std):
    try:
        weights = open_weights(name)
    except HubError:
        skip_unless_the_hubs_own_client_gets(name)
        raise
    assert weights.architecture.clip.input_size == (224, 224)
    image, folder = picture(224), weights.path.parent
    expected = patch_features(transformers.AutoModel.from_pretrained(folder), normalised(image, mean, std))
    ours = assert_every_step_agrees(folder, image, 2, expected)

    small = still(picture(4 * ours.architecture.encoder.patch_size), 2)  # A CPU is slow in fp16.
    exact = ours.features(small)
    assert (ours.half().features(small) - exact).abs().max() < 0.02 * exact.abs().max()
