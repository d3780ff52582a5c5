"""The hosts that people have, all in one launch: a script of several runs, WSL2, a virtual GPU and an old card."""

import io
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

import dsvideo
from dsvideo.doctor.installation import check_installation
from tests.card import P100, on_card
from tests.card.simulation.ledger import memory
from tests.train.runs import TINY, assert_same_run

SMALL_CARD = replace(P100, memory=360_000_000, largest_pinned=0, virtual_memory=False)
LARGE_MODEL = {"global_batch": 12, "encoder_embed_dim": 128, "encoder_depth": 4}
OFFLOADED = {"deepspeed_config": "zero3_offload_params", "encoder_embed_dim": 128}


def train(videos, folder, **settings):
    return dsvideo.pretrain(**TINY | settings, data_path=videos, output_dir=folder, max_steps=2, host_memory="64GB")


def meet_all(world, videos, folder):
    found = {"allocator": memory.settings, "plans": [], "held": []}
    for name in ("first", "second"):
        run = train(videos, Path(folder, name), **LARGE_MODEL)
        found["plans"].append(yaml.safe_load((run / "config.yaml").read_text())["resolved"]["plan"])
        found["held"].append([memory.reserved, memory.pinned_reserved])
        # The script's own work fills torch's cache.
        torch.empty(memory.limit - memory.allocated, dtype=torch.uint8, device=world.device)
        found["free"] = torch.cuda.mem_get_info()[0]

    with redirect_stderr(io.StringIO()) as warnings:
        train(videos, Path(folder, "unpinned"), **OFFLOADED)
    found["warnings"] = warnings.getvalue()

    with pytest.raises(dsvideo.UserError) as refusal:
        train("data that is not read yet", Path(folder, "compiled"), compile=True)
    return found | {"refusal": str(refusal.value), "doctor": check_installation().checks["compiler"].detail}


@pytest.fixture(scope="module")
def found(videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    return on_card(SMALL_CARD, meet_all, videos, folder)[0] | {"folder": folder}


def test_a_second_run_gets_the_card_that_the_first_had(found):
    assert found["free"] == 0
    assert found["plans"][0] == found["plans"][1]
    assert found["held"] == [[0, 0]] * 2


def test_a_virtual_gpu_trains_with_fixed_segments(found):
    assert found["allocator"] == "expandable_segments:False"


def test_a_host_that_pins_little_makes_the_same_run(found, videos, tmp_path):
    assert found["warnings"].count("cannot pin") == 1
    assert_same_run(found["folder"] / "unpinned", train(videos, tmp_path, **OFFLOADED))


def test_compiling_for_an_old_card_is_refused_first_and_the_doctor_agrees(found):
    for message in (found["refusal"], found["doctor"]):
        assert message.startswith("--compile does not work here (Found Tesla P100-PCIE-16GB which is too old")
