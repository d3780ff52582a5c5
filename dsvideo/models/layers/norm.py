"""Layer norm whose gradients are summed in fp32 on every device.

torch's CPU kernel sums those of the gain and the shift in half precision: in bf16, 60% wrong over 4,096 tokens.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dsvideo.models.layers.linear import mark_recomputable


class LayerNorm(nn.LayerNorm):
    light = False  # If set, the linear layer that follows recomputes this one's output instead of storing it.

    def __init__(self, width: int, eps: float = 1e-6, affine: bool = True) -> None:
        super().__init__(width, eps=eps, elementwise_affine=affine)

    def forward(self, x: Tensor) -> Tensor:
        if _kernel_is_exact(x) or torch.compiler.is_compiling() or not self.elementwise_affine:
            normed = super().forward(x)
        else:
            normed = _Norm.apply(x, self.weight, self.bias, self.eps)
        if self.light:
            mark_recomputable(normed, self, x, self.weight, self.bias)
        return normed

    def recompute(self, x: Tensor, gain: Tensor, shift: Tensor) -> tuple[Tensor, ...]:
        """The output, then the mean and the reciprocal deviation that `input_gradients` needs."""
        return torch.native_layer_norm(x, x.shape[-1:], gain, shift, self.eps)

    def input_gradients(self, grad: Tensor, *saved: Tensor) -> tuple[Tensor, ...]:
        return _norm_backward(grad, self.eps, *saved)


def _norm_backward(grad: Tensor, eps: float, *saved: Tensor) -> tuple[Tensor, ...]:
    """The gradients of the input, the gain and the shift."""
    x, gain, shift, mean, rstd = saved
    backward, width = torch.ops.aten.native_layer_norm_backward, x.shape[-1:]
    if _kernel_is_exact(x):
        return backward(grad, x, width, mean, rstd, gain, shift, [True, True, True])
    grad_gain = F.layer_norm(x, width, eps=eps).mul_(grad).flatten(0, -2).sum(0)
    grad_x = backward(grad, x, width, mean, rstd, gain, shift, [True, False, False])[0]
    return grad_x, grad_gain, grad.flatten(0, -2).sum(0)


def _kernel_is_exact(x: Tensor) -> bool:
    return not x.is_cpu or x.element_size() > 2


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor, eps: float) -> Tensor:
        normed, mean, rstd = torch.native_layer_norm(x, x.shape[-1:], gain, shift, eps)
        ctx.save_for_backward(x, gain, shift, mean, rstd)
        ctx.eps = eps
        return normed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_norm_backward(grad, ctx.eps, *ctx.saved_tensors), None
