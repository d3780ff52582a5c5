"""Picks one split from a list that marks each row as training, validation or test."""

from collections.abc import Collection
from itertools import compress

import numpy as np

from dsvideo.data.lists.headerless import HMDB51
from dsvideo.data.lists.listing import SPLITS, Listing
from dsvideo.data.tables.headings import plain
from dsvideo.data.texts import Texts, counted
from dsvideo.errors import did_you_mean

_UNUSED = "unused"
_WORDS = {**SPLITS, "dev": "val", "eval": "val", "evaluation": "val", "holdout": "test", _UNUSED: _UNUSED}
# A column of true and false under one of these headings: the split of the true rows, and that of the others.
_FLAGS = {
    "istrain": ("train", "test"),
    "istraining": ("train", "test"),
    "isval": ("val", "train"),
    "isvalid": ("val", "train"),
    "isvalidation": ("val", "train"),
    "istest": ("test", "train"),
}
_TRUTH = {"1": True, "true": True, "0": False, "false": False}


def stand_in(split: str, present: Collection[str]) -> str:
    """Many data sets hold out only a val split or only a test split, and then one serves as the other."""
    other = {"val": "test", "test": "val"}.get(split)
    return other if split not in present and other is not None and other in present else split


def pick_split(listing: Listing, split: str | None, whole_recordings: bool) -> Listing:
    """The rows of `split`, or for None all that are not marked unused."""
    listing = _find_column(listing)
    if not listing.has("split"):
        return listing
    words, codes = listing.column("split").distinct()
    meanings = _meanings(listing.roles["split"], words)
    present = tuple(name for name in ("train", "val", "test") if name in meanings)
    is_hmdb51 = HMDB51.fullmatch(listing.source.stem) is not None
    if len(set(meanings)) == 1 and not is_hmdb51:  # Each file of Kinetics has such a column.
        if split == "train" and meanings[0] != "train":
            return listing.noting(f'{listing.source}: every row is marked "{words[0]}", and all are used.')
        return listing

    chosen = split and stand_in(split, present)
    if chosen == "test" and present == ("train",) and not is_hmdb51:
        chosen = "train"
    in_no_split = (_UNUSED, None) if chosen else (_UNUSED,)
    notes = _left_out_note(listing, words, [meaning in in_no_split for meaning in meanings], codes)
    if split == "val" and chosen == "test":
        notes.append(f"{listing.source} has no val rows, so its test rows are used for validation.")
    if split == "train" and {"val", "test"} <= set(present):
        count = int(np.array([meaning == "test" for meaning in meanings])[codes].sum())
        notes.append(f"{listing.source}: dsvideo evaluate uses its {counted(count, 'test row')}.")
    kept = [meaning == chosen if chosen else meaning not in in_no_split for meaning in meanings]
    rows = np.array(kept)[codes]
    if whole_recordings:  # The events that were left out would count as time in which nothing happens.
        taken = set(compress(listing.names, rows))
        parted = ~rows & np.array([name in taken for name in listing.names])
        listing.refuse(parted, " is not in the split of its recording's other rows. Give a recording one split.")
    listing = listing.select(rows).but(splits=present)
    return listing if is_hmdb51 else listing.noting(*notes)  # HMDB51's would come by the dozen, one for each class.


def _find_column(listing: Listing) -> Listing:
    """A column is the split because of the words in it, so that test rows are not trained on under any heading."""
    if listing.has("split") and any(_meanings(listing.roles["split"], listing.column("split").distinct()[0])):
        return listing
    listing = listing.ignoring("split")
    taken = {*listing.roles.values(), *listing.header.label_columns}
    for heading, column in listing.columns.items():
        if heading not in taken and _holds_splits(heading, column):
            note = f"{listing.source}: the column {heading} is read as the split."
            return listing.but(roles=listing.roles | {"split": heading}).noting(note)
    return listing


def _holds_splits(heading: str, column: Texts) -> bool:
    words: set[str] = set()
    for cell in column:
        words.add(cell)
        if len(words) > 12:
            return False
    meanings = set(_meanings(heading, list(words)))
    return "train" in meanings and bool(meanings & {"val", "test"})


def _meanings(heading: str, words: list[str]) -> list[str | None]:
    """The split that each word stands for, or None."""
    if plain(heading) not in _FLAGS:
        return [_WORDS.get(plain(word)) for word in words]
    if_true, if_false = _FLAGS[plain(heading)]
    splits = {word: if_true if truth else if_false for word, truth in _TRUTH.items()}
    return [splits.get(word.lower()) for word in words]


def _left_out_note(listing: Listing, words: list[str], is_stray: list[bool], codes: np.ndarray) -> list[str]:
    left_out, strays = np.array(is_stray)[codes], list(compress(words, is_stray))[:5]
    shown = ", ".join(f'"{word[:40]}"' if word else "blank" for word in strays)
    hint = next(filter(None, (did_you_mean(word.lower(), ("train", "val", "test")) for word in strays)), "")
    note = (
        f"{listing.source}: left out {counted(int(left_out.sum()), 'row')} whose {listing.roles['split']} is not "
        f"train, val or test but {shown}, from{listing.line(int(left_out.argmax()))} on.{hint}"
    )
    return [note] if strays else []
