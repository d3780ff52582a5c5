"""Cards that this torch cannot use: real torch on a mock driver, and the simulated card."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from dsvideo.cli import main
from dsvideo.distributed.device import find_device
from dsvideo.distributed.launchers import Place
from dsvideo.distributed.startup import explain_failure
from dsvideo.distributed.torch_builds import has_kernels, install_advice
from dsvideo.errors import ReportedElsewhere, UserError
from tests.card import V100, card_environment, card_variables
from tests.distributed.driver import mock_driver, mock_nvidia_smi
from tests.ranks import ROOT, free_port, rank_environments, start, status_of
from tests.train.runs import flags, run_apart

CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
INSTALL = "pip uninstall -y torch torchvision && pip install torch==2.7.1 torchvision==0.22.1"
T4 = ("Tesla T4", 14900, 7.5)


def run(env, *command):
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def old_driver(tmp_path):
    """Two cards, whose driver is one major version of CUDA behind this torch."""
    if not torch.version.cuda:
        pytest.skip("a CPU build of torch")
    return mock_driver(tmp_path, (int(float(torch.version.cuda)) - 1) * 1000 + 40, T4, T4)


def test_an_old_driver_ends_launched_training_with_one_message(old_driver, tmp_path):
    launch = ["deepspeed", "--master_port", free_port(), ROOT / "launch/pretrain.py"]
    status, _, errors = run(old_driver, *launch, "--output_dir", tmp_path / "run")
    assert status == 2
    assert errors.count("error:") == 1, errors
    cause = f"cannot use the Tesla T4: it was built for CUDA {torch.version.cuda}, and the driver supports only CUDA"
    assert all(part in errors for part in (cause, INSTALL, "DS_ACCELERATOR=cpu"))
    assert "Traceback" not in errors
    assert not (tmp_path / "run").exists()


def test_beside_an_old_driver_the_cpu_trains_when_asked(old_driver, videos, tmp_path):
    launched = old_driver | {"DS_ACCELERATOR": "cpu", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    words = flags(data_path=videos / "train", output_dir=tmp_path / "run", max_steps=1)
    status, _, errors = run(launched, sys.executable, "-m", "dsvideo", "pretrain", *words)
    assert status == 0, errors
    assert (tmp_path / "run/model.safetensors").is_file()


def test_the_doctor_fails_on_an_old_driver(old_driver):
    status, output, _ = run(old_driver, sys.executable, "-m", "dsvideo", "doctor", "--json")
    checks = json.loads(output)["checks"]
    assert status == 1
    assert [name for name, check in checks.items() if check["status"] == "error"] == ["device"]
    assert "Tesla T4" in checks["device"]["detail"]
    assert INSTALL in checks["device"]["fix"]


def test_a_trial_beside_an_old_driver_warns_and_times_the_cpu(old_driver):
    command = [sys.executable, "-m", "dsvideo", "plan", "--recipe", "demo", "--batch_size", "1", "--trial"]
    status, output, errors = run(old_driver, *command)
    assert status == 0, errors
    assert errors.startswith("warning: Running on the CPU, because torch")
    assert "timed on this machine's CPU" in output


def test_a_v100_without_kernels_is_not_blamed_on_the_network(tmp_path):
    if not torch.version.cuda:
        pytest.skip("a CPU build of torch")
    env = card_environment(replace(V100, kernels=tuple(CUDA_13)))
    status, errors = run_apart(["pretrain"], env, tmp_path)
    assert status == 2
    assert "cannot use the Tesla V100-SXM2-16GB: it has no kernels for compute capability 7.0" in errors
    assert INSTALL in errors
    assert "firewall" not in errors


def test_a_host_without_a_card_beside_one_with_a_card_is_named(tmp_path):
    with_card, without = rank_environments(2)
    environments = [with_card | card_variables(V100), without | {"LOCAL_RANK": "0"}]
    ranks = [start(main, ["pretrain"], env=env, log=tmp_path / "log") for env in environments]
    assert list(map(status_of, ranks)) == [2, 2]
    assert (tmp_path / "log").read_text().count("error: Rank 0 has a GPU, but rank 1 has none") == 2


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Makes this process see one T4 and the given answers of `torch.cuda`."""
    monkeypatch.setattr(os, "environ", {"PATH": ""})
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr("dsvideo.distributed.device.driver_cuda", lambda: 13.0)
    monkeypatch.setattr("dsvideo.system.cards._QUERY", [tmp_path / "nvidia-smi"])
    mock_nvidia_smi(tmp_path, T4)

    def answer(**functions):
        for name, function in functions.items():
            monkeypatch.setattr(torch.cuda, name, function)

    return answer


