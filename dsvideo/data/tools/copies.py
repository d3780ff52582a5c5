"""The videos of a prepared folder: what each is called, whether it is up to date, and making it."""

import hashlib
import math
import os
import sys
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import av

from dsvideo.data.content import UNREADABLE, Origin, mark, origin
from dsvideo.data.decode.demux import open_local
from dsvideo.data.decode.read import states_no_rate, with_reader
from dsvideo.data.decode.reader import Reader
from dsvideo.data.decode.span import Span
from dsvideo.data.footage import stretches_of
from dsvideo.data.tools.transcode import transcode
from dsvideo.data.video import Video
from dsvideo.system.files import replacing, writing

PARTIAL = ".partial"  # the folder for copies that are not whole yet


@dataclass(frozen=True)
class Copies:
    folder: Path
    short_side_size: int
    fps: float | None
    cuts_ranges: bool = True

    def original_of(self, video: Video) -> Video:
        """What is copied for a row of a list: its whole recording, unless ranges in frames are cut out."""
        return replace(video.whole, start=video.start, total=video.total) if self.cuts_ranges else video.whole

    def path(self, video: Video) -> Path:
        """Named after the original and its folder, which may be its class. The hash keeps namesakes apart."""
        source, video = Path(video.path), self.original_of(video)
        digest = hashlib.sha256(os.fsencode(f"{source}\0{video.start}\0{video.total}")).hexdigest()
        return self.folder / "videos" / source.parent.name / f"{source.stem[:56]}-{digest[:16]}.mp4"

    def stand_in(self, video: Video) -> Video:
        """The row that takes a row's place in the prepared list."""
        moved = replace(video, path=str(self.path(video)))
        return replace(moved, start=0, total=None) if self.cuts_ranges else moved

    def holds(self, video: Video) -> bool:
        """Whether there is a copy for a row, and its range lies at least partly in it."""
        copy = self.path(video)
        first_frame = self.stand_in(video).start
        if not (copy.exists() and (video.is_timed or first_frame)):
            return copy.exists()
        start, end, frames = _extent(copy, copy.stat().st_mtime_ns)
        return first_frame < frames and video.start_time < end and start < (video.end_time or math.inf)

    def update(self, original: Video, needs_times: bool) -> bool:
        """Encode a copy unless it is up to date, and say whether it was encoded. Runs in a worker.

        An earlier copy is replaced only by a new one that is whole. `needs_times` says that it has ranges in seconds.
        """
        target = self.path(original)
        stamp = _stamp(Path(original.path), original.recorded_fps)
        if target.exists() and stamp is None:  # An original may be deleted once it has a copy.
            return False
        if target.exists() and _is_copy_of(target, Path(original.path), stamp, needs_times):
            if origin(original.path).key in (origin(str(target)).key, UNREADABLE):
                return False
            if _shows_the_same(target, original, self.fps):  # Releases before 0.3 set no mark, and misread some files.
                with writing(target), target.open("ab") as copy:
                    copy.write(_mark_of(original))
                return False
        staged = self.folder / PARTIAL / uuid.uuid4().hex
        tags = {"comment": stamp or "", "description": quote(os.fsencode(original.path))}
        with writing(target):
            with replacing(staged) as file:
                transcode(original, file, self.short_side_size, self.fps, tags)
                file.seek(0, os.SEEK_END)
                file.write(_mark_of(original))
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(target)
        return True

    def delete_unused(self, originals: Iterable[Video]) -> list[Path]:
        """Deletes the copies of all other videos. Returns those that stay, since they may be all that is left."""
        used = set(map(self.path, originals))
        unused = [path for path in self.folder.glob(f"videos/*/*-{'[0-9a-f]' * 16}.mp4") if path not in used]
        recordings = {origin(str(path)).key for path in used} - {UNREADABLE} if unused else set()
        for path in unused:
            original = os.fsdecode(unquote_to_bytes(_tags(path).get("description", "")))
            if os.path.exists(original) or origin(str(path)).key in recordings:  # noqa: PTH110
                path.unlink()
                with suppress(OSError):
                    path.parent.rmdir()
        return sorted(filter(Path.exists, unused))


def _stamp(original: Path, recorded_fps: float | None) -> str | None:
    """Text that changes when the original does, or None if it is gone. Each copy holds it as its comment."""
    try:
        files = sorted(original.iterdir()) if original.is_dir() else [original]
        statuses = [file.stat() for file in files if file.exists()]
    except (OSError, ValueError):
        return None
    if not statuses:
        return None
    facts = repr([(status.st_size, status.st_mtime_ns) for status in statuses]) + str(recorded_fps or "")
    return f"dsvideo copy of {hashlib.sha256(facts.encode()).hexdigest()[:16]}"


def _is_copy_of(copy: Path, original: Path, stamp: str | None, needs_times: bool) -> bool:
    tags = _tags(copy)
    if "comment" in tags:
        return tags["comment"] == stamp
    if needs_times or not tags:  # The first release stamped no copy, and evened out the times of its frames.
        return False
    # Moving a file in keeps its mtime, but cannot keep its ctime.
    status = original.stat()
    return max(status.st_mtime, status.st_ctime) <= copy.stat().st_mtime


def _shows_the_same(copy: Path, original: Video, fps: float | None) -> bool:
    """Whether a copy starts and lasts as its original does, and is not far darker."""

    def look(reader: Reader, span: Span) -> tuple[float, float, float]:
        return span.start, span.offsets()[-1], next(reader.read(span.frames([0]))).mean()

    start, seconds, brightness = with_reader(original, look, fps=fps)
    copy_start, copy_seconds, copy_brightness = with_reader(Video(str(copy)), look)
    on_time = original.is_counted or abs(start - copy_start) < 0.01
    as_long = math.isclose(seconds, copy_seconds, rel_tol=0.02, abs_tol=0.01)
    return on_time and as_long and copy_brightness > brightness / 2 - 1


def _tags(copy: Path) -> dict[str, str]:
    """A damaged file has none."""
    with suppress(av.FFmpegError), open_local(copy) as file:
        return file.metadata
    return {}


def _mark_of(original: Video) -> bytes:
    if original.recorded_fps and states_no_rate(Path(original.path)):  # Then the mark's end gives the copy's pace.
        original = replace(original, total=original.total or sys.maxsize)
    return mark(Origin(*stretches_of([original], [original.path])[0].tolist()))


@lru_cache(maxsize=4096)
def _extent(copy: Path, changed: int) -> tuple[float, float, int]:
    return with_reader(Video(str(copy)), lambda _, span: (span.start, span.end, len(span)))
