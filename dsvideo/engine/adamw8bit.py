"""AdamW with each moment stored in one byte.

A step unpacks a piece of the moments, runs torch's own fused AdamW on that piece, and packs it again. It uses only
torch's plain operations, so it runs on any card and on the host, needs no compiler, and never waits for the GPU.
No library does that: torchao 0.18 compiles its step, and bitsandbytes 0.50 unpacks a whole tensor at once on the host
and rounds by where a shard's blocks begin.
"""

import random
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from dsvideo.engine.packed import BLOCK, DROPPED_BITS, LEVEL, Packed

_SIGNED = {"exp_avg": True, "exp_avg_sq": False}
_HOST_PIECE = 2**18  # values, few enough to stay in a core's cache


class AdamW8bit(torch.optim.Optimizer):
    """For contiguous fp32 parameters, such as ZeRO's flat shards of the master weights."""

    def __init__(self, params: Any, lr: float, betas: tuple[float, float], eps: float, weight_decay: float = 0) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
        # A piece takes 17 bytes a value while it is worked on. At a third of the largest tensor, that is less than
        # the room which the plan keeps for saving two tensors.
        largest = max(parameter.numel() for group in self.param_groups for parameter in group["params"])
        self._piece = BLOCK * max(1, largest // 3 // BLOCK)

    def moments(self, parameter: Tensor) -> dict[str, Packed]:
        """Both moments of a parameter, by torch's names for them. They are made at the first call."""
        state = self.state[parameter]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.int64)  # It stays on the host, where reading it is free.
            for name, signed in _SIGNED.items():
                zeros = Packed.zeros(parameter.numel(), signed, parameter.device)
                state[f"{name}_codes"] = zeros.codes
                state[f"{name}_floors"] = zeros.floors
        return {name: Packed(state[f"{name}_codes"], state[f"{name}_floors"], parameter.numel()) for name in _SIGNED}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group)

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        first, second = self.moments(parameter).values()
        steps_done = int(self.state[parameter]["step"])
        size = min(self._piece, _HOST_PIECE) if parameter.is_cpu else self._piece
        for start in range(0, parameter.numel(), size):
            piece = slice(start, start + size)
            weights = parameter.view(-1)[piece]
            lift = _rounding_lift(weights, steps_done)
            with first[piece].unpacked(lift) as exp_avg, second[piece].unpacked(lift) as exp_avg_sq:
                _fused_adamw(weights, gradient.view(-1)[piece], exp_avg, exp_avg_sq, steps_done, group)
            del lift, exp_avg, exp_avg_sq  # Otherwise they would live beside those of the next piece.
        self.state[parameter]["step"] += 1


def _rounding_lift(weights: Tensor, step: int) -> Tensor:
    """For each weight a random number under `LEVEL`, which decides whether its moments are rounded up or down.

    The second moment changes by as little as 0.1% a step, so rounded to the nearest level it would never move.
    Rounded at random, it is right on average. The number is a hash of the step and of the weight's leading bits.
    The weight's place in a shard plays no part, so every layout rounds in the same way.
    """
    draws = random.Random(step)
    lift = weights.view(torch.int32) >> DROPPED_BITS
    lift *= int(draws.random() * LEVEL)
    lift += int(draws.random() * LEVEL)
    lift &= LEVEL - 1
    return lift


def _fused_adamw(
    weights: Tensor, gradient: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor, steps_done: int, group: dict[str, Any]
) -> None:
    beta1, beta2 = group["betas"]
    adamw(
        params=[weights],
        grads=[gradient],
        exp_avgs=[exp_avg],
        exp_avg_sqs=[exp_avg_sq],
        max_exp_avg_sqs=[],
        state_steps=[weights.new_full((), steps_done)],
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=beta1,
        beta2=beta2,
        lr=group["lr"],
        weight_decay=group["weight_decay"],
        eps=group["eps"],
    )
