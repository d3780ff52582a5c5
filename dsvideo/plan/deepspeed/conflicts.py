"""Holding a DeepSpeed file against the recipe, and against what dsvideo supports."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from dsvideo.errors import did_you_mean
from dsvideo.plan.deepspeed.file import DeepSpeedFile, shown
from dsvideo.plan.deepspeed.keys import DEFAULTS, FEATURES, KEYS
from dsvideo.settings.fields import Recipe
from dsvideo.settings.units import shortened

_MOST_LISTED = 30
_LARGEST_POWER = 127  # of two, that fp32 can hold


class Conflict(NamedTuple):
    text: str
    flag: str | None = None  # This makes the recipe agree with the file.


def check_against(file: DeepSpeedFile, recipe: Recipe, gpus: int) -> None:
    """The recipe owns the batch, the optimiser, the schedule and clipping. The file may only repeat them."""
    conflicts = [*_unknown_keys(file), *_unsupported(file), *_differences(file, recipe, gpus)]
    if len(conflicts) == 1:
        raise file.error(conflicts[0].text)
    if conflicts:
        lines = [f"there are {len(conflicts)} conflicts.", *(f"  {text}" for text, _ in conflicts[:_MOST_LISTED])]
        flags = [flag for _, flag in conflicts if flag]
        if len(flags) > 1:
            lines.append(f"To adopt the file's values, add: {' '.join(flags)}")
        raise file.error("\n".join(lines))


def _unknown_keys(file: DeepSpeedFile) -> Iterator[Conflict]:
    for section, known in KEYS.items():
        defaults = DEFAULTS.get(section, {})
        unknown = [key for key in file.section(section) if key not in known.split()]
        for key in unknown[:_MOST_LISTED]:
            name = shortened(f"{section}.{key}" if section else key)
            if key in defaults:
                yield Conflict(f"{name} is supported only at its default, {shown(defaults[key])}. Remove it.")
            elif not section and key in FEATURES:
                yield Conflict(f"{name} is not supported. Remove it.")
            else:
                hint = did_you_mean(shortened(key), known.split()) or " Remove it."
                yield Conflict(f"{name} is unknown or not supported.{hint}")


def _unsupported(file: DeepSpeedFile) -> Iterator[Conflict]:
    for key in ("amp.enabled", "torch_autocast.enabled"):
        if file.switch(key):
            yield Conflict(f"{key} is not supported. Enable bf16 or fp16 instead.")
    dtype = file.get("data_types.grad_accum_dtype", "fp32")
    if dtype != "fp32":
        yield Conflict(f"gradients summed in {dtype} go wrong over many micro-batches. Set grad_accum_dtype to fp32.")
    if file.number("fp16.initial_scale_power", 0) > _LARGEST_POWER:
        yield Conflict(f"fp16.initial_scale_power is over the limit of {_LARGEST_POWER}. Remove it.")
    kind = str(file.get("optimizer.type", "AdamW"))
    if kind.lower() not in ("adam", "adamw") or not file.switch("optimizer.params.adam_w_mode", True):
        yield Conflict(f'the optimizer is {shown(kind)}, but the recipe\'s is AdamW. Remove "optimizer" from the file.')
    stated = file.get("scheduler.params")
    left_open = isinstance(stated, dict) and set(map(str, stated.values())) == {"auto"}
    if file.get("scheduler") and not left_open:
        yield Conflict(
            f"the scheduler is {file.get('scheduler.type')}, but the recipe's is a cosine after a linear warm-up. "
            'Remove "scheduler" from the file.'
        )


def _differences(file: DeepSpeedFile, recipe: Recipe, gpus: int) -> Iterator[Conflict]:
    global_batch = recipe.global_batch
    batches = _stated_batches(file, gpus)
    if len(set(batches.values())) > 1:
        sizes = ", but ".join(f"{key} is {clips}" for key, clips in batches.items())
        yield Conflict(f'{sizes}. Write "auto" for gradient_accumulation_steps.')
    if batches:
        key, clips = next(iter(batches.items()))
        setting = "global_batch" if recipe.num_sample == 1 else "global_batch x num_sample"
        flag = None
        if clips > 0 and clips % recipe.num_sample == 0:
            global_batch = int(clips) // recipe.num_sample
            flag = f"--global_batch {global_batch}"
        if clips != recipe.global_batch * recipe.num_sample:
            yield _difference(key, clips, setting, recipe.global_batch * recipe.num_sample, flag)

    # The file's rate may be the recipe's own, or the peak that follows from it at the file's batch.
    rate = file.number("optimizer.params.lr")
    peak = recipe.lr * global_batch / 256
    if rate is not None and not math.isclose(rate, recipe.lr) and not math.isclose(rate, peak):
        flag = f"--lr {rate * 256 / global_batch:.12g}"
        yield _difference("the optimizer's lr", rate, f"lr x {global_batch} / 256", f"{peak:.6g}", flag)

    for key, setting, ours in (
        ("gradient_clipping", "clip_grad", recipe.clip_grad or 0),
        ("optimizer.params.eps", "opt_eps", recipe.opt_eps),
        ("optimizer.params.weight_decay", "weight_decay", recipe.weight_decay),
    ):
        theirs = file.number(key)
        if theirs is not None and not math.isclose(theirs, ours):
            yield _difference(key, float(theirs), setting, ours, f"--{setting} {float(theirs)}")

    betas = file.get("optimizer.params.betas")
    if betas is not None and betas != list(recipe.opt_betas):
        is_pair = isinstance(betas, list) and len(betas) == 2 and all(isinstance(beta, int | float) for beta in betas)
        flag = f"--opt_betas {betas[0]} {betas[1]}" if is_pair else None
        yield _difference("optimizer.params.betas", shown(betas), "opt_betas", list(recipe.opt_betas), flag)


def _stated_batches(file: DeepSpeedFile, gpus: int) -> dict[str, float]:
    """The clips of one update, by each way in which the file states them."""
    batches = {}
    total = file.number("train_batch_size")
    if total is not None:
        batches["train_batch_size"] = total
    micro = file.number("train_micro_batch_size_per_gpu", least=1)
    steps = file.number("gradient_accumulation_steps", least=1)
    if micro and steps:
        batches["train_micro_batch_size_per_gpu x gradient_accumulation_steps x GPUs"] = micro * steps * gpus
    return batches


def _difference(key: str, theirs: Any, setting: str, ours: Any, flag: str | None) -> Conflict:
    fix = f'Add {flag} to adopt it, or write "auto" in the file.' if flag else 'Write "auto" in the file.'
    return Conflict(f"{key} is {theirs}, but the recipe's {setting} is {ours}. {fix}", flag)
