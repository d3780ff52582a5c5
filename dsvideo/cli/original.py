"""Every flag of the original VideoMAE's and VideoMAE V2's training scripts, and what dsvideo does with it.

docs/original.md shows these tables, and a test holds the two together.
"""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dsvideo.errors import UserError
from dsvideo.settings.fields import Recipe
from dsvideo.settings.units import parse_number, shortened


@dataclass(frozen=True)
class FlagRow:
    flags: str  # their names, with spaces between them
    text: str  # what the manual says, and what an error says


@dataclass(frozen=True)
class Same(FlagRow):
    """The command has flags of these names."""


@dataclass(frozen=True)
class Renamed(FlagRow):
    """The flag gives its value to a setting of another name. If `value` is set, the flag is a switch for that value."""

    setting: str
    value: Any = None


@dataclass(frozen=True)
class Accepted(FlagRow):
    """The flags change nothing. If `only` is set, other values would, and are refused."""

    only: tuple[str, ...] = ()  # "--name" stands for the value of that setting
    switch: bool = False


@dataclass(frozen=True)
class Refused(FlagRow):
    """The flags are refused whatever follows them."""


@dataclass(frozen=True)
class Script:
    """One of the originals' two training scripts."""

    rows: tuple[FlagRow, ...]
    defaults: Mapping[str, float] = field(default_factory=dict)  # those on which both originals agree


SHARED = (
    Same("data_path data_root output_dir finetune", "These name the videos, the run folder and the starting weights."),
    Same(
        "model input_size num_frames sampling_rate tubelet_size num_sample drop_path seed",
        "These mean what they mean in the original.",
    ),
    Same(
        "epochs lr min_lr warmup_epochs warmup_steps opt_betas opt_eps weight_decay clip_grad",
        "These give the original's schedule and optimiser.",
    ),
    Same("batch_size", "It limits the clips on one GPU at once. `--global_batch` sets the batch."),
    Same("opt", "Of the originals' optimisers, only `adamw` is here."),
    Same("resume", "It takes a dsvideo run or checkpoint. Give a `.pth` file to `--finetune`."),
    Same("save_ckpt_freq log_dir num_workers use_checkpoint deepspeed_config", "These change no update."),
    Renamed("with_checkpoint", "This is V2's name for `--use_checkpoint`.", "use_checkpoint", True),
    Accepted("warmup_lr", "Neither original uses it. Warm-up starts from 0 there and here."),
    Accepted("momentum", "Only SGD would use it."),
    Accepted("color_jitter", "Neither original uses it."),
    Accepted("fname_tmpl", "The images in a folder of frames are found without it."),
    Accepted("world_size local_rank", "The launcher's environment says this."),
    Accepted("deepspeed enable_deepspeed auto_resume", "This is always on.", switch=True),
    Accepted("imagenet_default_mean_and_std", "The original cannot turn it off either.", switch=True),
    Accepted("pin_mem no_pin_mem", "dsvideo decides this, and it changes no update.", switch=True),
    Accepted("weight_decay_end", "Weight decay is constant. Leave the flag out.", only=("--weight_decay",)),
    Accepted("start_epoch", "A run continues from its checkpoint. Leave the flag out.", only=("0",)),
    Accepted("device", "To train on the CPU, set `CUDA_VISIBLE_DEVICES` to nothing.", only=("cuda",)),
    Accepted("dist_url", "Set `MASTER_ADDR` and `MASTER_PORT`, or let the launcher do it.", only=("env://",)),
    Refused("dist_on_itp", "Start the ranks with `deepspeed`, `torchrun` or `srun`."),
    Refused("no_auto_resume", "A run is never overwritten. Give a new `--output_dir` to start anew."),
)

