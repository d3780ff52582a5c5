"""Does a teacher pass on what it knows, and what does it cost? This takes about 13 minutes of one core.

    python -m benchmarks.teacher

The models are tiny, and the videos are generated: their class is the direction of motion. For each seed, a teacher
learns the labels of some videos. Others serve for pretraining, without labels, and yet others for the probe. A teacher
with random weights is the control. Seconds are the whole process's CPU time in the updates, with decoding and with the
teacher's work on every clip. Pretraining on pixels gets the epochs that take as long.

Last comes the cost of a clip at full size, in fp32, against a clip of the published recipe.
"""

import math
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.counting import flop_counter
from benchmarks.harness import CPU, noise_batch, plan_for, start_encoder, task_of
from benchmarks.small_runs import quietly
from benchmarks.timing import seconds_of
from dsvideo import finetune, pretrain
from dsvideo.data.tools.synthetic import write_motion_videos
from dsvideo.engine.trial import micro_step, stand_in

SEEDS = (0, 1, 2)
VIDEOS = {"labelled": 128, "unlabelled": 256, "probe": 200}
TEACHER = {"encoder_embed_dim": 96, "encoder_num_heads": 3}  # The student has the demonstration's 64 and 2.
EPOCHS = 10  # of a student
CLIPS = 4  # in a timed micro-batch


def timed(train, **settings):
    """A run's first and last metrics together, and the CPU seconds of its updates."""
    moments = []
    rows = quietly(train, val_freq=10**6, on_update=lambda _: moments.append(time.process_time()), **settings)
    pace = (moments[-2] - moments[0]) / (len(rows) - 2)  # The first and the last update come with a probe.
    return rows[0] | rows[-1] | {"seconds": pace * len(rows)}


def compare(folder, seed):
    for number, (name, count) in enumerate(VIDEOS.items()):
        write_motion_videos(folder / name, count, seed=len(VIDEOS) * seed + number, size=48)
    labelled = TEACHER | {"data_path": folder / "labelled", "seed": seed, "centre_validation": True}
    teacher = timed(finetune, **labelled, val_path=folder / "probe", output_dir=folder / "teacher")
    quietly(finetune, **labelled, lr=0, min_lr=0, max_steps=1, output_dir=folder / "random")

    def pretrained(name, epochs, **settings):
        settings = {"data_path": folder / "unlabelled", "probe_path": folder / "probe", "seed": seed} | settings
        return timed(pretrain, **settings, epochs=epochs, warmup_epochs=epochs / 10, output_dir=folder / name)

    student = pretrained("student", EPOCHS, teacher=folder / "teacher")
    epoch = pretrained("pace", 2, probe_path=None)["seconds"] / 2
    return {
        "the teacher, by its own head": teacher | {"probe_top1": teacher["val_top1"]},
        "no pretraining": {"step": 0, "seconds": 0, "probe_top1": student["probe_top1_start"]},
        "student": student,
        "student of a random teacher": pretrained("control", EPOCHS, teacher=folder / "random"),
        "pixels, as long as the student": pretrained("pixels", math.ceil(student["seconds"] / epoch)),
        "pixels, as long as the student and its teacher's training": pretrained(
            "longer", math.ceil((student["seconds"] + teacher["seconds"]) / epoch)
        ),
    }


def cost(work, clips):
    """Counted operations and CPU seconds, for one clip. Counting also warms up."""
    with flop_counter() as counter:
        work()
    return torch.tensor([counter.get_total_flops(), seconds_of(work, CPU, time.process_time)]) / clips


def training_cost(plan):
    task = task_of(plan)
    return cost(partial(micro_step, task, stand_in(task, plan, CPU), noise_batch(plan, CLIPS)), CLIPS)


def print_costs():
    pixels, taught = (plan_for(recipe, precision="fp32", recompute="none") for recipe in ("k400_base", "distil"))
    published, student = training_cost(pixels), training_cost(taught)
    teacher = cost(start_encoder(taught, CPU), 1)
    rows = {"pixels": published, "student, with kept tokens": student, "student and V-JEPA 2 L": student + teacher}
    print("| ViT-Base, a clip | GFLOP | operations, against pixels | CPU time, against pixels |\n|---|--:|--:|--:|")
    for name, row in rows.items():
        print("| {} | {:,.0f} | {:.2f} | {:.2f} |".format(name, row[0] / 1e9, *row / published))


def main():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        runs = [compare(Path(name, str(seed)), seed) for seed in SEEDS]
    print("| by seed; chance is 25% | updates | CPU seconds | probe top-1 |\n|---|--:|--:|--:|")
    for name in runs[0]:
        cells = [", ".join(f"{run[name][key]:.0f}" for run in runs) for key in ("step", "seconds", "probe_top1")]
        print(f"| {name} | {' | '.join(cells)} |")
    print(flush=True)
    print_costs()


if __name__ == "__main__":
    main()
