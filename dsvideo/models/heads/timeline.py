"""The model of a timeline. Each step votes on its neighbours, so windows can be encoded apart and tallied later."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dsvideo.models.encoder import LabelledTrunk, Model
from dsvideo.models.heads.pooling import AttentivePool, Standardise
from dsvideo.models.initial import draw
from dsvideo.models.layers.linear import Linear
from dsvideo.models.layers.norm import LayerNorm
from dsvideo.parts import Architecture
from dsvideo.parts.timeline import TimelineHead


class TokenTimeline(Model):
    """All that follows the encoder. By itself, it takes a frozen encoder's tokens in place of clips."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        encoder, head = architecture.encoder, architecture.head
        assert isinstance(head, TimelineHead)
        self.standardise = Standardise(encoder.width) if head.standardise else nn.Identity()
        self.pool = AttentivePool(encoder)
        self.fc_norm = nn.Identity() if encoder.norm_before_pooling else LayerNorm(encoder.width, encoder.norm_eps)
        self.head = Linear(encoder.width, head.votes)

    def tokens(self, clips: Tensor, paths: Tensor | None) -> Tensor:
        return clips.to(next(self.parameters()).dtype)

    def step_features(self, clips: Tensor, paths: Tensor | None = None) -> Tensor:
        """(clips, steps, width)."""
        tokens, steps = self.standardise(self.tokens(clips, paths)), self.architecture.grid[0]
        return self.fc_norm(self.pool(tokens.unflatten(1, (steps, -1)).flatten(0, 1))).unflatten(0, (-1, steps))

    def features(self, clips: Tensor) -> Tensor:
        return self.step_features(clips).mean(dim=1)

    def cast(self, steps: Tensor) -> Tensor:
        """From the features of steps to their votes."""
        return self.head(steps).unflatten(-1, (-1, len(self.architecture.classes)))

    def forward(self, clips: Tensor, paths: Tensor | None = None, votes: bool = False) -> Tensor:
        """Logits against background, (clips, steps, classes), with each clip as a recording of its own.

        votes: give what `tally` takes instead, so that the steps of several clips can be joined first.
        """
        cast = self.cast(self.step_features(clips, paths))
        return cast if votes else tally(cast)

    def initial_value(self, name: str, shape: Sequence[int], seed: int) -> Tensor:
        return draw(self, name, shape, seed, matrix_std=2e-5 if name == "head.weight" else 0.02)


class TimelineModel(TokenTimeline, LabelledTrunk):
    tokens = LabelledTrunk.tokens


def tally(votes: Tensor, bounds: Tensor | None = None) -> Tensor:
    """From (recordings, steps, neighbours, classes) to each step's logits. This is a convolution over time.

    bounds: (recordings, 2), the first and the last step that each has. Those stand in for all beyond them.
    """
    _, steps, neighbours, _ = votes.shape
    offsets = torch.arange(neighbours, device=votes.device) - neighbours // 2
    voters = (torch.arange(steps, device=votes.device)[:, None] + offsets).clamp(0, steps - 1)[None]
    if bounds is not None:
        voters = voters.clamp(bounds[:, :1, None], bounds[:, 1:, None])
    return votes.gather(1, voters[..., None].expand_as(votes)).sum(dim=2)
