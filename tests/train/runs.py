"""Tiny runs, in this process or as real commands."""

import json
import subprocess
import time

import pytest
from safetensors.torch import load_file

from dsvideo.cli import main
from tests.ranks import ROOT, environment, free_port, rank_environments, start, status_of

TINY = {
    "recipe": "demo",
    "encoder_embed_dim": 16,
    "num_frames": 4,
    "global_batch": 5,
    "epochs": 4,
    "warmup_epochs": 1,
    "precision": "fp32",
    "num_workers": 0,
}


def flags(**settings):
    words = []
    for key, value in (TINY | settings).items():
        if value is not None:
            words += [f"--{key}"] if value is True else [f"--{key}", str(value)]
    return words


def metrics(folder):
    path = folder / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def column(folder, key):
    return [row.get(key) for row in metrics(folder)]


def saved(folder):
    """The updates that have a checkpoint, in order."""
    return sorted(int(path.name[5:]) for path in folder.glob("checkpoints/step-*") if path.name[5:].isdecimal())


def assert_same_run(folder, unbroken):
    """Within the tolerances of the reference values."""
    for key in ("step", "epoch", "lr", "clips", "unreadable"):
        assert column(folder, key) == column(unbroken, key)
    assert column(folder, "loss") == pytest.approx(column(unbroken, "loss"), rel=1e-5)
    assert column(folder, "grad_norm") == pytest.approx(column(unbroken, "grad_norm"), rel=1e-4)
    ours, theirs = (load_file(run / "model.safetensors") for run in (folder, unbroken))
    assert ours.keys() == theirs.keys()
    assert max((ours[name] - theirs[name]).abs().max() for name in ours) < 2e-4


def launcher(name, ranks, task="pretrain"):
    script, port = str(ROOT / "launch" / f"{task}.py"), str(free_port())
    return {
        "deepspeed": ["deepspeed", "--num_gpus", str(ranks), "--master_port", port, script],
        "torchrun": ["torchrun", "--nproc_per_node", str(ranks), "--master_port", port, script],
    }[name]


def run(command, **extra):
    """Exit status, and both output streams."""
    options = {"env": environment(), "text": True, "timeout": 600} | extra
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    return done.returncode, done.stdout


def start_ranks(size, words, log):
    """`dsvideo WORDS` on each rank."""
    return [start(main, list(map(str, words)), env=env, log=log) for env in rank_environments(size)]


def run_apart(words, env, folder):
    """The exit status and the output of `dsvideo WORDS`, in a process of its own that works in `folder`."""
    log = folder / "output"
    return status_of(start(main, list(map(str, words)), env=env, log=log)), log.read_text()


def wait_for(condition, seconds=240, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
