"""Pictures as `data:` addresses, so that the page needs no other file."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from dsvideo.data.decode.read import read_frames
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo

_STRIP_FRAMES = 6
_FRAME_SIDE = 200  # pixels


def embedded(path: Path) -> str | None:
    """None if the file is damaged."""
    try:
        with Image.open(path) as picture:
            return _address(picture.convert("RGB"), "png")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def strip(video: Video) -> tuple[list[str], str | None]:
    """A few frames from all over the video, or else the reason why there are none."""

    def spread(count: int) -> list[int]:
        return [(2 * number + 1) * count // (2 * _STRIP_FRAMES) for number in range(_STRIP_FRAMES)]

    def shrink(frame: np.ndarray) -> np.ndarray:
        image = Image.fromarray(frame)
        image.thumbnail((_FRAME_SIDE, _FRAME_SIDE))
        return np.asarray(image)

    try:
        frames = read_frames(video, spread, transform=shrink)
    except UnreadableVideo as error:
        return [], error.reason
    return [_address(Image.fromarray(frame), "jpeg") for frame in frames], None


def _address(picture: Image.Image, kind: str) -> str:
    data = io.BytesIO()
    picture.save(data, kind)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
