"""The pretraining model and its loss."""

import torch
from einops import rearrange
from torch import Tensor, nn

from dsvideo.models.encoder import Model, TokenEncoder
from dsvideo.models.layers.block import stack_of_blocks
from dsvideo.models.layers.linear import Linear
from dsvideo.models.layers.loss import SquaredError
from dsvideo.models.layers.norm import LayerNorm
from dsvideo.models.layers.positions import position_table
from dsvideo.models.layers.tokens import cut
from dsvideo.parts import Architecture, Encoder, PixelDecoder


class Decoder(nn.Module):
    def __init__(self, encoder: Encoder, decoder: PixelDecoder) -> None:
        super().__init__()
        self.blocks = stack_of_blocks(encoder, decoder.width, decoder.depth, decoder.heads)
        self.norm = LayerNorm(decoder.width, encoder.norm_eps)
        self.head = Linear(decoder.width, encoder.token_values)

    def forward(self, x: Tensor, scored: int, paths: Tensor | None = None) -> Tensor:
        """Predicts the last `scored` tokens. The last block works on no others."""
        for number, block in enumerate(self.blocks):
            first = x.shape[1] - scored if number == len(self.blocks) - 1 else 0
            x = block(x, None if paths is None else paths[:, number].to(x.dtype), first)
        x = self.norm(x)
        return self.head(x)


class MaskedAutoencoder(Model):
    """Masks are token numbers, (clips, count), in three sets:

    `visible` go through the encoder. `scored` are predicted. `unscored` (dual masking only) get a mask token
    as well, but are no part of the loss.

    `paths` are the drop-path factors, (clips, blocks, 2), of the encoder's blocks and then the decoder's.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        encoder, decoder = architecture.encoder, architecture.head
        assert isinstance(decoder, PixelDecoder)
        self.mask_token = nn.Parameter(torch.empty(1, 1, decoder.width))
        self.encoder = TokenEncoder(architecture)
        self.encoder_to_decoder = Linear(encoder.width, decoder.width, bias=False)
        self.decoder = Decoder(encoder, decoder)
        self.decoder_positions = position_table(architecture, decoder.width)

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
        return SquaredError.apply(prediction, self._targets, clips, scored)

    def _targets(self, clips: Tensor, scored: Tensor) -> Tensor:
        return rearrange(targets(clips, scored, self.architecture.encoder), "b n c p -> b n (p c)")

    def predict(
        self,
        clips: Tensor,
        visible: Tensor,
        scored: Tensor,
        unscored: Tensor | None = None,
        paths: Tensor | None = None,
    ) -> Tensor:
        """(clips, scored, values): normalised pixels laid out as (time, row, column, channel)."""
        x = self.encoder_to_decoder(self.encoder(clips, visible, paths))
        table = self.decoder_positions(clips, x)
        masked = scored if unscored is None else torch.cat([unscored, scored], dim=1)
        x = torch.cat([x + table[visible], self.mask_token + table[masked]], dim=1)
        decoder_paths = None if paths is None else paths[:, self.architecture.encoder.depth :]
        return self.decoder(x, scored.shape[1], decoder_paths)

    def features(self, clips: Tensor) -> Tensor:
        return self.encoder.features(clips)


def targets(clips: Tensor, scored: Tensor, encoder: Encoder) -> Tensor:
    """(clips, scored, 3, pixels): each token's channels with mean 0 and deviation 1.

    Always fp32: half precision cannot resolve the contrast of a bright, flat patch.
    """
    pixels = cut(clips, encoder, scored).to(torch.float32)
    pixels -= pixels.mean(dim=-1, keepdim=True)
    deviation = torch.linalg.vector_norm(pixels, dim=-1, keepdim=True) / (pixels.shape[-1] - 1) ** 0.5
    return pixels.div_(deviation + 255e-6)  # the published 1e-6, for pixels that go up to 255
