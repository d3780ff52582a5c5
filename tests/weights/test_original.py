from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.plain import sinusoids
from dsvideo.cli import main
from dsvideo.errors import UserError
from dsvideo.weights.load import load_model, open_weights
from tests.weights.tiny import AUTOENCODER, CLASSIFIER, assert_same, clips_for, make, save

HEADS = {"encoder_num_heads": 3}


@pytest.mark.parametrize("wrapper", [None, "model", "module", "model_state_dict"])
@pytest.mark.parametrize("prefix", ["", "_orig_mod.", "backbone.", "encoder.", "module._orig_mod."])
def test_every_wrapper_and_prefix(tmp_path, wrapper, prefix):
    model = make(CLASSIFIER)
    state = {prefix + name: value for name, value in model.state_dict().items()}
    torch.save({wrapper: state, "epoch": 3} if wrapper else state, tmp_path / "w.pth")
    assert_same(load_model(str(tmp_path / "w.pth"), **HEADS), model)


@pytest.mark.parametrize("zipped", [True, False])
def test_the_trainers_flags_say_how_clips_are_taken(tmp_path, zipped):
    args = Namespace(num_frames=4, input_size=32, sampling_rate=2, data_set="SSV2")
    content = {"model": make(CLASSIFIER).state_dict(), "args": args}
    torch.save(content, tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    expected = CLASSIFIER.but(sampling="segments", classes=tuple("0123"))
    assert open_weights(str(tmp_path / "w.pth"), HEADS).architecture == expected


def test_a_half_precision_deepspeed_file_with_leftovers(tmp_path):
    model = make(AUTOENCODER).half()
    content = {
        "module": model.state_dict(),
        "optimizer": {"param_groups": [{"lr": np.float64(1e-3)}], "schedule": np.linspace(0, 1, 5)},
        "sparse_tensor_module_names": set(),
        "args": Namespace(output_dir=Path("run"), device=torch.device("cpu")),
    }
    torch.save(content, tmp_path / "mp_rank_00_model_states.pt")
    assert_same(load_model(str(tmp_path), decoder_num_heads=2, **HEADS), model.float())


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_cannot_run_code(tmp_path, zipped):
    class Writer:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    content = {"model": make(CLASSIFIER).state_dict(), "args": Writer()}
    torch.save(content, tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match="weights alone"):
        open_weights(str(tmp_path / "w.pth"), HEADS)
    assert not (tmp_path / "ran").exists()


def test_a_leftover_is_never_called(tmp_path):
    class Saver:
        def __reduce__(self):
            return np.save, (str(tmp_path / "ran.npy"), [1])

    torch.save({"model": make(CLASSIFIER).state_dict(), "extra": Saver()}, tmp_path / "w.pth")
    assert_same(load_model(str(tmp_path / "w.pth"), **HEADS), make(CLASSIFIER))
    assert not (tmp_path / "ran.npy").exists()


def test_other_files_are_named_for_what_they_are(tmp_path):
    path, state = tmp_path / "w.pth", make(CLASSIFIER).state_dict()
    for content, message in [
        ({"module": dict.fromkeys(state, torch.empty(0))}, "ZeRO-3"),
        (torch.nn.Linear(2, 2).state_dict(), "not a VideoMAE.*it has weight, bias"),
        ([1, 2], "holds a list"),
    ]:
        torch.save(content, path)
        with pytest.raises(UserError, match=message):
            open_weights(str(path), HEADS)
    for damaged in (path.read_bytes()[:-50], b"", b"<html>Sign in</html>"):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="not a whole file"):
            open_weights(str(path))


@pytest.mark.parametrize("architecture", [AUTOENCODER, CLASSIFIER])
def test_the_export_has_the_original_names_and_comes_back_whole(tmp_path, architecture):
    model = make(architecture)
    source = save(tmp_path / "w.safetensors", model)
    assert main(["export", "--weights", source, "--format", "videomae", "--output_dir", str(tmp_path)]) == 0
    state = torch.load(tmp_path / "checkpoint.pth", weights_only=True)["model"]
    torch.testing.assert_close(state, dict(model.state_dict()), rtol=0, atol=0)
    assert load_model(str(tmp_path / "checkpoint.pth")).architecture == architecture


def test_mmaction2s_names_and_its_stored_fixed_table(tmp_path):
    model, state = make(CLASSIFIER), {"backbone.pos_embed": sinusoids(32, 24)[None].half()}
    theirs = {"embed.proj.": "embed.projection.", "mlp.fc1": "mlp.layers.0.0", "mlp.fc2": "mlp.layers.1"}
    for name, value in model.state_dict().items():
        for our_part, their_part in theirs.items():
            name = name.replace(our_part, their_part)
        state[name.replace("head.", "cls_head.fc_cls.") if name.startswith("head.") else f"backbone.{name}"] = value
    torch.save({"state_dict": state, "meta": {}}, tmp_path / "w.pth")
    assert_same(load_model(tmp_path / "w.pth", **HEADS), model)


def test_a_learnt_position_table_is_used(tmp_path):
    model, clips = make(CLASSIFIER), clips_for(CLASSIFIER)
    table = torch.randn(1, 32, 24, generator=torch.Generator().manual_seed(0))
    torch.save(model.state_dict() | {"pos_embed": table}, tmp_path / "w.pth")
    with pytest.raises(UserError, match=r"learnt positions for 32 tokens.*Give the --num_frames and --input_size"):
        load_model(tmp_path, **HEADS)
    loaded = load_model(tmp_path, **HEADS, num_frames=4, input_size=32)
    model.positions.register_forward_hook(lambda *_: table[0])
    torch.testing.assert_close(loaded(clips), model(clips))

    longer = load_model(save(tmp_path / "ours.safetensors", loaded), num_frames=8).positions.table
    first, second = table.view(2, 4, 4, 24)
    torch.testing.assert_close(longer, torch.stack([first, first.lerp(second, 0.25), first.lerp(second, 0.75), second]))


def test_the_api_warns_of_tensors_that_it_does_not_use(tmp_path):
    state = make(CLASSIFIER).state_dict()
    torch.save(state | {"adapter.weight": torch.ones(3)}, tmp_path / "w.pth")
    with pytest.warns(UserWarning, match="does not use, such as adapter"):
        load_model(tmp_path, **HEADS)
    torch.save(state | {"cls_token": torch.ones(1, 1, 24)}, tmp_path / "w.pth")
    with pytest.warns(UserWarning) as warned:
        assert not load_model(tmp_path, **HEADS).architecture.classes
    assert "head cannot be used" in str(warned[-1].message)
