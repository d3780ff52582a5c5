"""What the cheaper recipes reach for the same counted operations, with a small model on real videos.

    python -m benchmarks.cheaper DATA

DATA has train and val folders. The held-out loss is always at full shape, with the whole decoder.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.harness import plan_for
from benchmarks.small_runs import prepared, quietly
from dsvideo import pretrain
from dsvideo.data.lists.read import read_index

SEEDS, EPOCHS = (0, 1), 300
# With larger patches or a much shorter run, a model this small stays at the loss of predicting zero.
MODEL = {"patch_size": 4, "input_size": 24, "mask_ratio": 0.75, "decoder_depth": 2, "global_batch": 8, "lr": 0.04}
RECIPES = {
    "published": {},
    "dual masking": {"decoder_mask_ratio": 0.5},
    "repeated sampling": {"num_sample": 4, "global_batch": 2, "lr": 0.16, "min_lr": 0.008},  # the same clips and rate
    "multigrid": {"multigrid": True, "multigrid_epoch_factor": 1},
}


def flops_and_clips(videos, flags, epochs):
    plan = plan_for("demo", videos=videos, deepspeed_config="zero2", **MODEL | flags, epochs=epochs)
    clips = {plan.load(shape): n * plan.load(shape).clips for shape, n in plan.schedule.shapes().items()}
    return sum(n * load.flops() for load, n in clips.items()), sum(clips.values())


def equal_epochs(videos, flags):
    """As many as cost the operations of the published recipe."""
    budget, epochs = flops_and_clips(videos, {}, EPOCHS)[0], EPOCHS
    for _ in range(3):  # multigrid's cost is only roughly linear in its epochs
        epochs = round(epochs * budget / flops_and_clips(videos, flags, epochs)[0])
    return epochs


def train_all(data, epochs, seed):
    """Each recipe's last row of metrics, with the CPU time of its run."""
    torch.set_num_threads(1)
    rows = {}
    for recipe, flags in RECIPES.items():
        settings = MODEL | flags | {"epochs": epochs[recipe], "warmup_epochs": epochs[recipe] // 10, "seed": seed}
        began, run = time.process_time(), data.with_name(f"{recipe} {seed}")
        last = quietly(pretrain, **settings, data_path=data, val_path=data, val_freq=10**6, output_dir=run)[-1]
        rows[recipe] = last | {"cpu": time.process_time() - began}
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(len(SEEDS), get_context("spawn")) as pool:
        data = prepared(parser.parse_args().data, Path(name, "videos"), 32)
        videos = len(read_index([str(data)], split="train"))
        epochs = {recipe: equal_epochs(videos, flags) for recipe, flags in RECIPES.items()}
        runs = list(pool.map(partial(train_all, data, epochs), SEEDS))
    last = runs[0]["published"]
    print(f"{videos} videos; on the {last['val_videos']} held out, predicting zero gives {last['val_zero_loss']:.3f}\n")
    print("| | epochs | samples | operations in all | per sample | CPU time per sample | held-out loss by seed |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    costs = {
        recipe: (*flops_and_clips(videos, flags, epochs[recipe]), sum(run[recipe]["cpu"] for run in runs))
        for recipe, flags in RECIPES.items()
    }
    for recipe, cost in costs.items():
        flops, clips, seconds = (ours / theirs for ours, theirs in zip(cost, costs["published"], strict=True))
        losses = ", ".join(f"{run[recipe]['val_loss']:.3f}" for run in runs)
        cells = f"{epochs[recipe]} | {cost[1]:,} | {flops:.2f} | {flops / clips:.2f} | {seconds / clips:.2f}"
        print(f"| {recipe} | {cells} | {losses} |")


if __name__ == "__main__":
    main()
