"""A folder of videos with a metadata file, as Hugging Face lays out data sets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dsvideo.data.lists.listing import SPLITS, Listing
from dsvideo.data.lists.steps import read_list
from dsvideo.data.texts import counted
from dsvideo.data.video import NO_LABEL
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading

_NAMES = ("metadata.csv", "metadata.jsonl")


def with_metadata(folder: Listing, reading: Reading, known: Sequence[str], split: str | None) -> Listing:
    """The folder's videos as its metadata file describes them, in the folder's order."""
    source, reading = folder.source, reading.but(data_root=None)
    path = _file_in([source, source.parent] if source.name.lower() in SPLITS else [source])
    if path is None:
        below = _file_in([source / subfolder for subfolder in folder.classes])
        note = f"{below} is not read. To use it, give the subfolders, as in {source}/*/."
        return folder.noting(note) if below else folder
    try:
        listing = read_list(path, reading, known, split)
    except UserError as error:
        if not folder.classes:
            raise
        return folder.noting(f"{path} is not used, and the subfolders give the classes. {error}")
    if not listing.names:
        return listing

    on_disk, listed = {video: place for place, video in enumerate(_paths(folder))}, _paths(listing)
    # A file above the split folders lists the videos of all of them.
    inside = [row for row, video in enumerate(listed) if path.parent == source or video in on_disk]
    rows = sorted(inside, key=lambda row: on_disk.get(listed[row], len(on_disk)))
    unlisted = on_disk.keys() - (_paths(read_list(path, reading, known, None)) if listing.splits else listed)
    labelled = bool((listing.labels != NO_LABEL).any())
    decides = labelled or listing.splits or listing.has_ranges
    if not rows or (not decides and (unlisted or len(rows) != len(on_disk))):
        return folder.noting(f"{path} is not used: it does not list this folder's videos with labels or ranges.")

    listing = listing.select(np.array(rows))
    if unlisted:
        listing = listing.noting(f'{path} leaves out {counted(len(unlisted), "video")}, such as "{min(unlisted)}".')
    if labelled or not folder.classes or listing.targets is not None:
        return listing
    places = np.array([on_disk.get(listed[row], -1) for row in rows])
    labels = np.where(places < 0, NO_LABEL, folder.labels[places])
    listing = listing.but(labels=labels, classes=folder.classes, ordered=False)
    return listing.noting(f"{path} gives no labels, so the subfolders give the classes.")


def _file_in(folders: Sequence[Path]) -> Path | None:
    return next(filter(Path.is_file, (folder / name for folder in folders for name in _NAMES)), None)


def _paths(listing: Listing) -> list[str]:
    return [str(listing.root / name) for name in listing.names]
