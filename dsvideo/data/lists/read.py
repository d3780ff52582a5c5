"""Makes one index from any mix of lists, folders, single videos and rows given in Python."""

import os
from collections.abc import Iterator, Mapping, Sequence
from glob import glob
from pathlib import Path
from typing import Any

from dsvideo.data.index import VideoIndex
from dsvideo.data.lists import folders
from dsvideo.data.lists.exports import read_exports
from dsvideo.data.lists.join import join_listings
from dsvideo.data.lists.listing import Listing
from dsvideo.data.lists.metadata import with_metadata
from dsvideo.data.lists.split_column import stand_in
from dsvideo.data.lists.steps import Source, read_list
from dsvideo.data.tables.records import is_data_frame
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.settings.rows import GivenRows


def read_index(
    sources: Any, reading: Reading | None = None, *, classes: Sequence[str] | None = None, split: str | None = None
) -> VideoIndex:
    """Joins the videos of `sources`: paths, rows as dictionaries, a DataFrame, or a sequence of paths and tables.

    `classes` are those of a training set or a trained model, onto which the labels are mapped. `split`
    ("train", "val" or "test") picks that part of a source that has several; without it all are read.
    """
    reading, known = reading or Reading(), classes or ()
    reading = reading.needing_labels() if known else reading
    listings = [listing for source in each_source(sources) for listing in read_source(source, reading, known, split)]
    try:
        return join_listings(listings, reading, known, split)
    except UserError as error:
        if not (known and reading.any_labels):
            raise
        index = read_index(sources, reading, split=split)
        index.notes.append(f"{error} That does not matter if the labels are no single classes.")
        return index


def each_source(sources: Any) -> Iterator[Source]:
    is_one_table = is_data_frame(sources) or (len(sources) and isinstance(sources[0], Mapping))
    for source in [sources] if is_one_table else sources:
        if isinstance(source, str | os.PathLike):
            yield from _expand(os.fspath(source))
        elif isinstance(source, GivenRows):
            yield source
        elif is_data_frame(source) or isinstance(source, Sequence):
            yield GivenRows(source)
        else:
            raise UserError(f"The data holds {source!r:.60}. Give paths, rows as dictionaries, or a DataFrame.")


def read_source(source: Source, reading: Reading, known: Sequence[str], split: str | None) -> list[Listing]:
    """The listings of `split`, or without one those of all splits."""
    if not isinstance(source, Path) or not (parts := folders.find_splits(source)):
        return _read_part(source, reading, known, split)
    if split is None:
        return [listing for part in parts.values() for listing in _read_part(part, reading, known, None)]
    chosen = next(iter(parts)) if len(parts) == 1 else stand_in(split, parts)
    if chosen not in parts:
        raise UserError(f"{source} has no {split} split, only {' and '.join(parts)}. Give the list or folder itself.")
    listing, *others = _read_part(parts[chosen], reading, known, chosen if len(parts) > 1 else split)
    divided_by_column = len(parts) == 1 and listing.splits
    if chosen != split and split != "test" and not divided_by_column:
        listing = listing.noting(f"{source} has no {split} split, so its {chosen} split is used.")
    listing = listing.noting(*folders.outside_splits_note(source, parts))
    return [listing.but(splits=tuple(parts)) if len(parts) > 1 else listing, *others]


def _expand(source: str) -> list[Path]:
    path = os.path.expanduser(source)  # noqa: PTH111, as Path's raises on an unknown user
    matches = [path] if os.path.exists(path) else sorted(glob(path))  # noqa: PTH110, PTH207
    if not matches:
        raise UserError(f'"{source}" does not exist. Give a folder of videos, or a list.')
    return [Path(match) for match in matches]


def _read_part(part: Source, reading: Reading, known: Sequence[str], split: str | None) -> list[Listing]:
    if isinstance(part, Path) and part.is_dir():
        videos, files = folders.files_below(part)
        # A command that needs no labels takes a folder's videos, whatever lies beside them.
        wants_labels = reading.needs_labels or reading.any_labels or reading.label_kind == "events"
        if (wants_labels or not videos) and (tables := read_exports(part, videos, files, reading)):
            return [read_list(table, reading, known, split) for table in tables]
        listing = with_metadata(folders.read_folder(part, videos), reading, known, split)
    elif isinstance(part, Path) and folders.is_video_file(part):
        listing = folders.read_video(part)
    else:
        listing = read_list(part, reading, known, split)
    return [listing.noting(*folders.other_images_note(listing)) if listing.names else listing]
