"""Training and inference through the CUDA branches, on two cards with bf16 and on one with fp16 only.

Each task is one run that passes through its layouts in turn, so each layout resumes a checkpoint and saves one.
The acceptance command has one card with bf16, and test_memory.py has two with fp16.
"""

import gc
import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml
from safetensors.torch import load_file

from benchmarks.acceptance.updates import TOLERANCES
from benchmarks.tiny import flat, write_teacher
from dsvideo.cli import main
from dsvideo.engine.engine import Engine
from tests.card import RTX_3090, V100, on_card
from tests.card.simulation.ledger import counting_syncs
from tests.train.runs import column, flags

LAYOUTS = {
    "pretrain": ("zero1", "zero2", "zero3", "zero1_offload", "zero2_offload", "zero3_offload", "zero3_offload_params"),
    "finetune": ("zero2", "zero3_offload_params"),
}
TASKS = list(LAYOUTS)
LEGS = [(task, layout) for task, layouts in LAYOUTS.items() for layout in layouts]
# Of each layout. ZeRO-3 is steady from the second on, and DeepSpeed's timer would wait for the card from the third.
UPDATES = {"pretrain": 3, "finetune": 2}
MICRO_BATCHES = 3  # a first one, one in the middle and a last one
LAUNCHES = {"bf16-2": replace(RTX_3090, count=2), "fp16-1": V100}
RECIPES = {
    "pretrain": {"decoder_embed_dim": 16, "decoder_mask_ratio": 0.5, "num_frames": 8},
    "finetune": {"mixup": 0.8, "cutmix": 1.0, "drop_path": 0.1, "fc_drop_rate": 0.1, "centre_validation": True},
}
# These change what is computed on the card, so each has a short run of its own, on one rank.
VARIANTS = {
    "motion": ("pretrain", {"mask_type": "motion", "decoder_mask_ratio": 0, "deepspeed_config": "zero2"}),
    "keep_tokens": ("finetune", {"keep_tokens": 0.6, "deepspeed_config": "zero2"}),
    "teacher": ("pretrain", {"mask_type": "motion", "decoder_mask_ratio": 0, "deepspeed_config": "zero2"}),
    "8 bits": ("pretrain", {"opt": "adamw8bit", "deepspeed_config": "zero2"}),
    "8 bits, offloaded": ("pretrain", {"opt": "adamw8bit", "deepspeed_config": "zero2_offload"}),
}


def training_flags(task, videos, folder, **options):
    recipe = RECIPES[task] | {"global_batch": 6, "epochs": 12, "lr": 0.01, "val_freq": 100, "val_videos": 2}
    return [task, *flags(**recipe | options, data_path=videos, output_dir=Path(folder, task))]


def inference_commands(videos, runs, outputs):
    def command(name, task, *words):
        return [name, "--weights", str(Path(runs, task)), "--data_path", str(Path(videos, "val")), *words]

    def sweep(name, task):
        return command(name, task, "--num_workers", "0", "--batch_size", "4", "--output_dir", str(Path(outputs, name)))

    picture = str(Path(outputs, "picture.png"))
    return {
        "evaluate": [*sweep("evaluate", "finetune"), "--test_num_segment", "2", "--test_num_crop", "1"],
        "predict": sweep("predict", "finetune"),
        "extract": sweep("extract", "pretrain"),
        "reconstruct": command("reconstruct", "pretrain", "--mask_ratio", "0.75", "--output", picture),
    }


@contextmanager
def syncs_by_micro_batch():
    """Gives a list that gets the syncs of each micro-batch, with the loop's own since the one before it."""
    counts = []
    accumulate = Engine.accumulate

    def counted(*args, **kwargs):
        if len(counts) % MICRO_BATCHES == 0:
            syncs.clear()  # These belong to the step of the update before.
        accumulate(*args, **kwargs)
        counts.append(dict(syncs))
        syncs.clear()

    with counting_syncs() as syncs, mock.patch.object(Engine, "accumulate", counted):
        yield counts


def run_variant(name, videos, folder, precision):
    """Three updates, with a resume after the first. Gives the syncs of all micro-batches of the last."""
    task, settings = VARIANTS[name]
    if name == "teacher":
        settings = settings | {"teacher": write_teacher(folder)}
    for last in (1, 3):
        options = settings | {"precision": precision, "batch_size": 2, "host_memory": "64GB", "max_steps": last}
        with syncs_by_micro_batch() as syncs:
            assert main(training_flags(task, videos, Path(folder, name), **options)) == 0
    return syncs[-MICRO_BATCHES:]


def run_everything(world, videos, folder):
    stage_1 = Path(f"stage1-{world.rank}.json")
    zero = {"stage": 1, "offload_optimizer": {"device": "cpu"}}
    stage_1.write_text(json.dumps({"bf16": {"enabled": "auto"}, "zero_optimization": zero}))
    results = {}
    for task in TASKS:
        for number, layout in enumerate(LAYOUTS[task]):
            options = {
                "deepspeed_config": stage_1 if layout == "zero1_offload" else layout,
                "precision": None,
                "recompute": ("none", "light", "all")[number % 3],
                "batch_size": 2 // world.size,
                "host_memory": "64GB",
                "max_steps": UPDATES[task] * (number + 1),
            }
            with syncs_by_micro_batch() as syncs:
                assert main(training_flags(task, videos, folder, **options)) == 0
            resolved = yaml.safe_load(Path(folder, task, "config.yaml").read_text())["resolved"]
            results[f"{task} {layout}"] = {"syncs": syncs[-MICRO_BATCHES:], "resolved": resolved}
    for name, command in inference_commands(videos, folder, folder).items():
        if name != "reconstruct" or world.size == 1:
            gc.collect()
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            assert main(command) == 0
            results[name] = {"used the card": torch.cuda.max_memory_allocated() > before}
    if world.size == 1:
        results |= {name: run_variant(name, videos, folder, precision=None) for name in VARIANTS}
    return results


