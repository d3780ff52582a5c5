"""Planning for a named card, or for the cards of this host."""

import json
import shlex
import subprocess

import pytest

from dsvideo.plan.hardware.cards import CARDS, recognise
from tests.distributed.driver import mock_driver, mock_nvidia_smi
from tests.ranks import free_port

V100 = ("Tesla V100-SXM2-16GB", 16000, 7.0)
RTX_4090 = ("NVIDIA GeForce RTX 4090", 24000, 8.9)


@pytest.fixture
def plan(dsvideo, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(*words):
        status, output = dsvideo("plan", "--recipe", "k400_base", "--json", *words)
        assert status == 0, output
        return json.loads(output)

    return run


@pytest.mark.parametrize(
    ("card", "spellings"),
    [
        (("RTX 4090", 24), ["4090", "rtx4090", "RTX 4090", "NVIDIA GeForce RTX 4090", "rtx_4090-24g"]),
        (("RTX 2080 Ti", 11), ["2080Ti", "2080 ti", "GeForce RTX 2080 Ti"]),
        (("V100", 16), ["V100", "V100-16GB", "Tesla V100-SXM2-16GB"]),
        (("V100", 32), ["v100 32gb", "Tesla V100-PCIE-32GB"]),
        (("A100", 80), ["A100-80GB", "NVIDIA A100 80GB PCIe", "NVIDIA A100-SXM4-80GB", "a100-sxm-80g"]),
        (("RTX A6000", 48), ["A6000", "NVIDIA RTX A6000"]),
        (("H100", 80), ["NVIDIA H100 80GB HBM3"]),
        (("H100 PCIe", 80), ["NVIDIA H100 PCIe"]),
    ],
)
def test_spelling_is_forgiven(card, spellings):
    assert {(recognise(name).name, recognise(name).gibibytes) for name in spellings} == {card}


def test_every_card_is_found_by_its_name_and_a_near_name_is_not_taken_for_it():
    assert all(recognise(f"{card.name} {card.gibibytes}GB") == card for card in CARDS)
    others = ["NVIDIA GeForce RTX 4090 Laptop GPU", "Quadro RTX 6000", "A100-20GB", "RTX A400", "RTX", ""]
    assert not any(map(recognise, others))


def test_a_card_sets_memory_precision_and_rate(plan):
    v100, a100 = plan("--gpu", "V100-16GB"), plan("--gpu", "A100-80GB")
    assert (v100["precision"], a100["precision"]) == ("fp16", "bf16")
    assert 15 < v100["gpu_memory"] / 2**30 < 15.8
    assert 75 < a100["gpu_memory"] / 2**30 < 79.2
    assert v100["days_low"] / a100["days_low"] == pytest.approx(312 / 125, rel=0.05)
    changed = plan("--gpu", "V100", "--gpu_memory", "6GB", "--gpu_tflops", 10, "--efficiency", 0.5)
    assert (changed["gpu_memory"], changed["flops_per_second"], changed["precision"]) == (6e9, 5e12, "fp16")
    assert changed["days_low"] == changed["days_high"]


def test_the_ends_of_the_range_are_the_published_runs(plan):
    avion = plan("--gpu", "A5000", "--gpus", 4)
    assert avion["days_low"] * 24 * 4 == pytest.approx(583, rel=0.05)
    original = plan("--gpu", "V100-32GB", "--gpus", 64, "--network_gbits", 100)
    assert original["days_high"] * 24 == pytest.approx(27, rel=0.1)


def test_a_loader_with_too_few_cores_sets_the_pace(plan):
    starved, fed = (plan("--gpu", "4090", "--num_workers", workers) for workers in (1, 16))
    assert "The loader will set the pace" in starved["notes"][0]
    assert not any("loader" in note for note in fed["notes"])
    assert starved["days_high"] > 2 * fed["days_high"]


@pytest.mark.parametrize(("stage", "seconds"), [(1, 1.1e-3), (2, 2.4e-3), (3, 3.8e-3)])
def test_the_host_sets_the_pace_of_small_micro_batches(plan, stage, seconds):
    facts = plan("--gpu", "H100", "--batch_size", 1, "--deepspeed_config", f"zero{stage}")
    assert 1 / facts["clips_per_s"] == pytest.approx(16 * seconds)


def test_the_visible_cards_of_this_host_are_recognised(plan, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", mock_nvidia_smi(tmp_path, V100, RTX_4090, RTX_4090))
    monkeypatch.setattr("dsvideo.plan.hardware.machine.free_host_memory", lambda: 10**11)
    keys = ("gpus", "gpu", "precision", "gpu_memory")
    assert [plan()[key] for key in keys] == [3, "V100", "fp16", 16000 * 2**20]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-1")
    assert [plan()[key] for key in keys] == [2, "RTX 4090", "bf16", 24000 * 2**20]


@pytest.mark.parametrize(
    ("visible", "gpus", "start"),
    [
        ("2,3", 2, "deepspeed --include localhost:2,3 --module dsvideo pretrain"),
        ("3, 1", 1, "deepspeed --include localhost:3 --module dsvideo pretrain"),
        ("2,3", 4, "deepspeed --include localhost:CARDS --module dsvideo pretrain"),
        ("MIG-1a", 1, "env CUDA_VISIBLE_DEVICES=MIG-1a dsvideo pretrain"),
        ("GPU-a,GPU-b", 2, "env CUDA_VISIBLE_DEVICES=GPU-a,GPU-b torchrun --standalone --nproc_per_node 2 -m dsvideo"),
    ],
)
def test_the_command_keeps_to_the_visible_cards(plan, monkeypatch, visible, gpus, start):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert plan("--gpu", "3090", "--gpus", gpus)["command"].startswith(start)


@pytest.mark.parametrize("visible", ["2,3", "GPU-2-abc,GPU-3-abc"])
def test_the_real_launcher_gives_the_ranks_those_cards(plan, monkeypatch, tmp_path, visible):
    if not pytest.importorskip("torch").version.cuda:
        pytest.skip("a CPU build of torch")
    env = mock_driver(tmp_path, 13000, *[RTX_4090] * 4) | {"CUDA_VISIBLE_DEVICES": visible}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    words = shlex.split(plan("--gpu", "4090", "--gpus", 2, "--log_dir", "logs")["command"])
    (tmp_path / "rank.py").write_text(
        "import os; open(os.environ['RANK'], 'w').write(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    words[words.index("dsvideo")] = "rank"
    if words[0] == "deepspeed":
        words.insert(1, f"--master_port={free_port()}")
    done = subprocess.run(words, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert [(tmp_path / rank).read_text() for rank in "01"] == [visible] * 2


def test_for_several_hosts_the_command_is_quoted_twice(plan):
    command = plan("--gpu", "3090", "--gpus", 16, "--output_dir", "run(2)")["command"]
    assert "run(2)" in shlex.split(" ".join(shlex.split(command)))
    assert "'run(2)'" in shlex.split(command)


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--gpu", "2", "--gpus 2"),
        ("--gpu", "x" * 250, "Describe it with --gpu_memory"),
        ("--gpu", "y" * 100_000, "4,096 characters"),
        ("--videos", "1e300", "2147483648"),
        ("--hosts", "9" * 30, "65536"),
        ("--hosts", "8" * 5000, "4,096 characters"),
        ("--gpu_tflops", "1e-320", "0.001"),
        ("--network_gbits", "1e-9", "0.0001"),
        ("--network_gbits", "nan", "give a number"),
        ("--efficiency", "35", "Write 0.35"),
    ],
    ids=lambda text: text[:20],
)
def test_an_absurd_value_is_refused_with_the_limit(dsvideo, flag, value, message):
    status, output = dsvideo("plan", flag, value)
    assert status == 2
    assert message in output
    assert len(output) < 2000


def test_the_8_bit_optimiser_costs_a_little_time_and_suits_a_file_that_says_adamw(plan, tmp_path):
    path = tmp_path / "ds.json"
    path.write_text('{"optimizer": {"type": "AdamW"}, "bf16": {"enabled": true}}')
    plain, packed = (plan("--gpu", "3090", "--deepspeed_config", path, "--opt", opt) for opt in ("adamw", "adamw8bit"))
    assert plain["days_low"] < packed["days_low"] < 1.01 * plain["days_low"]
