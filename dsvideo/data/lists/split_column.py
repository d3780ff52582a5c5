"""Picks one split from a list that marks each row as training, validation or test."""

from collections.abc import Collection
from itertools import compress

import numpy as np

from dsvideo.data.lists.headerless import HMDB51
from dsvideo.data.lists.listing import SPLITS
from dsvideo.data.tables.headings import plain
from dsvideo.data.tables.table import Table, counted
from dsvideo.data.texts import Texts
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


def pick_split(table: Table, split: str | None) -> tuple[str, ...]:
    """Keeps the rows of `split`, or for None all that are not marked unused. Returns the splits of a divided list."""
    _find_column(table)
    column = table.column("split")
    if column is None:
        return ()
    words, codes = column.distinct()
    meanings = _meanings(table.roles["split"], words)
    present = tuple(name for name in ("train", "val", "test") if name in meanings)
    is_hmdb51 = HMDB51.fullmatch(table.source.stem) is not None
    if len(set(meanings)) == 1 and not is_hmdb51:  # Each file of Kinetics has such a column.
        if split == "train" and meanings[0] != "train":
            table.notes.append(f'{table.source}: every row is marked "{words[0]}", and all are used.')
        return ()

    chosen = split and stand_in(split, present)
    if chosen == "test" and present == ("train",) and not is_hmdb51:
        chosen = "train"
    in_no_split = (_UNUSED, None) if chosen else (_UNUSED,)
    if not is_hmdb51:  # It has a file for each class, so the notes would come by the dozen.
        _note_left_out(table, words, [meaning in in_no_split for meaning in meanings], codes)
        if split == "val" and chosen == "test":
            table.notes.append(f"{table.source} has no val rows, so its test rows are used for validation.")
        if split == "train" and {"val", "test"} <= set(present):
            count = int(np.array([meaning == "test" for meaning in meanings])[codes].sum())
            table.notes.append(f"{table.source}: dsvideo evaluate uses its {counted(count, 'test row')}.")
    kept = [meaning == chosen if chosen else meaning not in in_no_split for meaning in meanings]
    table.keep(np.array(kept)[codes])
    return present


def _find_column(table: Table) -> None:
    """A column is the split because of the words in it, so that test rows are not trained on under any heading."""
    heading = table.roles.pop("split", None)
    if heading and any(_meanings(heading, table.columns[heading].distinct()[0])):
        table.roles["split"] = heading
        return
    taken = {*table.roles.values(), *table.label_columns}
    for heading, column in table.columns.items():
        if heading not in taken and _holds_splits(heading, column):
            table.roles["split"] = heading
            table.notes.append(f"{table.source}: the column {heading} is read as the split.")
            return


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


def _note_left_out(table: Table, words: list[str], is_stray: list[bool], codes: np.ndarray) -> None:
    left_out = np.array(is_stray)[codes]
    if not left_out.any():
        return
    strays = list(compress(words, is_stray))
    shown = ", ".join(f'"{word[:40]}"' if word else "blank" for word in strays[:5])
    hint = next(filter(None, (did_you_mean(word.lower(), ("train", "val", "test")) for word in strays[:5])), "")
    first = table.lines[np.argmax(left_out)]
    table.notes.append(
        f"{table.source}: left out {counted(int(left_out.sum()), 'row')} whose {table.roles['split']} is not train, "
        f"val or test but {shown}, from {table.unit} {first} on.{hint}"
    )
