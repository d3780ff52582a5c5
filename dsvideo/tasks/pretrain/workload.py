"""Pretraining as the planner sees it."""

import math
from functools import cached_property
from typing import Any, ClassVar, Self

from dsvideo.errors import UserError
from dsvideo.parts import Feed, Grid, Head, PixelDecoder
from dsvideo.plan.schedule import Schedule, updates_per_epoch
from dsvideo.plan.workload import Workload
from dsvideo.tasks.pretrain.multigrid import multigrid_phases
from dsvideo.tasks.pretrain.recipe import PretrainRecipe

# Held-out videos always get the plain tube mask, so that the losses of different recipes compare.
HELD_OUT = {"mask_type": "tube", "decoder_mask_ratio": 0, "drop_path": 0}


def motion_feed(grid: Grid, mask_ratio: float) -> Feed:
    """As many tokens are visible as under a tube mask, and twice as many are predicted, as in EVEREST."""
    tokens, hidden = math.prod(grid), grid[0] * int(mask_ratio * (grid[1] * grid[2]))
    return Feed(tokens, tokens - hidden, min(hidden, 2 * (tokens - hidden)), ranked=True)


class PretrainWorkload(Workload[PretrainRecipe]):
    head: ClassVar[type[Head]] = PixelDecoder

    def check(self) -> None:
        recipe, (slices, rows, columns) = self.recipe, self.grid
        if not int(recipe.mask_ratio * rows * columns):
            raise UserError(
                f"mask_ratio {recipe.mask_ratio} hides none of a frame's {rows * columns} places. "
                "Raise --mask_ratio or --input_size."
            )
        if recipe.decoder_mask_ratio and recipe.mask_type != "tube":
            raise UserError(f"Dual masking needs the tube mask, not {recipe.mask_type}. Set --decoder_mask_ratio 0.")
        if recipe.decoder_mask_ratio and slices % 4:
            raise UserError(
                f"Dual masking repeats every {4 * recipe.tubelet_size} frames, and num_frames is "
                f"{recipe.num_frames}. Use a multiple of that."
            )

    @cached_property
    def feed(self) -> Feed:
        moving = motion_feed(self.grid, self.recipe.mask_ratio)
        if self.recipe.mask_type == "motion":
            return moving
        visible, hidden, decoded = moving.visible, self.tokens - moving.visible, 1 - self.recipe.decoder_mask_ratio
        return Feed(self.tokens, visible, int(hidden * decoded), int(visible * decoded) if decoded < 1 else 0)

    @property
    def fewer_tokens(self) -> dict[str, Any]:
        return {} if self.feed.ranked else {"mask_type": "motion", "decoder_mask_ratio": 0}

    @cached_property
    def held_out(self) -> Self | None:
        return self.changed(HELD_OUT) if self.feed.ranked else None

    def schedule(self, videos: int) -> Schedule:
        recipe = self.recipe
        if not recipe.multigrid:
            return Schedule(recipe, videos)
        batches = round(recipe.epochs * recipe.multigrid_epoch_factor) * updates_per_epoch(recipe, videos)
        return Schedule(recipe, videos, multigrid_phases(recipe, self.architecture.encoder.patch_size, batches))
