"""The DeepSpeed engine, held to the recipe: exact accumulation, and no update that is silently wrong."""

import logging
import math
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import nn

from dsvideo.data.sampling.loader import Batch
from dsvideo.distributed.world import World
from dsvideo.engine import patches
from dsvideo.engine.adamw8bit import AdamW8bit
from dsvideo.engine.shards import State
from dsvideo.errors import UserError
from dsvideo.models.layers.block import Block, configure_blocks
from dsvideo.plan.deepspeed.layout import engine_config, loss_scale_power
from dsvideo.plan.planner import Plan
from dsvideo.system.versions import check_deepspeed
from dsvideo.tasks.task import Forward, Observed, Task

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adamw8bit": AdamW8bit,
}
MONITORS = ("tensorboard", "wandb", "csv_monitor", "comet")


@dataclass(frozen=True)
class Outcome:
    loss: float
    grad_norm: float  # before clipping; infinite if the update was skipped
    loss_scale: float  # that this update ran with
    skipped: bool


def load_deepspeed(device: torch.device, verbose: bool = False) -> ModuleType:
    """The right version of DeepSpeed, which prints only if `verbose`. The ranks need not have joined."""
    check_deepspeed()
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    import deepspeed

    deepspeed.utils.logger.setLevel(logging.INFO if verbose else logging.ERROR)
    for handler in deepspeed.utils.logger.handlers:
        handler.setLevel(logging.NOTSET)
    if not verbose:
        # torch gives this warning at each of DeepSpeed's collectives.
        warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    return deepspeed


def import_deepspeed(device: torch.device, verbose: bool = False) -> ModuleType:
    """DeepSpeed, patched and connected to the ranks that have joined."""
    deepspeed = load_deepspeed(device, verbose)
    patches.patch_library(deepspeed)
    deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False, verbose=verbose)
    return deepspeed


class Engine:
    """It starts without weights: `state.load` puts them in, in fp32 and one tensor at a time."""

    def __init__(self, task: Task, plan: Plan, world: World, verbose: bool = False) -> None:
        self.task = task
        self._world = world
        deepspeed = import_deepspeed(world.device, verbose)
        with world.together():
            config = _checked_config(deepspeed, plan)

        with torch.device("meta"):
            model = task.build_model()
        dtype = DTYPES[plan.layout.precision]
        model.to(dtype).to_empty(device="cpu")
        configure_blocks(model, plan.recompute, compiled=plan.compiled)
        shapes = {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}
        groups = parameter_groups(model, task, plan.layout.group)
        adam = OPTIMISERS[plan.recipe.opt](groups, lr=0.0, betas=plan.recipe.opt_betas, eps=plan.recipe.opt_eps)
        if plan.layout.stage == 3:
            # A block is gathered as a whole, not layer by layer.
            deepspeed.utils.set_z3_leaf_modules(model, [Block], raise_if_not_found=False)
            # This partitions one tensor at a time, whereas `initialize` would first put the whole model on the GPU.
            home = "cpu" if plan.layout.offload_param else None
            deepspeed.zero.Init(module=model, config_dict_or_path=config, dtype=dtype, remote_device=home)
        with patches.always_zero_optimizer(deepspeed):
            self.deepspeed, *_ = deepspeed.initialize(model=model, optimizer=adam, config=config)
        patches.patch_optimizer(self.deepspeed.optimizer, plan.layout.stage)

        self.state = State(self.deepspeed, shapes, world, loss_scale_power(plan.split()))
        self._loss = torch.zeros((), dtype=torch.float64, device=world.device)

    def accumulate(self, batch: Batch, clips: int, last: bool) -> None:
        """Add a micro-batch's part of the mean gradient over `clips` clips. This does not wait for the GPU."""
        self.deepspeed.set_gradient_accumulation_boundary(last)
        loss = (self.task.losses(self.deepspeed, batch) * batch["weight"]).sum() / clips
        self._loss += loss.detach()
        # DeepSpeed takes the mean over the ranks, and the factor turns that into their sum. An infinite loss
        # can have a finite gradient, so it makes the factor NaN, and the update is skipped.
        factor = self._world.size + 0 * loss.detach()
        self.deepspeed.backward(loss * factor, scale_wrt_gas=False)

    def step(self, lr: float) -> Outcome:
        """Apply the accumulated gradient, unless it is not finite on some rank."""
        for group in self.deepspeed.basic_optimizer.param_groups:
            group["lr"] = lr * group["rate_scale"]
        scaler = self.deepspeed.optimizer.loss_scaler
        loss_scale = float(scaler.cur_scale)
        self.deepspeed.step()
        skipped = not self.deepspeed.was_step_applied()

        torch.distributed.all_reduce(self._loss)
        loss = self._loss.item()
        self._loss.zero_()
        # A lower scale cannot cure an overflow in the forward pass. It would only round later gradients to zero.
        if math.isfinite(loss):
            scaler.update_scale(skipped)
        return Outcome(loss, float(self.deepspeed.get_global_grad_norm()), loss_scale, skipped)

    @torch.no_grad()
    def observe(self, function: Callable[[Forward, Batch], Observed], batch: Batch) -> Observed:
        """Run a validation's `function` on the model, without gradients."""
        self.deepspeed.eval()  # Otherwise ZeRO-3 would expect a backward pass to follow.
        try:
            return function(self.deepspeed, batch)
        finally:
            self.deepspeed.train()

    def close(self) -> None:
        self.deepspeed.destroy()


def _checked_config(deepspeed: ModuleType, plan: Plan) -> dict[str, Any]:
    config = engine_config(plan.layout, plan.recipe, plan.split())
    for name in MONITORS:
        config.pop(name, None)  # Inside the engine they wait for the GPU, so `monitor.py` runs them instead.
    try:
        deepspeed.DeepSpeedConfig(config)
    except Exception as error:  # Its checks raise errors of many types.
        reason = " ".join(str(error).split())
        raise UserError(f"DeepSpeed refuses {plan.layout.file.name}: {reason}") from None
    return config


def parameter_groups(model: nn.Module, task: Task, size: int) -> list[dict[str, Any]]:
    """Group the parameters by rate and decay, with at most about `size` values a group. Those of rate 0 are frozen.

    ZeRO copies a whole group at once when it starts and when it steps, so small groups keep those peaks low.
    """
    groups: list[dict[str, Any]] = []
    newest: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        rate_scale = task.rate_scale(name)
        if not rate_scale:
            parameter.requires_grad_(False)
            continue
        decay = task.weight_decay(name, parameter.shape)
        members = newest.get((rate_scale, decay), [])
        if not members or sum(member.numel() for member in members) + parameter.numel() > size:
            members = newest[rate_scale, decay] = []
            groups.append({"params": members, "rate_scale": rate_scale, "weight_decay": decay})
        members.append(parameter)
    return groups
