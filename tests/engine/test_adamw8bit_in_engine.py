"""The 8-bit optimiser in the real engine: it resumes exactly, on any layout and under either optimiser."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.harness import start_engine
from benchmarks.tiny import accumulate, flat, random_data, random_weights, tiny_plan
from dsvideo.runs import checkpoints
from tests.ranks import on_ranks
from tests.train.runs import column, flags

STOP, UPDATES = 3, 6
KINDS = ("model", "exp_avg", "exp_avg_sq")
# On three ranks, the shards' borders cut through tensors and blocks, and the last shard is padded.
LAYOUTS = [
    ("zero2_offload", "fp16"),
    ("zero2", "fp32"),
    ("zero3", "bf16"),
    ("zero3_offload_params", "fp32"),
]


def train(world, folder, start=None, **settings):
    """Saves checkpoints at `STOP` and at `UPDATES`. With a checkpoint to `start` from, it first saves that again."""
    plan = tiny_plan(ranks=world.size, **{"opt": "adamw8bit", "batch_size": 4} | settings)
    engine = start_engine(plan, world, random_weights(plan).get)
    data = random_data(10, UPDATES)
    if start:
        engine.state.load(checkpoints.PARAMETERS, checkpoints.weights_reader(start))
        checkpoints.restore_optimiser(start, engine.state, checkpoints.verify(start))
    for update in range(STOP if start else 0, UPDATES):
        if update == STOP:
            checkpoints.save(folder, engine.state, {"step": STOP}, {}, world)
        accumulate(engine, plan, world, data, update)
        assert not engine.step(plan.schedule.update(update + 1).lr).skipped
    checkpoints.save(folder, engine.state, {"step": UPDATES}, {}, world)
    engine.close()


def checkpoint(folder, step):
    return folder / f"step-{step:08d}"


def stored(folder, step, kind="model"):
    return flat(load_file(checkpoint(folder, step) / f"{kind}.safetensors"))


def on_three_ranks(world, folder):
    for file, precision in LAYOUTS:
        unbroken = Path(folder, file)
        layout = {"deepspeed_config": file, "precision": precision}
        train(world, unbroken, **layout)
        train(world, Path(folder, f"{file} resumed"), checkpoint(unbroken, STOP), **layout)


def on_one_rank(world, folder):
    folder = Path(folder)
    train(world, folder / "alone")
    train(world, folder / "moved", checkpoint(folder / "zero3_offload_params", STOP))
    train(world, folder / "adamw", opt="adamw")
    train(world, folder / "to adamw", checkpoint(folder / "alone", STOP), opt="adamw")
    train(world, folder / "from adamw", checkpoint(folder / "adamw", STOP))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    on_ranks(3, on_three_ranks, folder)
    on_ranks(1, on_one_rank, folder)
    return folder


def distance(folder, other):
    """Between two runs' last weights, as a share of how far the weights have moved."""
    start = flat(random_weights(tiny_plan()))
    ours, theirs = stored(folder, UPDATES), stored(other, UPDATES)
    return ((ours - theirs).norm() / (theirs - start).norm()).item()


@pytest.mark.parametrize("file", [file for file, _ in LAYOUTS])
def test_a_run_resumes_to_the_same_bits(runs, file):
    for kind in KINDS:
        assert torch.equal(stored(runs / f"{file} resumed", UPDATES, kind), stored(runs / file, UPDATES, kind))


@pytest.mark.parametrize("split", ["zero2", "zero3_offload_params", "moved"])
def test_two_splits_differ_by_far_less_than_the_two_optimisers(runs, split):
    assert distance(runs / split, runs / "alone") < 0.005
    assert 0.005 < distance(runs / "adamw", runs / "alone") < 0.06


@pytest.mark.parametrize("kind", KINDS)
def test_another_layout_loads_the_same_values(runs, kind):
    """The exception is a moment that comes to lie under the floor of its new block."""
    saved, loaded = stored(runs / "zero3_offload_params", STOP, kind), stored(runs / "moved", STOP, kind)
    assert (saved != loaded).float().mean() < 0.001
    assert (saved - loaded).abs().max() < 2**-15 * saved.abs().max()


@pytest.mark.parametrize("kind", KINDS)
def test_each_optimiser_takes_over_the_others_state(runs, kind):
    assert torch.equal(stored(runs / "to adamw", STOP, kind), stored(runs / "alone", STOP, kind))
    exact, rounded = stored(runs / "adamw", STOP, kind), stored(runs / "from adamw", STOP, kind)
    torch.testing.assert_close(rounded, exact, rtol=1 / 16, atol=2**-15 * exact.abs().max().item())


@pytest.mark.parametrize("changed", ["to adamw", "from adamw"])
def test_a_run_goes_on_as_before_under_the_other_optimiser(runs, changed):
    assert distance(runs / changed, runs / "adamw") < 0.06


def test_changing_the_optimiser_of_a_run_needs_allow_changes(dsvideo, videos, tmp_path):
    run = ["pretrain", *flags(data_path=videos, output_dir=tmp_path)]
    assert dsvideo(*run, "--max_steps", 2)[0] == 0
    status, printed = dsvideo(*run, "--opt", "adamw8bit")
    assert status != 0
    assert "adamw8bit" in printed
    assert "--allow_changes" in printed
    assert dsvideo(*run, "--opt", "adamw8bit", "--max_steps", 4, "--allow_changes")[0] == 0
    assert column(tmp_path, "step") == [1, 2, 3, 4]
