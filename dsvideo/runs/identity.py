"""Comparing two identities. An identity is all that decides a run's updates, as JSON."""

import math
from collections.abc import Mapping
from typing import Any

from dsvideo.parts import SETTINGS, Architecture, Clip
from dsvideo.settings.units import shortened

Identity = Mapping[str, Any]
Changes = dict[str, tuple[Any, Any]]  # each setting's old and new value

# A model can go on training with other values of these. Its other fields make it another model.
_ADJUSTABLE = {*Clip.setting_names(), "target_mean", "target_std"}
_MODEL_KEYS = {"task", "own_parts", "encoder_kind", *SETTINGS} - _ADJUSTABLE
_IN_WORDS = {"own_behaviour": "the task's head or loss computes something else", "teacher": "the teacher is another"}


def differences(old: Identity, new: Identity, defaults: Mapping[str, Any] | None = None) -> Changes:
    """A setting that `old` lacks was added by a later version, so the run had its default, or else None."""
    before, after = {**(defaults or {}), **_flattened(old)}, _flattened(new)
    pairs = {
        key: (before.get(key), after.get(key)) for key in (*after, *(key for key in old if key.startswith("own_")))
    }
    return {key: pair for key, pair in pairs.items() if not _same(*pair)}


def is_another_model(changes: Changes) -> bool:
    return not _MODEL_KEYS.isdisjoint(changes)


def describe(changes: Changes, sentence: str = "{key} was {old}, is now {new}") -> list[str]:
    return [
        _IN_WORDS[key]
        if key in _IN_WORDS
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
    """The model's settings beside the others."""
    settings = dict(identity)
    model = Architecture.from_stored(settings.pop("architecture"))
    return settings | model.settings | {"window_seconds": None}  # That follows from the data alone.