PRETRAINING_ONLY = (
    Same("mask_ratio decoder_depth decoder_mask_ratio", "These mean what they mean in the original."),
    Same("mask_type", "It is `tube` or `random`."),
    Accepted("train_interpolation", "Neither original uses it in pretraining."),
    Accepted("decoder_mask_type", "Dual masking uses the running cell. Leave the flag out.", only=("run_cell",)),
    Accepted(
        "normlize_target",
        "Targets are always normalised, as they are in the original even with `False`. Leave the flag out.",
        only=("True", "true", "1"),
    ),
)

FINETUNING_ONLY = (
    Same(
        "nb_classes layer_decay fc_drop_rate smoothing mixup cutmix aa reprob short_side_size",
        "These mean what they mean in the original.",
    ),
    Same("data_set", "It picks the recipe that fills in what the command leaves out."),
    Same("test_num_segment test_num_crop", "With either of them, the last weights are evaluated after training."),
    Same("eval", "It runs `dsvideo evaluate` on the `--finetune` weights and does not train."),
    Same("update_freq dist_eval", "These are ignored. Accumulation is planned, and every rank evaluates."),
    Renamed("head_drop_rate", "This is V2's name for `--fc_drop_rate`.", "fc_drop_rate"),
    Renamed("sparse_sample", "This is V2's name for `--sampling segments`.", "sampling", "segments"),
    Renamed("disable_eval_during_finetuning", "The run validates only after its last update.", "val_freq", 2**31),
    Accepted("crop_pct eval_data_path", "Neither original uses them. `--val_path` names held-out videos."),
    Accepted("start_idx", "A folder of frames is read from its first image."),
    Accepted("model_ema_decay", "Only `--model_ema` would use it."),
    Accepted("model_ema_force_cpu", "Only `--model_ema` would use it.", switch=True),
    Accepted("resplit", "Neither original uses it.", switch=True),
    Accepted("save_ckpt use_mean_pooling", "This is the default.", switch=True),
    Accepted("drop attn_drop_rate", "The blocks have no dropout. Use `--drop_path` or `--fc_drop_rate`.", only=("0",)),
    Accepted("train_interpolation", "RandAugment is bicubic. Leave the flag out.", only=("bicubic",)),
    Accepted("remode", "Random erasing fills with pixel noise. `--reprob 0` turns it off.", only=("pixel",)),
    Accepted("recount", "Random erasing takes one box. `--reprob 0` turns it off.", only=("1",)),
    Accepted("mixup_prob", "Every batch is mixed. `--mixup 0 --cutmix 0` turns mixing off.", only=("1",)),
    Accepted("mixup_switch_prob", "The odds are even. `--mixup 0` or `--cutmix 0` leaves one.", only=("0.5",)),
    Accepted("mixup_mode", "There is one draw for each batch. Leave the flag out.", only=("batch",)),
    Accepted("init_scale", "A new head starts at the published scale. Leave the flag out.", only=("0.001",)),
    Accepted("num_segments", "A sample is one clip. Use `--num_frames` and `--sampling segments`.", only=("1",)),
    Accepted(
        "model_key",
        "The weights are found in their file without it. Leave the flag out.",
        only=("model|module", "model", "module"),
    ),
    Accepted("model_prefix", "The usual prefixes are removed without it. Leave the flag out.", only=("",)),
    Refused("model_ema", "No moving average of the weights is kept. Leave the flag out."),
    Refused("use_cls", "VideoMAE has no class token, and the published recipes average all tokens. Leave it out."),
    Refused("cutmix_minmax", "The size of the box follows from `--cutmix`. Use that."),
    Refused("no_save_ckpt", "A run always saves. `--keep_checkpoints 1` takes the least space."),
    Refused("validation", "Run `dsvideo evaluate` on the list, with `--test_num_segment 1 --test_num_crop 1`."),
)

PRETRAINING = Script(SHARED + PRETRAINING_ONLY)
FINETUNING = Script(
    SHARED + FINETUNING_ONLY,
    defaults={
        "epochs": 30,
        "num_sample": 2,
        "lr": 1e-3,
        "min_lr": 1e-6,
        "layer_decay": 0.75,
        "drop_path": 0.1,
        "fc_drop_rate": 0.0,
    },
)


