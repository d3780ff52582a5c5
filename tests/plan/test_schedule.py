import json
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dsvideo.plan.batch import Split
from dsvideo.plan.schedule import Schedule, Shape
from dsvideo.tasks.pretrain.recipe import PretrainRecipe
from dsvideo.tasks.pretrain.workload import PretrainWorkload


@given(clips=st.integers(1, 300), ranks=st.integers(1, 20), limit=st.integers(1, 40))
@example(clips=2048, ranks=6, limit=32)
def test_any_split_is_the_global_batch_exactly(clips, ranks, limit):
    split = Split(clips, ranks, limit)
    parts = [split.micro_batches(rank) for rank in range(ranks)]
    assert [place for own in parts for part in own for place in part] == list(range(clips))
    assert {len(own) for own in parts} == {split.accumulation_steps}
    assert max(len(part) for own in parts for part in own) == split.batch_size <= limit


def test_2048_on_six_gpus():
    shares = [sum(map(len, Split(2048, 6, 32).micro_batches(rank))) for rank in range(6)]
    assert shares == [342, 342, 341, 341, 341, 341]


def test_the_published_rates():
    schedule = Schedule(PretrainRecipe(), videos=240_436)
    assert (schedule.per_epoch, schedule.warmup, len(schedule)) == (117, 4680, 93_717)
    steps = (1, 4680, 4681, 4681 + (93_717 - 4680) // 2, 93_717)
    assert [schedule.update(step).lr for step in steps] == pytest.approx([0, 1.2e-3, 1.2e-3, 6.4e-4, 8e-5], rel=1e-4)
    assert [(u.epoch, u.epochs_done) for u in map(schedule.update, (116, 117, 118))] == [(0, 0), (0, 1), (1, 1)]


def test_the_reference_rates(shared):
    schedule = Schedule(PretrainRecipe(global_batch=10, epochs=8, warmup_steps=3, lr=0.1, min_lr=1e-3), videos=10)
    expected = json.loads((shared / "reference" / "expected.json").read_text())["pretrain"]["lr"]
    assert [schedule.update(step).lr for step in range(1, 9)] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("warmup", [0, 1])
def test_the_shortest_warm_ups(warmup):
    schedule = Schedule(PretrainRecipe(warmup_steps=warmup), videos=1)
    assert schedule.update(warmup + 1).lr == pytest.approx(schedule.peak)


def test_multigrid():
    plain, schedule = (
        PretrainWorkload.of(PretrainRecipe(epochs=e, multigrid=m)).schedule(20_480)
        for e, m in ((150, False), (100, True))
    )
    updates = [schedule.update(step) for step in range(1, len(schedule) + 1)]
    assert [u.position for u in updates[1:]] == [u.position + u.videos for u in updates[:-1]]
    assert updates[-1].epochs_done == 150 and len(updates) < len(plain) / 3
    assert [u.shape for u in updates[:3]] == [
        Shape(4, (112, 112), 16, 8),
        Shape(4, (160, 160), 8, 8),
        Shape(4, (160, 160), 8, 8),
    ]
    assert {(s.frames, s.rate) for s in schedule.shapes()} == {(4, 8), (8, 4), (8, 2), (16, 1)}
    assert {u.shape for u in updates if u.position >= 0.875 * 150 * 20_480} == {Shape(16, (224, 224))}
    for update in updates:
        assert update.lr == pytest.approx(update.shape.rate * plain.update(update.position // 2048 + 1).lr)
        assert 0.95 < update.shape.batches * update.shape.frames * math.prod(update.shape.size) / (16 * 224**2) < 1.05


def test_multigrid_keeps_whole_periods_of_dual_masking():
    schedule = PretrainWorkload.of(PretrainRecipe(multigrid=True, decoder_mask_ratio=0.5)).schedule(240_000)
    assert {shape.frames for shape in schedule.shapes()} == {8, 16}


def test_multigrid_keeps_the_proportions_of_a_rectangle():
    schedule = PretrainWorkload.of(PretrainRecipe(multigrid=True, input_size="160x320")).schedule(240_000)
    assert {shape.size for shape in schedule.shapes()} == {(80, 160), (112, 224), (160, 320)}
