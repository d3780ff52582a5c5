"""Tiny runs of `few_videos`, from a V-JEPA 2 of three narrow blocks."""

import csv
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from dsvideo import finetune
from dsvideo.parts import Architecture
from dsvideo.tasks.frozen import FrozenEncoder
from tests.weights.tiny import SPEC, make, save

SHAPE = {"encoder_embed_dim": 24, "encoder_depth": 3, "encoder_num_heads": 2, "patch_size": 8}
FEW = {"num_frames": 4, "input_size": "16x24", "global_batch": 4, "epochs": 2, "lr": 2, "num_workers": 0}
FEW["opt_eps"] = 1e-4  # A batch of one clip for each class gives the bias a gradient that is all rounding.
TUNED = {"recipe": "few_videos_tuned", "train_blocks": 2, "lr": 0.5}


def write_start(path, seed=0, **shape):
    return save(path, make(Architecture.of(SPEC.settings | SHAPE | {"encoder_kind": "vjepa2"} | shape), seed))


def write_inputs(folder, videos):
    """The starting weights, and a list of twelve videos by four actors, with labels of every kind."""
    write_start(folder / "start.safetensors")
    shutil.copytree(videos / "train", folder / "videos")
    with (folder / "list.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "actor", "speed", "tags"])
        for path in sorted(folder.glob("videos/*/*.mp4")):
            number, label = int(path.stem), path.parent.name
            tags = label + ";odd" * (number % 2)
            table.writerow([path.relative_to(folder), label, f"actor{number // 3}", 10 + number, tags])
    return folder


def few(inputs, run, recipe="few_videos", **settings):
    given = {"data_path": Path(inputs, "list.csv"), "finetune": Path(inputs, "start.safetensors"), "precision": "fp32"}
    return finetune(recipe, **FEW | given | settings, output_dir=run)


@contextmanager
def counting_encodings():
    """Gives a mock whose `call_count` is the number of clips that went through a frozen encoder."""
    with mock.patch.object(FrozenEncoder, "_encode", autospec=True, side_effect=FrozenEncoder._encode) as encode:
        yield encode
