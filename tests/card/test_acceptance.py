"""`python -m benchmarks.acceptance`, so that it is not found broken on the day that a card is there."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

from benchmarks.acceptance.check import Check, judged, run_apart
from tests.card import RTX_3090, card_environment
from tests.ranks import environment, start, status_of

pytest.importorskip("transformers")

# With --tiny, each of these runs the code of another check on other sizes.
REPEATS = (
    *("ViT-Huge pretraining in 12 GB", "ViT-Huge fine-tuning in 12 GB", "ViT-Base pretraining in 6 GB"),
    *("ViT-Huge, transformers", "ViT-Huge, dsvideo", "ViT-Huge, dsvideo --compile", "ViT-Base, dsvideo"),
)


def without_repeats(runner):
    runner.STEPS = [(share, [check for check in checks if check.name not in REPEATS]) for share, checks in runner.STEPS]
    runner.updates.FILES = ("zero3",)  # test_commands.py has every stage on the card.


def misbehaving(runner):
    """Checks that go wrong in each way that a check can."""
    first = [Check("passes", lambda bench: judged({}, {}))]
    second = [
        Check("raises", lambda bench: 1 / 0),
        Check("dies", lambda bench: os._exit(3)),
        Check("misses", lambda bench: judged({"error": 2}, {"It is too large.": False})),
    ]
    hanging = [Check("hangs", lambda bench: time.sleep(600))]
    last = [Check("goes on", lambda bench: judged({"written_so_far": len(results_in(Path()))}, {}))]
    runner.STEPS = [(1, first), (0, second), (0, hanging), (1, last)]
    runner.run_apart = lambda check, *args: run_apart(check, *args[:2], 1 if check in hanging else args[2])


def command(words, change):
    from benchmarks.acceptance import __main__ as runner

    if change:
        change(runner)
    sys.argv[1:] = words
    return runner.main()


def results_in(folder):
    return {row["check"]: row for row in json.loads((folder / "acceptance.json").read_text())["results"]}


def acceptance(folder, env, *words, change=None):
    status = status_of(start(command, words, change, env=env, log=folder / "output"), timeout=1800)
    said = (folder / "output").read_text()
    assert (folder / "acceptance.json").exists(), said
    return status, said, results_in(folder)


def test_every_kind_of_check_passes_on_the_simulated_card(tmp_path):
    env = card_environment(RTX_3090)
    status, said, results = acceptance(tmp_path, env, "--tiny", "--minutes", "60", change=without_repeats)
    assert status == 0, said + (tmp_path / "acceptance.log").read_text()[-4000:]
    assert {row["status"] for row in results.values()} == {"passed"}
    assert {row["step"] for row in results.values()} == {0, 1, 2, 3, 4, 5, 6}
    assert all(f"| {name} | passed |" in said for name in results)
    assert results["the README's command"]["figures"]["device"] == "cuda"
    assert "offload" in results["ViT-Huge pretraining in 4 GB"]["figures"]["setting"]
    assert {"times_transformers", "share_of_peak"} <= results["ViT-Base, dsvideo --compile"]["figures"].keys()
    assert "times_transformers" in results["ViT-Base, dsvideo --mask_type motion"]["figures"]


def test_it_goes_on_after_any_kind_of_failure(tmp_path):
    status, _, results = acceptance(tmp_path, environment(), change=misbehaving)
    assert status == 1
    assert {name: (row["status"], row["reason"]) for name, row in results.items()} == {
        "passes": ("passed", ""),
        "raises": ("failed", "ZeroDivisionError: division by zero"),
        "dies": ("failed", "Its process died with status 3."),
        "misses": ("failed", "It is too large."),
        "hangs": ("out of time", "It was ended after 1 s."),
        "goes on": ("passed", ""),
    }
    assert results["goes on"]["figures"] == {"written_so_far": 5}


def test_without_a_gpu_it_asks_for_the_flag(tmp_path):
    status, said, results = acceptance(tmp_path, environment())
    assert status == 2 and "--tiny" in said and len(results) == 1
