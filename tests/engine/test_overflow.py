"""fp16 with activations as large as a trained model's: an update is right, or it is skipped and the run says so."""

import math

import pytest
import torch

from benchmarks.acceptance.updates import TOLERANCES
from benchmarks.harness import start_engine
from benchmarks.tiny import accumulate, flat, random_data, random_weights, tiny_plan, whole
from dsvideo.distributed.world import join
from dsvideo.weights.files.native import describe, write_tensors
from tests.train.runs import column, flags

SMALLEST = {"num_frames": 2, "input_size": 8, "patch_size": 4, "global_batch": 4, "batch_size": 2}
DATA = random_data(4, 1, frames=2, side=8, patch=4)

# Each bias is planted in one channel and fits fp16 itself, but the activations that follow from it need not.
PLANTED = {
    "residual": ["blocks.0.mlp.fc2.bias", "blocks.1.attn.proj.bias"],
    "hidden layer": ["blocks.0.mlp.fc1.bias"],
    "queries": ["blocks.1.attn.q_bias"],
    "values": ["blocks.1.attn.v_bias"],
    "norm": ["blocks.1.norm2.weight"],
}


def planted_weights(plan, names, value):
    weights = random_weights(plan)
    for name in names:
        weights[name if name in weights else f"encoder.{name}"][0] = value
    return weights


def first_update(engine, plan, world, weights):
    """With a rate of 0, retried as the loop would while a lower loss scale might help."""
    engine.state.load("model", weights.get)
    while True:
        accumulate(engine, plan, world, DATA)
        outcome = engine.step(0.0)
        if not outcome.skipped or not math.isfinite(outcome.loss) or outcome.loss_scale <= 1:
            return outcome


@pytest.mark.parametrize(("task", "file"), [("pretrain", "zero3"), ("finetune", "zero2")])
def test_large_activations_give_the_right_update_or_none(task, file):
    plans = [tiny_plan(task, deepspeed_config=file, precision=precision, **SMALLEST) for precision in ("fp16", "fp32")]
    applied = {}
    with join() as world:
        engines = [start_engine(plan, world) for plan in plans]
        fresh = engines[0].state.scalars()
        for place, names in PLANTED.items():
            for value in (3e3, -3e3, 6e4, -6e4):
                engines[0].state.load_scalars(fresh)
                weights = planted_weights(plans[0], names, value)
                half, exact = (first_update(*pair, world, weights) for pair in zip(engines, plans, strict=True))
                applied[place, value] = not half.skipped
                if not half.skipped:
                    assert half.loss == pytest.approx(exact.loss, rel=TOLERANCES["fp16"]["loss"]), (place, value)
                    assert half.grad_norm == pytest.approx(exact.grad_norm, rel=TOLERANCES["fp16"]["grad_norm"])
        for kind in ("model", "exp_avg", "exp_avg_sq"):
            assert flat(whole(engines[0], kind)).isfinite().all()
        for engine in engines:
            engine.close()
    assert all(applied[place, 3e3] for place in PLANTED)  # Trained ViTs reach such values.
    assert not applied["residual", 6e4] and not applied["residual", -6e4]


def test_an_infinite_loss_is_skipped_although_its_gradient_is_finite():
    plan = tiny_plan("finetune", precision="fp16", **SMALLEST)
    weights = random_weights(plan)
    weights["fc_norm.bias"][0] = 2
    weights["head.weight"][0, 0] = -6e4  # The first class's logit is about -120,000, which fp16 makes -inf.
    with join() as world:
        engine = start_engine(plan, world, weights.get)
        engine.deepspeed.optimizer.loss_scaler.cur_scale = 1
        accumulate(engine, plan, world, DATA)
        outcome = engine.step(1e-3)
        assert outcome.skipped and not math.isfinite(outcome.loss)
        assert torch.equal(flat(whole(engine)), flat(weights))
        engine.close()


def test_an_overflow_in_the_forward_pass_leaves_the_loss_scale_alone():
    plan = tiny_plan(precision="fp16", **SMALLEST)
    with join() as world:
        engine = start_engine(plan, world)
        overflowing = planted_weights(plan, PLANTED["residual"], 6e4)
        outcomes = [first_update(engine, plan, world, weights) for weights in (overflowing, random_weights(plan))]
        engine.close()
    assert [(outcome.skipped, outcome.loss_scale) for outcome in outcomes] == [(True, 2**13), (False, 2**13)]


def test_fine_tuning_weights_that_overflow_stops_without_a_score(dsvideo, videos, tmp_path):
    plan = tiny_plan("pretrain", num_frames=4, input_size=32, patch_size=8)
    weights = planted_weights(plan, PLANTED["residual"], 6e4)
    source, run = tmp_path / "large.safetensors", tmp_path / "run"
    shapes = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    write_tensors(source, shapes, iter(weights.values()), describe(plan.architecture))
    settings = {"finetune": source, "encoder_embed_dim": 32, "precision": "fp16", "epochs": 20, "val_steps": 4}

    status, printed = dsvideo("finetune", *flags(data_path=videos, output_dir=run, **settings))

    assert status == 2 and "too large for fp16" in printed and "--precision bf16 or fp32" in printed
    assert column(run, "skipped") == [True] * 10
    assert set(column(run, "loss")) == set(column(run, "val_top1")) == {None}
    assert not (run / "best.safetensors").exists()


def test_the_loss_scale_follows_a_ranks_share_of_the_batch():
    """A rank's share of 2,048 clips is that of one GPU, and a share of 32 is that of 64 GPUs."""

    def resumed_scale(share, stored):
        engine = start_engine(tiny_plan(precision="fp16", **SMALLEST | {"global_batch": share}), world)
        if stored:
            engine.state.load_scalars(stored)
        scalars = engine.state.scalars()
        engine.close()
        return scalars["loss_scaler"]["cur_scale"], scalars

    with join() as world:
        scale, stored = resumed_scale(2048, None)
        assert scale == 2**22
        stored["loss_scaler"]["cur_scale"] = 2**21  # It has overflowed once.
        assert resumed_scale(2048, stored)[0] == 2**21
        scale, stored_by_many = resumed_scale(32, stored)
        assert scale == 2**15
        assert resumed_scale(2048, stored_by_many)[0] == 2**21
        assert resumed_scale(2, stored)[0] == 2**11

        del stored["loss_scaler"]["suited_power"]  # as dsvideo 0.1 stored it
        assert resumed_scale(2048, stored)[0] == resumed_scale(2, stored)[0] == 2**21
        stored["loss_scaler"] |= {"cur_scale": 2**14, "scale_power": 16}  # as 0.2 did, for a share of 32 or less
        assert [resumed_scale(share, stored)[0] for share in (2, 32, 2048)] == [2**14, 2**14, 2**20]


def test_a_small_batch_skips_none_of_its_first_updates(dsvideo, videos, tmp_path):
    settings = {"precision": "fp16", "global_batch": 2, "max_steps": 5, "encoder_embed_dim": None}
    assert dsvideo("finetune", *flags(data_path=videos, output_dir=tmp_path, **settings))[0] == 0
    assert column(tmp_path, "skipped") == [False] * 5
    assert column(tmp_path, "loss_scale") == [2**12] * 5
