import json
import shlex
import shutil

import pytest
import torch
from safetensors.torch import load_file

from dsvideo import finetune, load_model, pretrain, read_clip
from dsvideo.weights.files.native import read_metadata
from tests.train.runs import TINY, column, flags

QUICK = ["--global_batch", 4, "--max_steps", 2, "--num_workers", 0]


@pytest.fixture(scope="module")
def pretrained(videos, tmp_path_factory):
    return pretrain(**TINY, data_path=videos, output_dir=tmp_path_factory.mktemp("pretrained"), max_steps=2)


def test_the_demonstration_learns_directions_that_no_frame_shows(tmp_path):
    run = finetune(output_dir=tmp_path, precision="fp32", num_workers=0, val_freq=15)
    assert column(run, "val_top1")[-1] > 75
    model = load_model(run)
    assert model.architecture.classes == ("down", "left", "right", "up")
    clips = torch.stack([read_clip(path, model) for path in sorted((run / "videos" / "val" / "left").iterdir())])
    assert (model(clips).argmax(1) == 1).float().mean() > 0.5
    scores = [score for score in column(run, "val_top1") if score is not None]
    assert float(read_metadata(run / "best.safetensors")["val_top1"]) == max(scores)


def test_weights_bring_their_shape_and_are_not_needed_to_resume(dsvideo, pretrained, videos, tmp_path):
    weights = shutil.copy(pretrained / "model.safetensors", tmp_path / "weights.safetensors")
    words = ["finetune", "--finetune", weights, "--data_path", videos, "--output_dir", tmp_path / "run", *QUICK]
    status, said = dsvideo(*words, "--input_size", 48, "--max_steps", 1, "--val_videos", 4)
    assert status == 0 and "Newly made: fc_norm, head" in said and "4 frames of 48 x 48" in said
    assert column(tmp_path / "run", "val_videos") == [4]
    # The first update has rate 0, so even under bf16 the weights are exactly the pretrained ones.
    ours, theirs = load_file(tmp_path / "run" / "model.safetensors"), load_file(weights)
    assert all(torch.equal(value, theirs[f"encoder.{name}"]) for name, value in ours.items() if "blocks" in name)
    weights.unlink()
    assert "Resuming after update 1" in dsvideo(*words, "--input_size", 48)[1]


def test_other_weights_or_a_wrong_size_are_refused(dsvideo, pretrained, videos, tmp_path):
    words = ["finetune", "--data_path", videos, "--output_dir", tmp_path / "run", *QUICK]
    status, said = dsvideo(*words, "--finetune", pretrained, "--model", "vit_small_patch16_224")
    assert status == 2 and "encoder_embed_dim 16" in said
    assert dsvideo(*words, "--finetune", pretrained)[0] == 0
    other = pretrain(**TINY, data_path=videos, output_dir=tmp_path / "other", max_steps=1, seed=1)
    for source in (other, tmp_path / "mistyped"):
        status, said = dsvideo(*words, "--finetune", source)
        assert status == 2 and ("finetune was" in said or "mistyped" in said)


@pytest.mark.parametrize("file", ["zero2", "zero3"])
def test_a_linear_probe_changes_the_head_alone(dsvideo, pretrained, videos, tmp_path, file):
    words = flags(data_path=videos, output_dir=tmp_path, finetune=pretrained, precision="bf16", deepspeed_config=file)
    assert dsvideo("finetune", *words, "--linear_probe")[0] == 0
    ours, theirs = load_file(tmp_path / "model.safetensors"), load_file(pretrained / "model.safetensors")
    assert all(torch.equal(value, theirs[f"encoder.{name}"]) for name, value in ours.items() if "blocks" in name)
    assert ours["head.weight"].abs().max() > 1e-3


def test_pretraining_continues_from_weights(dsvideo, pretrained, videos, tmp_path):
    status, said = dsvideo(
        "pretrain", "--finetune", pretrained, "--data_path", videos, "--output_dir", tmp_path, *QUICK
    )
    assert status == 0 and "Dropped: nothing. Newly made: nothing" in said


def test_the_originals_flags_and_lists(dsvideo, pretrained, videos, tmp_path):
    for split, source in {"train": "train", "val": "val", "test": "val"}.items():
        paths = sorted((videos / source).rglob("*.mp4"))
        lines = [f"{path} {['down', 'left', 'right', 'up'].index(path.parent.name)}\n" for path in paths]
        (tmp_path / f"{split}.csv").write_text("".join(lines))
    original = shlex.split(
        "--data_set Kinetics-400 --nb_classes 7 --batch_size 2 --num_sample 2 --input_size 32 --short_side_size "
        "32 --save_ckpt_freq 10 --num_frames 4 --sampling_rate 4 --opt adamw --lr 1e-3 --opt_betas 0.9 0.999 "
        "--weight_decay 0.05 --epochs 75 --update_freq 2 --layer_decay 0.75 --drop_path 0.2 --fc_drop_rate 0.5 "
        "--mixup 0.8 --cutmix 1.0 --smoothing 0.1 --dist_eval --test_num_segment 2 --test_num_crop 3 "
        "--enable_deepspeed"
    )
    words = ["finetune", *original, "--data_path", tmp_path, *QUICK]
    status, said = dsvideo(*words, "--finetune", pretrained, "--output_dir", tmp_path / "run")
    assert status == 0 and "--update_freq is ignored" in said and "7 classes" in said
    assert dsvideo(*words, "--finetune", tmp_path / "run", "--output_dir", tmp_path / "eval", "--eval")[0] == 0
    after, alone = (json.loads((tmp_path / name / "evaluation.json").read_text()) for name in ("run/test", "eval"))
    assert after["videos"] == alone["videos"] == 6 and after["top1"] == alone["top1"]
