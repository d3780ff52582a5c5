"""The commands as people type them."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
import torch

from tests.ranks import ROOT, environment, status_of
from tests.train.runs import assert_same_run, column, flags, launcher, metrics, run, start_ranks


def test_the_demonstration_learns_from_a_wheel_without_a_compiler(tmp_path):
    site, programs = tmp_path / "site", tmp_path / "bin"
    status, said = run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT)
    assert status == 0, said
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    programs.mkdir()
    env = environment(PYTHONPATH=site, PATH=programs, TORCH_EXTENSIONS_DIR=tmp_path / "built")
    where = run([sys.executable, "-c", "import dsvideo; print(dsvideo.__file__)"], env=env, cwd=tmp_path)[1]
    assert where.startswith(str(site))
    words = ["pretrain", "--deepspeed_config", "ds_configs/zero1.json", "--precision", "fp32", "--num_workers", "0"]
    status, said = run([sys.executable, "-m", "dsvideo", *words], env=env, cwd=tmp_path)
    assert status == 0 and "this is a demonstration" in said, said
    assert "Warning" not in said and "[INFO]" not in said and not (tmp_path / "built").exists()
    last = metrics(tmp_path / "runs" / "demo")[-1]
    assert last["val_loss"] < 0.85 * last["val_zero_loss"]


def test_the_originals_command_under_torchrun_matches_one_process(dsvideo, videos, tmp_path):
    (tmp_path / "train.csv").write_text("".join(f"{path} 0\n" for path in sorted(videos.rglob("*.mp4"))))
    original = shlex.split(
        "--mask_type tube --mask_ratio 0.9 --model pretrain_videomae_base_patch16_224 --decoder_depth 4 "
        "--batch_size 32 --num_frames 16 --sampling_rate 4 --opt adamw --opt_betas 0.9 0.95 --warmup_epochs 40 "
        "--save_ckpt_freq 20 --epochs 801"
    )
    small = shlex.split(
        "--encoder_embed_dim 24 --encoder_depth 1 --decoder-embed-dim 12 --input_size 32 --global_batch 21"
    )
    words = [*original, *small, "--max_steps", "3", "--precision", "fp32", "--data_path", str(tmp_path / "train.csv")]
    status, said = run([*launcher("torchrun", 2), *words, "--log_dir", "out", "--output_dir", "out"], cwd=tmp_path)
    assert status == 0, said
    assert said.count("The global batch is 21, not 32 x 2") == said.count("fewer than one global batch") == 1
    assert dsvideo("pretrain", *words, "--output_dir", tmp_path / "alone", "--num_workers", 0)[0] == 0
    assert_same_run(tmp_path / "out", tmp_path / "alone")


@pytest.mark.parametrize(("bad", "message"), [("--learning_rate", "Unknown flag"), ("--data_path", "does not exist")])
def test_an_error_is_printed_once_by_two_ranks(tmp_path, bad, message):
    ranks = start_ranks(2, ["pretrain", bad, "nowhere"], tmp_path / "log")
    assert list(map(status_of, ranks)) == [2, 2]
    said = (tmp_path / "log").read_text()
    assert said.count(message) == 1 and "Traceback" not in said
    assert list(tmp_path.iterdir()) == [tmp_path / "log"]


def test_real_videos_train(dsvideo, shared, tmp_path):
    words = flags(data_path=shared / "videos" / "mixed", output_dir=tmp_path, global_batch=19, max_steps=1)
    assert dsvideo("pretrain", *words)[0] == 0
    assert column(tmp_path, "unreadable") == [0]


def test_unreadable_videos_are_named_once_and_too_many_stop_the_run(dsvideo, videos, tmp_path):
    data = shutil.copytree(videos / "train", tmp_path / "data")
    paths = sorted(data.rglob("*.mp4"))
    listed = tmp_path / "list.txt"
    listed.write_text("".join(f"{path}\n" for path in [*paths, paths[-1]]))
    paths[0].write_bytes(b"")
    words = flags(data_path=listed, output_dir=tmp_path / "run", global_batch=13, epochs=20)
    status, said = dsvideo("pretrain", *words, "--max_steps", 3)
    assert status == 0 and said.count(paths[0].name) == 1 and "Duplicate lines: 1" in said
    assert column(tmp_path / "run", "unreadable") == [1, 1, 1]
    for broken, message in ((paths[:8], "--max_unreadable"), (paths, "in a row")):
        for path in broken:
            path.write_bytes(b"")
        status, said = dsvideo("pretrain", *words)
        assert status == 2 and message in said and "mounted" in said
        assert column(tmp_path / "run", "step") == [1, 2, 3]


BAD_FLAGS = {
    "--mask_ration 0.5": "Did you mean --mask_ratio?",
    "--mask_ratio 1.5": "--mask_ratio 1.5 is not valid: it should be less than 1",
    "--mask_ratio 0.01": "hides none",
    "--lr nan": "--lr nan is not valid",
    "--global_batch 0": "greater than or equal to 1",
    "--opt_betas 0.9": "two numbers",
    "--opt sgd": "adamw",
    "--model bass": "Did you mean base?",
    "--input_size 30": "not a multiple of patch_size 8",
    "--recipe k400_bass": "Did you mean k400_base?",
    "--deepspeed_config zero4": "No DeepSpeed file",
    "--gpu_memory 12": "with its unit",
    "--gpu_memory 100MB": "does not fit",
    "--time_limit soon": "a duration",
    "--recompute 9": "more than the model's 3 blocks",
    "--recompute light --use_checkpoint": "contradicts",
    "--decoder_mask_ratio 0.4": "0.25, 0.5 or 0.75",
    "--decoder_mask_ratio 0.5": "repeats every 8 frames",
    "--multigrid": "Raise --epochs",
    "--gpus 2": "--num_gpus 2",
    "--finetune missing.pth": "missing.pth",
    "--val_path missing": "does not exist",
}


@pytest.mark.parametrize("bad", BAD_FLAGS)
def test_bad_flags_get_one_line(dsvideo, videos, tmp_path, bad):
    status, said = dsvideo("pretrain", *flags(data_path=videos, output_dir=tmp_path), *bad.split())
    assert status == 2 and BAD_FLAGS[bad] in said and said.count("\n") == 1
    assert not (tmp_path / "config.yaml").exists()


@pytest.mark.parametrize("task", ["pretrain", "finetune"])
def test_a_published_recipe_without_data_is_no_demonstration(dsvideo, tmp_path, task):
    status, said = dsvideo(task, "--recipe", "k400_base", "--output_dir", tmp_path / "run")
    assert status == 2 and said.startswith("error: The recipe k400_base needs videos") and "--data_path" in said
    assert not list(tmp_path.iterdir())


def test_a_hugging_face_file_with_stage_0_runs_as_stage_1(dsvideo, videos, tmp_path):
    auto = dict.fromkeys(["train_batch_size", "gradient_accumulation_steps", "gradient_clipping"], "auto")
    optimizer = {"type": "AdamW", "params": dict.fromkeys(["lr", "betas", "eps", "weight_decay"], "auto")}
    scheduler = {"type": "WarmupLR", "params": {"warmup_max_lr": "auto"}}
    (tmp_path / "hf.json").write_text(json.dumps(auto | {"optimizer": optimizer, "scheduler": scheduler}))
    words = flags(data_path=videos, output_dir=tmp_path / "run", deepspeed_config=tmp_path / "hf.json", max_steps=1)
    status, said = dsvideo("pretrain", *words)
    assert status == 0 and "runs as ZeRO stage 1" in said
    (tmp_path / "hf.json").write_text('{"zero_optimization": {"stage": 2, "allgather_bucket_size": "many"}}')
    status, said = dsvideo("pretrain", *words, "--max_steps", 2)
    assert status == 2 and "DeepSpeed refuses" in said


def test_compiled_blocks_give_the_same_run(dsvideo, videos, tmp_path):
    if not shutil.which("g++"):
        pytest.skip("torch.compile needs a compiler")
    settings = {"data_path": videos, "max_steps": 3, "encoder_depth": 2, "decoder_embed_dim": 16}
    dsvideo("pretrain", *flags(output_dir=tmp_path / "eager", **settings))
    from torch._dynamo.utils import counters

    words = flags(output_dir=tmp_path / "compiled", deepspeed_config="zero3", recompute=1, compile=True, **settings)
    assert dsvideo("pretrain", *words)[0] == 0
    assert_same_run(tmp_path / "compiled", tmp_path / "eager")
    assert counters["stats"]["unique_graphs"] and not counters["graph_break"]


def test_blocks_stay_compiled_in_a_run_of_many_shapes(dsvideo, videos, tmp_path, graphs):
    batches = {"global_batch": 7, "batch_size": 4, "epochs": 2, "probe_path": videos}
    blocks = {"encoder_depth": 2, "decoder_depth": 2, "drop_path": 0.1}
    words = flags(data_path=videos, output_dir=tmp_path, compile=True, **batches, **blocks)
    with torch._dynamo.config.patch(recompile_limit=8, fail_on_recompile_limit_hit=True):
        assert dsvideo("pretrain", *words)[0] == 0
    assert len(graphs) > 8


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("words", [["--help"], ["plan", "--gpu_memory", "12GB"]], ids=["help", "plan"])
def test_a_reader_that_leaves_early_gets_no_traceback(words, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    env = environment(PYTHONUNBUFFERED=unbuffered)
    done = subprocess.run([sys.executable, "-m", "dsvideo", *words], stdout=writer, stderr=subprocess.PIPE, env=env)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
