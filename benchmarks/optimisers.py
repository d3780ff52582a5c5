"""Does the 8-bit optimiser learn as AdamW does? Held-out losses on real videos, with the same seeds for both.

    python -m benchmarks.optimisers DATA [--only scratch]

DATA has train and val class folders. The clips are tiny, so that a CPU needs about ten minutes for all the runs.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.small_runs import prepared, quietly
from dsvideo import finetune, pretrain

SEEDS = (0, 1, 2)
OPTIMISERS = ("adamw", "adamw8bit")
COMMON = {"batch_size": 8, "val_freq": 10**6}
FROM_SCRATCH = {
    "patch_size": 4,  # With larger patches, a model this small stays at the loss of predicting zero.
    "input_size": 16,
    "num_frames": 4,
    "mask_ratio": 0.5,
    "global_batch": 2,  # Several clips are cut from each video, because decoding would take most of the time.
    "num_sample": 4,
    "lr": 0.25,
    "min_lr": 0.01,
    "epochs": 11,
    "warmup_epochs": 1,
}
FROM_WEIGHTS = {
    "recipe": "few_videos_small",
    "precision": None,
    "input_size": 112,
    "num_frames": 4,
    "global_batch": 4,
    "epochs": 10,
}
# The last number is the short side that the videos are shrunk to beforehand.
CASES = {"scratch": (pretrain, FROM_SCRATCH, 48), "weights": (finetune, FROM_WEIGHTS, 128)}


def compare(case, source, scratch):
    train, settings, side = CASES[case]
    data = prepared(source, Path(scratch, case), side)
    rows = {}
    for optimiser in OPTIMISERS:
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                run = {"opt": optimiser, "seed": seed, "data_path": data, "val_path": data, "output_dir": folder}
                rows[optimiser, seed] = quietly(train, **COMMON, **settings, **run)

    last = rows[OPTIMISERS[0], SEEDS[0]][-1]
    print(f"\nFrom {case}: {train.__name__}, {last['step']} updates, {last['val_videos']} held-out videos.")
    if "val_zero_loss" in last:
        print(f"Predicting zero gives {last['val_zero_loss']:.4f}.")
    print("\n| | held-out loss by seed | mean | training loss of the last 50 updates, by seed |\n|---|--:|--:|--:|")
    for optimiser in OPTIMISERS:
        runs = [rows[optimiser, seed] for seed in SEEDS]
        held_out = [run[-1]["val_loss"] for run in runs]
        training = [fmean(row["loss"] for row in run[-50:]) for run in runs]
        print(f"| {optimiser} | {listed(held_out)} | {fmean(held_out):.4f} | {listed(training)} |", flush=True)


def listed(losses):
    return ", ".join(f"{loss:.4f}" for loss in losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--only", choices=CASES)
    arguments = parser.parse_args()
    cases = [arguments.only] if arguments.only else CASES
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            compare(case, arguments.data, folder)


if __name__ == "__main__":
    main()
