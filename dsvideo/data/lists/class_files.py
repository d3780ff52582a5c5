"""Adds what a list leaves unsaid about its classes, from a file beside it or from the folders in its paths."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dsvideo.data.lists.classes import are_numbers, relabel
from dsvideo.data.lists.listing import Listing
from dsvideo.data.video import NO_LABEL
from dsvideo.system.text import open_text

_UCF101 = re.compile(r"(train|test)list\d+$", re.IGNORECASE)
_CLASS_IND_LINE = re.compile(r'"?(\d{1,9})"?[\s,;]+"?(.*?)"?')
_LABEL_ZERO = re.compile(r"""[\s,;|]["']?0(\.0*)?["']?[\s,;|]*$""")


def name_classes(listing: Listing, known: Sequence[str] | None) -> None:
    """`known` are the classes of a training set or a trained model."""
    if listing.classes and not listing.ordered:
        _order_by_labels_json(listing)
    elif are_numbers(listing.classes):
        numbers = listing.labels
        _name_numbers(listing, known)
        labelled = numbers != NO_LABEL
        if labelled.any() and (numbers != listing.labels).any():
            shifted = (listing.labels == numbers - 1)[labelled].all()
            change = "start at 1: shifted to start at 0" if shifted else "are renumbered by classInd.txt or by folder"
            listing.notes.append(f"{listing.source}: labels {change}.")


def _name_numbers(listing: Listing, known: Sequence[str] | None) -> None:
    """For a list with numbers as labels, or with no labels."""
    class_ind = _class_ind(listing.source)
    is_ucf101 = _UCF101.search(listing.source.stem) is not None
    from_one = is_ucf101 and bool(listing.classes) and _counts_from_one(listing, known)
    candidates = [list(class_ind.values()), known]
    # The folders of a list without labels cannot say which numbers a trained model gave them.
    if from_one or (is_ucf101 and not listing.classes and not known):
        candidates.append(_folder_names(listing))
    for names in candidates:
        if names and not are_numbers(names) and _label_by_folder(listing, names):
            return
    if not from_one:
        return
    used = set(np.unique(listing.labels).tolist()) - {NO_LABEL}
    if used <= class_ind.keys():
        places = np.full(len(listing.classes) + 1, NO_LABEL, np.int32)  # NO_LABEL picks the last, and stays.
        for place, number in enumerate(class_ind):
            if number in used:
                places[number] = place
        _adopt(listing, places[listing.labels], list(class_ind.values()))
        return
    if class_ind:
        lacking = min(used - class_ind.keys())
        listing.notes.append(f"{listing.source}: classInd.txt has no class {lacking}, so its names are not used.")
    _adopt(listing, np.maximum(listing.labels - 1, NO_LABEL), listing.classes[:-1])


def _counts_from_one(listing: Listing, known: Sequence[str] | None) -> bool:
    """UCF101 counts from 1, but copies of its lists count from 0, and a test list may just lack that class."""
    if 0 in listing.labels:
        return False
    source = listing.source
    train_name = re.sub("testlist", "trainlist", source.name.lower())
    if train_name == source.name.lower():
        return True
    train_list = next((file for file in source.parent.iterdir() if file.name.lower() == train_name), None)
    if train_list:
        with open_text(train_list) as lines:
            return not any(map(_LABEL_ZERO.search, lines))
    if known and are_numbers(known) and listing.labels.max() < len(known):
        listing.notes.append(f"{source}: no trainlist is beside it, so its labels are taken to count from 0.")
        return False
    return True


def _adopt(listing: Listing, labels: np.ndarray, classes: Sequence[str]) -> None:
    listing.labels, listing.classes, listing.ordered = labels, tuple(classes), True


def _folders(listing: Listing) -> list[str]:
    return [name.rpartition("/")[0].rpartition("/")[2] for name in listing.names]


def _folder_names(listing: Listing) -> list[str]:
    """UCF101's classes without classInd.txt: the folders, if the list numbers all of them from 1 or none."""
    pairs = sorted(set(zip(listing.labels.tolist(), _folders(listing), strict=True)))
    numbers, names = [number for number, _ in pairs], [name for _, name in pairs]
    complete = numbers == list(range(1, len(pairs) + 1)) or not listing.classes
    return names if complete and all(names) else []


def _label_by_folder(listing: Listing, classes: Sequence[str]) -> bool:
    """Labels each video by its folder, if those are classes and group the videos as the list's numbers do."""
    folders = _folders(listing)
    strangers = set(folders) - set(classes)
    mostly_strangers = 2 * sum(folder in strangers for folder in folders) >= len(folders)
    if mostly_strangers or (strangers and listing.classes):
        return False
    classes = [*classes, *sorted(strangers - {""})]
    places = {name: place for place, name in enumerate(classes)}
    labels = np.array([places.get(folder, NO_LABEL) for folder in folders], np.int32)
    if listing.classes:
        pairs = np.unique(listing.labels.astype(np.int64) * len(classes) + labels)
        if not len(pairs) == len(np.unique(labels)) == len(np.unique(listing.labels)):
            return False
    _adopt(listing, labels, classes)
    return True


def _beside(source: Path, ending: str) -> Path | None:
    files = (file for file in source.parent.glob(f"*{ending}") if not file.name.startswith("."))
    return min(files, default=None)


def _class_ind(source: Path) -> dict[int, str]:
    """The name of each number in UCF101's classInd.txt, from the lowest number up."""
    path = _beside(source, "classInd.txt")
    if path is None:
        return {}
    with open_text(path) as lines:
        matches = [_CLASS_IND_LINE.fullmatch(line.strip()) for line in lines]
    return dict(sorted((int(match[1]), match[2]) for match in matches if match))


def _order_by_labels_json(listing: Listing) -> None:
    """Something-Something's labels.json gives each name its number."""
    path = _beside(listing.source, "labels.json")
    if path is None:
        return
    try:
        with open_text(path) as text:
            numbers = json.load(text)
        names = sorted(numbers.keys(), key=lambda name: int(numbers[name]))
    except (ValueError, TypeError, AttributeError, RecursionError):
        listing.notes.append(f"{path} does not give a number for each class, so classes go by name.")
        return
    if set(listing.classes) <= set(names):
        relabel(listing, names)
        listing.ordered = True
