"""The simulated card itself: faults planted in dsvideo, which a CPU lets pass, must fail on it."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch

from benchmarks.harness import start_engine, task_of
from benchmarks.tiny import accumulate, random_data, tiny_plan
from dsvideo.distributed.world import join
from dsvideo.runs.checkpoints import MOMENTS
from tests.card import V100, on_card
from tests.card.simulation.ledger import counting_syncs


def leave_all_well(engine):
    pass


def leave_the_clips_on_the_host(engine):
    losses = engine.task.losses

    def faulty_losses(model, batch):
        return losses(model, batch | {"clips": batch["clips"].cpu()})

    return mock.patch.object(engine.task, "losses", faulty_losses)


def keep_a_moment_on_the_host(engine):
    for state in engine.deepspeed.basic_optimizer.state.values():
        state[MOMENTS[0]] = state[MOMENTS[0]].cpu()


def reduce_the_loss_from_the_host(engine):
    return before_the_step(engine, lambda: torch.distributed.all_reduce(torch.zeros(1)))


def give_a_weight_to_numpy(engine):
    return before_the_step(engine, next(engine.deepspeed.parameters()).detach().numpy)


def multiply_in_bf16(engine):
    matrix = torch.ones(2, 2, dtype=torch.bfloat16, device=engine.deepspeed.device)
    return before_the_step(engine, lambda: matrix @ matrix)


def before_the_step(engine, fault):
    step = engine.step

    def faulty_step(rate):
        fault()
        return step(rate)

    return mock.patch.object(engine, "step", faulty_step)


FAULTS = {
    leave_all_well: None,
    leave_the_clips_on_the_host: "same device",
    keep_a_moment_on_the_host: "same device",
    reduce_the_loss_from_the_host: "No backend type associated with device type cpu",
    give_a_weight_to_numpy: "to numpy",
    multiply_in_bf16: "CUBLAS_STATUS_NOT_SUPPORTED",
}
SYNCS = {
    "item": lambda losses: losses.sum().item(),
    "if": lambda losses: bool(losses.isfinite().all()),
    "tolist": lambda losses: losses.tolist(),
    "cpu": lambda losses: losses.cpu(),
    "mask": lambda losses: losses[losses > 0],
    "nonzero": lambda losses: losses.nonzero(),
    "constant": lambda losses: torch.tensor([1.0], device=losses.device),
    "unpinned": lambda losses: torch.ones(2).to(losses.device, non_blocking=True),
    "synchronize": lambda losses: torch.cuda.synchronize(),
}
NO_SYNCS = {
    "nothing": lambda losses: None,
    "pinned": lambda losses: torch.ones(2).pin_memory().to(losses.device, non_blocking=True),
}


def error_with(fault, world):
    plan = tiny_plan(global_batch=2)
    engine = start_engine(plan, world)
    try:
        with fault(engine) or nullcontext():
            accumulate(engine, plan, world, random_data(2, 1))
            engine.step(0.0)
    except (RuntimeError, TypeError) as error:
        return str(error)
    finally:
        engine.close()
    return None


def syncs_with(planted, engine, plan, world):
    """Of a micro-batch whose task calls `planted` on its losses."""
    real_losses = task_of(plan).losses

    def losses(model, batch):
        result = real_losses(model, batch)
        with counting_syncs() as syncs:
            planted(result.detach())
        counted.update(syncs)
        return result

    counted = {}
    with mock.patch.object(engine.task, "losses", losses):
        accumulate(engine, plan, world, random_data(2, 1))
    engine.step(0.0)
    return counted


def plant_all(world):
    plan = tiny_plan(global_batch=2)
    engine = start_engine(plan, world)
    return {
        "errors": {fault.__name__: error_with(fault, world) for fault in FAULTS},
        "syncs": {name: syncs_with(planted, engine, plan, world) for name, planted in (SYNCS | NO_SYNCS).items()},
    }


@pytest.fixture(scope="module")
def planted():
    return on_card(V100, plant_all)[0]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_on_the_card_alone(planted, fault):
    error = planted["errors"][fault.__name__]
    if FAULTS[fault] is None:
        assert error is None
    else:
        assert FAULTS[fault] in error
    with join() as world:
        assert world.device.type == "cuda" or error_with(fault, world) is None


@pytest.mark.parametrize("name", SYNCS)
def test_a_planted_sync_is_counted_at_its_line(planted, name):
    ((place, count),) = planted["syncs"][name].items()
    assert count == 1
    assert place.endswith(f"card/test_simulation.py:{SYNCS[name].__code__.co_firstlineno}")


@pytest.mark.parametrize("name", NO_SYNCS)
def test_what_does_not_wait_is_not_counted(planted, name):
    assert planted["syncs"][name] == {}
