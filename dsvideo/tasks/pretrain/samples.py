"""A sample of pretraining: a cropped clip and its mask."""

from functools import partial

import numpy as np

from dsvideo.data.sampling.clips import ClipSpec, pretrain_clips
from dsvideo.data.sampling.sampler import Stream, random
from dsvideo.data.sampling.samples import Draw, Sample, Samples, Slice
from dsvideo.tasks.drops import drop_factors, path_rates
from dsvideo.tasks.pretrain.masks import Mask, motion_mask, random_mask, tube_mask
from dsvideo.tasks.pretrain.recipe import PretrainRecipe


class MaskedSamples(Samples[PretrainRecipe]):
    def training_job(self, spec: ClipSpec, seed: tuple[int, ...]) -> partial[np.ndarray]:
        return partial(pretrain_clips, spec=spec, seed=seed, repeats=self.repeats)

    def extras(self, part: Slice, draw: Draw, partner: Draw) -> Sample:
        sample = self._mask(part, draw)._asdict()
        if self.recipe.mask_type == "motion":
            sample["visible_among_moving"], sample["scored_among_moving"] = sample.pop("visible"), sample.pop("scored")
        if self.recipe.drop_path:
            sample["paths"] = self._paths(draw)
        return sample

    def _mask(self, part: Slice, draw: Draw) -> Mask:
        recipe = self.recipe
        rng = random(recipe.seed, Stream.MASK, draw.position, draw.repeat)
        grid = self.architecture.encoder.grid(part.frames, part.size)
        if recipe.mask_type == "motion":
            return motion_mask(rng, grid, recipe.mask_ratio)
        if recipe.mask_type == "random":
            return random_mask(rng, grid, recipe.mask_ratio)
        return tube_mask(rng, grid, recipe.mask_ratio, recipe.decoder_mask_ratio)

    def _paths(self, draw: Draw) -> np.ndarray:
        depths = (self.architecture.encoder.depth, self.architecture.settings.get("decoder_depth", 0))
        rates = np.concatenate([path_rates(self.recipe.drop_path, depth) for depth in depths])
        return drop_factors(random(self.recipe.seed, Stream.DROP, draw.position, draw.repeat), rates)
