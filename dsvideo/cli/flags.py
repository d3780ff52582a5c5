"""The argument parser that every command shares."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from dsvideo.errors import UserError, did_you_mean


class Parser(argparse.ArgumentParser):
    """Takes hyphens for underscores, and raises `UserError` with the nearest flag for an unknown one."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"dsvideo {command}", description=description, allow_abbrev=False)

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        return self.parse_args([self._known(word) if word.startswith("--") and word != "--" else word for word in argv])

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")

    def _known(self, word: str) -> str:
        name, equals, value = word[2:].partition("=")
        flag = "--" + name.replace("-", "_")
        if flag not in self._option_string_actions:
            hint = did_you_mean(flag, self._option_string_actions)
            raise UserError(f"Unknown flag --{name}.{hint} See {self.prog} --help.")
        return flag + equals + value
