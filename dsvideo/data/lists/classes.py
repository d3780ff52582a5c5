"""Gives every class one number across lists, folders, splits and a trained model."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from dsvideo.data.lists.listing import Listing
from dsvideo.data.video import NO_LABEL
from dsvideo.errors import UserError, did_you_mean
from dsvideo.settings.reading import LabelKind


def only_numbered(names: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in names)


def merge_classes(listings: Sequence[Listing]) -> tuple[str, ...]:
    """Classes whose source numbers them keep their order. The rest follow by name."""
    ordered = dict.fromkeys(name for listing in listings if listing.ordered for name in listing.classes)
    rest = sorted({name for listing in listings for name in listing.classes} - ordered.keys())
    if only_numbered(rest):
        rest.sort(key=len)  # This puts 2 before 10.
    return (*ordered, *rest)


def relabel(listing: Listing, classes: Sequence[str], kind: LabelKind = "class", given: bool = False) -> Listing:
    """With labels that follow `classes`. If those were `given`, numbers match them by place."""
    labels, targets = listing.labels, listing.targets
    if targets is None:
        used = np.unique(labels[labels != NO_LABEL])
        new_labels = np.full(len(listing.classes) + 1, NO_LABEL, np.int32)  # NO_LABEL picks the last, and stays.
        new_labels[used] = _places(listing, used, classes, given)
        labels = new_labels[labels]
    elif listing.classes != tuple(classes):
        listed, targets = targets, np.zeros((len(targets), len(classes)), targets.dtype)
        if kind == "classes":
            used = np.flatnonzero(listed.any(axis=0))
            for old, new in zip(used, _places(listing, used, classes, given), strict=True):
                targets[:, new] |= listed[:, old]
        elif listing.classes:
            targets = listed[:, _number_places(listing, classes)]
    return listing.but(labels=labels, targets=targets, classes=tuple(classes))


def doubts(listings: Sequence[Listing], classes: Sequence[str]) -> Iterator[str]:
    """What is allowed, but likely a mistake. `listings` still have their own classes."""
    if len({only_numbered(listing.classes) for listing in listings if listing.classes}) > 1:
        yield "Some sources number their classes and others name them, so they share none."
    spellings: dict[str, str] = {}
    for name in classes:
        twin = spellings.setdefault(_plain(name), name)
        if twin != name:
            yield f'"{twin}" and "{name}" are two classes. If they are one, spell them alike.'
            break
    with_comma = (name for name in classes if "," in name)
    several = next((name for name in with_comma if any(_plain(p.strip()) in spellings for p in name.split(","))), None)
    if several:
        yield f'"{several}" is one class. If it is several, give --problem_type multi_label_classification.'


def count_doubts(classes: Sequence[str], labels: np.ndarray) -> Iterator[str]:
    """What is odd about how many videos each of the single classes has."""
    used = np.unique(labels[labels != NO_LABEL])
    if classes and classes[0] == "0" and 0 not in used:
        yield "No video has label 0. Labels count from 0, so that class stays empty."
    if only_numbered(classes) and 5 <= len(used) < len(classes) / 2:
        yield (
            f"The labels are only {len(used):,} of the numbers from 0 to {classes[-1]}, and each is a class. "
            "To predict them as numbers, give --problem_type regression."
        )
    elif len(used) > max(20, 0.9 * len(labels)):
        yield "Nearly every video has a class of its own. If the labels are in another column, give --label_column."


def _places(listing: Listing, used: np.ndarray, classes: Sequence[str], by_number: bool) -> list[int]:
    """Where the `used` classes of `listing` are among `classes`."""
    if by_number and listing.ordered and only_numbered(listing.classes) != only_numbered(classes):
        places = {name: place for place, name in enumerate(listing.classes[: len(classes)])}
    else:
        places = {_plain(name): place for place, name in enumerate(classes)}
        places.update((name, place) for place, name in enumerate(classes))
    matched = [places.get(listing.classes[label], places.get(_plain(listing.classes[label]), -1)) for label in used]
    if -1 in matched:
        raise _unknown_class(listing, used[matched.index(-1)], classes)
    return matched


def _unknown_class(listing: Listing, label: int, classes: Sequence[str]) -> UserError:
    name = listing.classes[label]
    rows = listing.labels == label if listing.targets is None else listing.targets[listing.labels, label]
    example = listing.names[int(np.argmax(rows))]
    shown = ", ".join(classes if len(classes) <= 4 else [*classes[:2], "...", classes[-1]])
    hint = "" if name.isdecimal() else did_you_mean(name, classes)
    return UserError(
        f'{listing.source}: the class "{name}" of "{example}" is not one of the {len(classes)} in '
        f"training ({shown}).{hint} Label it as the training set does, or leave it out."
    )


def _number_places(listing: Listing, names: Sequence[str]) -> list[int]:
    """Which of the listing's numbers has each of `names`. A single number may have any heading."""
    if len(listing.classes) == len(names) == 1:
        return [0]
    places = {_plain(name): place for place, name in enumerate(listing.classes)}
    if places.keys() != set(map(_plain, names)):
        raise UserError(
            f"{listing.source} gives the numbers {', '.join(listing.classes)}, where {', '.join(names)} are needed. "
            "Head the columns alike, and name them with --label_column."
        )
    return [places[_plain(name)] for name in names]


def _plain(name: str) -> str:
    """Kinetics' "air drumming" is the folder air_drumming."""
    return unicodedata.normalize("NFKC", name).replace("_", " ").casefold().rstrip(".")
