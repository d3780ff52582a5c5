"""Saving matplotlib's figures, with users' text in them."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_NAME = 32


def save_figure(file: BinaryIO, draw: Callable[[], "Figure"]) -> None:
    import matplotlib.style  # It takes a while to import, and not every run draws.

    # A `$` in a class name is not mathematics. A letter that the font lacks is drawn as a box, without a warning.
    with matplotlib.style.context(["default", {"text.parse_math": False}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        draw().savefig(file, format="png", bbox_inches="tight")


def drawable(name: str, length: int = _LONGEST_NAME) -> str:
    """A user's text, short enough for an axis and without characters that cannot be drawn."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= length else name[: length - 1] + "…"
