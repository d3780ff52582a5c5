"""What users do to a model from outside: hooks, adapters, frozen blocks, their own head, and wrong input."""

import weakref
from collections import Counter

import pytest
import torch
from torch import nn

from dsvideo.errors import UserError
from dsvideo.models.heads.classifier import Classifier
from dsvideo.models.layers.block import configure_blocks
from tests.weights.tiny import AUTOENCODER, CLASSIFIER, clips_for, make

CLIPS = clips_for(CLASSIFIER)
RECOMPUTE = ["none", "light", "all"]


def gradients(model):
    model.zero_grad()
    model(CLIPS).square().sum().backward()
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}


@pytest.mark.parametrize("recompute", RECOMPUTE)
def test_every_layer_is_called_once_and_sees_its_true_input(recompute):
    model, calls, inputs, outputs = make(CLASSIFIER), Counter(), {}, {}
    configure_blocks(model, recompute)
    layers = {name: layer for name, layer in model.named_modules() if not isinstance(layer, nn.ModuleList)}
    for name, layer in layers.items():

        def record(_, arguments, output, name=name):
            calls[name] += 1
            inputs[name], outputs[name] = arguments[0], output

        layer.register_forward_hook(record)
    model(CLIPS)
    assert calls == dict.fromkeys(layers, 1)
    assert outputs["patch_embed"].shape == (3, 32, 24)
    assert inputs["blocks.1.attn.qkv"] is outputs["blocks.1.norm1"]
    assert torch.equal(inputs["blocks.1.mlp.fc2"], nn.functional.gelu(outputs["blocks.1.mlp.fc1"]))


@pytest.mark.parametrize("edit", [lambda output: output * 2, lambda output: output.mul_(2)], ids=["new", "in_place"])
@pytest.mark.parametrize("layer", ["norm1", "mlp.fc1", "mlp.act"])
def test_a_hook_that_changes_an_output_changes_the_gradients_alike_with_recomputation(layer, edit):
    model, results = make(CLASSIFIER), []
    model.blocks[0].get_submodule(layer).register_forward_hook(lambda _, __, output: edit(output))
    for recompute in RECOMPUTE:
        configure_blocks(model, recompute)
        results.append(gradients(model))
    torch.testing.assert_close(results[1:], results[:1] * 2)


def test_lora_trains_every_tensor_and_merges():
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules=["qkv", "proj", "fc1", "fc2"], init_lora_weights=False)
    model = peft.get_peft_model(make(CLASSIFIER), config)
    plain = gradients(model)
    assert len(plain) == 2 * (1 + 2 * 4)  # two matrices for the embedding and for four layers of each block
    assert [name for name, gradient in plain.items() if not gradient.abs().max() > 0] == []
    for recompute in RECOMPUTE[1:]:
        configure_blocks(model, recompute)
        torch.testing.assert_close(gradients(model), plain)
    adapted = model(CLIPS)
    assert not torch.allclose(adapted, make(CLASSIFIER)(CLIPS), atol=1e-2)
    torch.testing.assert_close(model.merge_and_unload()(CLIPS), adapted)


@pytest.mark.parametrize("recompute", RECOMPUTE)
def test_frozen_leading_blocks_store_nothing_and_run_no_backward_pass(recompute):
    def stored_bytes(depth):
        model = make(CLASSIFIER.but(encoder_depth=depth, positions="separable")).requires_grad_(False)
        model.blocks[-1].requires_grad_(True)
        configure_blocks(model, recompute)
        entering, stored = [], []
        model.blocks[-1].register_forward_pre_hook(lambda _, arguments: entering.append(arguments[0]))

        def pack(tensor):
            stored.append(weakref.ref(tensor))
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            logits = model(CLIPS)
        assert logits.requires_grad and entering[0].grad_fn is None
        return sum(tensor().nbytes for tensor in stored if tensor() is not None)

    assert stored_bytes(4) == stored_bytes(1) > 0


def test_attentive_pooling_starts_as_the_mean_and_learns_which_token_counts():
    torch.manual_seed(0)
    model = Classifier(CLASSIFIER.but(pooling="attentive"))
    pool, tokens, labels = model.pool, torch.randn(100, 64, 24), torch.randint(2, (100,)).float()
    pool.query.data = model.initial_value("pool.query", pool.query.shape, seed=0)
    torch.testing.assert_close(pool(tokens), tokens.mean(dim=1))

    # One token of each clip stands out in its last channels, and holds the label in its first.
    tokens[:, 7, 16:] += 2
    tokens[:, 7, 0] = 4 * labels - 2

    def accuracy():
        return ((pool(tokens)[:, 0] > 0) == labels).float().mean()

    assert accuracy() < 0.75
    adam = torch.optim.Adam(pool.parameters(), lr=0.01)
    for _ in range(60):
        adam.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(pool(tokens)[:, 0], labels).backward()
        adam.step()
    assert accuracy() > 0.95


def test_a_users_head_gets_first_values_by_the_kind_of_layer():
    with torch.device("meta"):
        model = Classifier(CLASSIFIER)
        model.head = nn.ModuleDict({"first": nn.LayerNorm(24), "denormalise": nn.Linear(24, 400), "act": nn.PReLU()})
        model.head.temperature = nn.Parameter(torch.empty(()))
    values = {name: model.initial_value(f"head.{name}", p.shape, 0) for name, p in model.head.named_parameters()}
    assert values.pop("denormalise.weight").std().item() == pytest.approx((3 * 24) ** -0.5, rel=0.05)
    constants = {name: value.unique().item() for name, value in values.items()}
    assert constants == {
        "first.weight": 1,
        "first.bias": 0,
        "denormalise.bias": 0,
        "act.weight": 0.25,
        "temperature": 1,
    }


def test_clips_that_were_prepared_for_another_library_are_refused():
    model = make(CLASSIFIER)
    for wrong in (CLIPS / 255, CLIPS / 64 - 2):
        for call in (model, model.features, make(AUTOENCODER).features):
            with pytest.raises(UserError, match="pixels from 0 to 255"):
                call(wrong)
    with pytest.raises(UserError, match="Put the channels second"):
        model(CLIPS.transpose(1, 2))
    assert torch.equal(model(CLIPS.float()), model(CLIPS))
    assert model(torch.zeros(CLIPS.shape)).isfinite().all()
    # Training reads no value on the host: a meta tensor has none to read.
    assert model.train().to("meta")(CLIPS.float().to("meta")).shape == (3, 4)


def test_the_autoencoders_drop_path_reaches_each_block():
    tokens = torch.arange(32).expand(3, -1)
    inputs = CLIPS, tokens[:, :8], tokens[:, 8:]
    for number, (part, place) in enumerate([("encoder", 0), ("encoder", 1), ("decoder", 0), ("decoder", 1)]):
        model, paths = make(AUTOENCODER), torch.ones(3, 4, 2)
        paths[:, number] = 0
        dropped = model(*inputs, None, paths)
        del model.get_submodule(part).blocks[place]
        torch.testing.assert_close(dropped, model(*inputs))


def test_a_smaller_clip_takes_the_learnt_positions_of_the_same_places():
    positions, like = make(CLASSIFIER.but(positions="separable")).positions, torch.empty(0)
    full, small = positions(CLIPS, like), positions(CLIPS[:, :, :2, :16, :16], like)
    assert torch.equal(small.view(1, 2, 2, 24), full.view(2, 4, 4, 24)[1::2, 1::2, 1::2])
