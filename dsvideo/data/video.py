"""One entry of a data set."""

import math
from dataclasses import dataclass

NO_LABEL = -1
UNANNOTATED = "unannotated"  # The label of time that nobody has labelled.
ALL_FRAMES = -1
SAMPLE = 200  # So many videos of a long list are looked for on the disk.
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp"})
_CONTAINERS = "3g2 3gp asf avi divx f4v flv gif m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv y4m"
# Files with these extensions count as videos unseen, so that a broken one is reported. Any other file is looked into.
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _CONTAINERS.split())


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


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def sample(count: int, most: int = SAMPLE) -> range:
    """Some of so many rows, evenly spread."""
    return range(0, count, math.ceil(count / most) or 1)
