"""The planner's terms against tensors counted in the real engine."""

from pathlib import Path

import pytest

from benchmarks.harness import activation_peak, counted_memory, plan_for, planned_host_tensors
from dsvideo.plan.hardware.machine import Machine
from dsvideo.tasks import load_settings
from dsvideo.train.forecast import make_forecast
from tests.ranks import on_ranks

# Deep and with few tokens, so that model states and buckets make up the peak, as they do for ViT-Huge.
MODEL = {
    "encoder_embed_dim": 128,
    "encoder_depth": 12,
    "encoder_num_heads": 2,
    "patch_size": 8,
    "num_frames": 4,
    "input_size": 48,
    "batch_size": 2,
    "recompute": "none",
}
TAUGHT = {"teacher": "facebook/vjepa2-vitl-fpc64-256", "teacher_depth": 1}  # Only its shape is used.
ROTARY = {"model": "vjepa2_large", "pooling": "attentive", "standardise": True}
ENCODED_ONCE = ROTARY | {"train_blocks": 0, "fixed_views": 1}
FILES = ["zero1", "zero2", "zero3", "zero2_offload", "zero3_offload", "zero3_offload_params"]
CASES = [("pretrain", file, precision, {}) for file in FILES for precision in ("bf16", "fp16", "fp32")] + [
    ("pretrain", "zero3_offload", "bf16", {"recompute": "all", "batch_size": 16, "input_size": 64}),
    (
        "finetune",
        "zero2_offload",
        "bf16",
        {"recompute": "light", "batch_size": 2, "input_size": 64, "mixup": 0.8},
    ),
    ("finetune", "zero2", "bf16", {"linear_probe": True}),
    ("finetune", "zero3", "bf16", {"linear_probe": True}),
    ("finetune", "zero2", "bf16", {"train_blocks": 4, "pooling": "attentive", "keep_tokens": 0.6}),
    *[("finetune", file, "bf16", {"train_blocks": 1}) for file in ("zero2", "zero3", "zero3_offload_params")],
    ("finetune", "zero2", "fp32", {"train_blocks": 2}),
    ("finetune", "zero3_offload_params", "bf16", {"train_blocks": 4}),
    ("pretrain", "zero2", "bf16", {"mask_type": "motion", "batch_size": 8}),
    ("pretrain", "zero3", "bf16", TAUGHT),
    ("pretrain", "zero2_offload", "fp16", TAUGHT | {"mask_type": "motion", "recompute": "all", "batch_size": 16}),
    *[("pretrain", file, "bf16", {"opt": "adamw8bit"}) for file in ("zero1", "zero2", "zero3", "zero3_offload")],
    ("pretrain", "zero2_offload", "fp16", {"opt": "adamw8bit"}),
    ("finetune", "zero2", "fp16", {"opt": "adamw8bit", "recompute": "all"}),
    ("finetune", "zero2", "fp16", ROTARY),
    ("finetune", "zero3", "bf16", ROTARY | {"train_blocks": 4, "keep_tokens": 0.6, "recompute": "light"}),
    ("finetune", "zero2", "bf16", ENCODED_ONCE | {"batch_size": 16}),
    ("finetune", "zero3", "fp32", ENCODED_ONCE),
]

BLOCK = 198_144  # parameters in one block of MODEL
ON_HOST = {"device": "cpu"}
WEIGHTS_ON_HOST = {"offload_optimizer": ON_HOST, "offload_param": ON_HOST}


def own_file(stage, **keys):
    return {"zero_optimization": {"stage": stage, **keys}}


