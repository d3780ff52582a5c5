"""Layer norm whose gradients are summed in fp32 on every device.

torch's CPU kernel sums those of the gain and the shift in half precision: in bf16, 60% wrong over 4,096 tokens.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EPS = 1e-6


class LayerNorm(nn.LayerNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, eps=EPS)

    def forward(self, x: Tensor) -> Tensor:
        if _kernel_is_exact(x) or torch.compiler.is_compiling():
            return super().forward(x)
        return _Norm.apply(x, self.weight, self.bias)


def norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, gain: Tensor, shift: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the input, the gain and the shift."""
    backward, width = torch.ops.aten.native_layer_norm_backward, x.shape[-1:]
    if _kernel_is_exact(x):
        return backward(grad, x, width, mean, rstd, gain, shift, [True, True, True])
    grad_gain = F.layer_norm(x, width, eps=EPS).mul_(grad).flatten(0, -2).sum(0)
    grad_x = backward(grad, x, width, mean, rstd, gain, shift, [True, False, False])[0]
    return grad_x, grad_gain, grad.flatten(0, -2).sum(0)


def _kernel_is_exact(x: Tensor) -> bool:
    return not x.is_cpu or x.element_size() > 2


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
        normed, mean, rstd = torch.native_layer_norm(x, x.shape[-1:], gain, shift, EPS)
        ctx.save_for_backward(x, mean, rstd, gain, shift)
        return normed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return norm_backward(grad, *ctx.saved_tensors)
