"""Which files of a folder of frames are the video. Optical flow, masks and a cover picture often lie beside it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dsvideo.data.video import IMAGE_SUFFIXES, suffix

_DIGITS = re.compile(r"(\d+)")
_WORD = re.compile(r"[a-z]+")
_DERIVED = re.compile(r"(opt|optical)?flow[xyuv]?|depth|disp|disparity|masks?|seg|labels?|gt|thumb|thumbnail")
_FLOW_AXES = {"x", "y", "u", "v"}
_PICTURE = {"img", "image", "frame", "rgb", "color", "colour"}
_MOST_SERIES = 16  # With more, the names follow no pattern, and every image is a frame.


class FrameNames(NamedTuple):
    frames: list[str]  # in natural order, where 2.jpg comes before 10.jpg
    others: list[str]  # the images that are no part of the video


def frame_names(names: Iterable[str]) -> FrameNames:
    """Sorts out the names in a folder. A series is the images whose names differ only in their numbers."""
    images = sorted(filter(_is_image, names), key=_natural)
    series = defaultdict(list)
    for name in images:
        series[_DIGITS.sub("0", name.lower())].append(name)
    numbered = [pattern for pattern, members in series.items() if len(members) > 1]
    if not numbered or not 1 < len(series) <= _MOST_SERIES:
        return FrameNames(images, [])

    words = {pattern: set(_WORD.findall(pattern.rpartition(".")[0])) for pattern in series}
    # A word that all series share is the video's name, even if it is "flow".
    shared = set.intersection(*(words[pattern] for pattern in numbered))
    derived = {pattern for pattern in series if _is_derived(words[pattern] - shared)}

    def preference(pattern: str) -> tuple[bool, ...]:
        return pattern not in derived, words[pattern] - shared <= _PICTURE, not pattern.endswith(".png")

    main = max(numbered, key=lambda pattern: (preference(pattern), len(series[pattern])))
    main_numbers = set(map(_numbers, series[main]))
    others = set()
    for pattern, members in series.items():
        is_cover = "0" not in pattern
        runs_beside = 2 * len(main_numbers.intersection(map(_numbers, members))) > len(members)
        if pattern != main and (pattern in derived or is_cover or runs_beside):
            others.update(members)
    return FrameNames([name for name in images if name not in others], [name for name in images if name in others])


def _is_image(name: str) -> bool:
    return not name.startswith(".") and suffix(name) in IMAGE_SUFFIXES


def _is_derived(words: set[str]) -> bool:
    names_an_axis = bool(words) and words <= _FLOW_AXES
    return names_an_axis or any(map(_DERIVED.fullmatch, words))


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, _DIGITS.findall(name)))


def _natural(name: str) -> tuple[list[int | str], str]:
    parts = _DIGITS.split(name.rpartition(".")[0].lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
