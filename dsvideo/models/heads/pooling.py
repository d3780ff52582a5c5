"""From a clip's tokens, (clips, tokens, width), to one vector for each clip."""

import torch
from torch import Tensor, nn

from dsvideo.models.layers.norm import LayerNorm
from dsvideo.parts import Encoder
from dsvideo.settings.models import Pooling


class MeanPool(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.mean(dim=1)


class FirstToken(nn.Module):
    """What `transformers` classifies when `use_mean_pooling` is off."""

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


class AttentivePool(nn.Module):
    """A weighted mean, in which one learnt query decides for each head which tokens count.

    Each head scores whole tokens and averages its own share of the channels. A key or value projection would add
    nothing that the query and the linear head cannot express, and a hundred clips could not train one.
    The query starts at zero, which gives exactly the mean.
    """

    starts_at_zero = True

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        width = encoder.width
        self.heads = encoder.heads
        self.scale = 4 / width**0.5
        self.query = nn.Parameter(torch.empty(self.heads, width))
        is_normed = encoder.norm_before_pooling
        self.key_norm = nn.Identity() if is_normed else LayerNorm(width, encoder.norm_eps, affine=False)

    def forward(self, tokens: Tensor) -> Tensor:
        scores = self.key_norm(tokens) @ (self.query * self.scale).T
        weights = scores.transpose(1, 2).float().softmax(dim=-1).to(tokens.dtype)
        # Averaging every channel for every head and then picking each head's own avoids a copy of the tokens.
        means = (weights @ tokens).unflatten(-1, (self.heads, -1))
        return torch.cat([means[:, head, head] for head in range(self.heads)], dim=-1)


def make_pool(pooling: Pooling, encoder: Encoder) -> nn.Module:
    if pooling == "attentive":
        return AttentivePool(encoder)
    return MeanPool() if pooling == "mean" else FirstToken()


class Standardise(nn.Module):
    """Gives each channel of the tokens a mean of 0 and a deviation of 1 over the training videos. It never trains."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.empty(width), requires_grad=False)
        self.scale = nn.Parameter(torch.empty(width), requires_grad=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return (tokens - self.offset).mul_(self.scale)
