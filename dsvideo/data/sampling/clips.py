"""From a video to uint8 clips, (n, 3, T, H, W). Each function decodes once and is pure."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np
from einops import rearrange

from dsvideo.data.decode.read import gather, read_frames, with_reader
from dsvideo.data.decode.reader import Reader
from dsvideo.data.decode.span import Span
from dsvideo.data.sampling.augment import Box, Resize, erase, multiscale_box, rand_augment, resized_crop_box
from dsvideo.data.video import Video
from dsvideo.parts import Clip
from dsvideo.settings.values import Size

Seed = tuple[int, ...]


class ClipSpec(Clip):
    """A model's clip, and how this reading of a video departs from it."""

    short_side_size: int | None = None  # of test views before cropping; None to just cover the clip
    decoder: str = "auto"
    aa: str | None = None  # a timm RandAugment string
    hflip: bool = False
    reprob: float = 0.0  # the chance of random erasing
    crop_scale: float = 0.08  # the least area of the random resized crop


class Window(NamedTuple):
    """Where in its recording a clip was taken."""

    start_frame: int  # as the file counts its frames
    start_time: float  # in seconds after the file's first frame
    end_time: float


class Windows(NamedTuple):
    clips: np.ndarray  # (windows x views, 3, T, H, W)
    places: list[Window]  # one for each window
    total: int  # how many windows the whole video has


def pretrain_clips(video: Video, spec: ClipSpec, seed: Seed, repeats: int = 1) -> np.ndarray:
    """`repeats` multi-scale crops of one random window."""
    size = spec.input_size

    @cache
    def crops(height: int, width: int) -> list[tuple[Box, Resize]]:
        boxes = [multiscale_box(width, height, size, _rng(seed, 1 + repeat)) for repeat in range(repeats)]
        return [(box, Resize(size.width, size.height)) for box in boxes]

    def crop(frame: np.ndarray) -> np.ndarray:
        return np.array([resize(box.cut(frame)) for box, resize in crops(*frame.shape[:2])])

    frames = read_frames(video, lambda count: _random_frames(count, spec, seed), spec.decoder, crop, spec.fps)
    return rearrange(frames, "t n c h w -> n c t h w")


def finetune_clips(video: Video, spec: ClipSpec, seed: Seed, repeats: int = 1) -> np.ndarray:
    """`repeats` augmentations of one random choice of frames."""
    frames = read_frames(video, lambda count: _random_frames(count, spec, seed), spec.decoder, fps=spec.fps)
    return np.stack([_augment(frames, spec, _rng(seed, 1 + repeat)) for repeat in range(repeats)])


def view_clips(video: Video, spec: ClipSpec, segments: int = 1, crops: int = 1) -> np.ndarray:
    """Test views: `segments` clips spread over time, each as `crops` crops spread along the long side."""

    frames = read_frames(
        video, lambda count: _view_frames(count, spec, segments), spec.decoder, _test_crops(spec, crops), spec.fps
    )
    return rearrange(frames, "(s t) n c h w -> (s n) c t h w", s=segments)


def timed_windows(
    video: Video, spec: ClipSpec, first: int, count: int, views: tuple[int, int] = (1, 1), cover_tail: bool = False
) -> Windows:
    """The `views` of up to `count` adjoining windows, from number `first` on.

    A tail too short for a window is left out, unless it is all there is. With `cover_tail` it gets one more window,
    which overlaps the one before and reaches the end.
    """
    segments, crops = views

    def read(reader: Reader, span: Span) -> Windows:
        length, stride = _window_length(span, spec)
        regular = max(1, int((len(span) + stride - 1) / length))
        total = regular + int(cover_tail and round(regular * length) < len(span))
        frames = min(round(length), len(span))
        numbers = range(total)[first : first + count]
        starts = [round(number * length) if number < regular else len(span) - frames for number in numbers]
        if not starts:
            return Windows(np.empty(0, np.uint8), [], total)
        offsets = _view_frames(frames, spec, segments)
        indices = [min(start + offset, len(span) - 1) for start in starts for offset in offsets]
        clips = gather(reader, span.frames(indices), _test_crops(spec, crops))
        places = [
            Window(frame, span.time(start), span.time(round((number + 1) * length)))
            for number, start, frame in zip(numbers, starts, span.frames(starts), strict=True)
        ]
        return Windows(rearrange(clips, "(s t) n c h w -> (s n) c t h w", t=spec.num_frames), places, total)

    return with_reader(video, read, spec.decoder, spec.fps)


