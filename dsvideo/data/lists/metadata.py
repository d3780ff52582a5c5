"""A folder of videos with a metadata file, as Hugging Face lays out data sets."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from dsvideo.data.lists.listing import SPLITS, Listing
from dsvideo.data.tables.table import counted
from dsvideo.data.video import NO_LABEL
from dsvideo.errors import UserError

_NAMES = ("metadata.csv", "metadata.jsonl")


def with_metadata(folder: Listing, read: Callable[[Path, bool], Listing]) -> Listing:
    """The folder's videos as its metadata files describe them, in the folder's order.

    `read(path, whole)` reads such a file: all its rows, or those of the split being read.
    """
    path = _find_file(folder.source)
    if path is None:
        _note_files_below(folder)
        return folder
    try:
        listing = read(path, False)
    except UserError as error:
        if not folder.classes:
            raise
        folder.notes.append(f"{path} is not used, and the subfolders give the classes. {error}")
        return folder
    if not listing.names:
        return listing

    on_disk = {str(folder.root / name): place for place, name in enumerate(folder.names)}
    listed = _paths(listing)
    # A file above the split folders lists the videos of all of them.
    inside = [row for row, video in enumerate(listed) if path.parent == folder.source or video in on_disk]
    rows = sorted(inside, key=lambda row: on_disk.get(listed[row], len(on_disk)))
    unlisted = sorted(on_disk.keys() - set(_paths(read(path, True)) if listing.splits else listed))
    labelled = bool((listing.labels != NO_LABEL).any())
    decides = labelled or listing.splits or listing.spans is not None or listing.times is not None
    if not rows or (not decides and (unlisted or len(rows) != len(on_disk))):
        folder.notes.append(f"{path} is not used: it does not list this folder's videos with labels or ranges.")
        return folder

    listing.keep(np.array(rows))
    if unlisted:
        listing.notes.append(f'{path} leaves out {counted(len(unlisted), "video")}, such as "{unlisted[0]}".')
    if not labelled and folder.classes and listing.targets is None:
        folder_labels = np.append(folder.labels, NO_LABEL)
        listing.labels = folder_labels[[on_disk.get(listed[row], -1) for row in rows]]
        listing.classes, listing.ordered = folder.classes, False
        listing.notes.append(f"{path} gives no labels, so the subfolders give the classes.")
    return listing


def _find_file(folder: Path) -> Path | None:
    places = [folder, folder.parent] if folder.name.lower() in SPLITS else [folder]
    return next((place / name for place in places for name in _NAMES if (place / name).is_file()), None)


def _note_files_below(folder: Listing) -> None:
    below = (folder.source / subfolder / name for subfolder in folder.classes for name in _NAMES)
    path = next(filter(Path.is_file, below), None)
    if path:
        folder.notes.append(f"{path} is not read. To use it, give the subfolders, as in {folder.source}/*/.")


def _paths(listing: Listing) -> list[str]:
    return [str(listing.root / name) for name in listing.names]
