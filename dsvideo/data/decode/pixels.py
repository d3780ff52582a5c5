"""From decoded frames to what a player shows: upright 8-bit RGB of one size."""

from collections.abc import Iterable, Iterator, Sequence

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter

# Colour matrices, by their numbers in ITU-T H.273.
BT601, YCGCO, BT2020 = 6, 8, 9
CONVERTIBLE = {0, 1, 2, 4, 5, BT601, 7, BT2020}  # the matrices that FFmpeg's converter knows
WIDE_GAMUT = range(10, 15)  # Of the known matrices, BT.2020 comes nearest to these.
DEEP = {f"{layout}{order}" for layout in ("gray16", "rgb48", "bgr48", "gbrp16") for order in ("le", "be")}


def as_shown(
    frames: Iterable[av.VideoFrame], size: Sequence[int], matrix: Sequence[int] | None = None, bits: int = 16
) -> Iterator[np.ndarray]:
    """Each frame as (H, W, 3). `size` is (width, height) before turning by `matrix`, or by the first frame's."""
    converter = VideoReformatter()
    for frame in frames:
        matrix = matrix or display_matrix(frame)
        if bits < 16:
            frame = av.VideoFrame.from_ndarray(as_eight_bits(as_sixteen_bits(frame), bits), "rgb24")
        yield _upright(_to_rgb(converter, frame, *size), matrix)


def used_bits(pictures: Iterable[np.ndarray]) -> int:
    """Scientific cameras store 8, 10 or 12 bits in the low end of 16. Over the full range, that is nearly black."""
    brightest = 0
    for picture in pictures:
        brightest = max(brightest, int(picture.max()))
        if brightest >= 2**12:
            return 16
    return next(bits for bits in (8, 10, 12) if brightest < 2**bits)


def as_sixteen_bits(frame: av.VideoFrame) -> np.ndarray:
    if frame.format.name.startswith("gray"):  # The converter would round the few levels that there are.
        return np.dstack([frame.to_ndarray()] * 3)
    return frame.to_ndarray(format="rgb48le")


def as_eight_bits(picture: np.ndarray, bits: int) -> np.ndarray:
    return (picture >> (bits - 8)).astype(np.uint8)


def display_matrix(frame: av.VideoFrame) -> list[int]:
    """(a, b, c, d): the stored pixel (x, y) is shown in the direction (a x + c y, b x + d y)."""
    # frame.side_data would leave the frame in a reference cycle.
    data = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if data is None:
        return [1, 0, 0, 1]
    return np.frombuffer(bytes(data), np.int32)[[0, 1, 3, 4]].tolist()


def _to_rgb(converter: VideoReformatter, frame: av.VideoFrame, width: int, height: int) -> np.ndarray:
    colours = frame.colorspace
    if colours not in CONVERTIBLE:
        frame.colorspace = BT2020 if colours in WIDE_GAMUT else BT601
    if colours != YCGCO:
        return converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
    full_range = frame.color_range == ColorRange.JPEG
    levels = ColorRange.JPEG if full_range else ColorRange.MPEG
    planes = converter.reformat(
        frame, width, height, "yuv444p", src_color_range=levels, dst_color_range=levels, threads=1
    )
    return _ycgco_to_rgb(planes.to_ndarray(), full_range)


def _ycgco_to_rgb(planes: np.ndarray, full_range: bool) -> np.ndarray:
    luma = planes[0].astype(np.float32)
    green, orange = planes[1:].astype(np.float32) - 128
    rgb = np.dstack([luma - green + orange, luma + green, luma - green - orange])
    if not full_range:
        rgb = (rgb - 16) * (255 / 219)
    return rgb.round().clip(0, 255).astype(np.uint8)


def _upright(image: np.ndarray, matrix: Sequence[int]) -> np.ndarray:
    a, b, c, d = matrix
    across, down = a, d
    if abs(b) > abs(a):
        image = image.swapaxes(0, 1)
        across, down = c, b
    elif across >= 0 and down >= 0:
        return image
    if down < 0:
        image = image[::-1]
    if across < 0:
        image = image[:, ::-1]
    return np.ascontiguousarray(image)