def add_flags(parser: argparse.ArgumentParser, script: Script) -> None:
    """Add the flags that only the originals have. They are left out of --help."""
    for name, row in _rows_by_flag(script):
        shape: dict[str, Any] = {}
        if isinstance(row, Same):
            continue
        if isinstance(row, Renamed):
            shape = {"dest": row.setting}
            if row.value is not None:
                shape |= {"action": "store_const", "const": row.value}
        elif isinstance(row, Refused):
            shape = {"nargs": "*"}
        elif isinstance(row, Accepted) and row.switch:
            shape = {"action": "store_true"}
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, help=argparse.SUPPRESS, **shape)


def without_inert_flags(flags: Mapping[str, Any], script: Script) -> dict[str, Any]:
    inert = {name for name, row in _rows_by_flag(script) if isinstance(row, Accepted | Refused)}
    return {name: value for name, value in flags.items() if name not in inert}


def check_flags(flags: Mapping[str, Any], script: Script, recipe: Recipe) -> None:
    """Refuse, all at once, the flags that ask for something that dsvideo does not do."""
    problems = []
    for name, row in _rows_by_flag(script):
        if name not in flags:
            continue
        if isinstance(row, Refused):
            problems.append(f"--{name} is not supported. {row.text}")
        elif isinstance(row, Accepted) and row.only and not _is_one_of(flags[name], row.only, recipe):
            problems.append(f"--{name} {shortened(flags[name])} is not supported. {row.text}")
    if problems:
        raise UserError(" ".join(problems).replace("`", ""))


def comparison(flags: Mapping[str, Any], script: Script, recipe: Recipe, gpus: int) -> str | None:
    """For a command line of the original's, how the original would have trained on these GPUs if that differs."""
    if "batch_size" not in flags or "global_batch" in flags or not _is_the_originals(flags, script):
        return None
    per_gpu, accumulation = int(parse_number(flags["batch_size"])), flags.get("update_freq") or 1
    theirs: dict[str, float] = {"global_batch": per_gpu * gpus * accumulation}
    if not flags.get("recipe"):
        theirs |= {name: value for name, value in script.defaults.items() if name not in flags}
    fixes = [f"--{name} {value}" for name, value in theirs.items() if getattr(recipe, name) != value]
    if not fixes:
        return None
    batch = theirs["global_batch"]
    their_rate = theirs.get("lr", recipe.lr) * batch / 256
    our_rate = recipe.lr * recipe.global_batch / 256
    return (
        f"On {'1 GPU' if gpus == 1 else f'{gpus} GPUs'}, the original would train with a global batch of {batch:,} and "
        f"a peak rate of {their_rate:.3g}. This run has {recipe.global_batch:,} and {our_rate:.3g}. To train as the "
        f"original would, add {' '.join(fixes)}."
    )


def _rows_by_flag(script: Script) -> Iterator[tuple[str, FlagRow]]:
    return ((name, row) for row in script.rows for name in row.flags.split())


def _is_the_originals(flags: Mapping[str, Any], script: Script) -> bool:
    """It names videos but no recipe, or it has a flag that only the original needs."""
    has_inert_flags = len(without_inert_flags(flags, script)) < len(flags)
    return has_inert_flags or "opt" in flags or ("data_path" in flags and not flags.get("recipe"))


def _is_one_of(typed: str, allowed: tuple[str, ...], recipe: Recipe) -> bool:
    texts = [str(getattr(recipe, text[2:])) if text.startswith("--") else text for text in allowed]
    return _comparable(typed) in map(_comparable, texts)


def _comparable(text: str) -> float | str:
    """`0`, `0.0` and `0.` are the same value."""
    try:
        return parse_number(text)
    except ValueError:
        return text
