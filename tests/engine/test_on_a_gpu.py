"""`pytest -m gpu -s`: full-size models on a real card, with the allocator capped, beside the plan."""

import json
import sys

import pytest
import torch
import yaml

from dsvideo.plan.cost.memory import CUDA_CONTEXT
from dsvideo.settings.units import parse_bytes, show_bytes
from tests.ranks import environment
from tests.train.runs import assert_same_run, column, flags, run

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")]

CAPPED = (
    "import json, sys, torch, dsvideo\n"
    "torch.cuda.set_per_process_memory_fraction(int(sys.argv[1]) / torch.cuda.mem_get_info()[1])\n"
    "getattr(dsvideo, sys.argv[2])(**json.loads(sys.argv[3]))"
)


@pytest.fixture(scope="module")
def table():
    rows = ["| run | card | setting | planned tensors | measured | ratio |", "|---|---|---|--:|--:|--:|"]
    yield rows
    print("", torch.cuda.get_device_name(), *rows, sep="\n")


@pytest.mark.parametrize(
    ("task", "recipe", "card"),
    [
        ("pretrain", "k400_base", "12GB"),
        ("pretrain", "k400_huge", "12GB"),
        ("finetune", "k400_huge", "12GB"),
        ("pretrain", "k400_huge", "4GB"),
        ("pretrain", "v2_giant", "6GB"),
    ],
)
def test_it_trains_within_the_card_and_the_plan(table, videos, tmp_path, task, recipe, card):
    if torch.cuda.mem_get_info()[1] < parse_bytes(card):
        pytest.skip(f"this card has less than {card}")
    settings = {"recipe": recipe, "gpu_memory": card, "global_batch": 128, "max_steps": 2}
    settings |= {"data_path": str(videos), "output_dir": str(tmp_path)}
    command = [sys.executable, "-c", CAPPED, str(parse_bytes(card) - CUDA_CONTEXT), task, json.dumps(settings)]
    status, said = run(command, env=environment(DS_ACCELERATOR="cuda"), timeout=3600)
    assert status == 0, said
    plan = yaml.safe_load((tmp_path / "config.yaml").read_text())["resolved"]["plan"]
    planned, measured = plan["gpu_tensor_bytes"], max(column(tmp_path, "peak_memory_bytes"))
    setting = f"{plan['deepspeed_config']}, {plan['recompute']}, {plan['batch_size']}"
    sizes = f"{show_bytes(planned)} | {show_bytes(measured)} | {measured / planned:.2f}"
    table.append(f"| {task} {recipe} | {card} | {setting} | {sizes} |")
    # The allocator also counts cuBLAS's workspaces, which the plan books under the CUDA context.
    assert planned / 1.1 <= measured <= planned + CUDA_CONTEXT / 4


def test_a_gpu_gives_the_run_of_a_cpu(videos, tmp_path):
    for device in ("cpu", "cuda"):
        words = flags(data_path=videos, output_dir=tmp_path / device, deepspeed_config="zero3", batch_size=2)
        status, said = run(
            [sys.executable, "-m", "dsvideo", "pretrain", *words], env=environment(DS_ACCELERATOR=device)
        )
        assert status == 0, said
    assert_same_run(tmp_path / "cuda", tmp_path / "cpu")
