"""Pretraining as the engine and the loop see it."""

from dataclasses import replace

import torch
from torch import Tensor

from dsvideo.data.sampling.loader import Batch
from dsvideo.models.heads.autoencoder import targets
from dsvideo.settings.fields import Options
from dsvideo.settings.recompute import TARGET_CLIPS
from dsvideo.tasks.datasets import Datasets, read_datasets
from dsvideo.tasks.pretrain.masks import place_on_motion
from dsvideo.tasks.pretrain.probe import probe_validation, read_probe_videos
from dsvideo.tasks.pretrain.recipe import PretrainRecipe
from dsvideo.tasks.pretrain.samples import MaskedSamples
from dsvideo.tasks.pretrain.workload import HELD_OUT
from dsvideo.tasks.task import Forward, Measured, Observed, Task, Validation


class PretrainingTask(Task[PretrainRecipe]):
    samples_type = MaskedSamples
    small_data_recipe = "warm_start"

    @classmethod
    def read_data(cls, recipe: PretrainRecipe, options: Options, by_content: bool = True) -> Datasets:
        data = read_datasets(recipe, options, same_classes=False, by_content=by_content)
        if not recipe.probe_path:
            return data
        probe = read_probe_videos(recipe, options)
        return replace(data, probe=probe, notes=[*data.notes, *probe.notes])

    def losses(self, model: Forward, batch: Batch) -> Tensor:
        return model(batch["clips"], *self.masks(batch), batch["unscored"], batch.get("paths"))

    def masks(self, batch: Batch) -> list[Tensor]:
        """The numbers of the visible tokens, and of those that are scored."""
        if "visible" in batch:
            return [batch["visible"], batch["scored"]]
        among_moving = batch["visible_among_moving"], batch["scored_among_moving"]
        return place_on_motion(batch["clips"], self.architecture.encoder, *among_moving)

    def validations(self, data: Datasets, options: Options) -> list[Validation]:
        validations = []
        if data.val:
            samples = self.held_out_samples(data.val, options, (1, 1), **HELD_OUT)
            validations.append(Validation(samples, self._observe, _mean_losses, _describe))
        if data.probe:
            validations.append(probe_validation(self.recipe, self.architecture, data.probe, options))
        return validations

    def _observe(self, model: Forward, batch: Batch) -> Observed:
        """Each clip's loss, and the loss that predicting zero would have."""
        zero_losses = []
        for clips, scored in zip(batch["clips"].split(TARGET_CLIPS), batch["scored"].split(TARGET_CLIPS), strict=True):
            zero_losses.append(targets(clips, scored, self.architecture.encoder).square_().flatten(1).mean(1))
        return {"val_loss": self.losses(model, batch), "val_zero_loss": torch.cat(zero_losses)}


def _mean_losses(observed: Observed) -> Measured:
    means = {key: losses.double().mean().item() for key, losses in observed.items()}
    return {**means, "val_videos": len(observed["val_loss"])}


def _describe(scores: Measured) -> str:
    return "held-out loss {val_loss:.4f} on {val_videos:,} videos; predicting zero gives {val_zero_loss:.4f}".format(
        **scores
    )
