"""A frozen encoder's tokens are made once and change no number, and V-JEPA 2 trains alike on any hardware."""

import csv
import os
import shutil
import signal
import tracemalloc
from itertools import count
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.acceptance.updates import TOLERANCES
from benchmarks.counting import all_tensors, storage_bytes
from dsvideo import evaluate, load_model, plan_run, predict, read_clip
from tests.ranks import environment, on_ranks, start, status_of
from tests.train.few import FEW, TUNED, counting_encodings, few, write_inputs, write_start
from tests.train.runs import TINY, assert_same_run, column, wait_for

VIDEOS = 12
KINDS = {"frozen": {}, "tuned": TUNED, "kept": {"keep_tokens": 0.5}, "tuned and kept": TUNED | {"keep_tokens": 0.5}}
# The kind of run, the DeepSpeed file, the recomputation and the micro-batch.
SPLITS = [
    ("frozen", "zero1", "none", 1),
    ("frozen", "zero3", "all", 2),
    ("kept", "zero3_offload_params", "light", 1),
    ("tuned", "zero1", "light", 2),
    ("tuned", "zero3", "none", 1),
    ("tuned and kept", "zero2_offload", "all", 1),
]


@pytest.fixture(scope="module")
def inputs(videos, tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"), videos)


@pytest.fixture(scope="module")
def uncached(inputs):
    return {kind: few(inputs, inputs / kind, fold="1/3", cache_size=0, **settings) for kind, settings in KINDS.items()}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/dsvideo/tokens"


@pytest.fixture
def encoded(inputs, tmp_path_factory):
    """Trains into a new folder. Gives the number of clips that were encoded, and the run's numbers."""

    def train(inputs=inputs, **settings):
        with counting_encodings() as encode:
            folder = few(inputs, tmp_path_factory.mktemp("run"), **{"fold": "1/3"} | settings)
        return encode.call_count, numbers(folder)

    return train


def numbers(folder):
    return [column(folder, key) for key in ("loss", "grad_norm", "val_loss")]


def test_an_empty_a_full_a_damaged_and_no_cache_give_the_same_numbers(encoded, uncached, cache):
    expected = numbers(uncached["frozen"])
    assert encoded() == (VIDEOS, expected)
    assert encoded() == (0, expected)
    flipped, cut, emptied, *_ = cache.iterdir()
    flipped.write_bytes(bytes(byte ^ (at == 9) for at, byte in enumerate(flipped.read_bytes())))
    os.truncate(cut, 100)
    os.truncate(emptied, 0)
    assert encoded() == (3, expected)
    assert encoded(fold="2/3", seed=1, lr=1, pooling="mean", deepspeed_config="zero1")[0] == 0


def test_random_views_are_kept_too_and_shared_by_other_seeds_and_splits(encoded):
    clips, expected = encoded(fixed_views=3, fold=None)
    assert clips == 3 * VIDEOS
    assert encoded(fixed_views=3, fold=None, cache_size=0)[1] == expected != encoded(fold=None)[1]
    assert encoded(fixed_views=3, seed=1)[0] == 0


def test_tokens_follow_the_content_the_weights_and_the_clip_and_not_the_name_or_the_label(encoded, videos, tmp_path):
    inputs = write_inputs(tmp_path / "inputs", videos)
    folders = {"inputs": inputs, "data_path": inputs / "videos", "max_steps": 1}
    assert encoded(**folders)[0] == VIDEOS
    (inputs / "videos/up/0003.mp4").rename(inputs / "videos/down/corrected.mp4")
    assert encoded(**folders, finetune=shutil.copy(inputs / "start.safetensors", tmp_path))[0] == 0
    shutil.copy(videos / "val/up/0003.mp4", inputs / "videos/down/corrected.mp4")
    assert encoded(**folders)[0] == 1
    others = {"finetune": write_start(tmp_path / "other.safetensors", seed=1), "encoder_depth": 2}
    others |= {"input_size": "24x16", "sampling": "dense", "keep_tokens": 0.5, "precision": "bf16"}
    for key, value in others.items():
        assert encoded(**folders, **{key: value})[0] >= VIDEOS, key


def test_a_file_that_is_replaced_during_a_run_leaves_no_wrong_tokens(encoded, uncached, videos, tmp_path, cache):
    inputs = write_inputs(tmp_path / "inputs", videos)

    def replace_and_evict(row):
        if row["step"] == 1:
            for path in inputs.glob("videos/*/*.mp4"):
                Path(shutil.copy(videos / "val/up/0003.mp4", tmp_path)).replace(path)
            shutil.rmtree(cache)

    encoded(inputs, on_update=replace_and_evict, epochs=4)
    assert encoded()[1] == numbers(uncached["frozen"])


def test_without_room_it_says_why_and_gives_the_same_numbers(encoded, uncached, cache, capsys, monkeypatch):
    expected = numbers(uncached["frozen"])
    clips, got = encoded(cache_size="0.002MB")
    assert clips > VIDEOS and got == expected
    assert 0 < sum(path.stat().st_size for path in cache.iterdir()) <= 2000
    assert "encoded again and again. Raise --cache_size." in capsys.readouterr().out

    shutil.rmtree(cache)
    usage = shutil.disk_usage(cache.parent)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0) if path == cache else usage)
    assert encoded()[1] == expected and not any(cache.iterdir())
    assert "encoded again and again. Free some disk" in capsys.readouterr().out


