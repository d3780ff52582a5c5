"""Multigrid training: most updates see smaller clips in larger batches."""

import math

from dsvideo.errors import UserError
from dsvideo.plan.schedule import Phase, Shape
from dsvideo.settings.values import Size
from dsvideo.tasks.pretrain.recipe import PretrainRecipe

_LONG_CYCLES = 3
_FINAL_SHARE = 0.125  # This share of the videos is seen last, at the full shape.


def multigrid_phases(recipe: PretrainRecipe, patch: int, batches: int) -> list[Phase]:
    """Long cycles of four phases with equally many updates, a short cycle inside each, then the full shape."""
    # Dual masking keeps the same number of tokens in every clip only over whole periods of four slices.
    unit = recipe.tubelet_size * (4 if recipe.decoder_mask_ratio else 1)
    smallest = next(n for n in range(1, max(recipe.input_size)) if int(recipe.mask_ratio * n * n))

    def phase(frame_halvings: int, area_halvings: int) -> tuple[Shape, ...]:
        frames = max(1, round(recipe.num_frames / 2**frame_halvings / unit)) * unit
        rate = 2 ** (frame_halvings + area_halvings)
        return tuple(
            Shape(
                frames,
                Size(*(max(smallest, round(side / 2 ** (halvings / 2) / patch)) * patch for side in recipe.input_size)),
                2 ** (frame_halvings + halvings),
                rate,
            )
            for halvings in (2, 1, area_halvings)
        )

    cycle = [phase(2, 1), phase(1, 1), phase(1, 0), phase(0, 0)]
    one_round = sum(Phase(shapes, 1).batches for shapes in cycle)
    rounds = int(batches * (1 - _FINAL_SHARE) / one_round)
    if not rounds:
        raise UserError(
            f"Multigrid needs a run of at least {math.ceil(one_round / (1 - _FINAL_SHARE))} global batches, and "
            f"this one has {batches}. Raise --epochs or lower --global_batch."
        )
    cycles = min(_LONG_CYCLES, rounds)
    phases = [Phase(shapes, (rounds + n) // cycles) for n in range(cycles) for shapes in cycle]
    return [*phases, Phase((Shape(recipe.num_frames, recipe.input_size),), batches - rounds * one_round)]
