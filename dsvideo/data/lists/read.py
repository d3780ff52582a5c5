"""Makes one index from any mix of lists, folders, single videos and rows given in Python."""

import os
from collections.abc import Iterator, Mapping, Sequence
from glob import glob
from pathlib import Path
from typing import Any

from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.class_files import name_classes
from dsvideo.data.lists.classes import count_doubts, doubts, merge_classes, relabel
from dsvideo.data.lists.folders import (
    find_splits,
    is_video_file,
    other_images_note,
    outside_splits_note,
    read_folder,
    read_video,
)
from dsvideo.data.lists.listing import Listing
from dsvideo.data.lists.lists import read_list
from dsvideo.data.lists.metadata import with_metadata
from dsvideo.data.lists.split_column import stand_in
from dsvideo.data.lists.targets import add_targets
from dsvideo.data.tables.read import Rows, is_data_frame, read_table
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.settings.rows import GivenRows

Source = Path | Rows
Sources = Any  # Paths, rows as dictionaries, a pandas DataFrame, or a sequence that mixes paths and tables.


def read_index(
    sources: Sources,
    reading: Reading | None = None,
    *,
    classes: Sequence[str] | None = None,
    split: str | None = None,
) -> VideoIndex:
    """Joins the videos of `sources`.

    `classes` are those of a training set or a trained model, onto which the labels are mapped. `split`
    ("train", "val" or "test") picks that part of a source that has several; without it all are read.
    """
    reading = reading or Reading()
    listings = [listing for source in each_source(sources) for listing in read_source(source, reading, classes, split)]
    try:
        return join_listings(listings, reading, classes, split)
    except UserError as error:
        if not (classes and reading.any_labels):
            raise
        index = read_index(sources, reading, split=split)
        index.notes.append(f"{error} That does not matter if the labels are no single classes.")
        return index


def each_source(sources: Sources) -> Iterator[Source]:
    if is_data_frame(sources) or (len(sources) and isinstance(sources[0], Mapping)):
        yield Rows(sources)
        return
    for source in sources:
        if isinstance(source, Rows):
            yield source
        elif isinstance(source, GivenRows):
            yield Rows(source.table)
        elif isinstance(source, str | os.PathLike):
            yield from _expand(os.fspath(source))
        elif is_data_frame(source) or isinstance(source, Sequence):
            yield Rows(source)
        else:
            raise UserError(f"The data holds {source!r:.60}. Give paths, rows as dictionaries, or a DataFrame.")


def read_source(source: Source, reading: Reading, classes: Sequence[str] | None, split: str | None) -> list[Listing]:
    """One listing for `split`. Without a split, a folder that has several gives a listing for each."""
    parts = find_splits(source) if isinstance(source, Path) else {}
    if not isinstance(source, Path) or not parts:
        return [_read_part(source, reading, classes, split)]
    if split is None:
        return [_read_part(part, reading, classes, None) for part in parts.values()]
    chosen = next(iter(parts)) if len(parts) == 1 else stand_in(split, parts)
    if chosen not in parts:
        raise UserError(f"{source} has no {split} split, only {' and '.join(parts)}. Give the list or folder itself.")
    listing = _read_part(parts[chosen], reading, classes, chosen if len(parts) > 1 else split)
    divided_by_column = len(parts) == 1 and listing.splits
    if len(parts) > 1:
        listing.splits = tuple(parts)
    if chosen != split and split != "test" and not divided_by_column:
        listing.notes.append(f"{source} has no {split} split, so its {chosen} split is used.")
    listing.notes += outside_splits_note(source, parts)
    return [listing]


def join_listings(
    listings: Sequence[Listing], reading: Reading, classes: Sequence[str] | None, split: str | None
) -> VideoIndex:
    filled = [listing for listing in listings if listing.names]
    if not filled:
        sources = ", ".join(str(listing.source) for listing in listings[:5]) or "no sources"
        raise UserError(f"No {split or 'used'} videos in {sources}. Give other data.")
    names = tuple(classes) if classes else merge_classes(filled)
    notes = [note for listing in listings if not listing.names for note in listing.notes]
    if not classes and reading.label_kind != "numbers":
        notes += doubts(filled, names)
    for listing in filled:
        relabel(listing, names, reading.label_kind, given=bool(classes))
    index = VideoIndex(filled, names, reading.label_kind, reading.recorded_fps)
    index.require_clock()
    index.notes += notes
    if not classes and reading.label_kind == "class":
        index.notes += count_doubts(names, index.labels)
    return index


def _expand(source: str) -> list[Path]:
    path = os.path.expanduser(source)  # noqa: PTH111, as Path's raises on an unknown user
    matches = [path] if os.path.exists(path) else sorted(glob(path))  # noqa: PTH110, PTH207
    if not matches:
        raise UserError(f'"{source}" does not exist. Give a folder of videos, or a list.')
    return [Path(match) for match in matches]


def _read_part(part: Source, reading: Reading, classes: Sequence[str] | None, split: str | None) -> Listing:
    def read_metadata(path: Path, whole: bool) -> Listing:
        return _read_list(path, reading.but(data_root=None), classes, None if whole else split)

    if isinstance(part, Path) and part.is_dir():
        listing = with_metadata(read_folder(part), read_metadata)
    elif isinstance(part, Path) and is_video_file(part):
        listing = read_video(part)
    else:
        listing = _read_list(part, reading, classes, split)
    add_targets(listing, reading.label_kind)
    if listing.names:
        listing.notes += other_images_note(listing)
    return listing


def _read_list(part: Source, reading: Reading, classes: Sequence[str] | None, split: str | None) -> Listing:
    listing = read_list(read_table(part, reading), reading, classes, split)
    if reading.label_kind == "class" and isinstance(part, Path) and listing.names:
        name_classes(listing, classes)
    return listing
