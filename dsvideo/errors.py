"""Errors that a user can act on. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(Exception):
    """Bad input or an unfit machine. The message names the cause and the fix."""


class ReportedElsewhere(UserError):
    """An error that another rank prints."""


class UnreadableVideo(UserError):
    """One video gave no frames."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f'"{self.path}" is unreadable: {self.reason}'


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space, or "" when none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.6)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def first_fault(error: "ValidationError") -> str:
    """Where in a file pydantic found its first fault, and what it is."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))[:80] or "the content"
    return f"{place}: {first['msg'].removeprefix('Value error, ')}"
