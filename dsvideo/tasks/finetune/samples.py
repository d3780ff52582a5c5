"""A sample of fine-tuning: an augmented clip, its label, its partner in mixing, and what is dropped."""

from functools import partial
from typing import Any

import numpy as np

from dsvideo.data.sampling.clips import ClipSpec, finetune_clips
from dsvideo.data.sampling.sampler import Stream, random
from dsvideo.data.sampling.samples import Draw, Sample, Samples, Slice
from dsvideo.settings.values import Size
from dsvideo.tasks.drops import drop_factors, path_rates
from dsvideo.tasks.finetune.labels import labels_of
from dsvideo.tasks.finetune.recipe import FinetuneRecipe


class LabelledSamples(Samples[FinetuneRecipe]):
    def training_job(self, spec: ClipSpec, seed: tuple[int, ...]) -> partial[np.ndarray]:
        recipe = self.recipe
        spec = spec.but(aa=recipe.aa, hflip=recipe.hflip, reprob=recipe.reprob, crop_scale=recipe.crop_scale)
        return partial(finetune_clips, spec=spec, seed=seed, repeats=self.repeats)

    @property
    def _mixes(self) -> bool:
        """Tokens that are only measured come without pixels, and need no partner."""
        return self.recipe.mixes and self.needs_pixels

    def partner_slot(self, slot: int, videos: int) -> int:
        """Videos 2k and 2k + 1 are mixed with each other. The last of an odd batch is its own partner."""
        return min(slot ^ 1, videos - 1) if self._mixes else slot

    def extras(self, part: Slice, draw: Draw, partner: Draw) -> Sample:
        recipe = self.recipe
        sample = {"labels": self._label(draw), **self._drops(draw)}
        if self._mixes:
            rng = random(recipe.seed, Stream.MIX, min(draw.position, partner.position), draw.repeat)
            sample["partners"] = partner.clip
            sample["partner_labels"] = self._label(partner)
            sample["mix"] = mix_weights(rng, recipe.mixup, recipe.cutmix, part.size)
        return sample

    def _label(self, draw: Draw) -> Any:
        labels = labels_of(self.architecture.head)
        return labels.blank() if draw.row is None else labels.target(self.source.index, draw.row)

    def _drops(self, draw: Draw) -> Sample:
        recipe, encoder = self.recipe, self.architecture.encoder
        rng = random(recipe.seed, Stream.DROP, draw.position, draw.repeat)
        rates = {
            "paths": path_rates(recipe.drop_path, encoder.depth),
            "dropout": np.full(encoder.width, recipe.fc_drop_rate),
        }
        return {name: drop_factors(rng, rate) for name, rate in rates.items() if rate.any()}


def mix_weights(rng: np.random.Generator, mixup: float, cutmix: float, size: Size) -> np.ndarray:
    """The partner's share of each pixel: even for mixup, a box of ones for CutMix."""
    if not cutmix or (mixup and rng.random() < 0.5):
        return np.full(size, 1 - rng.beta(mixup, mixup), np.float32)
    down, across = (np.array(size) * np.sqrt(1 - rng.beta(cutmix, cutmix))).astype(int) // 2
    y, x = rng.integers(size)
    weights = np.zeros(size, np.float32)
    weights[max(0, y - down) : y + down, max(0, x - across) : x + across] = 1
    return weights