def steady_windows(video: Video, spec: ClipSpec, first: int, count: int) -> np.ndarray:
    """`count` adjoining windows from number `first` on. Each frame is from the middle of its stride.

    Unlike in `timed_windows`, the last one does not reach back: it repeats the last frame.
    """
    ticks = np.arange(first * spec.span, (first + count) * spec.span, spec.sampling_rate) + spec.sampling_rate // 2
    frames = read_frames(
        video, lambda length: ticks.clip(max=length - 1).tolist(), spec.decoder, _test_crops(spec, 1), spec.fps
    )
    return rearrange(frames, "(n t) 1 c h w -> n c t h w", n=count)


def _window_length(span: Span, spec: ClipSpec) -> tuple[float, int]:
    """In frames: a window's length, and the stride, of which all but one may be missing at a recording's end."""
    if spec.sampling == "dense" or not spec.window_seconds:
        return spec.span, spec.sampling_rate
    return max(1.0, round(spec.window_seconds * len(span) / (span.end - span.start), 3)), 2


def _view_frames(count: int, spec: ClipSpec, segments: int) -> list[int]:
    """The frames of `segments` clips, one clip after the other."""
    if spec.sampling == "segments":
        phases = [0.5] if segments == 1 else np.arange(segments) / segments
        return [index for phase in phases for index in _segment_frames(count, spec, phase)]
    # Clips start on the stride's grid, as published.
    free = max(0, (count - 1) // spec.sampling_rate + 1 - spec.num_frames)
    starts = [step * spec.sampling_rate for step in _spread(free, segments)]
    return [index for start in starts for index in _dense_frames(count, spec, start)]


def _rng(seed: Seed, stream: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream,)))


def _random_frames(count: int, spec: ClipSpec, seed: Seed) -> list[int]:
    rng = _rng(seed, 0)
    if spec.sampling == "segments":
        return _segment_frames(count, spec, rng.random(spec.num_frames))
    return _dense_frames(count, spec, int(rng.integers(max(0, count - spec.span) + 1)))


def _dense_frames(count: int, spec: ClipSpec, start: int) -> list[int]:
    """A video that ends too soon repeats its last frame."""
    return [min(index, count - 1) for index in range(start, start + spec.span, spec.sampling_rate)]


def _segment_frames(count: int, spec: ClipSpec, phase: float | np.ndarray) -> list[int]:
    """The frame at `phase`, in [0, 1), of each segment."""
    places = (np.arange(spec.num_frames) + phase) * count / spec.num_frames
    return places.astype(int).clip(max=count - 1).tolist()


def _spread(free: int, count: int) -> list[int]:
    """Offsets from 0 to `free`; a single one lies in the middle."""
    return [free // 2] if count == 1 else [free * index // (count - 1) for index in range(count)]


def _augment(frames: np.ndarray, spec: ClipSpec, rng: np.random.Generator) -> np.ndarray:
    images = rand_augment(frames, spec.aa, rng) if spec.aa else frames
    proportions = Size(*frames.shape[1:3]) if spec.framing == "whole" else spec.input_size
    box = resized_crop_box(frames.shape[2], frames.shape[1], spec.crop_scale, proportions, rng)
    resize = Resize(spec.input_size.width, spec.input_size.height)
    clip = np.array([resize(box.cut(image)) for image in images]).swapaxes(0, 1)
    if spec.hflip and rng.random() < 0.5:
        clip = clip[..., ::-1]
    if rng.random() < spec.reprob:
        erase(clip, rng)
    return clip


def _test_crops(spec: ClipSpec, crops: int) -> Callable[[np.ndarray], np.ndarray]:
    """Maps a frame to (crops, 3, H, W). A picture too long for several crops to cover is squeezed until they do."""
    rows, columns = size = spec.input_size
    zoom = Fraction(max(spec.short_side_size or 0, min(size)), min(size))
    resizer = cache(Resize)
    if spec.framing == "whole":
        return lambda frame: np.array([resizer(columns, rows)(frame)] * crops)

    def crop(frame: np.ndarray) -> np.ndarray:
        is_tall = frame.shape[0] * columns > frame.shape[1] * rows
        scale = zoom * (Fraction(columns, frame.shape[1]) if is_tall else Fraction(rows, frame.shape[0]))
        height, width = (int(side * scale) for side in frame.shape[:2])
        if crops > 1:
            height, width = min(height, int(crops * rows * zoom)), min(width, int(crops * columns * zoom))
        image = np.array(resizer(width, height)(frame))
        tops = _spread(height - rows, crops if is_tall else 1)
        lefts = _spread(width - columns, 1 if is_tall else crops)
        return np.stack([image[:, top : top + rows, left : left + columns] for top in tops for left in lefts])

    return crop
