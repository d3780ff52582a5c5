"""Masks, and the probe that watches pretraining."""

import numpy as np
import pytest
import torch

from benchmarks.harness import noise_batch, plan_for, task_of
from dsvideo import UserError, pretrain
from dsvideo.parts import Feed
from dsvideo.tasks.pretrain import probe
from dsvideo.tasks.pretrain.masks import random_mask
from tests.train.runs import TINY, column, metrics


def test_a_random_mask_hides_as_many_tokens_as_a_tube_but_in_no_tubes():
    mask = random_mask(np.random.default_rng(0), (8, 14, 14), 0.9)
    assert (len(mask.visible), len(mask.scored)) == (160, 1408)
    assert sorted([*mask.visible, *mask.scored]) == list(range(1568))
    assert len(set(mask.visible % 196)) > 80


def test_the_probe_changes_no_update_and_drop_path_does(videos, tmp_path):
    settings = TINY | {"data_path": videos / "train", "epochs": 2, "deepspeed_config": "zero3"}
    plain = pretrain(**settings, output_dir=tmp_path / "plain")
    probed = pretrain(**settings, output_dir=tmp_path / "probed", probe_path=videos)
    assert column(probed, "loss") == column(plain, "loss")
    assert [score is not None for score in column(probed, "probe_top1")] == [False, False, False, True]
    first, *_, last = metrics(probed)
    assert first["probe_videos_start"] == last["probe_videos"] == 18
    assert first["probe_chance_start"] == last["probe_chance"] == pytest.approx(100 * 5 / 18)
    dropped = pretrain(**settings, output_dir=tmp_path / "dropped", drop_path=0.5, max_steps=1)
    assert column(dropped, "loss")[0] != column(plain, "loss")[0]


def test_the_probe_scores_only_videos_of_recordings_that_it_has_not_seen():
    """Features that tell the class score fully. Features that only tell the recording would too, if it leaked."""
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 5
    labels = rng.permutation(40)[groups] % 2

    def top1(features):
        observed = {"features": torch.tensor(features), "rows": torch.arange(200)}
        return probe._score(observed, labels, groups)["probe_top1"]

    assert top1(labels[:, None] + 0.1 * rng.normal(size=(200, 4))) == 100
    assert top1(rng.normal(size=(40, 64))[groups]) < 70


def test_a_probe_needs_labels_of_two_classes(videos, tmp_path):
    with pytest.raises(UserError, match="has no label"):
        pretrain(**TINY, data_path=videos, output_dir=tmp_path, probe_path=videos / "train" / "up")
    (tmp_path / "one.csv").write_text("".join(f"{path},same\n" for path in videos.rglob("*.mp4")))
    with pytest.raises(UserError, match="at least 2 classes"):
        pretrain(**TINY, data_path=videos, output_dir=tmp_path / "run", probe_path=tmp_path / "one.csv")


def test_the_motion_mask_trains_on_what_moves_and_validation_keeps_the_tube(videos, tmp_path):
    plan = plan_for("k400_small", mask_type="motion")
    batch, seen = noise_batch(plan, 1), []
    batch["clips"][:, :, :, 112:] = 0  # The lower half is still.
    task_of(plan).losses(lambda *inputs: seen.extend(inputs), batch)
    visible, scored = (set(numbers[0].tolist()) for numbers in seen[1:3])
    assert (len(visible), len(scored), len(visible | scored)) == (160, 320, 480)
    assert plan.load().feed == Feed(1568, visible=160, scored=320, ranked=True)
    assert all(number % 196 < 98 for number in visible | scored)

    settings = TINY | {"data_path": videos / "train", "val_path": videos / "val", "val_steps": 1, "max_steps": 1}
    tube, motion = (
        metrics(pretrain(**settings | {"lr": 0, "min_lr": 0}, mask_type=mask, output_dir=tmp_path / mask))[0]
        for mask in ("tube", "motion")
    )
    assert tube["val_loss"] == motion["val_loss"]
    assert tube["loss"] != motion["loss"]
