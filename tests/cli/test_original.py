"""Command lines that were written for the original VideoMAE and for VideoMAE V2."""

import json
import re
import shlex

import pytest

from dsvideo import UserError
from dsvideo.cli import finetune, original, pretrain
from dsvideo.tasks import load_settings
from tests.ranks import ROOT
from tests.train.runs import flags

# Every flag of the two projects' argument lists, with its default there or with a harmless value.
BOTH_LISTS = """
    --batch_size 64 --epochs 30 --save_ckpt_freq 50 --tubelet_size 2 --input_size 224 --use_checkpoint
    --with_checkpoint --opt adamw --opt_eps 1e-8 --opt_betas 0.9 0.95 --clip_grad 1 --momentum 0.9 --weight_decay 0.05
    --weight_decay_end 0.05 --lr 1e-3 --warmup_lr 1e-6 --min_lr 1e-5 --warmup_epochs 5 --warmup_steps -1
    --color_jitter 0.4 --train_interpolation bicubic --finetune '' --data_path lists --data_root ''
    --fname_tmpl img_{:05}.jpg --imagenet_default_mean_and_std --num_frames 16 --sampling_rate 4 --num_sample 2
    --output_dir '' --log_dir logs --device cuda --seed 0 --resume '' --auto_resume --start_epoch 0 --num_workers 10
    --pin_mem --no_pin_mem --world_size 1 --local_rank -1 --dist_url env:// --drop_path 0.0
"""
PRETRAINING_LISTS = """
    --model pretrain_videomae_base_patch16_224 --decoder_depth 4 --mask_type tube --mask_ratio 0.75
    --decoder_mask_type run_cell --decoder_mask_ratio 0.0 --normlize_target True
"""
FINETUNING_LISTS = """
    --model vit_base_patch16_224 --update_freq 1 --fc_drop_rate 0.0 --head_drop_rate 0.0 --drop 0. --attn_drop_rate 0.0
    --disable_eval_during_finetuning --model_ema_decay 0.9999 --model_ema_force_cpu --layer_decay 0.75
    --aa rand-m7-n4-mstd0.5-inc1 --smoothing 0.1 --crop_pct 0.9 --short_side_size 224 --test_num_segment 5
    --test_num_crop 3 --reprob 0.25 --remode pixel --recount 1 --resplit --mixup 0.8 --cutmix 1.0 --mixup_prob 1.0
    --mixup_switch_prob 0.5 --mixup_mode batch --model_key model|module --model_prefix '' --init_scale 0.001
    --use_mean_pooling --eval_data_path held --nb_classes 400 --num_segments 1 --sparse_sample --data_set Kinetics-400
    --start_idx 1 --save_ckpt --dist_eval --enable_deepspeed --deepspeed --deepspeed_config zero2
"""
REFUSED = {
    "pretrain": {
        "--dist_on_itp": "torchrun",
        "--no_auto_resume": "a new --output_dir",
        "--weight_decay_end 0.4": "constant",
        "--start_epoch 20": "checkpoint",
        "--device cpu": "CUDA_VISIBLE_DEVICES",
        "--dist_url tcp://host:1": "MASTER_ADDR",
        "--decoder_mask_type random": "running cell",
        "--normlize_target False": "always normalised",
        "--normlize_target ''": "always normalised",
    },
    "finetune": {
        "--model_ema": "moving average",
        "--use_cls": "class token",
        "--cutmix_minmax 0.2 0.8": "--cutmix",
        "--no_save_ckpt": "--keep_checkpoints 1",
        "--validation": "dsvideo evaluate",
        "--drop 0.1 --mixup_mode elem": "--drop_path.* --mixup_mode elem is not supported",
        "--eval": "needs weights",
        "--test_num_crop 51": "or equal to 50",
    },
}

# The flags of the authors' scripts, apart from paths.
UCF101_PRETRAINING = """
    --mask_type tube --mask_ratio 0.75 --model pretrain_videomae_base_patch16_224 --decoder_depth 4 --lr 3e-4
    --batch_size 24 --num_frames 16 --sampling_rate 4 --opt adamw --opt_betas 0.9 0.95 --warmup_epochs 40 --epochs 3201
    --save_ckpt_freq 100
"""
V2_PRETRAINING = """
    --mask_type tube --mask_ratio 0.9 --decoder_mask_type run_cell --decoder_mask_ratio 0.5 --decoder_depth 4
    --model pretrain_videomae_large_patch16_224 --batch_size 32 --with_checkpoint --num_sample 4 --num_workers 10
    --opt adamw --lr 1e-3 --opt_betas 0.9 0.95 --warmup_epochs 30 --save_ckpt_freq 20 --epochs 300
"""
EVERY_FINETUNING = """
    --input_size 224 --short_side_size 224 --save_ckpt_freq 10 --num_frames 16 --opt adamw --opt_betas 0.9 0.999
    --test_num_segment 5 --test_num_crop 3 --dist_eval --enable_deepspeed
"""
FINETUNING_SCRIPTS = {  # the recipe that each is, and its number of GPUs
    ("ucf101_base", 8): """--model vit_base_patch16_224 --data_set UCF101 --batch_size 16 --num_sample 2 --lr 5e-4
        --warmup_lr 1e-8 --min_lr 1e-5 --layer_decay 0.7 --epochs 100 --fc_drop_rate 0.5 --drop_path 0.2""",
    ("k400_huge", 64): """--model vit_huge_patch16_224 --data_set Kinetics-400 --batch_size 8 --num_sample 2 --lr 1e-3
        --warmup_lr 1e-8 --min_lr 1e-5 --epochs 50 --drop_path 0.2 --fc_drop_rate 0.5 --use_checkpoint""",
    ("ssv2_small", 32): """--model vit_small_patch16_224 --data_set SSV2 --batch_size 12 --num_sample 2 --lr 1e-3
        --layer_decay 0.7 --weight_decay 0.05 --epochs 40""",
    ("k710_base", 32): """--model vit_base_patch16_224 --data_set Kinetics-710 --batch_size 16 --num_sample 2 --lr 7e-4
        --drop_path 0.1 --head_drop_rate 0.0 --layer_decay 0.75 --warmup_epochs 5 --epochs 90""",
    ("k710_giant", 32): """--model vit_giant_patch14_224 --data_set Kinetics-710 --batch_size 3 --num_sample 2 --lr 1e-3
        --drop_path 0.3 --clip_grad 5.0 --layer_decay 0.9 --weight_decay 0.1 --warmup_epochs 5 --epochs 35""",
}


