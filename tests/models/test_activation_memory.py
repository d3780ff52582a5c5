"""Budgets for the bytes that one more clip costs, counted at full size on fake tensors.

Counting ViT-Huge takes a minute, so its budgets are held against the plan, and the plan against the count.
"""

from functools import cache

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.harness import activation_peak, fake_peak, noise_batch, plan_for, task_of, without_weights
from dsvideo.plan.cost.activations import activations

MIB = 2**20
BUDGETS = {
    ("pretrain", "k400_base"): {"none": 130, "light": 92, "all": 25},
    ("pretrain", "k400_huge"): {"none": 590, "light": 390, "all": 55},
    ("pretrain", "distil"): {"none": 102, "light": 68, "all": 20},
    ("finetune", "k400_base"): {"none": 475, "light": 315, "all": 55},
    ("finetune", "k400_huge"): {"none": 2020, "light": 1290, "all": 145},
}


def planned(task, recipe, recompute, **flags):
    return plan_for(recipe, task, deepspeed_config="zero2", recompute=recompute, **flags)


@cache
def peak(task, recipe, recompute, clips):
    return activation_peak(planned(task, recipe, recompute), clips)


def planned_peak(task, recipe, recompute, clips, **flags):
    plan = planned(task, recipe, recompute, **flags)
    parts = activations(plan.load(), clips, recompute, plan.layout.element)
    return max(part.during + plan.layout.element * part.parameters for part in parts)


def planned_peak_of_one_micro_batch(task, recipe, recompute, clips):
    """The plan also holds the next one's input, which `peak` leaves out."""
    return planned_peak(task, recipe, recompute, clips) - clips * planned(task, recipe, recompute).load().sample_bytes


def slope(task, recipe, recompute, measure=peak):
    return (measure(task, recipe, recompute, 32) - measure(task, recipe, recompute, 16)) / 16 / MIB


@pytest.mark.parametrize("recompute", ["none", "light", "all"])
@pytest.mark.parametrize(("task", "recipe"), BUDGETS)
def test_a_clip_stays_within_its_budget(task, recipe, recompute):
    measure = planned_peak_of_one_micro_batch if recipe == "k400_huge" else peak
    assert slope(task, recipe, recompute, measure) <= BUDGETS[task, recipe][recompute]


def test_a_clip_of_the_tokens_that_move_stays_within_75_mib():
    plan = planned("pretrain", "k400_base", "none", mask_type="motion")
    assert (activation_peak(plan, 4) - activation_peak(plan, 2)) / 2 / MIB <= 75


def test_the_plan_of_the_motion_mask_has_room_for_validation_with_the_tube_mask():
    tube, motion = (planned("pretrain", "k400_small", "all", mask_type=mask) for mask in ("tube", "motion"))
    task, real = task_of(motion), noise_batch(tube, 1)
    with torch.device("meta"):
        model = task.build_model().bfloat16()

    def validate(counter):
        with without_weights(model, counter), torch.no_grad():
            task._observe(model, {key: torch.cat([value]) for key, value in real.items()})

    predicted = max(part.during for part in activations(motion.load(), 1, "all", 2))
    assert activation_peak(motion, 1) < fake_peak(validate) <= predicted


def test_the_budgets_fail_without_recomputation():
    budgets = BUDGETS["pretrain", "k400_base"]
    assert slope("pretrain", "k400_base", "none") > budgets["light"]
    assert slope("pretrain", "k400_base", "light") > budgets["all"]


def test_the_budgets_fail_without_fused_attention():
    with sdpa_kernel(SDPBackend.MATH):
        assert slope("pretrain", "k400_base", "none", peak.__wrapped__) > BUDGETS["pretrain", "k400_base"]["none"]


def test_fake_tensors_count_as_real_ones_do():
    plan = planned("pretrain", "k400_small", "light", encoder_depth=2, decoder_depth=2, input_size=112)
    real = activation_peak(plan, 3, fake=False)
    assert real <= activation_peak(plan, 3) * 1.001 <= 1.1 * real


@pytest.mark.parametrize(
    ("task", "recipe", "recompute", "clips", "flags"),
    [
        *((task, "k400_base", kind, 32, {}) for task in ("pretrain", "finetune") for kind in ("none", "light", "all")),
        ("finetune", "k400_huge", "none", 32, {}),
        ("pretrain", "k400_base", 14, 4, {}),
        ("pretrain", "k400_base", "all", 1, {}),
        ("pretrain", "k400_small", "none", 4, {"precision": "fp32"}),
        ("pretrain", "v2_giant", "light", 2, {}),
        ("pretrain", "v2_base", "all", 20, {"input_size": 112, "num_frames": 8}),
        ("pretrain", "k400_base", "none", 8, {"mask_type": "motion"}),
        ("pretrain", "k400_base", "all", 32, {"mask_type": "motion"}),
        ("pretrain", "distil", "all", 8, {"model": "small", "mask_type": "motion"}),
        ("finetune", "k400_base", "light", 4, {"keep_tokens": 0.6}),
        ("finetune", "k400_base", "all", 4, {"keep_tokens": 0.3, "linear_probe": True}),
        ("finetune", "k400_base", 6, 3, {"mixup": 0, "cutmix": 0}),
        ("finetune", "k400_base", "none", 4, {"linear_probe": True}),
        ("finetune", "k400_small", "none", 4, {"train_blocks": 2, "input_size": "160x208"}),
        ("finetune", "k400_small", "all", 4, {"train_blocks": 4, "pooling": "attentive"}),
        ("finetune", "k400_small", "light", 4, {"train_blocks": 1, "pooling": "attentive", "mixup": 0, "cutmix": 0}),
        ("finetune", "k400_small", "none", 4, {"train_blocks": 0, "pooling": "attentive"}),
    ],
)
def test_the_planner_predicts_the_peak_at_full_size(task, recipe, recompute, clips, flags):
    plan = planned(task, recipe, recompute, **flags)
    counted = activation_peak(plan, clips) if flags else peak(task, recipe, recompute, clips)
    counted += clips * sum(value.nbytes for value in noise_batch(plan, 1).values())  # the next micro-batch
    assert counted <= planned_peak(task, recipe, recompute, clips, **flags) <= 1.1 * counted
