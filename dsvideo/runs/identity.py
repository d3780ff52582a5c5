"""Comparing two identities. An identity is all that decides a run's updates, as JSON."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from dsvideo.settings.architecture import Architecture
from dsvideo.settings.units import shortened

Identity = Mapping[str, Any]
Changes = dict[str, tuple[Any, Any]]  # each setting's old and new value

# A model can go on training with other values of these. Its other fields make it another model.
_ADJUSTABLE = {"num_frames", "input_size", "sampling", "sampling_rate", "fps", "target_mean", "target_std"}
_MODEL_KEYS = {"task", "own_parts", *(field.name for field in fields(Architecture))} - _ADJUSTABLE


def differences(old: Identity, new: Identity, defaults: Mapping[str, Any] | None = None) -> Changes:
    """A setting that `old` lacks was added by a later version, so the run had its default, or else None."""
    before = {**(defaults or {}), **_flattened(old)}
    return {
        key: (before.get(key), value) for key, value in _flattened(new).items() if not _same(before.get(key), value)
    }


def is_another_model(changes: Changes) -> bool:
    return not _MODEL_KEYS.isdisjoint(changes)


def describe(changes: Changes, sentence: str = "{key} was {old}, is now {new}") -> list[str]:
    return [
        "the task's head or loss computes something else"
        if key == "own_behaviour"
        else sentence.format(key=key, old=shortened(str(old), 100), new=shortened(str(new), 100))
        for key, (old, new) in changes.items()
    ]


def _same(old: Any, new: Any) -> bool:
    """Computed numbers may differ in their last digits from one machine to the next."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return all(
            math.isclose(old[key], new[key], rel_tol=1e-4) if isinstance(old[key], float) else old[key] == new[key]
            for key in old
        )
    return old == new


def _flattened(identity: Identity) -> dict[str, Any]:
    """The architecture's fields beside the other settings, including those that are not stored at their default."""
    settings = dict(identity)
    architecture = settings.pop("architecture")
    for field in fields(Architecture):
        if field.default is not MISSING:
            settings[field.name] = list(field.default) if isinstance(field.default, tuple) else field.default
    return settings | architecture | {"window_seconds": None}  # It follows from the data, and changes no update.
