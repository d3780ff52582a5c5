"""Reading a DeepSpeed file, within limits."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hjson

from dsvideo.errors import UserError, did_you_mean
from dsvideo.plan.deepspeed.keys import KEYS, changes_nothing, usual_name
from dsvideo.settings.units import shortened
from dsvideo.system.text import read_small_text

_PACKAGE = Path(__file__).parents[2]
SHIPPED = _PACKAGE / "ds_configs" if (_PACKAGE / "ds_configs").is_dir() else _PACKAGE.parent / "ds_configs"

_MOST_CHARACTERS = 100_000
_MOST_LEVELS = 20
_LARGEST_NUMBER = 1e100


@dataclass(frozen=True)
class DeepSpeedFile:
    name: str  # as it would be typed after --deepspeed_config
    values: dict[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        """The value at a dotted key, with `default` for one that is absent or "auto"."""
        value: Any = self.values
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return default if value in (None, "auto") else value

    def section(self, key: str) -> dict[str, Any]:
        """The object at a dotted key, or an empty one. The key "" is the whole file."""
        values = self.get(key, {}) if key else self.values
        if not isinstance(values, dict):
            raise self.error(f"{key} must be an object, {{...}}.")
        return values

    def number(self, key: str, default: Any = None, least: int = 0) -> Any:
        value = self.get(key)
        if value is None:
            return default
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < math.inf:
            raise self.error(f'{key} is {shown(value)}. Write a number from {least} up, or "auto".')
        return value

    def switch(self, key: str, default: bool = False) -> bool:
        value = self.get(key, default)
        if not isinstance(value, bool):
            raise self.error(f"{key} is {shown(value)}. Write true or false.")
        return value

    def error(self, message: str) -> UserError:
        return UserError(f"{self.name}: {message}")


def read_file(source: str | os.PathLike[str] | Mapping[str, Any]) -> DeepSpeedFile:
    """A path, the name of a shipped file, or the mapping that a file would hold."""
    if isinstance(source, Mapping):
        name, values = "deepspeed_config", source
    else:
        name = os.fspath(source)
        values = _parse(name, read_small_text(_locate(name)))
    file = DeepSpeedFile(name, _plain_copy(values, name))
    for section in KEYS:
        _tidy(file, section)
    return file


def shown(value: Any) -> str:
    """A value as JSON, short enough for a message."""
    return shortened(json.dumps(value))


def _locate(name: str) -> Path:
    """A shipped file may also be called `ds_configs/NAME.json` where there is no checkout."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user.)
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long.)
        return path
    shipped = {file.stem: file for file in sorted(SHIPPED.glob("*.json"))}
    if path.stem not in shipped or str(path.parent) not in (".", "ds_configs"):
        raise UserError(
            f'No DeepSpeed file "{shortened(name, 200)}".{did_you_mean(shortened(path.stem), shipped)} '
            f"Give a path or one of {', '.join(shipped)}."
        )
    return shipped[path.stem]


def _parse(name: str, text: str) -> dict[str, Any]:
    """DeepSpeed reads its files as Hjson, which is JSON that may have comments and trailing commas."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = {}
        for key, value in pairs:
            if key in values:
                raise UserError(f"{name} sets {shortened(key)} twice. Keep one.")
            values[key] = value
        return values

    if len(text) > _MOST_CHARACTERS:
        raise UserError(f"{name} is over the limit of {_MOST_CHARACTERS:,} characters for a DeepSpeed file.")
    try:
        values = hjson.loads(text, object_pairs_hook=without_repeats)
    except hjson.HjsonDecodeError as error:
        raise UserError(f"{name} line {error.lineno} is not valid JSON: {error.msg}.") from None
    except IndexError:
        raise UserError(f"{name} is not valid JSON: it ends too early.") from None
    except RecursionError:
        raise _too_deep(name) from None
    except (ValueError, OverflowError):  # Python refuses a number of thousands of digits.
        raise _too_large(name) from None
    if not isinstance(values, dict) or "{" not in text:
        raise UserError(f"{name} must hold one JSON object, as ds_configs/zero2.json does.")
    return values


def _plain_copy(value: Any, name: str, level: int = 0) -> Any:
    """A copy that holds only JSON's types, so that it can be compared between ranks and saved."""
    if level > _MOST_LEVELS:
        raise _too_deep(name)
    if isinstance(value, Mapping):
        return {str(key): _plain_copy(item, name, level + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_copy(item, name, level + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, int | float) and not abs(value) < _LARGEST_NUMBER:
        raise _too_large(name)
    # Hjson takes anything else without quotes for text, up to the end of its line.
    if isinstance(value, str) and (value.endswith(",") or value in ("True", "False", "None")):
        raise UserError(
            f"{name}: {shortened(value.rstrip(','))} is not JSON. Write true, false, null, a number or text."
        )
    if not isinstance(value, str | int | float | None):
        raise UserError(f"{name} holds a {type(value).__name__}. Use only what JSON can hold.")
    return value


def _tidy(file: DeepSpeedFile, section: str) -> None:
    """Give each key of a section its usual name, and drop those that change nothing."""
    values = file.section(section)
    for key in list(values):
        value = values.pop(key)
        name = usual_name(section, key)
        if name in values:
            raise file.error(f"{key} and {name} are the same key. Keep one.")
        if not changes_nothing(section, name, value):
            values[name] = value


def _too_deep(name: str) -> UserError:
    return UserError(f"{name} is nested deeper than the limit of {_MOST_LEVELS} levels.")


def _too_large(name: str) -> UserError:
    return UserError(f"{name} holds a number that is not below the limit of {_LARGEST_NUMBER:g}.")
