import pytest
import torch
from safetensors.torch import load_file

from benchmarks.plain import plain_model, sinusoids
from benchmarks.tiny import flat, random_data, tiny_plan
from dsvideo.data.sampling.sampler import Stream, random
from dsvideo.models.heads.autoencoder import targets
from dsvideo.models.layers.block import configure_blocks
from dsvideo.models.layers.linear import BlockLinear
from dsvideo.models.layers.norm import LayerNorm
from dsvideo.models.layers.positions import FixedPositions
from dsvideo.parts import Architecture, LabelHead, PixelDecoder
from dsvideo.settings.models import SIZES
from dsvideo.tasks.pretrain.masks import tube_mask

AUTOENCODER, CLASSIFIER = (tiny_plan(task).architecture for task in ("pretrain", "finetune"))


def published(size, classes=()):
    return Architecture.of(SIZES[size] | {"classes": classes}, LabelHead if classes else PixelDecoder)


def filled(architecture):
    model, generator = architecture.build(), torch.Generator().manual_seed(0)
    model.load_state_dict({n: 0.2 * torch.randn(p.shape, generator=generator) for n, p in model.named_parameters()})
    return model


def places(mask):
    return mask.nonzero()[:, 1].view(len(mask), -1)


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return flat({name: parameter.grad for name, parameter in model.named_parameters()})


@pytest.mark.parametrize("light", [False, True])
def test_a_norms_gradients_are_summed_in_fp32(light):
    def found(dtype):
        norm, generator = LayerNorm(16).to(dtype), torch.Generator().manual_seed(0)
        x, weight, bias = (torch.randn(shape, generator=generator).to(dtype) for shape in ((8192, 16), (4, 16), 4))
        linear, norm.light = BlockLinear(16, 4).to(dtype), light
        linear.load_state_dict({"weight": weight, "bias": bias})
        linear(norm(x)).float().square().mean().backward()
        return torch.cat([norm.weight.grad, norm.bias.grad]).float()

    exact = found(torch.float32)
    assert (found(torch.bfloat16) - exact).norm() < 0.01 * exact.norm()


def test_the_originals_outputs(shared):
    batch = load_file(shared / "reference" / "batch.safetensors")
    autoencoder, classifier = AUTOENCODER.build(), CLASSIFIER.build()
    autoencoder.load_state_dict(load_file(shared / "reference" / "pretrain_start.safetensors"))
    classifier.load_state_dict(load_file(shared / "reference" / "finetune_start.safetensors"))
    clips, hidden = batch["clips"], batch["hidden"][0]
    outputs = {
        "first_prediction": autoencoder.predict(clips, places(~hidden), places(hidden))[0],
        "first_logits": classifier(clips),
        "first_features": classifier.features(clips),
    }
    for name, value in outputs.items():
        assert (value - batch[name]).abs().max() < 1e-5


@pytest.mark.parametrize("recompute", ["light", 1, 3, "all"])
@pytest.mark.parametrize("architecture", [AUTOENCODER, CLASSIFIER])
def test_recomputation_gives_the_same_gradients(architecture, recompute, monkeypatch):
    monkeypatch.setattr("dsvideo.settings.recompute._CHUNK_TOKENS", 150)  # uneven chunks of two clips and one
    model, data = filled(architecture), random_data(5, 1)
    paths = torch.rand(5, 3, 2, generator=torch.Generator().manual_seed(0)).round() * 2
    hidden = data["hidden"][0]
    inputs = (paths,) if architecture.classes else (places(~hidden), places(hidden))
    plain = gradients(model, model(data["clips"], *inputs).square().sum())
    configure_blocks(model, recompute)
    assert (gradients(model, model(data["clips"], *inputs).square().sum()) - plain).norm() < 1e-5 * plain.norm()


def test_a_dropped_path_is_a_block_left_out():
    model, clips = filled(CLASSIFIER), random_data(2, 1)["clips"]
    paths = torch.ones(2, 3, 2)
    paths[0, 2] = 0
    whole, dropped = model(clips), model(clips, paths)
    del model.blocks[2]
    torch.testing.assert_close(dropped, torch.stack([model(clips)[0], whole[1]]))


def test_dual_masking_matches_the_plain_model():
    model, clips = filled(AUTOENCODER), random_data(3, 1)["clips"]
    masks = [tube_mask(random(0, Stream.MASK, n), AUTOENCODER.grid, 0.7, 0.5) for n in range(3)]
    visible, scored, unscored = (torch.stack(list(map(torch.from_numpy, part))) for part in zip(*masks, strict=True))
    hidden = torch.ones(3, 72, dtype=torch.bool).scatter(1, visible, False)
    kept = torch.zeros_like(hidden).scatter(1, torch.cat([scored, unscored], 1), True)
    plain = plain_model(AUTOENCODER, model.state_dict())
    ours, theirs = model(clips, visible, scored, unscored).mean(), plain(clips, None, hidden, kept)
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    expected = gradients(plain, theirs)
    assert (gradients(model, ours) - expected).norm() < 1e-5 * expected.norm()


def test_bright_flat_patches_keep_their_contrast_in_bf16():
    clips = 250 + random_data(2, 1)["clips"] % 2
    hidden = random_data(2, 1)["hidden"][0]
    assert targets(clips, places(hidden), AUTOENCODER.encoder).std(dim=-1).sub(1).abs().max() < 1e-3
    model = filled(AUTOENCODER)
    exact = model(clips, places(~hidden), places(hidden))
    torch.testing.assert_close(model.bfloat16()(clips, places(~hidden), places(hidden)), exact, rtol=1e-2, atol=0)


def test_a_smaller_clip_takes_the_positions_of_the_same_places():
    positions, like = FixedPositions(published("base"), 8), torch.empty(0)
    full = positions(torch.empty(0, 3, 16, 224, 224), like)
    torch.testing.assert_close(full, sinusoids(1568, 8).float())
    small = positions(torch.empty(0, 3, 8, 112, 112), like)
    assert torch.equal(small.view(4, 7, 7, 8), full.view(8, 14, 14, 8)[1::2, 1::2, 1::2])


def test_the_published_initialisation():
    autoencoder, classifier = (published("small", classes=c) for c in ((), tuple(map(str, range(400)))))

    def drawn(architecture, name, seed=0):
        with torch.device("meta"):
            model = architecture.build()
        return model.initial_value(name, model.get_parameter(name).shape, seed)

    deviations = [
        (autoencoder, "decoder.blocks.0.attn.qkv.weight", (2 / (192 + 576)) ** 0.5),
        (autoencoder, "encoder.patch_embed.proj.weight", (3 * 1536) ** -0.5),
        (classifier, "blocks.0.mlp.fc1.weight", 0.02),
        (classifier, "head.weight", 2e-5),
    ]
    for architecture, name, deviation in deviations:
        assert drawn(architecture, name).std().item() == pytest.approx(deviation, rel=0.02)
    assert 0.015 < drawn(autoencoder, "mask_token").abs().max() <= 0.02
    assert drawn(classifier, "fc_norm.weight").eq(1).all() and drawn(classifier, "blocks.0.attn.q_bias").eq(0).all()
    assert not torch.equal(drawn(classifier, "head.weight"), drawn(classifier, "head.weight", seed=1))
