"""A linear layer that can recompute the cheap operation in front of it instead of storing its result."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dsvideo.models.norm import EPS, norm_backward


class Linear(nn.Linear):
    """`nn.Linear` that leaves its values to be filled in: drawing 700 million of them twice takes a while."""

    def reset_parameters(self) -> None:
        pass


def norm_linear(x: Tensor, norm: nn.LayerNorm, weight: Tensor, bias: Tensor, light: bool) -> Tensor:
    if light:
        return _Linear.apply(x, weight, bias, "norm", norm.weight, norm.bias)
    return linear(norm(x), weight, bias)


def gelu_linear(x: Tensor, weight: Tensor, bias: Tensor, light: bool) -> Tensor:
    if light:
        return _Linear.apply(x, weight, bias, "gelu", None, None)
    return linear(F.gelu(x), weight, bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        return _product(x, weight, bias)
    return _Linear.apply(x, weight, bias, None, None, None)


def _product(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._C._nn.linear(x, weight, bias)  # ZeRO-3 swaps F.linear for a slower one, process-wide


class _Linear(torch.autograd.Function):
    """`linear(before(x))` that stores only `x`.

    It stores the parameter itself, where autograd would store a transposed view of it, which keeps a
    gathered ZeRO-3 weight alive until the backward pass.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, before: str | None, gain: Any, shift: Any) -> Tensor:
        ctx.before = before
        ctx.save_for_backward(x, weight, gain, shift)
        if before == "norm":
            x = F.layer_norm(x, x.shape[-1:], gain, shift, EPS)
        elif before == "gelu":
            x = F.gelu(x)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, gain, shift = ctx.saved_tensors
        if ctx.before == "norm":
            inner, mean, rstd = torch.native_layer_norm(x, x.shape[-1:], gain, shift, EPS)
        else:
            inner = F.gelu(x) if ctx.before == "gelu" else x
        rows = grad.flatten(0, -2)
        grad_weight = rows.T @ inner.flatten(0, -2).to(grad.dtype)
        del inner  # as large as the gradient that comes next
        grad_x = (rows @ weight.to(grad.dtype)).view(x.shape).to(x.dtype)
        grad_gain = grad_shift = None
        if ctx.before == "norm":
            grad_x, grad_gain, grad_shift = norm_backward(grad_x, x, mean, rstd, gain, shift)
        elif ctx.before == "gelu":
            torch.ops.aten.gelu_backward(grad_x, x, grad_input=grad_x)
        return grad_x, grad_weight, rows.sum(0), None, grad_gain, grad_shift
