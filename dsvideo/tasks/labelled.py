"""What the tasks that learn labels share: a pretrained encoder, of which some blocks or none go on training."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor

from dsvideo.models import Model
from dsvideo.plan.workload import Workload
from dsvideo.settings.fields import Options
from dsvideo.tasks.datasets import Datasets
from dsvideo.tasks.task import Shapes, Task
from dsvideo.tasks.tuning import TuningRecipe

R = TypeVar("R", bound=TuningRecipe)
_EMBEDDING = ("patch_embed.", "positions.")


class TuningTask(Task[R], Generic[R]):
    def bind(self, workload: Workload[R]) -> Self:
        vars(self).pop("_published_model", None)
        return super().bind(workload)

    def build_published(self) -> Model:
        return self.architecture.build()

    @cached_property
    def _published_model(self) -> Model:
        with torch.device("meta"):
            return self.build_published()

    def published_shapes(self) -> Shapes:
        return {name: tuple(value.shape) for name, value in self._published_model.named_parameters()}

    def initial_value(self, name: str, shape: Sequence[int]) -> Tensor:
        return self._published_model.initial_value(name, shape, self.recipe.seed)

    def inputs(self, batch: dict[str, Any]) -> Tensor:
        """What the model that trains takes."""
        return batch["tokens" if self.encoder else "clips"]

    def starting_notes(self, data: Datasets, options: Options) -> list[str]:
        notes = []
        if not options.finetune:
            notes.append("No --finetune, so the classifier starts from random weights.")
        if not (data.val or self.recipe.folds):
            notes.append(
                "No videos are held out, so nothing will show whether the model works. "
                "Give --folds 5, --val_share 0.2 or --val_path."
            )
        return notes

    def rate_scale(self, name: str) -> float:
        depth, recipe = self.architecture.encoder.depth, self.recipe
        if name.startswith("standardise."):
            return 0.0
        if block := re.match(r"blocks\.(\d+)\.", name):
            layer = int(block[1])
        elif name.startswith(_EMBEDDING):
            layer = -1
        elif name.startswith(("norm.", "fc_norm.")) and recipe.linear_probe:
            return 0.0
        elif name.startswith("norm."):  # Unlike `fc_norm`, this one is pretrained, so it gets the last block's rate.
            return recipe.encoder_rate * recipe.layer_decay
        else:
            return 1.0
        frozen = recipe.frozen_blocks(depth)
        return 0.0 if frozen and layer < frozen else recipe.encoder_rate * recipe.layer_decay ** (depth - layer)
