"""The part of a recording that one entry of a data set stands for."""

import math
from collections.abc import Sequence

import numpy as np

from dsvideo.data.decode.reader import DecodeError, Reader, end_of
from dsvideo.data.video import Video

ROUNDING = 0.00051  # in seconds. Matroska and FLV round their timestamps to milliseconds.
NEEDS_RATE = "it states no frame rate, so give the one that it was recorded at, as in --recorded_fps 30"


class OutOfRange(Exception):
    """A list asks for a part that the recording does not have. The message is the reason, in plain words."""


class Span:
    """The frames that a clip can be cut from, by index from 0. Times are the seconds that a player shows.

    Without `fps` they are the frames that are stored in the video's range. With it they are the frames on show at
    that rate, so a stored frame may be passed over, or come several times.
    """

    def __init__(self, reader: Reader, video: Video, fps: float | None = None) -> None:
        if not reader.frames:
            raise DecodeError("no frame of it decodes")
        self.fps = fps
        self.clocked = reader.clocked or bool(video.recorded_fps)
        self._times, self.rate = reader.times, reader.fps
        if video.recorded_fps and not reader.clocked:
            self._times, self.rate = np.arange(reader.frames) / video.recorded_fps, video.recorded_fps
        if video.is_timed or fps:
            self._require_clock()
        self._lead = float(self._times[0])  # The sound may start before the picture.
        length = end_of(float(self._times[-1]) - self._lead, self.rate)
        self.recording_end = self._lead + length
        self._period = length / reader.frames
        self._rounding = min(ROUNDING, self._period / 4)
        if video.is_timed:
            self._take_seconds(video.start_time, math.inf if video.end_time is None else video.end_time)
        else:
            self._take_frames(video.start, video.total)

    def __len__(self) -> int:
        if self.fps is None:
            return len(self._stored)
        return max(1, round((self.end - self.start) * self.fps))

    def frames(self, indices: Sequence[int]) -> list[int]:
        """The file's numbers for the frames at `indices`."""
        if self.fps is None:
            return [self._stored[index] for index in indices]
        # A frame that comes a little after a tick counts as on time, so that jitter does not repeat frames.
        grace = min(self._period, 1 / self.fps) / 2 - self._rounding
        ticks = self.start + np.asarray(indices) / self.fps + max(grace, 0)
        on_show = np.searchsorted(self._times, ticks, "right") - 1
        return on_show.clip(max=self._stored[-1]).tolist()

    def landmarks(self) -> list[int]:
        """The file's numbers for the first, the middle and the last frame."""
        return self.frames([0, len(self) // 2, len(self) - 1])

    def time(self, index: int) -> float:
        """When the frame at `index` begins. Past the last frame, this is the span's end."""
        self._require_clock()
        if index >= len(self):
            return self.end
        if self.fps is None:
            return max(self.start, self._time_of(self._stored[index]))
        return self.start + index / self.fps

    def offsets(self) -> np.ndarray:
        """When each frame begins, in seconds after the span's start. Without a clock they rest on a guess."""
        if self.fps is None:
            return np.maximum(self._times[self._stored.start : self._stored.stop] - self.start, 0)
        return np.arange(len(self)) / self.fps

    def _require_clock(self) -> None:
        if not self.clocked and len(self._times) > 1:
            raise OutOfRange(NEEDS_RATE)

    def _take_frames(self, first: int, total: int | None) -> None:
        self._stored = range(len(self._times))[first:][:total]
        if not self._stored:
            raise OutOfRange(f"its {len(self._times)} frames lie outside the list's start and total")
        self.start = self._time_of(self._stored.start)
        self.end = self._time_of(self._stored.stop)

    def _take_seconds(self, start: float, end: float) -> None:
        if end <= start:
            raise OutOfRange(f"its range ends at {end:g} s, which is not after its start at {start:g} s")
        if start >= self.recording_end:
            raise OutOfRange(f"its range starts at {start:g} s, but the recording ends at {self.recording_end:g} s")
        if end <= self._lead:
            raise OutOfRange(f"its range ends at {end:g} s, but the picture starts at {self._lead:g} s")
        start, end = max(start, self._lead), min(end, self.recording_end)
        self._stored = range(self._first_from(start), self._first_from(end))
        if self._stored:
            self.start, self.end = self._snapped(start), self._snapped(end)
        else:  # One frame is on show for the whole range.
            shown = max(0, self._stored.start - 1)
            self._stored = range(shown, shown + 1)
            self.start, self.end = start, end

    def _first_from(self, time: float) -> int:
        return int(np.searchsorted(self._times, time - self._rounding))

    def _time_of(self, frame: int) -> float:
        return float(self._times[frame]) if frame < len(self._times) else self.recording_end

    def _snapped(self, time: float) -> float:
        """The start of the next frame, unless the recording pauses here."""
        next_frame = self._time_of(self._first_from(time))
        return next_frame if next_frame - time < self._period + self._rounding else time
