"""Weights that no update changes are stored once, exactly, and every model that a user is given is whole."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from dsvideo import UserError, finetune, load_model
from tests.runs.damage import contents, flip
from tests.train.runs import TINY, column
from tests.weights.tiny import AUTOENCODER, assert_same, make, save

SETTINGS = TINY | {"encoder_embed_dim": 24, "encoder_num_heads": 3, "epochs": 2, "precision": "bf16"}
SETTINGS |= {"train_blocks": 1, "save_steps": 2, "val_steps": 4, "centre_validation": True}
FROZEN = {
    name.removeprefix("encoder."): value
    for name, value in make(AUTOENCODER).state_dict().items()
    if name.startswith(("encoder.patch_embed.", "encoder.blocks.0."))
}


@pytest.fixture(scope="module")
def finished(videos, tmp_path_factory):
    """Four updates with checkpoints after 2 and 4, from weights that are gone since. No test may change it."""
    folder = tmp_path_factory.mktemp("frozen")
    start = save(folder / "start.safetensors", make(AUTOENCODER))
    run = finetune(**SETTINGS, finetune=start, data_path=videos, output_dir=folder / "run")
    (folder / "start.safetensors").unlink()
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def assert_equal(tensors, expected):
    torch.testing.assert_close(tensors, expected, rtol=0, atol=0)


def test_a_checkpoint_holds_what_trains_and_the_published_models_are_whole_and_exact(finished):
    last = finished / "checkpoints/step-00000004"
    trained = load_file(last / "model.safetensors")
    assert trained.keys() == load_file(last / "exp_avg.safetensors").keys()
    assert trained.keys().isdisjoint(FROZEN)
    assert_equal(load_file(finished / "checkpoints/frozen.safetensors"), FROZEN)
    for name in ("model.safetensors", "best.safetensors"):
        assert_equal(load_file(finished / name), FROZEN | trained)


def test_a_published_model_opens_alone_and_a_checkpoint_opens_as_a_whole_model(finished, tmp_path):
    whole = load_model(finished / "checkpoints/step-00000004")
    for name in ("model.safetensors", "best.safetensors"):
        assert_same(load_model(shutil.copy(finished / name, tmp_path)), whole)


def test_resume_takes_the_frozen_weights_into_another_folder(finished, run, videos, tmp_path):
    settings = SETTINGS | {"data_path": videos, "output_dir": tmp_path / "branch"}
    finetune(**settings, resume=run / "checkpoints/step-00000002", max_steps=2)
    shutil.rmtree(run)
    branch = finetune(**settings)
    assert column(branch, "loss") == column(finished, "loss")[2:]
    assert_equal(load_file(branch / "model.safetensors"), load_file(finished / "model.safetensors"))


@pytest.mark.parametrize("damage", [lambda path: flip(path, -9), lambda path: path.unlink()], ids=["changed", "gone"])
def test_without_whole_frozen_weights_no_checkpoint_is_used_and_nothing_is_lost(run, videos, damage):
    damage(run / "checkpoints/frozen.safetensors")
    before = contents(run)
    with pytest.raises(UserError, match=r"frozen\.safetensors is damaged"):
        finetune(**SETTINGS, data_path=videos, output_dir=run)
    with pytest.raises(UserError, match=r"only the trained part.*Give the run's model\.safetensors"):
        load_model(run / "checkpoints/step-00000004")
    assert contents(run) == before
    assert load_model(run).architecture.classes


def test_a_damaged_published_model_is_refused_and_the_next_start_mends_it(finished, run, videos):
    flip(run / "model.safetensors", -9)
    with pytest.raises(UserError, match="is damaged: its checksum"):
        load_model(run)
    finetune(**SETTINGS, data_path=videos, output_dir=run)
    assert_same(load_model(run), load_model(finished))
