"""What each place in a global batch holds: its clip, and every random choice that goes with it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from dsvideo.data.sampling.clips import ClipSpec, view_clips
from dsvideo.data.sampling.sampler import Order, Stream
from dsvideo.data.sources.index import VideoIndex
from dsvideo.data.video import Video
from dsvideo.parts import Architecture
from dsvideo.settings.fields import Options, Recipe
from dsvideo.settings.values import Size

R = TypeVar("R", bound=Recipe)
Sample = dict[str, Any]


class Decoded(NamedTuple):
    clips: np.ndarray  # (repeats, 3, T, H, W)
    row: int | None  # of the index; None for the black clips that stand in for a missing video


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
    clip: np.ndarray
    row: int | None


@dataclass(frozen=True)
class Source:
    """Where the videos of some samples come from."""

    index: VideoIndex
    order: Order
    options: Options
    views: tuple[int, int] | None = None  # Clips and crops of each video, in place of the task's random clips.


class Samples(ABC, Generic[R]):
    """A task says how its clips are cut and what goes with them. A video's repeats stand side by side in the batch."""

    def __init__(self, recipe: R, architecture: Architecture, source: Source | None = None) -> None:
        """Without a source there are only black clips, for trials and benchmarks."""
        self.recipe, self.architecture = recipe, architecture
        self.repeats = math.prod(source.views) if source and source.views else recipe.num_sample
        self._source = source

    def training_job(self, spec: ClipSpec, seed: tuple[int, ...]) -> Callable[[Video], np.ndarray]:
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

    def job(self, part: Slice, position: int) -> Callable[[Video], np.ndarray]:
        clip, options = self.architecture.clip, self.source.options
        stride = round(clip.span / part.frames)  # Fewer frames span the same time.
        shape = {"num_frames": part.frames, "sampling_rate": stride, "input_size": part.size}
        spec = ClipSpec.of(clip.settings | shape | options.model_dump(include={"short_side_size", "decoder"}))
        if self.source.views:
            segments, crops = self.source.views
            return partial(view_clips, spec=spec, segments=segments, crops=crops)
        return self.training_job(spec, (self.recipe.seed, int(Stream.CLIP), position))

    def sample(self, part: Slice, place: int, decoded: Mapping[int, Decoded]) -> Sample:
        """A video that is missing from `decoded` gives a black clip that counts for nothing."""
        black = Decoded(np.broadcast_to(np.uint8(0), (self.repeats, 3, part.frames, *part.size)), None)
        repeat = place % self.repeats

        def draw_at(position: int) -> Draw:
            clips, row = decoded.get(position, black)
            return Draw(position, repeat, clips[repeat], row)

        draw = draw_at(self.position(part, place))
        partner = draw_at(self.position(part, place, partner=True))
        return {"clips": draw.clip, "weight": np.float32(draw.row is not None), **self.extras(part, draw, partner)}
