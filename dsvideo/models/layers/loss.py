"""The loss of pretraining, on pixels or on a teacher's tokens."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dsvideo.settings.recompute import TARGET_CLIPS


class SquaredError(torch.autograd.Function):
    """Mean squared error per clip that allocates nothing as large as the prediction.

    `targets(source, which)` makes the fp32 targets of a few clips at a time. The prediction's memory is reused, first
    for the residual and then for the gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, prediction: Tensor, targets: Callable[[Tensor, Tensor], Tensor], source: Tensor, which: Tensor
    ) -> Tensor:
        residual = prediction.detach()
        losses = []
        chunks = [tensor.split(TARGET_CLIPS) for tensor in (residual, source, which)]
        for out, *inputs in zip(*chunks, strict=True):
            error = targets(*inputs).neg_().add_(out)
            # Sum token by token, because one fp32 norm over two million values loses four digits on a CPU.
            losses.append(torch.linalg.vector_norm(error, dim=-1).square().mean(dim=1) / error.shape[-1])
            out.copy_(error)
            del error
        ctx.save_for_backward(residual)
        return torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (residual,) = ctx.saved_tensors
        factors = grad * (2 / residual[0].numel())
        for out, factor in zip(residual.split(TARGET_CLIPS), factors.split(TARGET_CLIPS), strict=True):
            out.mul_(factor[:, None, None])  # the factor stays fp32: rounding it would bias the whole gradient
        return residual, None, None, None
