"""Every stage, offloading, split and recomputation gives the update of one process with the whole batch."""

import json
from functools import cache
from itertools import cycle
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from benchmarks.tiny import flat, random_data, random_weights, tiny_plan, train_on
from tests.ranks import ROOT, on_ranks

REFERENCE = ROOT.parent / "shared" / "reference"
# The original VideoMAE's own values, or else those of the plain loop that test_recorded_values.py holds to them.
SOURCE = "reference" if REFERENCE.exists() else "plain"
FILES = [
    "zero1",
    "zero2",
    "zero3",
    "stage1_offload.json",
    "zero2_offload",
    "zero3_offload",
    "zero3_offload_params",
]


def cases(ranks):
    """Each file meets each kind of recomputation and each micro-batch on some number of ranks."""
    recomputes, sizes = ["none", "all", "light", 1], [3, 10, 1, 2, 4]
    turns = zip(cycle(recomputes[ranks:] + recomputes[:ranks]), cycle(sizes[ranks:] + sizes[:ranks]))
    for task in ("pretrain", "finetune"):
        for file, (recompute, size) in zip(FILES, turns, strict=False):
            yield SOURCE, task, {"deepspeed_config": file, "recompute": recompute, "batch_size": size}
    for file in FILES[:3]:
        yield "clipped", "pretrain", {"deepspeed_config": file, "clip_grad": 0.01, "batch_size": 3}
        if ranks == 3:  # One rank gets no clip.
            yield "two clips", "pretrain", {"deepspeed_config": file, "global_batch": 2}


def inputs(source, task):
    if source == "reference":
        return load_file(REFERENCE / "batch.safetensors"), load_file(REFERENCE / f"{task}_start.safetensors")
    return random_data(2 if source == "two clips" else 10, updates=4), random_weights(tiny_plan(task))


def train_all(world, folder):
    offload = {"zero_optimization": {"stage": 1, "offload_optimizer": {"device": "cpu"}}}
    Path(f"rank{world.rank}.json").write_text(json.dumps(offload))
    results = []
    for number, (source, task, flags) in enumerate(cases(world.size)):
        if flags["deepspeed_config"].endswith(".json"):
            flags["deepspeed_config"] = f"rank{world.rank}.json"
        data, weights = inputs(source, task)
        figures, final = train_on(tiny_plan(task, world.size, **flags), world, weights, data)
        if world.rank == 0:
            save_file(final, Path(folder, str(number)))
        results.append(figures)
    return results


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    launches = {}

    def of(ranks):
        if ranks not in launches:
            launches[ranks] = None  # a failed launch is not repeated for each of its cases
            folder = tmp_path_factory.mktemp("weights")
            launches[ranks] = folder, on_ranks(ranks, train_all, folder)
        return launches[ranks]

    return of


@cache
def expected(source, task, clip, rates):
    if source == "reference":
        values = json.loads((REFERENCE / "expected.json").read_text())[task]
        return values, load_file(REFERENCE / f"{task}_end.safetensors")
    from benchmarks.plain import train_plainly

    data, weights = inputs(source, task)
    return train_plainly(tiny_plan(task).architecture, weights, data, list(rates), clip)


ALL = [
    pytest.param(ranks, number, *case, id="-".join(map(str, [ranks, *case[:2], *case[2].values()])))
    for ranks in (1, 2, 3)
    for number, case in enumerate(cases(ranks))
]


@pytest.mark.parametrize(("ranks", "number", "source", "task", "flags"), ALL)
def test_same_update(trained, ranks, number, source, task, flags):
    folder, results = trained(ranks)
    ours = results[0][number]
    theirs, weights = expected(source, task, flags.get("clip_grad"), tuple(ours["lr"]))
    assert all(other[number] == ours for other in results)
    assert ours["lr"] == pytest.approx(theirs["lr"], rel=1e-12)
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-5)
    assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-4)
    assert (flat(load_file(folder / str(number))) - flat(weights)).abs().max() < 2e-4
    if source == "clipped":
        assert min(ours["grad_norm"]) > flags["clip_grad"]
