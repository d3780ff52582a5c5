"""A user's own head and loss: what they must be like, and how a run tells that they have changed."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dsvideo.errors import UserError
from dsvideo.parts import Architecture

_RANDOM = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


def check_head(head: object) -> None:
    if not isinstance(head, nn.Module):
        raise UserError(f"head() gave a {type(head).__name__}. Return a torch.nn.Module.")
    for layer in head.modules():
        name = type(layer).__name__
        has_dropout = isinstance(layer, _RANDOM) and layer.p
        if has_dropout or isinstance(layer, nn.RReLU):
            raise UserError(
                f"The head's {name} draws random numbers, so its updates would depend on the hardware. "
                "Remove it, and use fc_drop_rate for dropout."
            )
        if "BatchNorm" in name:
            raise UserError(f"The head's {name} would depend on the micro-batch. Use nn.LayerNorm.")
        if any(True for _ in layer.buffers(recurse=False)):
            raise UserError(f"The head's {name} has buffers, which checkpoints do not hold. Use plain numbers.")


@torch.no_grad()
def behaviour(
    head: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], labels: Tensor, model: Architecture
) -> dict[str, float]:
    """What the head and the loss make of fixed numbers. Unlike their source, this follows the values that they use."""
    for parameter in head.to(labels.device).parameters():
        parameter.copy_(_waves(*parameter.shape or (1,)).reshape(parameter.shape) / parameter.numel() ** 0.25)
    answers = head(_waves(4, model.encoder.width).to(labels.device))
    losses = loss(3 * _waves(len(labels), len(model.classes)).to(labels.device), labels)
    return {"head": _summed(answers), "loss": _summed(losses)}


def _waves(*shape: int) -> Tensor:
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).square().sin().float().view(shape)


def _summed(values: Tensor) -> float:
    """Each value has a weight of its own, so that it counts where it stands."""
    values = values.flatten().cpu().double().nan_to_num(0, 0, 0)
    return (nn.functional.softplus(values) * (1.5 + _waves(len(values)))).mean().item()
