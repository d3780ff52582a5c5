"""The fine-tuning model."""

from collections.abc import Sequence

from torch import Tensor, nn

from dsvideo.errors import UserError
from dsvideo.models.encoder import LabelledTrunk, Model
from dsvideo.models.heads.pooling import Standardise, make_pool
from dsvideo.models.initial import draw
from dsvideo.models.layers.linear import Linear
from dsvideo.models.layers.norm import LayerNorm
from dsvideo.parts import Architecture, LabelHead


class TokenClassifier(Model):
    """All of a classifier that follows the encoder. By itself, it takes a frozen encoder's tokens in place of clips."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        assert isinstance(architecture.head, LabelHead)
        encoder, self.labels = architecture.encoder, architecture.head
        self.standardise = Standardise(encoder.width) if self.labels.standardise else nn.Identity()
        self.pool = make_pool(self.labels.pooling, encoder)
        self.fc_norm = nn.Identity() if encoder.norm_before_pooling else LayerNorm(encoder.width, encoder.norm_eps)
        self.head: nn.Module | None = Linear(encoder.width, len(self.labels.classes)) if self.labels.classes else None

    def tokens(self, clips: Tensor, paths: Tensor | None, kept: Tensor | None) -> Tensor:
        return clips.to(next(self.parameters()).dtype)

    def features(self, clips: Tensor, paths: Tensor | None = None, kept: Tensor | None = None) -> Tensor:
        """One vector per clip, which is what the head reads."""
        return self.fc_norm(self.pool(self.standardise(self.tokens(clips, paths, kept))))

    def forward(
        self,
        clips: Tensor,
        paths: Tensor | None = None,
        dropout: Tensor | None = None,
        standardised: bool = False,
        kept: Tensor | None = None,
    ) -> Tensor:
        """Logits, or a regression's answers in their own units.

        dropout: (clips, width), factors for the features. They come with the clips, so no split can change them.
        standardised: leave a regression's answers as the head gives them, which is what training compares.
        kept: (clips, count), the numbers of the tokens to encode, in place of the model's own choice.
        """
        if self.head is None:
            raise UserError(
                "These weights were loaded without a head, so they give no answers. Use model.features(clips), "
                "or pass the module that they were trained with: load_model(weights, head=module)."
            )
        features = self.features(clips, paths, kept)
        if dropout is not None:
            features = features * dropout.to(features.dtype)
        outputs = self.head(features)
        return outputs if standardised else self.in_own_units(outputs)

    def in_own_units(self, outputs: Tensor) -> Tensor:
        """Undoes the standardisation of a regression's targets. Logits stay as they are."""
        if not self.labels.target_std:
            return outputs
        outputs = outputs.double() if self.labels.needs_float64 else outputs.float()
        return outputs * outputs.new_tensor(self.labels.target_std) + outputs.new_tensor(self.labels.target_mean)

    def initial_value(self, name: str, shape: Sequence[int], seed: int) -> Tensor:
        # The original cuts these normals at +-2, which is a hundred deviations out.
        return draw(self, name, shape, seed, matrix_std=0.02 * (0.001 if name == "head.weight" else 1))


class Classifier(TokenClassifier, LabelledTrunk):
    """It inherits both halves, since the original's parameters have no prefix."""

    tokens = LabelledTrunk.tokens
