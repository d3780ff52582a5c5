"""Pretraining from a teacher as the engine and the loop see it."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from dsvideo.data.sampling.loader import Batch
from dsvideo.models import Model
from dsvideo.models.encoder import TokenEncoder
from dsvideo.models.layers.linear import Linear
from dsvideo.models.layers.loss import SquaredError
from dsvideo.models.layers.tokens import take
from dsvideo.parts import Architecture
from dsvideo.plan.workload import Workload
from dsvideo.settings.fields import Options
from dsvideo.tasks.datasets import Datasets
from dsvideo.tasks.frozen import FrozenEncoder
from dsvideo.tasks.pretrain.task import PretrainingTask
from dsvideo.tasks.task import Forward, Observed, Shapes

_FEW_VIDEOS = 1000


class Student(TokenEncoder):
    """An encoder, and a linear layer to the teacher's width that only training needs."""

    def __init__(self, architecture: Architecture, teacher_width: int) -> None:
        super().__init__(architecture)
        self.projection = Linear(architecture.encoder.width, teacher_width)

    def forward(self, clips: Tensor, visible: Tensor, tokens: Tensor, paths: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """The loss of each clip, in fp32. `tokens` are the teacher's, which has seen the whole clip."""
        prediction = self.projection(super().forward(clips, visible, paths))
        return SquaredError.apply(prediction, _targets, tokens, visible)

    def features(self, clips: Tensor) -> Tensor:
        return super().forward(clips).mean(dim=1)


def _targets(tokens: Tensor, visible: Tensor) -> Tensor:
    """Each is normalised, so that predicting zero has a loss of 1."""
    return F.layer_norm(take(tokens, visible).float(), tokens.shape[-1:])


class DistillingTask(PretrainingTask):
    def bind(self, workload: Workload[Any]) -> Self:
        super().bind(workload)
        assert workload.outside
        self._teacher_width = workload.outside.encoder.width
        self.encoder = FrozenEncoder(workload.outside, False, self.architecture.encoder.patch_size)
        return self

    def build_model(self) -> Model:
        return Student(self.architecture, self._teacher_width)

    def published_shapes(self) -> Shapes:
        return {name: shape for name, shape in self.parameter_shapes().items() if not name.startswith("projection.")}

    def losses(self, model: Forward, batch: Batch) -> Tensor:
        visible, _ = self.masks(batch)
        return model(batch["clips"], visible, batch["tokens"], batch.get("paths"))

    def _observe(self, model: Forward, batch: Batch) -> Observed:
        losses = self.losses(model, batch)
        return {"val_loss": losses, "val_zero_loss": torch.ones_like(losses)}

    def notes(self, data: Datasets, options: Options) -> list[str]:
        notes = super().notes(data, options)
        if len(data.train) < _FEW_VIDEOS:
            notes = [
                f"A student needs thousands of clips, and there are {len(data.train):,}. "
                "With little footage, label some and use `dsvideo finetune --recipe few_videos`."
            ]
        if any(name.startswith("decoder_") for name in self.recipe.model_fields_set):
            notes.append("A student has no decoder, so the decoder's settings do nothing.")
        return notes
