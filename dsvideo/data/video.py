"""One entry of a data set."""

from dataclasses import dataclass

NO_LABEL = -1
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp"})


@dataclass(frozen=True, slots=True)
class Video:
    """A video file, or a folder of extracted frames."""

    path: str
    label: int = NO_LABEL
    start: int = 0  # frames to pass over at the beginning
    total: int | None = None  # the most frames to use from there; None for all
    # A range in seconds, as a player counts them. A video has a range in frames or one in seconds, never both.
    start_time: float = 0.0
    end_time: float | None = None  # the first moment that is left out; None for the end of the file
    recorded_fps: float | None = None  # counts only if the recording states no frame rate

    @property
    def whole(self) -> "Video":
        return Video(self.path, recorded_fps=self.recorded_fps)

    @property
    def is_counted(self) -> bool:
        """Whether it has a range in frames."""
        return self.start > 0 or self.total is not None

    @property
    def is_timed(self) -> bool:
        """Whether it has a range in seconds."""
        return self.start_time > 0 or self.end_time is not None
