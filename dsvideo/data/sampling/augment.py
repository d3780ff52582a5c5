"""Crops and augmentations of uint8 frames, as published for VideoMAE."""

import importlib.util
import math
import random
import threading
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from dsvideo.errors import UserError
from dsvideo.settings.values import Size

SCALES = (1, 0.875, 0.75, 0.66)
SCALE_PAIRS = [(w, h) for i, w in enumerate(SCALES) for j, h in enumerate(SCALES) if abs(i - j) <= 1]
# In quarters of the free space: corners, edge middles, the centre and the four quarter points.
OFFSETS = [(x, y) for x in range(5) for y in range(5) if x % 2 == y % 2]
MEAN = np.array([0.485, 0.456, 0.406]) * 255
STD = np.array([0.229, 0.224, 0.225]) * 255

_global_random = threading.Lock()


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def cut(self, image: np.ndarray) -> np.ndarray:
        return image[self.top : self.top + self.height, self.left : self.left + self.width]


class Resize:
    """Antialiased bilinear resizing of (H, W, 3) to three planes. Keep one for frames of one size.

    swscale gives Pillow's pixels to within rounding in a third of the time, and needs no torch.
    """

    def __init__(self, width: int, height: int) -> None:
        self._size, self._scaler = (width, height), VideoReformatter()

    def __call__(self, image: np.ndarray) -> list[np.ndarray]:
        width, height = self._size
        flags = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INP | Interpolation.FULL_CHR_H_INT
        source = av.VideoFrame.from_numpy_buffer(image, "rgb24")
        frame = self._scaler.reformat(source, width, height, "gbrp", interpolation=flags, threads=1)
        green, blue, red = (np.asarray(plane).reshape(height, -1)[:, :width] for plane in frame.planes)
        return [red, green, blue]


def multiscale_box(width: int, height: int, size: Size, rng: np.random.Generator) -> Box:
    """Pretraining's crop: one of 10 shapes at one of 13 places, within the largest box of the clip's proportions."""
    largest = min(width, height * size.width // size.height), min(height, width * size.height // size.width)
    sides = []
    for most, scale, wanted in zip(largest, SCALE_PAIRS[rng.integers(len(SCALE_PAIRS))], reversed(size), strict=True):
        side = int(most * scale)
        # As published, a side within two pixels of the model's size becomes that size.
        sides.append(max(1, min(wanted, most) if abs(max(1, side) - wanted) < 3 else side))
    w, h = sides
    x, y = OFFSETS[rng.integers(len(OFFSETS))]
    return Box(x * ((width - w) // 4), y * ((height - h) // 4), w, h)


def random_box(
    width: int, height: int, area: tuple[float, float], aspect: float, rng: np.random.Generator, around: float = 1
) -> Box | None:
    """A box with a share of the area in `area`, and proportions near `around`, if ten tries find one."""
    for _ in range(10):
        pixels = rng.uniform(*area) * width * height
        ratio = around * aspect ** rng.uniform(-1, 1)
        w, h = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        if 0 < w <= width and 0 < h <= height:
            return Box(int(rng.integers(width - w + 1)), int(rng.integers(height - h + 1)), w, h)
    return None


def resized_crop_box(width: int, height: int, least_area: float, size: Size, rng: np.random.Generator) -> Box:
    """Fine-tuning's crop, of about the clip's proportions. Where none fits, the largest central one."""
    around = size.width / size.height
    w, h = min(width, round(height * around * 4 / 3)), min(height, round(width / around * 4 / 3))
    central = Box((width - w) // 2, (height - h) // 2, max(1, w), max(1, h))
    return random_box(width, height, (least_area, 1), 4 / 3, rng, around) or central


def erase(clip: np.ndarray, rng: np.random.Generator) -> None:
    """Fill one box of a (3, T, H, W) clip with noise that is standard normal once normalised."""
    box = random_box(clip.shape[3], clip.shape[2], (0.02, 1 / 3), 1 / 0.3, rng)
    if box is not None:
        area = box.cut(clip.transpose(2, 3, 1, 0))
        area[:] = (rng.standard_normal(area.shape, np.float32) * STD + MEAN).round().clip(0, 255)


@cache
def _timm_augmentations() -> ModuleType:
    """The one file of timm that is needed. Its package imports torch, which costs each worker 0.5 GB."""
    package = importlib.util.find_spec("timm")
    if package and package.origin:
        spec = PathFinder.find_spec("auto_augment", [str(Path(package.origin).with_name("data"))])
        if spec and spec.loader:
            with suppress(ImportError):  # A later timm's file may not stand alone.
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
                return module
    return importlib.import_module("timm.data.auto_augment")


def rand_augment(frames: np.ndarray, config: str, rng: np.random.Generator) -> list[np.ndarray]:
    """timm's RandAugment, with the same operations on each of (T, H, W, 3) frames."""
    try:
        transform = _timm_augmentations().rand_augment_transform(config, {"interpolation": Image.Resampling.BICUBIC})
    except (AssertionError, ValueError):
        raise UserError(f"--aa {config} is not a RandAugment setting such as rand-m7-n4-mstd0.5-inc1.") from None
    seed = int(rng.integers(2**32))
    results = []
    with _global_random:  # timm draws from both global generators.
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            for frame in frames:
                random.seed(seed)
                np.random.seed(seed)
                results.append(np.asarray(transform(Image.fromarray(frame))))
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
    return results
