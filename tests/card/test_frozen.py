"""V-JEPA 2 on two cards that have only fp16: frozen, with a stream of its own and the cache, and tuned."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from benchmarks.acceptance.updates import TOLERANCES
from tests.card import V100, on_card
from tests.card.simulation.ledger import counting_syncs
from tests.train.few import TUNED, counting_encodings, few, write_inputs
from tests.train.runs import column

ON_CARD = {"precision": None, "batch_size": 1, "host_memory": "64GB", "max_steps": 3}
RUNS = {
    "empty": {},
    "full": {"deepspeed_config": "zero3"},
    "tuned": TUNED | {"keep_tokens": 0.5, "recompute": "all"},
}


def forget_start_up(syncs, row):
    if row["step"] == 1:
        syncs.clear()


def train_each(world, inputs, folder):
    results = {}
    for name, settings in RUNS.items():
        with counting_encodings() as encode, counting_syncs() as syncs:
            few(inputs, Path(folder, name), **ON_CARD | settings, on_update=partial(forget_start_up, syncs))
        encoders = [call.args[0] for call in encode.call_args_list]
        results[name] = {
            "encoded": len(encoders),
            "weights": list({str(next(encoder._model.parameters()).dtype) for encoder in encoders}),
            "own stream": all(isinstance(encoder._stream, torch.cuda.Stream) for encoder in encoders),
            "syncs": list(syncs),
        }
    return results


def test_it_gives_the_losses_of_a_cpu_and_the_loop_never_waits_for_the_encoder(videos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    inputs = write_inputs(tmp_path / "inputs", videos)
    frozen, tuned = (few(inputs, tmp_path / f"cpu {name}", **RUNS[name], max_steps=3) for name in ("empty", "tuned"))
    ranks = on_card(replace(V100, count=2), train_each, inputs, tmp_path)
    for rank in ranks:
        assert [rank[name]["encoded"] for name in ("empty", "full")] == [6, 0]
        assert rank["empty"]["weights"] == ["torch.float16"] and rank["empty"]["own stream"]
    places = [place for result in ranks[0].values() for place in result["syncs"]]
    assert not [place for place in places if any(part in place for part in ("frozen.py", "layers/", "heads/"))]
    for name in RUNS:
        assert not any(column(tmp_path / name, "skipped"))
        for key in ("loss", "grad_norm"):
            expected = column(tuned if name == "tuned" else frozen, key)
            assert column(tmp_path / name, key) == pytest.approx(expected, rel=TOLERANCES["fp16"][key])
