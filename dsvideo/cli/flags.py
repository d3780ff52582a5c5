"""The argument parser that every command shares, and the types of its numbers."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, get_origin

from pydantic.fields import FieldInfo

from dsvideo.errors import UserError, did_you_mean
from dsvideo.settings.units import parse_number, shortened


class Parser(argparse.ArgumentParser):
    """Takes hyphens for underscores, and raises `UserError` with the nearest flag for an unknown one."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"dsvideo {command}", description=description, allow_abbrev=False)

    def add_settings(self, fields: Mapping[str, FieldInfo], title: str | None = None) -> None:
        """A flag for each field. Values stay text for their section to check, and a flag not given leaves no trace."""
        group = self.add_argument_group(title) if title else self
        for name, field in fields.items():
            group.add_argument(f"--{name}", default=argparse.SUPPRESS, help=field.description, **_shape(field))

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        return self.parse_args([self._respelled(word) for word in argv])

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{shortened(message, 400)}. See {self.prog} --help.")

    def _respelled(self, word: str) -> str:
        """A flag with underscores for its hyphens. Any other word stays as it is."""
        if not word.startswith("--") or word == "--":
            return word
        name, equals, value = word.removeprefix("--").partition("=")
        flag = "--" + name.replace("-", "_")
        if flag not in self._option_string_actions:
            hint = did_you_mean(shortened(flag), self._option_string_actions)
            raise UserError(f"Unknown flag --{shortened(name)}.{hint} See {self.prog} --help.")
        return flag + equals + value


def _shape(field: FieldInfo) -> dict[str, Any]:
    if field.annotation in (bool, bool | None):
        return {"nargs": "?", "const": True, "metavar": "BOOL"}
    if get_origin(field.annotation) is not tuple:
        return {"metavar": "X"}
    # A list of any length, such as of paths, grows when its flag is repeated.
    is_pair = not field.is_required() and field.default
    return {"nargs": "+", "action": "store" if is_pair else "extend", "metavar": "X"}


def whole_number(least: int, most: int) -> Callable[[str], int]:
    """An argparse `type` for a whole number within these limits, written as `1000` or `1e3`."""

    def parse(text: str) -> int:
        value = _number_within(text, least, most)
        if value is None or value % 1:
            raise argparse.ArgumentTypeError(f"{shortened(text)} is not a whole number from {least:,} to {most:,}")
        return int(value)

    return parse


def number(least: float, most: float) -> Callable[[str], float]:
    """An argparse `type` for a number within these limits, which are both allowed."""

    def parse(text: str) -> float:
        value = _number_within(text, least, most)
        if value is None:
            raise argparse.ArgumentTypeError(f"{shortened(text)} is not a number from {least:g} to {most:g}")
        return float(value)

    return parse


def _number_within(text: str, least: float, most: float) -> float | None:
    try:
        value = parse_number(text)
    except ValueError:
        return None
    return value if least <= value <= most else None
