"""What each place in a global batch holds: its clip, and every random choice that goes with it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from dsvideo.data.index import VideoIndex
from dsvideo.data.sampling.clips import ClipSpec, view_clips
from dsvideo.data.sampling.sampler import Order, Stream, random
from dsvideo.data.video import Video
from dsvideo.parts import Architecture
from dsvideo.settings.fields import Options, Recipe
from dsvideo.settings.values import Size

R = TypeVar("R", bound=Recipe)
Sample = dict[str, Any]


class Request(NamedTuple):
    """A worker calls `job(video)`, which gives clips."""

    video: Video
    job: partial[np.ndarray]
    repeats: bool = False  # The same request will come again, so its tokens are worth keeping.


class Encoding(Protocol):
    """A frozen encoder, whose tokens go with each sample."""

    replaces_pixels: bool

    def shape(self, frames: int, size: Size) -> tuple[int, int]: ...

    def has(self, request: Request) -> bool: ...

    def tokens(self, request: Request, clips: Callable[[], np.ndarray]) -> np.ndarray: ...


class Decoded(NamedTuple):
    clips: np.ndarray | None  # (repeats, 3, T, H, W)
    row: int | None  # of the index; None for the black clips that stand in for a missing video
    tokens: np.ndarray | None = None  # (repeats, tokens, width)


@dataclass(frozen=True)
class Slice:
    """One rank's micro-batch: `places` in a global batch of `videos` videos that starts at `position`."""

    position: int
    videos: int
    places: range
    frames: int
    size: Size


class Draw(NamedTuple):
    """One repeat of the video at one position of the run."""

    position: int
    repeat: int
    clip: np.ndarray | None
    row: int | None


@dataclass(frozen=True)
class Source:
    """Where the videos of some samples come from."""

    index: VideoIndex
    order: Order
    options: Options
    views: tuple[int, int] | None = None  # Clips and crops of each video, in place of the task's random clips.
    fixed_view: int | None = None  # Each video gives this one of its fixed views, in place of a random one.


class Samples(ABC, Generic[R]):
    """A task says how its clips are cut and what goes with them. A video's repeats stand side by side in the batch."""

    pieces: tuple[int, ...] = ()  # A sample that is made of several clips has this shape in front of theirs.

    def __init__(
        self, recipe: R, architecture: Architecture, source: Source | None = None, encoder: Encoding | None = None
    ) -> None:
        """Without a source there are only black clips, for trials and benchmarks."""
        self.recipe, self.architecture = recipe, architecture
        self.repeats = math.prod(source.views) if source and source.views else recipe.num_sample
        self._source, self.encoder = source, encoder
        self.needs_pixels = not (encoder and encoder.replaces_pixels)

    def training_job(self, spec: ClipSpec, seed: tuple[int, ...]) -> partial[np.ndarray]:
        """The job for a worker, which cuts `repeats` random clips from a video. It must import no torch."""
        raise NotImplementedError

    @abstractmethod
    def extras(self, part: Slice, draw: Draw, partner: Draw) -> Sample:
        """What a sample holds beside its clip and its weight."""

    def partner_slot(self, slot: int, videos: int) -> int:
        """Which video of the global batch a sample needs beside its own. By default it needs none."""
        return slot

    @property
    def source(self) -> Source:
        assert self._source is not None
        return self._source

    def position(self, part: Slice, place: int, partner: bool = False) -> int:
        slot = place // self.repeats
        return part.position + (self.partner_slot(slot, part.videos) if partner else slot)

    def requests(self, part: Slice, position: int, row: int) -> list[Request]:
        """What the video of `row` gives at this position of the run."""
        repeats = bool(self.source.views or self.recipe.fixed_views)
        return [Request(self.source.index[row], self.job(part, position, row), repeats)]

    def spec(self, part: Slice) -> ClipSpec:
        clip, options = self.architecture.clip, self.source.options
        stride = round(clip.span / part.frames)  # Fewer frames span the same time.
        shape = {"num_frames": part.frames, "sampling_rate": stride, "input_size": part.size}
        return ClipSpec.of(clip.settings | shape | options.model_dump(include={"short_side_size", "decoder"}))

    def job(self, part: Slice, position: int, row: int = 0) -> partial[np.ndarray]:
        spec, view = self.spec(part), self.source.fixed_view
        if self.recipe.fixed_views and view is None:
            view = int(random(self.recipe.seed, Stream.VIEW, position).integers(self.recipe.fixed_views))
        if self.source.views or view == 0:
            segments, crops = self.source.views or (1, 1)
            return partial(view_clips, spec=spec, segments=segments, crops=crops)
        if view:  # It follows from the footage alone, so that every fold and every run has the same.
            key, start, _ = self.source.index.stretches[row].tolist()
            return self.training_job(spec, (key, round(1000 * start), view))
        return self.training_job(spec, (self.recipe.seed, int(Stream.CLIP), position))

    def sample(self, part: Slice, place: int, decoded: Mapping[int, Decoded]) -> Sample:
        """A video that is missing from `decoded` gives a black clip that counts for nothing."""
        repeat = place % self.repeats

        def taken(values: np.ndarray | None, black: np.generic, *shape: int) -> np.ndarray:
            if values is None:
                return np.broadcast_to(black, (*self.pieces, *shape))
            return values if self.pieces else values[repeat]

        def draw_at(position: int) -> Draw:
            clips, row, _ = decoded.get(position, Decoded(None, None))
            clip = taken(clips, np.uint8(0), 3, part.frames, *part.size) if self.needs_pixels else None
            return Draw(position, repeat, clip, row)

        draw, partner = draw_at(self.position(part, place)), draw_at(self.position(part, place, partner=True))
        sample: Sample = {"weight": np.float32(draw.row is not None)}
        if self.needs_pixels:
            sample["clips"] = draw.clip
        if self.encoder:
            tokens = decoded.get(draw.position, Decoded(None, None)).tokens
            sample["tokens"] = taken(tokens, np.float16(0), *self.encoder.shape(part.frames, part.size))
        if self._source and self._source.views:
            sample["rows"] = np.int64(draw.row or 0)
        return sample | self.extras(part, draw, partner)
