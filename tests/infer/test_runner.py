import numpy as np
import pytest
import torch

from dsvideo.cli import main
from dsvideo.errors import UserError
from dsvideo.infer.sweep.runner import Runner
from tests.card import V100, on_card
from tests.weights.tiny import CLASSIFIER, clips_for, make, save

CPU = torch.device("cpu")


@torch.no_grad()
def hiding_an_overflow():
    """In fp16 a key of some tokens is infinite. The query is negative there, so the softmax gives them no weight."""
    model = make(CLASSIFIER)
    attention, width = model.blocks[0].attn, CLASSIFIER.encoder.width
    attention.qkv.weight[[0, width]] = 0
    attention.q_bias[0] = -1e-5
    model.blocks[0].norm1.bias[0] = 4
    attention.qkv.weight[width, 0] = 15_000
    return model


def run(model, precision):
    ((_, logits),) = Runner(model, CPU, precision, 8).map(model, [("key", clips_for(CLASSIFIER).numpy())])
    return logits


def test_an_overflow_that_a_softmax_hides_still_stops_the_run():
    truth = run(hiding_an_overflow(), "fp32")
    unguarded = hiding_an_overflow().half()(clips_for(CLASSIFIER)).detach().numpy()
    assert np.isfinite(unguarded).all() and abs(unguarded - truth).max() > 0.01
    with pytest.raises(UserError, match="Try --precision fp32"):
        run(hiding_an_overflow(), "fp16")


@pytest.mark.parametrize("layer", ["patch_embed.proj", "blocks.0.attn.proj", "blocks.0.mlp.fc1", "blocks.1.mlp.fc2"])
@pytest.mark.parametrize("size", [3e3, -6e4, 1e5, -1e5])
def test_large_activations_give_the_right_numbers_or_a_stop(layer, size):
    def planted():
        model = make(CLASSIFIER)
        model.get_submodule(layer).bias.data[3] = size
        return model

    if abs(size) > 65504:
        with pytest.raises(UserError, match="infinite in fp16"):
            run(planted(), "fp16")
    else:
        np.testing.assert_allclose(run(planted(), "fp16"), run(planted(), "fp32"), atol=0.01)


def test_groups_keep_their_order_and_may_be_empty():
    groups = [(key, np.full((size, 1), key, np.uint8)) for key, size in enumerate([0, 5, 0, 0, 1, 2, 0])]
    results = Runner(torch.nn.Identity(), CPU, None, 3).map(lambda batch: batch, groups)
    assert [(key, rows.ravel().tolist()) for key, rows in results] == [
        (k, clips.ravel().tolist()) for k, clips in groups
    ]


def _statuses(world, commands):
    return [main(command) for command in commands]


def test_a_card_without_bf16_refuses_it_and_stops_at_an_overflow(tmp_path, classifier, motion):
    overflowing = save(tmp_path / "w.safetensors", hiding_an_overflow())
    words = ["predict", "--data_path", str(motion / "up/0003.mp4"), "--num_workers", "0", "--weights"]
    words[1:1] = ["--output_dir", str(tmp_path / "out")]
    commands = [[*words, classifier], [*words, classifier, "--precision", "bf16"], [*words, overflowing]]
    assert on_card(V100, _statuses, commands) == [[0, 2, 2]]