# In each of these, one term that is otherwise small or hidden behind another decides the peak.
UNUSUAL = {
    "prefetches pile up": (
        "pretrain",
        own_file(3, stage3_max_live_parameters=10**9, stage3_prefetch_bucket_size=2 * BLOCK, **WEIGHTS_ON_HOST),
        "bf16",
        {},
    ),
    "gathered weights are the peak": ("pretrain", "zero3_offload_params", "bf16", {"recompute": "all"}),
    "only gathered weights": ("finetune", "zero3_offload_params", "bf16", {"train_blocks": 0}),
    "bucket under a tensor": ("pretrain", own_file(2, reduce_bucket_size=BLOCK // 8), "bf16", {}),
    "gradient on its way to the host": ("pretrain", own_file(1, offload_optimizer=ON_HOST), "bf16", {}),
    "half-empty groups": ("pretrain", own_file(2, sub_group_size=BLOCK // 2), "fp32", {}),
    "a group for each rate": (
        "finetune",
        own_file(2, sub_group_size=10**9),
        "fp32",
        {"layer_decay": 0.75, "encoder_depth": 24},
    ),
}


def count_all(world, folder):
    rows = []
    for number, (task, file, precision, extra) in enumerate([*CASES, *UNUSUAL.values()]):
        flags = MODEL | extra | {"deepspeed_config": file, "precision": precision}
        plan = plan_for("demo", task, gpus=world.size, global_batch=2 * world.size * flags["batch_size"], **flags)
        counted = counted_memory(plan, world, Path(folder, str(number)))
        host = planned_host_tensors(plan)
        planned = {"planned_gpu": plan.memory.gpu_tensor_bytes, "planned_host": host}
        rows.append(counted | planned | {"trained": plan.workload.trained_parameters})
    return rows


def unusual(counts, name):
    return [rows[len(CASES) + list(UNUSUAL).index(name)] for rows in counts]


def peak_of(ranks):
    return max(row[phase] for row in ranks for phase in ("update", "save", "load"))


@pytest.fixture(scope="module", params=[1, 2], ids="{} ranks".format)
def counts(request, tmp_path_factory):
    return on_ranks(request.param, count_all, tmp_path_factory.mktemp("memory"))


@pytest.mark.parametrize("number", range(len(CASES)), ids=["-".join([*case[:3], *case[3]]) for case in CASES])
def test_the_plan_is_never_under_and_at_most_a_tenth_over(counts, number):
    ranks = [rows[number] for rows in counts]
    peak = peak_of(ranks)
    assert peak <= ranks[0]["planned_gpu"] <= 1.1 * peak
    host = sum(row["host"] for row in ranks)
    assert host <= ranks[0]["planned_host"] <= 1.1 * host


@pytest.mark.parametrize("name", UNUSUAL)
def test_the_plan_is_not_under_with_frozen_blocks_or_a_users_own_limits(counts, name):
    ranks = unusual(counts, name)
    assert peak_of(ranks) <= ranks[0]["planned_gpu"]
    assert sum(row["host"] for row in ranks) <= ranks[0]["planned_host"]


@pytest.mark.parametrize("name", ["gathered weights are the peak", "only gathered weights"])
def test_with_little_on_the_gpu_the_plan_is_over_by_a_few_bytes_for_each_parameter_of_a_block(counts, name):
    ranks = unusual(counts, name)
    assert ranks[0]["planned_gpu"] - peak_of(ranks) < 9 * BLOCK


@pytest.mark.parametrize("file", ["zero1", "zero2", "zero3"])
@pytest.mark.parametrize("phase", ["update", "save", "load"])
def test_moments_in_8_bits_save_nearly_six_bytes_a_parameter_at_every_peak(counts, file, phase):
    """A whole fp32 copy of even one moment would leave a saving of two bytes."""
    exact = CASES.index(("pretrain", file, "bf16", {}))
    packed = CASES.index(("pretrain", file, "bf16", {"opt": "adamw8bit"}))
    saved = sum(rows[exact][phase] - rows[packed][phase] for rows in counts)
    assert saved / counts[0][exact]["trained"] > 5.5


@pytest.mark.parametrize(
    ("task", "recipe", "gigabytes"),
    [("pretrain", "k400_huge", 12), ("finetune", "k400_huge", 12), ("pretrain", "v2_giant", 16)],
)
def test_with_8_bit_moments_the_largest_models_fit_one_card_without_offloading(task, recipe, gigabytes):
    machine = Machine(1, gpu_memory=gigabytes * 10**9, host_memory=4 * 10**9)
    plan = make_forecast(load_settings(task, recipe, opt="adamw8bit"), machine).plan
    assert plan.fits
    assert not plan.layout.offload_optimizer
    states = sum(plan.memory.gpu[term] for term in ("parameters", "gradients", "optimiser"))
    assert states / plan.workload.trained_parameters <= 12.2


@pytest.mark.parametrize(("recompute", "mib_a_clip"), [("none", 1400), ("light", 1000)])
def test_all_24_blocks_of_v_jepa_2_are_tuned_in_12_gb_with_the_activations_that_are_planned(recompute, mib_a_clip):
    everything = {"encoder_depth": 24, "train_blocks": 24, "num_frames": 16, "input_size": 256}
    plan = plan_for("few_videos_tuned", "finetune", gpu_memory=12 * 10**9, recompute=recompute, **everything)
    assert plan.fits and not plan.layout.offload_optimizer and plan.workload.trained_parameters > 300 * 10**6
    clips = plan.split().batch_size
    counted = activation_peak(plan, clips)
    assert counted <= plan.memory.gpu["activations"] <= 1.1 * counted
    assert counted <= (clips * mib_a_clip + 40) * 2**20