def test_another_run_may_evict_the_tokens_at_any_moment(encoded, uncached, cache):
    def evict(row):
        for path in sorted(cache.iterdir())[row["step"] % 2 :: 2]:
            path.unlink(missing_ok=True)

    clips, got = encoded(on_update=evict)
    assert clips > VIDEOS and got == numbers(uncached["frozen"])


def die_in_the_sixth_write(inputs, folder):
    writes = count(1)
    os.fsync = lambda _: next(writes) == 6 and os.kill(os.getpid(), signal.SIGKILL)
    few(inputs, folder, fold="1/3")


def test_a_run_that_is_killed_while_it_encodes_goes_on_where_it_was(inputs, uncached, tmp_path):
    killed = start(die_in_the_sixth_write, inputs, tmp_path / "run", env=environment(), log=tmp_path / "log")
    assert status_of(killed) == -signal.SIGKILL, (tmp_path / "log").read_text()
    with counting_encodings() as encode:
        folder = few(inputs, tmp_path / "run", fold="1/3")
    assert encode.call_count == VIDEOS - 5 and numbers(folder) == numbers(uncached["frozen"])


def train_beside_another(inputs, folder):
    """Each run waits with its first entry until the other has one too."""

    def meet(_):
        folder.with_suffix(".writes").touch()
        wait_for(lambda: len(list(folder.parent.glob("*.writes"))) == 2)

    os.fsync = meet
    few(inputs, folder, fold="1/3")


def test_two_runs_fill_one_cache_at_once(inputs, uncached, tmp_path, cache):
    folders, log = [tmp_path / "one", tmp_path / "other"], tmp_path / "log"
    runs = [start(train_beside_another, inputs, folder, env=environment(), log=log) for folder in folders]
    assert [status_of(run) for run in runs] == [0, 0], log.read_text()
    assert [numbers(folder) for folder in folders] == [numbers(uncached["frozen"])] * 2
    assert len(list(cache.iterdir())) == VIDEOS


def test_the_bar_and_the_plan_tell_of_the_encoding(inputs, tmp_path, cache, capsys, monkeypatch):
    monkeypatch.setattr("dsvideo.train.console._FILE_SECONDS", 0)
    few(inputs, tmp_path / "run", fixed_views=2)
    assert "encoding: [###############               ] 50%" in capsys.readouterr().out
    given = {"finetune": inputs / "start.safetensors", "data_path": inputs / "list.csv", "fixed_views": 2}
    plan = plan_run("few_videos", task="finetune", gpu="3090", **given | FEW)
    sizes = [path.stat().st_size for path in cache.iterdir()]
    assert (plan["encoded_clips"], plan["cache_bytes"]) == (len(sizes), pytest.approx(sum(sizes), rel=0.01))
    assert 0 < plan["encoding_seconds_low"] < plan["encoding_seconds_high"] <= plan["days_high"] * 86400


def test_memory_stays_level_as_the_tokens_grow(inputs, uncached, tmp_path, cache):
    wide = {"finetune": write_start(tmp_path / "wide.safetensors", encoder_embed_dim=128, encoder_depth=1)}
    wide |= {"input_size": 80, "epochs": 1, "batch_size": 1}
    held = {}

    def measure(row):
        if row["step"] == updates:
            held[updates] = tracemalloc.get_traced_memory()[1] + storage_bytes(all_tensors())

    for updates, seconds in {3: None, 24: 0.25}.items():
        tracemalloc.start()
        try:
            few(inputs, tmp_path / str(updates), segment_seconds=seconds, on_update=measure, **wide)
        finally:
            tracemalloc.stop()
    assert held[24] - held[3] < sum(path.stat().st_size for path in cache.iterdir()) / 5


def train_on_each_split(world, inputs, folder):
    counts = []
    for number, (kind, file, recompute, size) in enumerate(SPLITS):
        hardware = {"deepspeed_config": file, "recompute": recompute, "batch_size": size}
        with counting_encodings() as encode:
            few(inputs, Path(folder, str(number)), fold="1/3", **KINDS[kind], **hardware)
        counts.append(encode.call_count)
    return counts


