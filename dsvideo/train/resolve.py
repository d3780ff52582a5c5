"""Reconciling the settings with the starting weights and the data. The plan and the run both do it here."""

from dataclasses import replace
from typing import Any

from dsvideo.parts import SETTINGS, Architecture, Encoder
from dsvideo.plan.workload import Workload
from dsvideo.settings.load import Settings
from dsvideo.settings.models import SIZE_KEYS, SIZES
from dsvideo.tasks import TASKS

# These depend on the data or on the user's choice, and not on the weights.
_NEVER_FOLLOWED = ("sampling", "sampling_rate", "problem_type", "keep_tokens")


def stated_model(settings: Settings) -> dict[str, Any]:
    """What the user has said of the model. It fills in what a file of weights does not say."""
    size = SIZES[settings.recipe.model] if "model" in settings.stated else {}
    return size | settings.recipe.model_dump(include=SETTINGS & settings.stated)


def follow(settings: Settings, start: Architecture | None) -> Settings:
    """`start` is the model that training starts from."""
    return replace(settings, recipe=settings.recipe.but(**_followed(settings, start))) if start else settings


def resolve(
    settings: Settings,
    start: Architecture | None,
    videos: int,
    fitted: dict[str, Any],
    second: Architecture | None = None,
) -> tuple[Settings, Workload]:
    """For settings that `follow` the weights. `fitted` are those that follow from the data."""
    recipe = settings.recipe.sized_for(videos)
    return replace(settings, recipe=recipe), TASKS[settings.task].workload.of(recipe, start, second, **fitted)


def _followed(settings: Settings, start: Architecture) -> dict[str, Any]:
    """The shape of the starting weights, wherever the user stated none."""
    recipe, encoder = settings.recipe, start.encoder
    kept = {*settings.stated, *_NEVER_FOLLOWED, *(SIZE_KEYS if "model" in settings.stated else ())}
    same_kind = [name for name, size in SIZES.items() if size.get("encoder_kind", Encoder.kind) == encoder.kind]
    size = next((name for name in same_kind if SIZES[name]["encoder_embed_dim"] == encoder.width), None)
    offered = start.settings | {"model": size}
    if encoder.rotates and recipe.model in same_kind:  # The recipe's clip was chosen for any weights of this kind.
        kept |= {"num_frames", "input_size"}
        if recipe.model == size and recipe.encoder_depth:
            offered["encoder_depth"] = min(recipe.encoder_depth, encoder.depth)
    fields = type(recipe).model_fields
    return {key: value for key, value in offered.items() if value and key in fields and key not in kept}
