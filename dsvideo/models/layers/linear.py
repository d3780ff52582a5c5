"""A linear layer that can recompute the cheap layer in front of it instead of storing that layer's output.

Blocks call every layer as a module, so hooks and adapters work. A light norm or GELU marks its output with where it
came from. A `BlockLinear` that receives the marked tensor unchanged stores that origin, and takes over the cheap
layer's backward pass. Any other reader, such as a LoRA branch, sees an ordinary tensor with an ordinary gradient.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn


class CheapLayer(Protocol):
    def recompute(self, *inputs: Any) -> tuple[Tensor, ...]:
        """The layer's output, followed by whatever else its backward pass needs."""

    def input_gradients(self, grad: Tensor, *saved: Any) -> tuple[Tensor, ...]:
        """One gradient for each input. `saved` are the inputs and the extras of `recompute`. May overwrite `grad`."""


class _Origin(NamedTuple):
    layer: CheapLayer
    inputs: tuple[Tensor, ...]
    version: int  # torch counts in-place changes, after which the tensor can no longer be recomputed


def mark_recomputable(output: Tensor, layer: Any, *inputs: Tensor) -> None:
    if output.requires_grad:
        output.__dict__["origin"] = _Origin(layer, inputs, output._version)


class Gelu(nn.GELU):
    light = False  # If set, the linear layer that follows recomputes this one's output instead of storing it.

    def forward(self, x: Tensor) -> Tensor:
        output = super().forward(x)
        if self.light:
            mark_recomputable(output, self, x)
        return output

    def recompute(self, x: Tensor) -> tuple[Tensor, ...]:
        return (super().forward(x),)

    def input_gradients(self, grad: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        return (torch.ops.aten.gelu_backward(grad, x, grad_input=grad),)


class Linear(nn.Linear):
    """`nn.Linear` that leaves its values to be filled in: drawing 700 million of them twice takes a while."""

    def reset_parameters(self) -> None:
        pass


class BlockLinear(Linear):
    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """`bias` is for a layer that has none of its own."""
        if bias is None:
            bias = self.bias
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return _product(x, self.weight, bias)
        origin = x.__dict__.get("origin")
        if origin is None or origin.version != x._version:
            return _Linear.apply(x, self.weight, bias, None)
        return _Linear.apply(x.detach(), self.weight, bias, origin.layer, *origin.inputs)


def _product(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._C._nn.linear(x, weight, bias)  # ZeRO-3 swaps F.linear for a slower one in the whole process.


class _Linear(torch.autograd.Function):
    """A linear layer. If `x` is the output of `cheap` for `inputs`, it stores those in place of `x`.

    It stores the parameter itself, where autograd would store a transposed view of it, which keeps a
    gathered ZeRO-3 weight alive until the backward pass.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, cheap: CheapLayer | None, *inputs: Tensor) -> Tensor:
        ctx.cheap, ctx.shape, ctx.dtype = cheap, x.shape, x.dtype
        needs_input = cheap is not None or weight.requires_grad
        ctx.save_for_backward(weight, *(inputs or [x if needs_input else None]))
        return _product(x, weight, bias).detach()  # Otherwise it is a view, which a hook could not change in place.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, *inputs = ctx.saved_tensors
        x, *extras = inputs if ctx.cheap is None else ctx.cheap.recompute(*inputs)
        _, weight_is_trained, bias_is_trained, *_ = ctx.needs_input_grad
        rows = grad.flatten(0, -2)
        grad_weight = rows.T @ x.flatten(0, -2).to(grad.dtype) if weight_is_trained else None
        grad_bias = rows.sum(0) if bias_is_trained else None
        del x  # A recomputed input is as large as the gradient that comes next.
        grad_x = (rows @ weight.to(grad.dtype)).view(ctx.shape).to(ctx.dtype)
        if ctx.cheap is None:
            return grad_x, grad_weight, grad_bias, None
        return None, grad_weight, grad_bias, None, *ctx.cheap.input_gradients(grad_x, *inputs, *extras)
