"""A colour for each run or class."""

import numpy as np

_PALETTE = ("#2f7ed8", "#e8710a", "#1a9e77", "#c74fa8", "#8a6fdf", "#b8960c", "#17a5b8", "#a9714b")


def colour(number: int) -> str:
    if number < len(_PALETTE):
        return _PALETTE[number]
    hue = number * np.pi * (3 - 5**0.5)  # Steps of the golden angle never repeat.
    channels = (round(135 + 85 * np.cos(hue + third * 2 * np.pi / 3)) for third in range(3))
    return "#" + "".join(f"{channel:02x}" for channel in channels)
