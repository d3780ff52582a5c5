"""What the cheaper recipes reach for the same counted operations, with a small model on real videos.

    python -m benchmarks.cheaper DATA

DATA has train and val folders. The held-out loss is always at full shape, with the whole decoder.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean

from benchmarks.harness import plan_for
from benchmarks.small_runs import prepared, quietly
from dsvideo import pretrain
from dsvideo.data.index import read_index

SEEDS, EPOCHS = (0, 1), 40
MODEL = {"num_frames": 16, "input_size": 48, "mask_ratio": 0.75, "decoder_depth": 2, "global_batch": 8, "lr": 0.04}
RECIPES = {
    "published": {},
    "dual masking": {"decoder_mask_ratio": 0.5},
    "repeated sampling": {"num_sample": 4, "global_batch": 2, "lr": 0.16, "min_lr": 0.008},  # the same clips and rate
    "multigrid": {"multigrid": True, "multigrid_epoch_factor": 1},
}


def flops_and_clips(plan):
    loads = {plan.load(shape): updates for shape, updates in plan.schedule.shapes().items()}
    return sum(n * load.clips * load.flops() for load, n in loads.items()), sum(
        n * load.clips for load, n in loads.items()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = prepared(parser.parse_args().data, folder / "videos", 64)
        videos = len(read_index([str(data)], split="train"))

        def cost(flags, epochs):
            return flops_and_clips(
                plan_for("demo", videos=videos, deepspeed_config="zero2", **MODEL | flags, epochs=epochs)
            )

        budget, rows = cost({}, EPOCHS)[0], {}
        for recipe, flags in RECIPES.items():
            epochs = round(100 * budget / cost(flags, 100)[0])
            rows[recipe] = {"epochs": epochs, "cost": cost(flags, epochs), "losses": [], "seconds": []}
        for seed in SEEDS:
            for recipe, row in rows.items():
                settings = MODEL | RECIPES[recipe] | {"epochs": row["epochs"], "warmup_epochs": row["epochs"] // 10}
                began, run = time.process_time(), folder / f"{recipe} {seed}"
                last = quietly(
                    pretrain, **settings, data_path=data, val_path=data, val_freq=10**6, seed=seed, output_dir=run
                )[-1]
                row["seconds"].append(time.process_time() - began)
                row["losses"].append(last["val_loss"])
    print(f"{videos} videos; on the {last['val_videos']} held out, predicting zero gives {last['val_zero_loss']:.3f}\n")
    print("| | epochs | samples | operations in all | per sample | CPU time per sample | held-out loss by seed |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    first = rows["published"]
    for recipe, row in rows.items():
        flops, clips = (ours / theirs for ours, theirs in zip(row["cost"], first["cost"], strict=True))
        seconds = fmean(row["seconds"]) / fmean(first["seconds"])
        losses = ", ".join(f"{loss:.3f}" for loss in row["losses"])
        cells = f"{row['epochs']} | {row['cost'][1]:,} | {flops:.2f} | {flops / clips:.2f} | {seconds / clips:.2f}"
        print(f"| {recipe} | {cells} | {losses} |")


if __name__ == "__main__":
    main()
