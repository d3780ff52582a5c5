"""A copy of a data set that decodes fast: a folder of re-encoded videos, and a list for each split."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from dsvideo.data.decode.pool import Pool, WorkerLost
from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.folders import LIST_SUFFIXES
from dsvideo.data.lists.listing import SPLITS
from dsvideo.data.lists.prepared import SETTINGS, Prepared, read_prepared
from dsvideo.data.lists.read import read_index
from dsvideo.data.splits.read import has_split_folders, split_names
from dsvideo.data.tools.copies import PARTIAL, Copies
from dsvideo.data.tools.prepared_lists import UNREADABLE, Lists
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo, UserError
from dsvideo.settings.reading import Reading
from dsvideo.system.files import locking, write_text, writing


@dataclass
class Progress:
    """Counts copies. The ranges of one recording share a copy."""

    total: int
    encoded: int = 0
    kept: int = 0  # finished by an earlier run
    unreadable: list[UnreadableVideo] = field(default_factory=list)
    listed: dict[str, int] = field(default_factory=dict)  # the rows of each split's list
    notes: list[str] = field(default_factory=list)  # what reading the lists brought up

    @property
    def done(self) -> int:
        return self.encoded + self.kept + len(self.unreadable)


Report = Callable[[Progress], None]


def prepare(sources: Sequence[str], reading: Reading, copies: Copies, workers: int, report: Report) -> Progress:
    """Fill `copies.folder`, going on from an earlier run. Its lists leave out the videos that have no copy."""
    folder = copies.folder
    splits = _read_splits(sources, reading)
    for index in splits.values():
        index.require_clock(always=bool(copies.fps))
    settings = _settings(sources, copies)
    copies = replace(copies, cuts_ranges=(read_prepared(folder) or settings).cuts_ranges)
    timed = {video.path for index in splits.values() for video in index if video.is_timed}
    originals = {copies.original_of(video): video.path in timed for index in splits.values() for video in index}
    notes = dict.fromkeys(note for index in splits.values() for note in index.notes)
    progress = Progress(len(originals), notes=list(notes))

    with writing(folder):
        _refuse_other_content(folder, settings)
        folder.mkdir(parents=True, exist_ok=True)
    with locking(folder / SETTINGS), writing(folder):
        _refuse_other_content(folder, settings)  # Another command may have finished here in the meantime.
        if not (folder / SETTINGS).exists():  # Runs on this folder rely on what it said at first.
            write_text(folder / SETTINGS, json.dumps(settings.model_dump(), indent=2))
        lists = Lists(splits, copies)
        lists.adopt_earlier()
        if lists.present() != splits.keys():  # Without lists, a half-done folder would pass for a smaller data set.
            with lists.claim() as outputs:
                lists.write(outputs, splits)
        with lists.claim() as outputs:
            _encode(originals, copies, workers, progress, report)
            places = {split: _usable_places(index, copies, progress) for split, index in splits.items()}
            lists.write(outputs, {split: splits[split].select(rows) for split, rows in places.items() if rows})
            progress.listed = {split: len(rows) for split, rows in places.items()}
            if progress.unreadable:
                progress.unreadable.sort(key=str)
                with outputs.open(folder / UNREADABLE) as file:
                    file.writelines(os.fsencode(f"{error}\n") for error in progress.unreadable)
        for split in (split for split, rows in places.items() if not rows):
            raise UserError(f"No {split} video is readable. {folder / UNREADABLE} gives each one's reason.")
        if unused := copies.delete_unused(originals):
            progress.notes.append(
                f"No list names {unused[0]} any more ({len(unused):,} such copies in all). "
                "They are kept because their originals were not found. Delete them if you do not need them."
            )
    return progress


def _encode(jobs: Mapping[Video, bool], copies: Copies, workers: int, progress: Progress, report: Report) -> None:
    """`jobs` says of each original whether it has ranges in seconds."""
    (copies.folder / PARTIAL).mkdir(exist_ok=True)
    try:
        with Pool(min(workers, len(jobs))) as pool:
            for (original, _), outcome in pool.each(copies.update, jobs.items()):
                try:
                    progress.encoded += outcome.result()
                    progress.kept += not outcome.result()
                except (UnreadableVideo, WorkerLost) as error:
                    stays = "; its earlier copy stays in use" if copies.path(original).exists() else ""
                    progress.unreadable.append(UnreadableVideo(original.path, error.reason + stays))
                report(progress)
    finally:
        shutil.rmtree(copies.folder / PARTIAL, ignore_errors=True)


def _read_splits(sources: Sequence[str], reading: Reading) -> dict[str, VideoIndex]:
    members = defaultdict(list)
    for source in sources:
        for split in split_names(source, reading) or [_named_split(source, sources)]:
            members[split].append(source)
    return {split: read_index(names, reading, split=split) for split, names in members.items()}


def _named_split(source: str, sources: Sequence[str]) -> str:
    """The split that a source is named after, or else "train". `check` puts clean_val.csv beside clean.csv."""
    path = Path(source)
    before, _, last = path.stem.lower().rpartition("_")
    if before and path.suffix.lower() not in LIST_SUFFIXES:
        return "train"
    follows = before.endswith(tuple(SPLITS)) and all(Path(other).stem.lower() != before for other in sources)
    return "train" if follows else SPLITS.get(last, "train")  # On its own, train_val.csv has the videos of both.


def _settings(sources: Sequence[str], copies: Copies) -> Prepared:
    data = [Path(source).expanduser().resolve() for source in sources]
    for source in filter(copies.folder.is_relative_to, data):
        raise UserError(f"{copies.folder} lies inside the data, {source}. Choose an --output_dir outside it.")
    from_tables = not any(has_split_folders(source) or _named_split(str(source), sources) == "test" for source in data)
    return Prepared(
        data=list(map(str, data)),
        short_side_size=copies.short_side_size,
        fps=copies.fps,
        cuts_ranges=bool(copies.fps),  # Frames have other numbers at another rate.
        from_tables=from_tables,
    )


def _refuse_other_content(folder: Path, settings: Prepared) -> None:
    """The folder must be new, or have been begun with the same settings."""
    if earlier := read_prepared(folder):
        for key in ("data", "short_side_size", "fps"):
            if (old := getattr(earlier, key) or "unset") != (new := getattr(settings, key) or "unset"):
                raise UserError(f"{folder} was prepared with {key} {old}, not {new}. Choose another --output_dir.")
    elif folder.exists():
        leftovers = (PARTIAL, f".{SETTINGS}")  # of a run that was stopped as it began
        if any(not entry.name.startswith(leftovers) for entry in folder.iterdir()):
            raise UserError(f"{folder} already holds other files. Choose a new or empty --output_dir.")


def _usable_places(index: VideoIndex, copies: Copies, progress: Progress) -> list[int]:
    """The rows that have a copy. A range that lies outside its recording joins the unreadable."""
    places = []
    for place, video in enumerate(index):
        if copies.holds(video):
            places.append(place)
        elif copies.path(video).exists():
            start = f"frame {video.start:,}" if video.start else f"{video.start_time:g} s"
            reason = f"its range starts at {start}, and lies outside the recording"
            progress.unreadable.append(UnreadableVideo(video.path, reason))
    return places
