"""From videos to weights: the same run on any ranks, micro-batch and workers, and across a change of all three."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import save_file
from timm.models import VisionTransformer

import dsvideo
from benchmarks.harness import plan_for
from benchmarks.tiny import write_teacher
from examples.own_task import FocalTask
from tests.ranks import on_ranks
from tests.train.runs import TINY, assert_same_run, column
from tests.weights.tiny import randomise

MIXED = {"mixup": 0.8, "cutmix": 1.0}
AUGMENTED = MIXED | {"drop_path": 0.3, "fc_drop_rate": 0.2, "aa": "rand-m7-n4-mstd0.5-inc1"}
WIDE = {"input_size": "32x48"}
CENTRE = {"centre_validation": True}  # Validating on every view takes longer than the updates do.
LISTED = {"data_path": "train.tsv", "val_path": "val.tsv"}
FROM_IMAGES = {"finetune": "image_model"}
TAUGHT = {"teacher": "teacher.safetensors"}
RUNS = {
    "repeats and dual masking": ("pretrain", {"num_sample": 4, "decoder_mask_ratio": 0.5, "num_frames": 8}),
    "multigrid": (
        "pretrain",
        {"multigrid": True, "num_frames": 8, "global_batch": 1, "epochs": 5, "lr": 0.02, "max_steps": 14} | WIDE,
    ),
    "random mask, drop path and a probe": (
        "pretrain",
        {"mask_type": "random", "drop_path": 0.3, "probe_path": "probe.csv"},
    ),
    "motion mask": ("pretrain", {"mask_type": "motion", "mask_ratio": 0.8} | FROM_IMAGES),
    "a teacher": ("pretrain", {"mask_type": "random", "drop_path": 0.3, "num_sample": 2} | TAUGHT),
    "a teacher's kept tokens": ("pretrain", {"mask_type": "motion", "fixed_views": 2} | TAUGHT | FROM_IMAGES),
    "augmented": ("finetune", AUGMENTED | {"num_sample": 2, "reprob": 0.5, "hflip": True} | WIDE | CENTRE),
    "linear probe": ("finetune", {"linear_probe": True, "sampling": "segments"}),
    "numbers from the last block": (
        "finetune",
        {"problem_type": "regression", "label_column": "speed,height", "cutmix": 1.0, "train_blocks": 1}
        | LISTED
        | CENTRE,
    ),
    "several labels from kept tokens": (
        "finetune",
        {"problem_type": "multi", "label_column": "tags", "keep_tokens": 0.6} | MIXED | LISTED | FROM_IMAGES | CENTRE,
    ),
    "own task, attentive and balanced": (
        "finetune",
        {"task": FocalTask, "mixup": 0.8, "pooling": "attentive", "balance": True} | CENTRE,
    ),
}
PATHS = ("data_path", "val_path", "probe_path", "finetune", "teacher")
HARDWARE = {
    2: {"deepspeed_config": "zero3", "batch_size": 2},
    1: {"deepspeed_config": "zero2", "batch_size": 1, "num_workers": 2, "use_checkpoint": True},
    3: {"deepspeed_config": "zero3_offload_params", "batch_size": 3, "recompute": "light"},
}


def stops(name):
    """The updates after which the broken run changes its hardware."""
    return (4, 8) if name == "multigrid" else (1, 3)


def train(name, videos, folder, **extra):
    task, settings = RUNS[name]
    settings = TINY | {"data_path": "train", "val_path": "val", "val_steps": 2, "epochs": 2} | settings | extra
    paths = {key: Path(videos, value) for key, value in settings.items() if key in PATHS}
    getattr(dsvideo, task)(**settings | paths, output_dir=Path(folder, name))


def write_labels(data, split):
    lines = ["path\ttags\tspeed\theight"]
    for number, path in enumerate(sorted((data / split).rglob("*.mp4"))):
        tags = path.parent.name + (";far" if number % 3 else "")
        lines.append(f"{path.relative_to(data)}\t{tags}\t{1000 + 37.5 * number}\t{0.01 * (number % 4)}")
    (data / f"{split}.tsv").write_text("\n".join(lines))


def write_image_model(folder):
    """An image ViT in timm's names, of the shape that the runs have."""
    shape = plan_for(TINY["recipe"], encoder_embed_dim=TINY["encoder_embed_dim"]).architecture
    model = VisionTransformer(
        img_size=3 * shape.encoder.patch_size,
        patch_size=shape.encoder.patch_size,
        embed_dim=shape.encoder.width,
        depth=shape.encoder.depth,
        num_heads=shape.encoder.heads,
    )
    folder.mkdir()
    save_file(randomise(model).state_dict(), folder / "model.safetensors")


def next_leg(world, videos, folder, leg):
    for name in RUNS:
        train(name, videos, folder, **HARDWARE[world.size], **({"max_steps": stops(name)[leg]} if leg < 2 else {}))


@pytest.fixture(scope="module")
def folders(videos, tmp_path_factory):
    base = tmp_path_factory.mktemp("splits")
    data = shutil.copytree(videos, base / "videos")
    (data / "train" / "up" / "0003.mp4").write_bytes(b"<html>gone</html>")  # its replacements must match too
    (data / "val" / "up" / "0003.mp4").write_bytes(b"")
    for split in ("train", "val"):
        write_labels(data, split)
    write_image_model(data / "image_model")
    write_teacher(data)
    every_video = sorted(data.rglob("*.mp4"))  # The probe's five folds need five videos of some class.
    (data / "probe.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in every_video))
    for name in RUNS:
        train(name, data, base / "unbroken")
    for leg, ranks in enumerate(HARDWARE):
        on_ranks(ranks, next_leg, data, base / "broken", leg, afresh=ranks == 2)
    return base / "broken", base / "unbroken"


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_changes_hardware_twice_matches_the_unbroken_one(folders, name):
    broken, unbroken = (folder / name for folder in folders)
    assert len(column(unbroken, "step")) > stops(name)[1]
    assert sum(column(unbroken, "unreadable")) > 0
    assert_same_run(broken, unbroken)
    assert column(broken, "val_loss")[1::2] == pytest.approx(column(unbroken, "val_loss")[1::2], rel=1e-5)
    assert set(column(broken, "val_videos")[1::2]) == {5}
    logs = [(run / "log.txt").read_text().count("\n") for run in (broken, unbroken)]
    assert logs[0] == logs[1] > 0


def test_repeats_and_multigrid_change_the_clips_of_an_update(folders):
    assert set(column(folders[0] / "repeats and dual masking", "clips")) == {20}
    assert column(folders[0] / "multigrid", "clips") == [16, 8, 8, 8, 4, 4, 8, 4, 2, 4, 2, 1, 1, 1]


def test_the_probe_reports_the_same_on_any_hardware(folders):
    broken, unbroken = (folder / "random mask, drop path and a probe" for folder in folders)
    for key in ("probe_top1_start", "probe_chance_start"):
        assert column(broken, key)[0] == column(unbroken, key)[0] is not None
    assert column(broken, "probe_top1")[1::2] == column(unbroken, "probe_top1")[1::2]
    assert column(broken, "probe_videos")[1::2] == [16, 16]
