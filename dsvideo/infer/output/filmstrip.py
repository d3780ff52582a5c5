"""Clips side by side, as a still or as an animation."""

from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_LEAST_SIDE = 192  # pixels, as are the next two
_GAP = 6
_LINE = 24
_MOST_COLUMNS = 8

Cell = tuple[str, np.ndarray]  # A title, and a frame.


def save_still(file: BinaryIO, clips: Mapping[str, np.ndarray], caption: Sequence[str]) -> None:
    """A PNG with a row of up to 8 frames for each clip. `clips` are (T, S, S, 3), by title."""
    rows = []
    for title, clip in clips.items():
        first, *others = clip[:: -(-len(clip) // _MOST_COLUMNS)]
        rows.append([(title, first), *(("", frame) for frame in others)])
    _sheet(rows, caption).save(file, "PNG")


def save_animation(file: BinaryIO, clips: Mapping[str, np.ndarray], caption: Sequence[str]) -> None:
    """A GIF that plays the clips side by side."""
    moments = zip(*clips.values(), strict=True)
    first, *others = (_sheet([list(zip(clips, frames, strict=True))], caption) for frames in moments)
    first.save(file, "GIF", save_all=True, append_images=others, duration=160, loop=0)


def _sheet(rows: Sequence[Sequence[Cell]], caption: Sequence[str]) -> Image.Image:
    font = ImageFont.load_default(15)
    _, first_frame = rows[0][0]
    side = len(first_frame) * -(-_LEAST_SIDE // len(first_frame))  # A whole multiple keeps every pixel a square.
    widths = [len(rows[0]) * (side + _GAP), *(int(font.getlength(line)) + _GAP for line in caption)]
    bottom = len(rows) * (side + _LINE) + _GAP
    sheet = Image.new("RGB", (max(widths) + _GAP, bottom + len(caption) * _LINE), "white")
    draw = ImageDraw.Draw(sheet)
    for row, cells in enumerate(rows):
        for column, (title, frame) in enumerate(cells):
            left, top = _GAP + column * (side + _GAP), row * (side + _LINE)
            draw.text((left, top + 4), title, "black", font)
            sheet.paste(Image.fromarray(frame).resize((side, side), Image.Resampling.NEAREST), (left, top + _LINE))
    for number, line in enumerate(caption):
        draw.text((_GAP, bottom + number * _LINE), line, "black", font)
    return sheet
