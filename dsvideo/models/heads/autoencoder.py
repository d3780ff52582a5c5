"""The pretraining model and its loss."""

from collections.abc import Sequence
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from dsvideo.errors import UserError
from dsvideo.models.encoder import Trunk
from dsvideo.models.initial import draw
from dsvideo.models.layers.block import stack_of_blocks
from dsvideo.models.layers.linear import Linear
from dsvideo.models.layers.norm import LayerNorm
from dsvideo.models.layers.positions import make_positions
from dsvideo.models.layers.tokens import cut
from dsvideo.settings.architecture import Architecture
from dsvideo.settings.recompute import TARGET_CLIPS


class Encoder(Trunk):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        width = architecture.encoder_embed_dim
        self.norm = LayerNorm(width, architecture.norm_eps) if architecture.encoder_norm else nn.Identity()

    def forward(self, clips: Tensor, visible: Tensor | None = None, paths: Tensor | None = None) -> Tensor:
        return self.norm(self.encode(clips, visible, paths))


class Decoder(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.decoder_embed_dim
        self.blocks = stack_of_blocks(architecture, width, architecture.decoder_depth, architecture.decoder_num_heads)
        self.norm = LayerNorm(width, architecture.norm_eps)
        self.head = Linear(width, architecture.token_values)

    def forward(self, x: Tensor, scored: int, paths: Tensor | None = None) -> Tensor:
        """Predicts the last `scored` tokens. The last block works on no others."""
        for number, block in enumerate(self.blocks):
            first = x.shape[1] - scored if number == len(self.blocks) - 1 else 0
            x = block(x, None if paths is None else paths[:, number].to(x.dtype), first)
        x = self.norm(x)
        return self.head(x)


class MaskedAutoencoder(nn.Module):
    """Clips are uint8, (clips, 3, T, H, W). Masks are token numbers, (clips, count), in three sets:

    `visible` go through the encoder. `scored` are predicted. `unscored` (dual masking only) get a mask token
    as well, but are no part of the loss.

    `paths` are the drop-path factors, (clips, blocks, 2), of the encoder's blocks and then the decoder's.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.mask_token = nn.Parameter(torch.empty(1, 1, architecture.decoder_embed_dim))
        self.encoder = Encoder(architecture)
        self.encoder_to_decoder = Linear(architecture.encoder_embed_dim, architecture.decoder_embed_dim, bias=False)
        self.decoder = Decoder(architecture)
        self.decoder_positions = make_positions(architecture, architecture.decoder_embed_dim)

    def forward(
        self,
        clips: Tensor,
        visible: Tensor,
        scored: Tensor,
        unscored: Tensor | None = None,
        paths: Tensor | None = None,
    ) -> Tensor:
        """The loss of each clip, in fp32."""
        prediction = self.predict(clips, visible, scored, unscored, paths)
        return _SquaredError.apply(prediction, clips, scored, self.architecture)

    def predict(
        self,
        clips: Tensor,
        visible: Tensor,
        scored: Tensor,
        unscored: Tensor | None = None,
        paths: Tensor | None = None,
    ) -> Tensor:
        """(clips, scored, values): normalised pixels laid out as (time, row, column, channel)."""
        if not self.architecture.decoder_depth:
            raise UserError("These weights have no decoder, so they predict no pixels. Use model.features(clips).")
        x = self.encoder_to_decoder(self.encoder(clips, visible, paths))
        table = self.decoder_positions(clips, x)
        masked = scored if unscored is None else torch.cat([unscored, scored], dim=1)
        x = torch.cat([x + table[visible], self.mask_token + table[masked]], dim=1)
        decoder_paths = None if paths is None else paths[:, self.architecture.encoder_depth :]
        return self.decoder(x, scored.shape[1], decoder_paths)

    def features(self, clips: Tensor) -> Tensor:
        """One vector per clip: the mean of the encoder's output, with no token masked."""
        return self.encoder(clips, self.encoder.kept_tokens(clips)).mean(dim=1)

    def initial_value(self, name: str, shape: Sequence[int], seed: int) -> Tensor:
        """A parameter's value before training, in fp32. It depends on the seed and the name alone."""
        return draw(self, name, shape, seed, matrix_std=None)


def targets(clips: Tensor, scored: Tensor, architecture: Architecture) -> Tensor:
    """(clips, scored, 3, pixels): each token's channels with mean 0 and deviation 1.

    Always fp32: half precision cannot resolve the contrast of a bright, flat patch.
    """
    pixels = cut(clips, architecture, scored).to(torch.float32)
    pixels -= pixels.mean(dim=-1, keepdim=True)
    deviation = torch.linalg.vector_norm(pixels, dim=-1, keepdim=True) / (pixels.shape[-1] - 1) ** 0.5
    return pixels.div_(deviation + 255e-6)  # the published 1e-6, for pixels that go up to 255


class _SquaredError(torch.autograd.Function):
    """Mean squared error per clip that allocates nothing as large as the prediction.

    The prediction's memory is reused, first for the residual and then for the gradient.
    """

    @staticmethod
    def forward(ctx: Any, prediction: Tensor, clips: Tensor, scored: Tensor, architecture: Architecture) -> Tensor:
        residual = prediction.detach()
        losses = []
        chunks = [tensor.split(TARGET_CLIPS) for tensor in (residual, clips, scored)]
        for out, pixels, which in zip(*chunks, strict=True):
            error = rearrange(targets(pixels, which, architecture), "b n c p -> b n (p c)").neg_().add_(out)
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