@pytest.fixture(scope="module")
def on_cpu(videos, tmp_path_factory):
    """The same runs, unbroken and in fp32."""
    folder = tmp_path_factory.mktemp("cpu")
    for task in TASKS:
        assert main(training_flags(task, videos, folder, max_steps=UPDATES[task] * len(LAYOUTS[task]))) == 0
    for name in VARIANTS:
        run_variant(name, videos, folder, "fp32")
    return folder


@pytest.fixture(scope="module", params=LAUNCHES)
def launch(request, videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("card")
    ranks = on_card(LAUNCHES[request.param], run_everything, videos, folder)
    return {"precision": request.param[:4], "folder": folder, "ranks": ranks}


@pytest.mark.parametrize("task", TASKS)
def test_a_run_through_every_layout_is_the_run_of_a_cpu(launch, on_cpu, task):
    ours, theirs = launch["folder"] / task, on_cpu / task
    tolerances = TOLERANCES[launch["precision"]]
    assert not any(column(ours, "skipped"))
    for key in ("loss", "grad_norm"):
        assert column(ours, key) == pytest.approx(column(theirs, key), rel=tolerances[key])
    assert column(ours, "val_loss")[-1] == pytest.approx(column(theirs, "val_loss")[-1], rel=tolerances["loss"])
    for file in ("exp_avg", "exp_avg_sq"):
        saved, expected = (flat(load_file(max(run.glob(f"checkpoints/*/{file}.*")))) for run in (ours, theirs))
        assert (saved - expected).norm() <= tolerances["weight_change"] * expected.norm()


@pytest.mark.parametrize(("task", "layout"), LEGS)
def test_each_layout_runs_on_the_card_as_it_was_asked_to(launch, task, layout):
    resolved = launch["ranks"][0][f"{task} {layout}"]["resolved"]
    zero = resolved["deepspeed"]["zero_optimization"]
    assert resolved["device"] == "cuda"
    assert resolved["deepspeed"][launch["precision"]]["enabled"]
    assert zero["stage"] == int(layout[4])
    assert ("offload_optimizer" in zero) == ("offload" in layout)
    assert ("offload_param" in zero) == ("params" in layout)


@pytest.mark.parametrize(("task", "layout"), LEGS)
def test_the_host_waits_for_the_card_within_its_budget(launch, task, layout):
    tensors = load_file(launch["folder"] / task / "model.safetensors").values()
    matrices = sum(tensor.dim() > 1 for tensor in tensors)
    for rank in launch["ranks"]:
        for number, syncs in enumerate(rank[f"{task} {layout}"]["syncs"], 1):
            budget = Counter()
            if layout.startswith("zero3"):
                budget["side stream at zero/stage3.py"] = 1  # for the last reduction
                if len(launch["ranks"]) == 1:  # for each module's weights, in each pass
                    budget["side stream at zero/partition_parameters.py"] = 7
                elif "params" in layout:  # for each matrix that is fetched from the host, in each pass
                    budget["copy at zero/partition_parameters.py"] = 2 * matrices
            elif "offload" in layout and number == MICRO_BATCHES:  # for each gradient's check, once an update
                budget["value at zero/stage_1_and_2.py"] = len(tensors)
            by_file = Counter()
            for place, count in syncs.items():
                by_file[place.partition(":")[0]] += count
            assert by_file <= budget, syncs


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_losses_of_a_cpu_and_adds_no_sync(launch, on_cpu, name):
    if len(launch["ranks"]) > 1:
        pytest.skip("variants run on one rank")
    ours, theirs = (root / name / VARIANTS[name][0] for root in (launch["folder"], on_cpu))
    for key in ("loss", "grad_norm"):
        assert column(ours, key) == pytest.approx(column(theirs, key), rel=TOLERANCES[launch["precision"]][key])
    places = [place for syncs in launch["ranks"][0][name] for place in syncs]
    assert all("offloaded" in name and "zero/stage_1_and_2.py" in place for place in places), places


def test_each_inference_command_runs_on_the_card(launch):
    for rank in launch["ranks"]:
        assert all(rank[name]["used the card"] for name in ("evaluate", "predict", "extract"))
    assert any((launch["folder"] / "predict").iterdir())
    assert json.loads((launch["folder"] / "evaluate" / "evaluation.json").read_text())["videos"] == 6
    if len(launch["ranks"]) == 1:
        assert (launch["folder"] / "picture.png").exists()


def test_the_cards_features_are_those_of_a_cpu(launch, videos, tmp_path):
    assert main(inference_commands(videos, launch["folder"], tmp_path)["extract"]) == 0
    ours, theirs = (flat(load_file(root / "extract" / "features.safetensors")) for root in (launch["folder"], tmp_path))
    assert (ours - theirs).norm() <= TOLERANCES[launch["precision"]]["loss"] * theirs.norm()
