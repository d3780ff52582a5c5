"""Adds what a list leaves unsaid about its classes, from a file beside it or from the folders in its paths."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from dsvideo.data.lists.classes import only_numbered, relabel
from dsvideo.data.lists.listing import Listing
from dsvideo.data.video import NO_LABEL
from dsvideo.system.text import open_text

_UCF101 = re.compile(r"(train|test)list\d+$", re.IGNORECASE)
_CLASS_IND_LINE = re.compile(r'"?(\d{1,9})"?[\s,;]+"?(.*?)"?')
_LABEL_ZERO = re.compile(r"""[\s,;|]["']?0(\.0*)?["']?[\s,;|]*$""")


def name_classes(listing: Listing, known: Sequence[str]) -> Listing:
    """`known` are the classes of a training set or a trained model."""
    if listing.classes and not listing.ordered:
        return _order_by_labels_json(listing)
    named = _name_numbers(listing, known) if only_numbered(listing.classes) else listing
    labelled = listing.labels != NO_LABEL
    if not labelled.any() or (named.labels == listing.labels).all():
        return named
    shifted = (named.labels == listing.labels - 1)[labelled].all()
    change = "start at 1: shifted to start at 0" if shifted else "are renumbered by classInd.txt or by folder"
    return named.noting(f"{listing.source}: labels {change}.")


def _name_numbers(listing: Listing, known: Sequence[str]) -> Listing:
    """For a list with numbers as labels, or with no labels."""
    class_ind, source = _class_ind(listing.source), listing.source
    is_ucf101 = _UCF101.search(source.stem) is not None
    # UCF101 counts from 1, but copies of its lists count from 0, and a test list may just lack that class.
    from_one = is_ucf101 and bool(listing.classes) and 0 not in listing.labels
    if from_one and "testlist" in source.name.lower():
        train_name = source.name.lower().replace("testlist", "trainlist")
        if train_list := next((file for file in source.parent.iterdir() if file.name.lower() == train_name), None):
            from_one = not any(map(_LABEL_ZERO.search, open_text(train_list)))
        elif known and only_numbered(known) and listing.labels.max() < len(known):
            note = f"{source}: no trainlist is beside it, so its labels are taken to count from 0."
            from_one, listing = False, listing.noting(note)
    candidates = [list(class_ind.values()), known]
    # The folders of a list without labels cannot say which numbers a trained model gave them.
    if from_one or (is_ucf101 and not listing.classes and not known):
        candidates.append(_folder_names(listing))
    for names in candidates:
        if not only_numbered(names) and (by_folder := _label_by_folder(listing, names)):
            return by_folder
    if not from_one:
        return listing
    lacking = set(np.unique(listing.labels).tolist()) - {NO_LABEL, *class_ind}
    if not lacking:
        labels = np.where(listing.labels == NO_LABEL, NO_LABEL, np.searchsorted(list(class_ind), listing.labels))
        return listing.but(labels=labels, classes=tuple(class_ind.values()))
    if class_ind:
        listing = listing.noting(f"{source}: classInd.txt has no class {min(lacking)}, so its names are not used.")
    return listing.but(labels=np.maximum(listing.labels - 1, NO_LABEL), classes=listing.classes[:-1])


def _folders(listing: Listing) -> list[str]:
    return [name.rpartition("/")[0].rpartition("/")[2] for name in listing.names]


def _folder_names(listing: Listing) -> list[str]:
    """UCF101's classes without classInd.txt: the folders, if the list numbers all of them from 1 or none."""
    pairs = sorted(set(zip(listing.labels.tolist(), _folders(listing), strict=True)))
    numbers, names = [number for number, _ in pairs], [name for _, name in pairs]
    complete = numbers == list(range(1, len(pairs) + 1)) or not listing.classes
    return names if complete and all(names) else []


def _label_by_folder(listing: Listing, classes: Sequence[str]) -> Listing | None:
    """Labels each video by its folder, if those are classes and group the videos as the list's numbers do."""
    folders = _folders(listing)
    strangers = set(folders) - set(classes)
    mostly_strangers = 2 * sum(folder in strangers for folder in folders) >= len(folders)
    if mostly_strangers or (strangers and listing.classes):
        return None
    classes = [*classes, *sorted(strangers - {""})]
    places = {name: place for place, name in enumerate(classes)}
    labels = np.array([places.get(folder, NO_LABEL) for folder in folders], np.int32)
    if listing.classes:
        pairs = np.unique(listing.labels.astype(np.int64) * len(classes) + labels)
        if not len(pairs) == len(np.unique(labels)) == len(np.unique(listing.labels)):
            return None
    return listing.but(labels=labels, classes=tuple(classes), ordered=True)


def _beside(source: Path, ending: str) -> Path | None:
    files = (file for file in source.parent.glob(f"*{ending}") if not file.name.startswith("."))
    return min(files, default=None)


def _class_ind(source: Path) -> dict[int, str]:
    """The name of each number in UCF101's classInd.txt, from the lowest number up."""
    path = _beside(source, "classInd.txt")
    matches = [_CLASS_IND_LINE.fullmatch(line.strip()) for line in open_text(path)] if path else []
    return dict(sorted((int(match[1]), match[2]) for match in matches if match))


def _order_by_labels_json(listing: Listing) -> Listing:
    """Something-Something's labels.json gives each name its number."""
    path = _beside(listing.source, "labels.json")
    try:
        numbers = TypeAdapter(dict[str, int]).validate_json(open_text(path).read()) if path else {}
    except ValidationError:
        return listing.noting(f"{path} does not give a number for each class, so classes go by name.")
    if numbers.keys() >= set(listing.classes):
        return relabel(listing, sorted(numbers, key=numbers.__getitem__)).but(ordered=True)
    return listing
