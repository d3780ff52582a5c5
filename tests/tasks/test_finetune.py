"""Problem types, uneven classes, frozen blocks, and recipes that fit the data."""

from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from benchmarks.harness import plan_for, task_of
from dsvideo import UserError, finetune, load_model, plan_run, read_clip
from dsvideo.data.sampling.sampler import BalancedSampler
from dsvideo.tasks import load_settings
from dsvideo.weights.files.native import read_metadata
from tests.train.runs import TINY, column, flags, metrics

QUICK = TINY | {"epochs": 2}


def rows_of(videos, split, label):
    return [{"path": str(path), "label": label(path)} for path in sorted((videos / split).rglob("*.mp4"))]


def outputs_of(run, rows):
    model = load_model(run)
    with torch.no_grad():
        return model, model(torch.stack([read_clip(row["path"], model) for row in rows]))


@pytest.mark.parametrize(
    ("start", "whole"),
    [("s", "single_label_classification"), ("Multi-label", "multi_label_classification"), ("reg", "regression")],
)
def test_a_clear_start_names_a_problem_type(start, whole):
    assert load_settings("finetune", problem_type=start).recipe.problem_type == whole


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"problem_type": "classification"}, "or a clear start"),
        ({"problem_type": "regression", "balance": True}, "a regression has none"),
        ({"linear_probe": True, "train_blocks": 1}, "contradicts"),
        ({"train_blocks": 3}, "more than the model's 2 blocks"),
        ({"best_by": "mae"}, "Use one of top1"),
        ({"best_by": "auc"}, "Use one of top1"),
    ],
)
def test_what_cannot_work_is_refused(videos, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        finetune(**QUICK | settings, data_path=videos, output_dir=tmp_path)
    assert not metrics(tmp_path)


def test_numbers_train_alike_in_any_unit_and_are_reported_in_their_own(videos, tmp_path):
    runs = {}
    for name, (scale, shift) in {"metres": (1, 0), "far away in millimetres": (1000, 5e4)}.items():
        data = {
            split: rows_of(videos, split, lambda path, a=scale, b=shift: a * (int(path.stem) + 0.22) + b)
            for split in ("train", "val")
        }
        runs[name] = finetune(
            **QUICK,
            problem_type="regression",
            data_path=data["train"],
            val_path=data["val"],
            output_dir=tmp_path / name,
        )
    small, large = runs.values()
    assert column(large, "loss") == pytest.approx(column(small, "loss"), rel=1e-5)
    assert column(large, "val_mae")[-1] == pytest.approx(1000 * column(small, "val_mae")[-1], rel=1e-4)
    _, answers = outputs_of(large, data["val"])
    errors = answers[:, 0] - torch.tensor([row["label"] for row in data["val"]])
    assert column(large, "val_mae")[-1] == pytest.approx(errors.abs().mean().item(), rel=1e-4)
    kept = float(read_metadata(large / "best.safetensors")["val_mae"])
    assert kept == min(error for error in column(large, "val_mae") if error is not None)


def test_several_labels_are_learnt_each_by_itself(videos, tmp_path):
    def tags(path):
        return [path.parent.name, "vertical"] if path.parent.name in ("up", "down") else [path.parent.name]

    train, val = (rows_of(videos, split, tags) for split in ("train", "val"))
    run = finetune(
        **QUICK, problem_type="multi", centre_validation=True, data_path=train, val_path=val, output_dir=tmp_path
    )
    model, logits = outputs_of(run, val)
    assert model.architecture.classes == ("down", "left", "right", "up", "vertical")
    truth = torch.tensor([[name in row["label"] for name in model.architecture.classes] for row in val])
    surprise = -torch.where(truth, logits.sigmoid(), 1 - logits.sigmoid()).log()
    assert column(run, "val_loss")[-1] == pytest.approx(surprise.mean().item(), rel=1e-5)
    assert "val_map" in read_metadata(run / "best.safetensors")


def test_balance_draws_each_class_once_a_round_and_each_video_of_a_class_in_turn():
    members = [np.arange(10), np.array([10, 11]), np.array([], int), np.array([12])]
    drawn = [BalancedSampler(members, seed=0).video(position) for position in range(30)]
    assert Counter(drawn) == dict.fromkeys(range(10), 1) | {10: 5, 11: 5, 12: 10}
    assert all(sorted(np.digitize(drawn[first : first + 3], [10, 12])) == [0, 1, 2] for first in range(0, 30, 3))
    assert drawn != [BalancedSampler(members, seed=1).video(position) for position in range(30)]
    sampler, lone = BalancedSampler(members, seed=0), drawn.index(12)
    replacements = [sampler.video(lone, attempt) for attempt in range(1, sampler.attempts)]
    assert replacements[0] == 12 and set(replacements) != {12}


def test_uneven_classes_get_a_note_and_the_cure_works(dsvideo, videos, tmp_path):
    for split, rare in (("train", 2), ("val", 1)):
        rows = enumerate(rows_of(videos, split, str))
        lines = [f"{row['path']},{'rare' if number < rare else 'usual'}" for number, row in rows]
        (tmp_path / f"{split}.csv").write_text("\n".join(["path,label", *lines]))
    words = flags(data_path=tmp_path / "train.csv", val_path=tmp_path / "val.csv", epochs=3, num_sample=1)
    status, said = dsvideo("finetune", *words, "--output_dir", tmp_path / "plain")
    assert status == 0 and "uneven, with 2 to 10" in said and "--balance" in said and "--best_by" in said
    assert "always guessing the largest class gets 83.33%" in said and "top-5" not in said

    run = tmp_path / "cured"
    status, said = dsvideo("finetune", *words, "--output_dir", run, "--balance", "--best_by", "loss")
    assert status == 0 and "are uneven" not in said
    assert column(run, "loss")[1:] != column(tmp_path / "plain", "loss")[1:]
    losses = [loss for loss in column(run, "val_loss") if loss is not None]
    assert float(read_metadata(run / "best.safetensors")["val_loss"]) == min(losses)


def test_no_validation_and_a_batch_larger_than_the_data_get_notes(dsvideo, videos, tmp_path):
    words = flags(data_path=videos / "train", output_dir=tmp_path, global_batch=13, max_steps=1)
    status, said = dsvideo("finetune", *words)
    assert status == 0 and "--val_share 0.2" in said and "--recipe few_videos" in said


def test_a_pretrained_last_norm_has_the_last_blocks_rate_and_a_new_one_the_heads():
    plan = plan_for("few_videos_small", "finetune")
    rate = task_of(plan).rate_scale
    assert rate("norm.weight") == rate("blocks.11.mlp.fc1.weight") == 0.01
    assert rate("fc_norm.weight") == rate("pool.query") == rate("head.weight") == 1


def test_frozen_blocks_stay_as_they_were_and_have_no_moments(videos, tmp_path):
    run = finetune(**QUICK, train_blocks=1, pooling="attentive", data_path=videos, output_dir=tmp_path)
    task = task_of(plan_for("demo", "finetune", encoder_embed_dim=16, num_frames=4, pooling="attentive"))
    weights = load_file(run / "model.safetensors")
    changed = {name for name, value in weights.items() if not torch.equal(value, task.initial_value(name, value.shape))}
    assert changed == {name for name in weights if not name.startswith(("patch_embed.", "blocks.0."))}
    (moments,) = run.glob("checkpoints/*/exp_avg.safetensors")
    assert load_file(moments).keys() == changed


@pytest.mark.parametrize(
    ("videos", "settings", "expected"),
    [
        (96, {}, (8, 96)),
        (5, {}, (1, 80)),
        (20_000, {}, (16, 10_000)),
        (96, {"global_batch": 48}, (48, 80)),
        (96, {"epochs": 2}, (8, 24)),
    ],
)
def test_a_recipe_fits_its_batch_and_length_to_the_data(videos, settings, expected):
    plan = plan_run("few_videos_small", task="finetune", videos=videos, gpu_memory="6GB", **settings)
    assert plan["fits"] and (plan["global_batch"], plan["updates"]) == expected
    assert not any("warm-up" in note for note in plan["notes"])
