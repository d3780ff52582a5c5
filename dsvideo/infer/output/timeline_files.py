"""The files that `predict` writes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dsvideo.data.index import VideoIndex
from dsvideo.infer.options import PredictOptions
from dsvideo.infer.output import tables
from dsvideo.infer.output.pictures import save_figure
from dsvideo.infer.output.timeline import Timeline, seconds
from dsvideo.infer.sweep.jobs import Extent
from dsvideo.system.outputs import Outputs

TIMELINE = "timeline.csv"
EVENTS = "events.csv"
TOTALS = "totals.csv"

_EVENT_HEADINGS = ("path", "start", "end", "label", "probability")
_LONGEST_STEM = 200  # Bytes, which leaves room for the endings within a file system's 255.


class Files:
    """The tables, and subtitles and a picture for each recording of several windows or steps."""

    def __init__(
        self, options: PredictOptions, index: VideoIndex, extents: Mapping[int, Extent], in_steps: bool
    ) -> None:
        self._tables = (TIMELINE, EVENTS, TOTALS) if in_steps else (TIMELINE, EVENTS)
        windows: Counter[str] = Counter()
        for place, extent in extents.items():
            windows[index[place].path] += extent.windows
        self._stems = _unique_stems([path for path, count in windows.items() if count > 1 or in_steps])
        only_prints = len(index) == 1 and not self._stems and "output_dir" not in options.model_fields_set
        self.folder = None if only_prints else options.output_dir

    def paths(self) -> list[Path]:
        if self.folder is None:
            return []
        of_recordings = [file for path in self._stems for file in self._of_recording(self.folder, path)]
        return [*(self.folder / name for name in self._tables), *of_recordings]

    def write(self, outputs: Outputs, timelines: Mapping[str, Timeline], summary: Mapping[str, Any]) -> list[Path]:
        if self.folder is None:
            return []
        written = [self.folder / name for name in self._tables]
        _write_timelines(outputs, self.folder / TIMELINE, timelines)
        with tables.table(outputs, self.folder / EVENTS, _EVENT_HEADINGS) as add_row:
            for event in summary["events"]:
                add_row(event.values())
            # As labels, a row with only a path says that nothing happens in that recording.
            for path in (path for path, one in timelines.items() if "totals" in summary and not one.present.any()):
                add_row([path, None, None, None, None])
        if "totals" in summary:
            with tables.table(outputs, self.folder / TOTALS, list(summary["totals"][0])) as add_row:
                for total in summary["totals"]:
                    add_row(total.values())
        for path in (path for path in self._stems if path in timelines):
            subtitles, picture = self._of_recording(self.folder, path)
            _write_recording(outputs, timelines[path], Path(path).name, subtitles, picture)
            written += [subtitles, picture]
        return written

    def _of_recording(self, folder: Path, path: str) -> tuple[Path, Path]:
        """A player loads subtitles by itself if they lie beside the video under its name."""
        return folder / f"{self._stems[path]}.srt", folder / f"{self._stems[path]}_timeline.png"


def _write_timelines(outputs: Outputs, file: Path, timelines: Mapping[str, Timeline]) -> None:
    classes = next(iter(timelines.values())).classes
    with tables.table(outputs, file, tables.with_unique(["path", "start", "end"], classes, "class_")) as add_row:
        for path, timeline in timelines.items():
            for start, end, values in zip(timeline.starts, timeline.ends, timeline.outputs, strict=True):
                add_row([path, seconds(start), seconds(end), *map(timeline.problem.written, values.tolist())])


def _write_recording(outputs: Outputs, timeline: Timeline, title: str, subtitles: Path, picture: Path) -> None:
    from dsvideo.infer.output.timeline_picture import draw_timeline  # matplotlib takes a while to import.

    with outputs.open(subtitles) as file:
        file.writelines(cue.encode(errors="replace") for cue in timeline.subtitles())
    with outputs.open(picture) as file:
        save_figure(file, partial(draw_timeline, timeline, title))


def _unique_stems(paths: Sequence[str]) -> dict[str, str]:
    """Recordings of the same name get their folder's name in front, and then a number if they still clash."""
    sharing = Counter(Path(path).stem.casefold() for path in paths)
    stems: dict[str, str] = {}
    taken = set()
    for path in paths:
        stem = Path(path).stem
        if sharing[stem.casefold()] > 1:
            stem = f"{Path(path).parent.name}_{stem}"
        stem = stem.encode(errors="surrogateescape")[:_LONGEST_STEM].decode(errors="surrogateescape")
        while stem.casefold() in taken:
            stem += f"_{len(stems) + 1}"
        taken.add(stem.casefold())
        stems[path] = stem
    return stems
