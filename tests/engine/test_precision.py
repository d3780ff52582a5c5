"""Half precision: fp32 sums, skipped updates and the loss scale."""

import json
from itertools import cycle
from pathlib import Path

import pytest
import torch

from benchmarks.harness import start_engine
from benchmarks.tiny import accumulate, flat, random_data, tiny_plan, whole
from dsvideo.plan.deepspeed.file import read_file
from tests.ranks import on_ranks

SMALLEST = {"encoder_depth": 1, "decoder_depth": 1, "num_frames": 2, "input_size": 8, "patch_size": 4}
CLIPS = 128  # Sums in half precision would be several times further off than one micro-batch is.
SUMS = [
    ("zero1", "bf16"),
    ("zero2", "bf16"),
    ("zero3", "bf16"),
    ("zero2_offload", "fp16"),
    ("zero3_offload", "fp16"),
]
FILES = ["zero1", "zero2", "zero3", "zero2_offload", "zero3_offload_params"]
# Only fp16 has a loss scale, so every file meets it. The other two take turns.
OVERFLOWS = [*((file, "fp16") for file in FILES), *zip(FILES, cycle(["bf16", "fp32"]))]


def gradient(world, data, **flags):
    """Read from Adam's first moment, so it is the gradient that the optimiser really got."""
    plan = tiny_plan(ranks=world.size, global_batch=len(data["clips"]), **SMALLEST | flags)
    engine = start_engine(plan, world)
    accumulate(engine, plan, world, data)
    assert not engine.step(0.0).skipped
    moment = flat(whole(engine, "exp_avg"))
    engine.close()
    return moment / 0.1


def summing_errors(world):
    data = random_data(CLIPS, 1, frames=2, side=8, patch=4)
    exact = gradient(world, data, batch_size=CLIPS)

    def error(file, precision, size):
        found = gradient(world, data, deepspeed_config=file, precision=precision, batch_size=size)
        return float((found - exact).norm() / exact.norm())

    return [[error(*case, size) for size in (CLIPS, 1)] for case in SUMS]


def test_many_micro_batches_are_as_accurate_as_one():
    for case, (one, many) in zip(SUMS, on_ranks(1, summing_errors)[0], strict=True):
        assert many <= 1.1 * one < 0.02, case


def with_scale_window(file, window, rank):
    values = read_file(file).values
    values["fp16"] |= {"loss_scale_window": window, "initial_scale_power": 10}
    path = Path(f"{file}-{window}-{rank}.json")
    path.write_text(json.dumps(values))
    return str(path)


def overflows_and_growth(world):
    data, found = random_data(8, 1, frames=2, side=8, patch=4), {}
    for file, precision in OVERFLOWS:
        plan = tiny_plan(ranks=2, global_batch=8, batch_size=2, deepspeed_config=file, precision=precision, **SMALLEST)
        engine, rows = start_engine(plan, world), []
        poison = []  # one value for the next micro-batch, on one rank alone
        engine.deepspeed.module.mask_token.register_hook(lambda g, poison=poison: g + poison.pop() if poison else g)
        for value in (None, torch.nan, torch.inf, None):
            poison += [value] * (value is not None and world.rank == 1)
            before = [flat(whole(engine, kind)) for kind in ("model", "exp_avg")]
            accumulate(engine, plan, world, data)
            outcome = engine.step(1e-3)
            after = [flat(whole(engine, kind)) for kind in ("model", "exp_avg")]
            rows.append(
                vars(outcome)
                | {
                    "untouched": all(map(torch.equal, before, after)),
                    "finite": bool(after[0].isfinite().all()),
                }
            )
        found[f"{file} {precision}"] = rows
        engine.close()
    for file in FILES:
        for window in (2, 1000):
            config = with_scale_window(file, window, world.rank)
            plan = tiny_plan(ranks=2, global_batch=8, deepspeed_config=config, precision="fp16", **SMALLEST)
            engine, rows = start_engine(plan, world), []
            for _ in range(5):
                accumulate(engine, plan, world, data)
                rows.append(vars(engine.step(0.0)) | {"moment": float(flat(whole(engine, "exp_avg")).norm())})
            found[f"{file} {window}"] = rows
            engine.close()
    return found


@pytest.fixture(scope="module")
def found():
    return on_ranks(2, overflows_and_growth)


def column(rows, key):
    return [row[key] for row in rows]


@pytest.mark.parametrize(("file", "precision"), OVERFLOWS)
def test_a_non_finite_gradient_on_one_rank_skips_the_update_on_all(found, file, precision):
    first, second = (rank[f"{file} {precision}"] for rank in found)
    assert column(first, "skipped") == column(second, "skipped") == [False, True, True, False]
    assert column(first, "untouched") == [False, True, True, False]
    assert all(column(first, "finite"))
    scales = [2**13, 2**13, 2**12, 2**11] if precision == "fp16" else [1] * 4
    assert column(first, "loss_scale") == column(second, "loss_scale") == scales


@pytest.mark.parametrize("file", FILES)
def test_the_update_on_which_the_scale_grows_is_right(found, file):
    growing, steady = found[0][f"{file} 2"], found[0][f"{file} 1000"]
    assert growing[-1]["loss_scale"] > steady[-1]["loss_scale"] == 1024
    for key in ("grad_norm", "moment"):
        assert column(growing, key) == pytest.approx(column(steady, key), rel=2e-3)