def test_two_ranks_share_the_encoding_and_make_the_same_updates_at_any_stage(inputs, uncached, tmp_path):
    first, second = on_ranks(2, train_on_each_split, inputs, tmp_path)
    assert (first[:2], second[:2]) == ([VIDEOS // 2, 0], [VIDEOS // 2, 0])
    for number, (kind, *_) in enumerate(SPLITS):
        assert_same_run(tmp_path / str(number), uncached[kind])
        assert column(tmp_path / str(number), "val_loss")[-1] == pytest.approx(numbers(uncached[kind])[2][-1], 1e-4)


@pytest.mark.parametrize("kind", ["frozen", "tuned"])
def test_a_resume_needs_no_starting_weights_and_only_what_trains_has_moved(videos, uncached, tmp_path, kind):
    inputs = write_inputs(tmp_path / "inputs", videos)
    first = load_file(inputs / "start.safetensors")
    few(inputs, tmp_path / "run", fold="1/3", max_steps=1, **KINDS[kind])
    (inputs / "start.safetensors").unlink()
    folder = few(inputs, tmp_path / "run", fold="1/3", deepspeed_config="zero3", batch_size=3, **KINDS[kind])
    assert_same_run(folder, uncached[kind])
    end = load_file(folder / "model.safetensors")
    moved = {name.rsplit(".", 1)[0][:8] for name in first if not torch.equal(first[name], end[name])}
    assert moved == ({"blocks.1", "blocks.2", "norm"} if kind == "tuned" else set())


@torch.no_grad()
def test_tokens_are_standardised_by_the_training_videos_alone(inputs, uncached):
    with (uncached["frozen"] / "held_out.csv").open() as file:
        held_out = {Path(row["path"]).name for row in csv.DictReader(file)}
    model = load_model(uncached["frozen"])
    clips = [read_clip(path, model) for path in inputs.glob("videos/*/*") if path.name not in held_out]
    tokens = model.standardise(model.tokens(torch.stack(clips))).flatten(0, 1)
    assert (
        len(clips) == 8 and tokens.mean(0).abs().max() < 2e-3 and (tokens.std(0, correction=0) - 1).abs().max() < 2e-3
    )


def test_mixing_does_not_change_how_tokens_are_standardised(inputs, tmp_path):
    settings = TINY | {"finetune": None, "input_size": 16, "standardise": True, "max_steps": 1}
    runs = [few(inputs, tmp_path / str(mixup), **settings, mixup=mixup) for mixup in (0, 0.8)]
    plain, mixed = (load_file(folder / "model.safetensors")["standardise.scale"] for folder in runs)
    assert torch.equal(plain, mixed) and plain.std() > 0


@pytest.mark.parametrize("kind", ["frozen", "tuned and kept"])
@torch.no_grad()
def test_every_command_gives_the_answers_of_the_model_that_trained(dsvideo, inputs, uncached, tmp_path, kind):
    weights, video = uncached[kind], inputs / "videos/up/0003.mp4"
    scores = evaluate(weights, output_dir=tmp_path / "scores", num_workers=0)
    with (tmp_path / "scores/predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    model = load_model(weights)
    logits = model(torch.stack([read_clip(row["path"], model) for row in rows]))
    labels = torch.tensor([model.architecture.classes.index(row["label"]) for row in rows])
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert loss == pytest.approx(column(weights, "val_loss")[-1], rel=TOLERANCES["fp16"]["loss"])
    assert scores["top1"] == column(weights, "val_top1")[-1]
    assert [float(row["probability"]) for row in rows] == pytest.approx(logits.softmax(1).amax(1).tolist(), abs=1e-5)

    clip = read_clip(video, model)[None]
    (recording,) = predict(weights, video, output_dir=tmp_path / "predicted", num_workers=0)["recordings"]
    assert list(recording["mean"].values()) == pytest.approx(model(clip).softmax(1)[0].tolist(), abs=1e-5)
    words = ["--weights", weights, "--output_dir", tmp_path / "out"]
    assert dsvideo("extract", *words, "--data_path", video, "--num_workers", 0)[0] == 0
    (features,) = load_file(tmp_path / "out/features.safetensors").values()
    torch.testing.assert_close(features, model.features(clip), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_exports_of_a_run_give_its_answers_and_its_tokens(dsvideo, inputs, uncached, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = load_model(uncached["tuned"])
    clips = torch.stack([read_clip(path, model) for path in inputs.glob("videos/up/*")])
    for format in ("onnx", "hf"):
        words = ["--weights", uncached["tuned"], "--format", format, "--output_dir", tmp_path / format]
        status, said = dsvideo("export", *words)
        assert status == 0, said
    session = onnxruntime.InferenceSession(*tmp_path.glob("onnx/*.onnx"))
    outputs, *_ = session.run(None, {session.get_inputs()[0].name: clips.numpy()})
    torch.testing.assert_close(torch.from_numpy(outputs), model(clips), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(load_model(tmp_path / "hf")(clips), model.tokens(clips))
