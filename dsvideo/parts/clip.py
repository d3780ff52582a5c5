"""How a model is shown a video."""

from dsvideo.parts.part import Part
from dsvideo.settings.models import Framing, Sampling
from dsvideo.settings.values import Count, FrameRate, PictureSize, Positive, Size, Width


class Clip(Part):
    """The defaults are the published ones."""

    kind = "clip"

    num_frames: Width = 16
    input_size: PictureSize = Size(224, 224)
    sampling: Sampling = "dense"  # "segments" takes one frame from each of num_frames equal parts of a video.
    sampling_rate: Count = 4
    fps: FrameRate | None = None  # the frame rate that `sampling_rate` counts in; None for each video's own
    framing: Framing = "crops"  # "whole" resizes the picture to the clip's size, whatever its own proportions.
    window_seconds: Positive | None = None  # with segments: how long the training videos were, as their median

    @property
    def span(self) -> int:
        """The frames of a video that one dense clip stands for."""
        return self.num_frames * self.sampling_rate

    @property
    def views(self) -> tuple[int, int]:
        """The clips, and the crops of each, that give a video's answer. They cover the whole picture."""
        if self.framing == "whole":
            return (1 if self.sampling == "segments" else 5), 1
        return (2 if self.sampling == "segments" else 5), 3

    def __str__(self) -> str:
        spacing = f"stride {self.sampling_rate}" + (f" at {self.fps:g} fps" if self.fps else "")
        if self.sampling == "segments":
            spacing = "one per segment"
        return f"{self.num_frames} frames ({spacing}) of {self.input_size}"