def test_a_cpu_build_trains_beside_a_card_with_a_warning(host, monkeypatch, capsys):
    host(is_available=lambda: False, device_count=lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert find_device(Place()).type == "cpu"
    warning = capsys.readouterr().err
    assert "cannot use the Tesla T4: it was built without CUDA" in warning
    assert "&& pip install torch torchvision" in warning

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert find_device(Place()).type == "cpu"
    assert not capsys.readouterr().err


def test_a_driver_that_does_not_start_is_not_called_old(host):
    host(is_available=lambda: False, device_count=lambda: 1)
    with pytest.raises(UserError, match="Tesla T4: CUDA does not start") as caught:
        find_device(Place())
    assert "pip" not in str(caught.value)


@pytest.mark.parametrize(("first_card", "kind"), [((7, 0), ReportedElsewhere), ((8, 6), UserError)])
def test_a_rank_reports_its_card_unless_the_first_rank_does(host, first_card, kind):
    host(
        is_available=lambda: True,
        device_count=lambda: 2,
        get_device_name=lambda device: "Tesla V100",
        get_device_capability=lambda index: [first_card, (7, 0)][index],
        get_arch_list=lambda: CUDA_13,
    )
    with pytest.raises(UserError, match="no kernels") as caught:
        find_device(Place(1, 2, 1))
    assert caught.type is kind
    assert find_device(Place(1, 2, 1), cpu_will_do=True).type == "cpu"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("CUDA error: no kernel image is available for execution on the device", "no kernels .* 7.5"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable\nMore", "busy or unavailable. See with"),
    ],
)
def test_a_card_that_fails_at_its_first_use_is_named(host, error, expected):
    def fail(device):
        raise RuntimeError(error)

    host(
        is_available=lambda: True,
        device_count=lambda: 1,
        get_device_name=lambda device: "Tesla T4",
        get_device_capability=lambda index: (7, 5),
        get_arch_list=lambda: CUDA_13,
        set_device=fail,
    )
    with pytest.raises(UserError, match=f"Tesla T4: .*{expected}"):
        find_device(Place())


@pytest.mark.parametrize(
    ("architectures", "runs_on"),
    [
        (CUDA_12_6, [5.2, 6.1, 7.0, 7.5, 8.9, 9.0]),
        (CUDA_13, [7.5, 8.9, 9.0, 10.3, 12.0]),
        (["sm_86", "sm_90a", "compute_90"], [8.9, 9.0, 10.3, 12.0]),
    ],
)
def test_which_cards_a_build_has_kernels_for(architectures, runs_on):
    cards = [3.7, 5.2, 6.1, 7.0, 7.5, 8.9, 9.0, 10.3, 12.0]
    assert [card for card in cards if has_kernels(architectures, card)] == runs_on


@pytest.mark.parametrize(
    ("capability", "driver", "python", "parts"),
    [
        (7.0, 13.0, (3, 13), ["To use the card, run", INSTALL]),
        (7.0, 12.2, (3, 14), ["under Python 3.13", INSTALL]),
        (8.6, 12.4, (3, 11), [INSTALL]),
        (None, 12.4, (3, 11), [INSTALL]),
        (8.0, 11.4, (3, 11), ["525 or later", INSTALL]),
        (12.0, 12.8, (3, 14), ["To use the card, run", "pip install torch==2.10.0 torchvision==0.25.0"]),
        (12.0, 13.0, (3, 15), ["pip install torch torchvision"]),
    ],
)
def test_the_install_line_suits_card_driver_and_python_and_is_in_the_manual(capability, driver, python, parts):
    advice = install_advice(capability, driver, python)
    assert all(part in advice for part in parts)
    assert advice.rpartition("&& ")[2] in (ROOT / "docs/install.md").read_text()


def test_no_line_is_offered_for_a_card_that_no_build_runs_on():
    assert "pip" not in install_advice(3.7, 11.4)


NCCL = "NCCL error in: NCCLUtils.cpp:93, {}\nLast error:\n{}"


@pytest.mark.parametrize(
    ("error", "ranks", "bound", "expected"),
    [
        (NCCL.format("unhandled cuda error", "Cuda failure 'invalid device ordinal'"), 2, True, "--gpu-bind=none"),
        (NCCL.format("unhandled cuda error", "Cuda failure 'unknown error'"), 2, False, "'unknown error'"),
        (NCCL.format("unhandled cuda error", "Cuda failure 'out of memory'"), 2, True, "is full"),
        (NCCL.format("invalid usage", "Duplicate GPU detected : rank 1 and rank 0"), 2, True, "one rank per GPU"),
        (NCCL.format("unhandled system error", "Error while creating /dev/shm/nccl-x"), 2, False, "--shm-size"),
        ("anything else", 1, False, "anything else"),
        ("Connection refused", 2, False, "firewall"),
    ],
)
def test_only_network_errors_are_blamed_on_the_network(error, ranks, bound, expected):
    message = explain_failure(error, Place(size=ranks), bound)
    assert expected in message
    assert ("firewall" in message) == (expected == "firewall")
