"""The argument parser that every command shares. Flags, their help and their limits come from a `Section`."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeVar, get_origin

from pydantic.fields import FieldInfo

from dsvideo.errors import UserError, did_you_mean
from dsvideo.settings.units import shortened
from dsvideo.settings.values import Section

S = TypeVar("S", bound=Section)


class Parser(argparse.ArgumentParser):
    """Takes hyphens for underscores, and raises `UserError` with the nearest flag for an unknown one."""

    def __init__(self, command: str, description: str | None, json: bool = False) -> None:
        super().__init__(prog=f"dsvideo {command}", description=description, allow_abbrev=False)
        if json:
            self.add_argument("--json", action="store_true", help="print one JSON object")

    def add_settings(self, fields: Mapping[str, FieldInfo], title: str | None = None, defaults: bool = True) -> None:
        """A flag for each field. Values stay text for their section to check, and a flag not given leaves no trace."""
        group = self.add_argument_group(title) if title else self
        for name, field in fields.items():
            text = _with_default(field) if defaults else field.description
            group.add_argument(f"--{name}", default=argparse.SUPPRESS, help=text, **self._shape(field))

    def read(self, section: type[S], argv: Sequence[str]) -> tuple[S, dict[str, Any]]:
        """The section, checked before anything slow is imported, and all flags as they were given."""
        self.add_settings(section.model_fields)
        flags = vars(self.parse(argv))
        return section.merged({}, flags), flags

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

    def _shape(self, field: FieldInfo) -> dict[str, Any]:
        if field.annotation in (bool, bool | None):
            if self._get_positional_actions():  # A switch that may have a value would swallow the next word.
                return {"action": "store_true"}
            return {"nargs": "?", "const": True, "metavar": "BOOL"}
        if get_origin(field.annotation) is not tuple:
            return {"metavar": "X"}
        # A list of any length, such as of paths, grows when its flag is repeated.
        is_pair = not field.is_required() and field.default
        return {"nargs": "+", "action": "store" if is_pair else "extend", "metavar": "X"}


def _with_default(field: FieldInfo) -> str:
    """The description and the default, unless that is nothing or the description has its own words for it."""
    text, default = str(field.description), field.default
    if field.is_required() or default in (None, ()) or default is False or "unless set" in text:
        return text
    return f"{text}; {format(default, 'g' if isinstance(default, float) else '')} unless set"