@pytest.fixture
def read(capsys, monkeypatch):
    """Gives the settings of a command line and what it printed, as the first of so many ranks sees them."""

    def read_command(task, line, gpus=1):
        monkeypatch.setenv("RANK", "0")
        monkeypatch.setenv("WORLD_SIZE", str(gpus))
        words = ["--data_path", "lists", *shlex.split(line)]
        settings = pretrain.read_command(words) if task == "pretrain" else finetune.read_command(words)[1]
        return settings, capsys.readouterr().out

    return read_command


def suggested(note):
    advice = re.search(r"To train as the original would, add (.*)\.", note)
    return advice[1] if advice else ""


@pytest.mark.parametrize(
    ("task", "script", "line"),
    [("pretrain", original.PRETRAINING, PRETRAINING_LISTS), ("finetune", original.FINETUNING, FINETUNING_LISTS)],
    ids=["pretrain", "finetune"],
)
def test_every_flag_is_in_the_table_and_is_taken_or_refused(read, task, script, line):
    read(task, BOTH_LISTS + line)
    for refused, advice in REFUSED[task].items():
        with pytest.raises(UserError, match=advice):
            read(task, refused)
    in_table = [name for row in script.rows for name in row.flags.split()]
    tried = re.findall(r"--(\w+)", " ".join([BOTH_LISTS, line, *REFUSED[task], "--dist_on_itp --no_auto_resume"]))
    assert len(set(in_table)) == len(in_table) and set(tried) <= set(in_table)
    assert set(in_table) - set(tried) <= {"deepspeed", "enable_deepspeed", "deepspeed_config"}


def manual_line(row):
    names = ", ".join(f"`--{name}`" for name in row.flags.split())
    status = {original.Refused: "refused", original.Accepted: "accepted"}.get(type(row), "implemented")
    if getattr(row, "only", None):
        values = [f"`{value}`".replace("|", r"\|") if value else "an empty text" for value in row.only]
        status = f"accepted only as {' or '.join(values)}".replace("as `--", "as the value of `--")
    return f"| {names} | {status} | {row.text} |"


def test_the_manual_shows_the_table():
    lines = (ROOT / "docs" / "original.md").read_text().splitlines()
    rows = original.SHARED + original.PRETRAINING_ONLY + original.FINETUNING_ONLY
    assert [line for line in lines if line.startswith("| `--")] == [manual_line(row) for row in rows]


def test_the_note_gives_the_originals_batch_and_rate(read):
    _, note = read("pretrain", UCF101_PRETRAINING, gpus=8)
    assert "On 8 GPUs, the original would train with a global batch of 192 and a peak rate of 0.000225" in note
    assert "This run has 2,048 and 0.0024" in note and suggested(note) == "--global_batch 192"
    settings, note = read("pretrain", UCF101_PRETRAINING + suggested(note), gpus=8)
    published = load_settings("pretrain", "ucf101_base", decoder_depth=4)
    assert settings.recipe.model_dump() == published.recipe.model_dump() and not note
    assert not read("pretrain", "--recipe ucf101_base --batch_size 24")[1]


def test_the_note_counts_accumulation_and_the_originals_defaults(read):
    _, note = read("finetune", "--batch_size 4 --update_freq 3 --lr 7e-4 --epochs 90", gpus=2)
    assert suggested(note) == "--global_batch 24 --num_sample 2"


@pytest.mark.parametrize(("name", "gpus"), FINETUNING_SCRIPTS)
def test_a_finetuning_script_with_the_notes_flags_is_its_recipe(read, name, gpus):
    line = EVERY_FINETUNING + FINETUNING_SCRIPTS[name, gpus]
    _, note = read("finetune", line, gpus)
    settings, _ = read("finetune", f"{line} {suggested(note)}", gpus)
    assert settings.recipe.model_dump() == load_settings("finetune", name).recipe.model_dump()


def test_the_last_evaluation_scores_the_held_out_videos_if_there_is_no_test_split(dsvideo, videos, tmp_path):
    data = {"data_path": videos / "train", "val_path": videos / "val", "output_dir": tmp_path}
    status, said = dsvideo("finetune", *flags(**data, max_steps=1, test_num_segment=1, test_num_crop=1))
    assert status == 0, said
    assert json.loads((tmp_path / "test" / "evaluation.json").read_text())["videos"] == 6


def test_v2s_names(read):
    settings, note = read("pretrain", V2_PRETRAINING, gpus=48)
    assert settings.options.use_checkpoint and suggested(note) == "--global_batch 1536"
    recipe = read("finetune", "--head_drop_rate 0.5 --sparse_sample --fname_tmpl {:06}.jpg")[0].recipe
    assert (recipe.fc_drop_rate, recipe.sampling) == (0.5, "segments")
    for data_set in ("Kinetics-600", "Kinetics-700", "Kinetics-710", "HMDB51", "Diving48", "MIT"):
        assert read("finetune", f"--data_set {data_set}")[0].recipe.sampling == "dense"
