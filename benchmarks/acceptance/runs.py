"""Steps 1, 5 and 6: whole training runs on generated videos."""

import json
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import fmean, median

import yaml
from safetensors.torch import load_file

import dsvideo
from benchmarks.acceptance.check import Check, judged
from benchmarks.acceptance.updates import TOLERANCES, largest_relative_error
from benchmarks.tiny import write_teacher
from dsvideo.data.tools.synthetic import write_motion_videos

CHECKOUT = Path(__file__).resolve().parents[2]
EPOCH = 8  # updates of the demo
VIDEOS = 8  # that V-JEPA 2 trains on


def readme_command(bench):
    device = "cpu" if bench.earlier["the machine"]["device"] == "cpu" else "cuda"
    # This module is what the `deepspeed` program runs, and it is found also where that program is not on PATH.
    command = [sys.executable, "-m", "deepspeed.launcher.runner", "--master_port", str(_free_port())]
    command += ["launch/pretrain.py", "--deepspeed_config", "ds_configs/zero3.json", "--output_dir", bench.scratch]
    if bench.tiny:
        command += ["--max_steps", str(3 * EPOCH), "--num_workers", "0"]
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(CHECKOUT)]))
    subprocess.run(command, cwd=CHECKOUT, env=os.environ | {"PYTHONPATH": search_path}, check=True)

    losses = _column(bench.scratch, "loss")
    used = yaml.safe_load((bench.scratch / "config.yaml").read_text())["resolved"]["device"]
    first, last = fmean(losses[:EPOCH]), fmean(losses[-EPOCH:])
    figures = {"device": used, "updates": len(losses), "first_epoch_loss": first, "last_epoch_loss": last}
    conditions = {
        "The loss did not fall by 5%.": last < 0.95 * first,
        f"It did not train on {device}.": used == device,
    }
    return judged(figures, conditions)


def stop_and_resume(bench, taught=False):
    videos, unbroken, resumed = (bench.scratch / name for name in ("videos", "unbroken", "resumed"))
    write_motion_videos(videos, 16)
    settings = {"data_path": videos, "global_batch": 8, "epochs": 3, "warmup_epochs": 1, "precision": "fp32"}
    settings["num_workers"] = 0
    if taught:
        settings["teacher"] = write_teacher(bench.scratch)
    dsvideo.pretrain("demo", output_dir=unbroken, deepspeed_config="zero1", **settings)
    dsvideo.pretrain("demo", output_dir=resumed, deepspeed_config="zero2", max_steps=3, **settings)
    stopped_after = len(_column(resumed, "loss"))
    dsvideo.pretrain("demo", output_dir=resumed, deepspeed_config="zero3_offload", batch_size=3, **settings)

    ours, theirs = (load_file(folder / "model.safetensors") for folder in (resumed, unbroken))
    errors = {
        "loss": largest_relative_error(_column(resumed, "loss"), _column(unbroken, "loss")),
        "grad_norm": largest_relative_error(_column(resumed, "grad_norm"), _column(unbroken, "grad_norm")),
        "weights": max(float((ours[name] - theirs[name]).abs().max()) for name in theirs),
    }
    limits = TOLERANCES["fp32"]
    conditions = {f"The {key} error is above {limit:g}.": errors[key] <= limit for key, limit in limits.items()}
    figures = {"stopped_after": stopped_after, "updates": len(_column(resumed, "loss"))}
    return judged(figures | {f"{key}_error": error for key, error in errors.items()}, conditions)


def frozen_vjepa2(bench):
    """Its tokens are made on a stream of their own, which only a card can show to be safe."""
    os.environ["XDG_CACHE_HOME"] = str(bench.scratch / "cache")
    train = _vjepa2_trainer("few_videos", bench)
    empty = train("empty")
    entries = _inodes(bench.scratch / "cache/dsvideo/tokens")
    full, without, exact = train("full"), train("none", cache_size=0), train("fp32", precision="fp32", cache_size=0)
    figures, conditions = _beside_fp32(empty, exact)
    conditions |= {
        "The cache does not hold each video once.": len(entries) == VIDEOS,
        "A full cache was written again.": entries == _inodes(bench.scratch / "cache/dsvideo/tokens"),
        "The cache changed the losses.": _column(empty, "loss") == _column(full, "loss") == _column(without, "loss"),
    }
    speeds = {"clips_per_s": full, "clips_per_s_without_the_cache": without}
    return judged(figures | {key: median(_column(run, "clips_per_s")) for key, run in speeds.items()}, conditions)


def tuned_vjepa2(bench):
    train = _vjepa2_trainer("few_videos_tuned", bench, train_blocks=1)
    return judged(*_beside_fp32(train("half", deepspeed_config="zero3"), train("fp32", precision="fp32")))


def _vjepa2_trainer(recipe, bench, **settings):
    """Two blocks of random weights, at the recipe's width and clip."""
    write_motion_videos(bench.scratch / "videos", VIDEOS)
    settings |= {"data_path": bench.scratch / "videos", "finetune": None, "encoder_depth": 2, "num_workers": 0}
    settings |= {"global_batch": 3, "epochs": 2}
    if bench.tiny:
        settings |= {"encoder_embed_dim": 96, "num_frames": 4, "input_size": "32x48"}
    return lambda name, **more: dsvideo.finetune(recipe, output_dir=bench.scratch / name, **settings, **more)


def _beside_fp32(run, exact):
    precision = yaml.safe_load((run / "config.yaml").read_text())["resolved"]["plan"]["precision"]
    limits = {key: TOLERANCES[precision][key] for key in ("loss", "grad_norm")}
    errors = {key: largest_relative_error(_column(run, key), _column(exact, key)) for key in limits}
    conditions = {f"The {key} error is above {limit:g}.": errors[key] <= limit for key, limit in limits.items()}
    return {"precision": precision} | {f"{key}_error": error for key, error in errors.items()}, conditions


def _inodes(folder):
    return {path.stat().st_ino for path in folder.iterdir()}


def _column(folder, key):
    return [json.loads(line)[key] for line in (folder / "metrics.jsonl").read_text().splitlines()]


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


RESUMES = [
    Check("a stop, and a resume at another stage", stop_and_resume),
    Check("the same for a student, with its teacher", partial(stop_and_resume, taught=True)),
]
