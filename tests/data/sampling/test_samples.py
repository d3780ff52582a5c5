from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.harness import CPU, plan_for, task_of
from dsvideo.data.decode.pool import Pool
from dsvideo.data.lists.read import read_index
from dsvideo.data.sampling.loader import Loader
from dsvideo.data.sampling.sampler import BalancedSampler, HeldOutOrder, Sampler
from dsvideo.data.sampling.samples import Slice
from dsvideo.settings.fields import Options
from dsvideo.settings.values import Size
from dsvideo.tasks.finetune.samples import mix_weights
from dsvideo.tasks.pretrain.masks import tube_mask

SIZE = Size(32, 32)


def test_an_epoch_draws_no_video_twice_and_the_next_draws_others():
    sampler = Sampler(videos=10, per_epoch=8, seed=0)
    first, second = ([sampler.video(8 * epoch + n) for n in range(8)] for epoch in (0, 1))
    assert len(set(first)) == len(set(second)) == 8 and first != second
    assert first != [Sampler(10, 8, seed=1).video(n) for n in range(8)]


def test_a_set_smaller_than_the_batch_is_repeated_evenly():
    assert sorted(Counter(map(Sampler(3, 8, 0).video, range(8))).values()) == [2, 3, 3]


def test_each_pass_over_a_small_set_or_a_rare_class_has_a_new_order():
    for sampler in (Sampler(videos=10, per_epoch=20, seed=0), BalancedSampler([np.arange(10)], seed=0)):
        first, second = ([sampler.video(10 * lap + n) for n in range(10)] for lap in (0, 1))
        assert sorted(first) == sorted(second) == list(range(10))
        assert first != second


def test_an_unreadable_replacement_is_replaced_by_another_video():
    sampler = Sampler(videos=1000, per_epoch=8, seed=0)
    assert len({sampler.video(0, attempt) for attempt in range(sampler.attempts)}) > 25


def test_a_few_held_out_videos_come_from_all_of_a_sorted_list():
    rows = HeldOutOrder(videos=1000, most=100).rows
    assert len(set(rows)) == 100
    assert np.histogram(rows, bins=4, range=(0, 1000))[0].min() > 10


def test_the_published_masks():
    rng = np.random.default_rng(0)
    mask = tube_mask(rng, (8, 14, 14), 0.9)
    assert (len(mask.visible), len(mask.scored), len(mask.unscored)) == (160, 1408, 0)
    assert len(set(mask.visible % 196)) == 20
    kept = set()
    for _ in range(30):
        dual = tube_mask(rng, (8, 14, 14), 0.9, 0.5)
        assert (len(dual.visible), len(dual.scored), len(dual.unscored)) == (160, 704, 80)
        assert set(dual.unscored) <= set(dual.visible) and not set(dual.scored) & set(dual.visible)
        kept.add(tuple(sorted([*dual.scored, *dual.unscored])))
    assert len(kept) == 4
    # At phase 0 the first slice keeps cells 1 and 2 of each 2 x 2, and the next one cells 0 and 1.
    assert any({1, 14, 196, 197} <= set(tokens) and not {0, 15, 210, 211} & set(tokens) for tokens in kept)


def test_mixup_and_cutmix_have_even_odds():
    rng = np.random.default_rng(0)
    drawn = [mix_weights(rng, 0.8, 1.0, SIZE) for _ in range(1000)]
    even = [weights[0, 0] for weights in drawn if 0 < weights[0, 0] < 1]
    assert 450 < len(even) < 550 and np.var(even) == pytest.approx(1 / (4 * 2.6), rel=0.15)  # of Beta(0.8, 0.8)
    assert all(set(np.unique(mix_weights(rng, 0, 1.0, SIZE))) <= {0, 1} for _ in range(20))


def test_cutmix_reaches_every_part_of_a_rectangle_alike():
    rng = np.random.default_rng(0)
    shares = np.mean([mix_weights(rng, 0, 1.0, Size(16, 48)) for _ in range(2000)], axis=0)
    assert shares.shape == (16, 48)
    assert shares[:, :16].mean() == pytest.approx(shares[:, 32:].mean(), rel=0.1)
    assert shares[:5].mean() == pytest.approx(shares[:, :16].mean(), rel=0.1)


class CountingPool(Pool):
    jobs = 0

    def submit(self, *job):
        self.jobs += 1
        return super().submit(*job)


def load(videos, task, size, **flags):
    """One global batch of four videos, from micro-batches of `size`, and the decodes that it took."""
    plan = plan_for("demo", task, global_batch=4, batch_size=size, **flags)
    samples = task_of(plan).samples(read_index([str(videos / "train")]), Options())
    slices = [Slice(0, 4, places, 8, SIZE) for places in plan.split().micro_batches(0)]
    with CountingPool(0) as pool, Loader(samples, slices, pool, 2, CPU) as loader:
        parts = [loader.next().tensors for _ in slices]
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}, pool.jobs, plan


def test_repeats_come_from_one_decode_across_micro_batches(videos):
    (whole, _, _), (sliced, decodes, _) = (load(videos, "pretrain", size, num_sample=4) for size in (16, 3))
    assert decodes == 4 and all(torch.equal(whole[key], sliced[key]) for key in whole)
    assert len(whole["visible"][:4].unique(dim=0)) == 4 and len(whole["clips"][:4].unique(dim=0)) > 1


def test_a_micro_batch_of_one_is_mixed_with_its_partner(videos):
    batch, decodes, plan = load(videos, "finetune", 1, mixup=0.8, cutmix=1.0, drop_path=0.5)
    other = [1, 0, 3, 2]
    assert decodes == 4 and torch.equal(batch["partners"], batch["clips"][other])
    assert torch.equal(batch["partner_labels"], batch["labels"][other]) and torch.equal(
        batch["mix"], batch["mix"][other]
    )
    assert batch["paths"][:, 0].eq(1).all() and set(batch["paths"][:, -1].unique().tolist()) == {0, 2}

    seen, logits = [], torch.randn(4, 4, generator=torch.Generator().manual_seed(0))
    losses = task_of(plan).losses(lambda clips, *_, **__: seen.append(clips) or logits, batch)
    mix, share = batch["mix"][:, None, None], batch["mix"].mean(dim=(1, 2))[:, None]
    torch.testing.assert_close(seen[0], (1 - mix) * batch["clips"] + mix * batch["partners"])
    smooth = 0.9 * F.one_hot(batch["labels"], 4) + 0.1 / 4
    torch.testing.assert_close(
        losses, F.cross_entropy(logits, (1 - share) * smooth + share * smooth[other], reduction="none")
    )
