"""Which model a run gets from its flags and its starting weights, and that the plan foresees that model."""

import pytest
import yaml

import dsvideo
from dsvideo.tasks import load_settings
from dsvideo.train.resolve import follow, resolve
from tests.weights.tiny import AUTOENCODER, CLASSIFIER, make, save

FROM_IMAGES = AUTOENCODER.but(positions="separable", norm_eps=1e-5, norm_before_pooling=True, encoder_norm=False)


def model_of(task, start, **flags):
    fitted = {"classes": ("a", "b")} if task == "finetune" else {}
    settings = follow(load_settings(task, None, "k400_base", **flags), start)
    return resolve(settings, start, 1000, fitted)[1].architecture


def test_the_weights_give_the_shape_unless_a_flag_does():
    assert model_of("pretrain", FROM_IMAGES, sampling_rate=2) == FROM_IMAGES
    changed = {"num_frames": 8, "input_size": "32x48", "decoder_depth": 1, "sampling_rate": 3}
    assert model_of("pretrain", FROM_IMAGES, **changed) == FROM_IMAGES.but(**changed)


def test_what_depends_on_the_data_or_the_user_is_not_taken_from_the_weights():
    start = CLASSIFIER.but(sampling="segments", sampling_rate=9, keep_tokens=0.5, problem_type="regression")
    assert model_of("finetune", start) == CLASSIFIER.but(sampling_rate=4, classes=("a", "b"))


def test_a_new_decoder_gets_the_norm_that_it_needs():
    assert model_of("pretrain", CLASSIFIER.but(encoder_norm=False)).encoder.encoder_norm


@pytest.mark.parametrize(
    ("task", "recipe", "flags"),
    [
        ("pretrain", "warm_start", {"input_size": "32x48", "decoder_depth": 1}),
        ("finetune", "few_videos_small", {}),
        ("finetune", "few_videos", {"num_frames": 2}),
    ],
)
def test_the_plan_is_of_the_model_that_the_run_trains(videos, tmp_path, task, recipe, flags):
    start = save(tmp_path / "start.safetensors", make(FROM_IMAGES))
    flags = flags | {"finetune": start, "data_path": videos / "train", "precision": "fp32", "num_workers": 0}
    plan = dsvideo.plan_run(recipe, task=task, **flags)
    run = getattr(dsvideo, task)(recipe, max_steps=1, output_dir=tmp_path / "run", **flags)
    followed = yaml.safe_load((run / "config.yaml").read_text())["resolved"]["plan"]
    for key in ("parameters", "global_batch", "updates", "lr", "gpu_tensor_bytes"):
        assert plan[key] == followed[key], key
    assert plan["parameters"] == sum(parameter.numel() for parameter in dsvideo.load_model(run).parameters())
    assert not any("shape of the weights" in note for note in plan["notes"])
