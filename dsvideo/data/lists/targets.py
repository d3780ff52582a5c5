"""Labels that are more than one class: several classes for each video, or numbers."""

import math
import re
from collections.abc import Sequence

import numpy as np

from dsvideo.data.lists.labels import (
    MULTI_LABEL,
    REGRESSION,
    LabelCells,
    is_class_number,
    not_a_label,
    tick_columns,
    with_numbered_classes,
    without_labels,
)
from dsvideo.data.lists.listing import Listing
from dsvideo.data.tables.cells import are_numbers, is_whole, no_value, to_list, to_number, to_tick, to_whole
from dsvideo.data.tables.headings import find_heading
from dsvideo.data.texts import counted
from dsvideo.data.video import NO_LABEL, UNANNOTATED
from dsvideo.errors import UserError

_MAX_TARGETS = 2**30  # The different sets of classes, times the classes.
_NO_NUMBER = ("", "nan", "na", "n/a", "none", "null", "-", UNANNOTATED)


def read_classes(listing: Listing, known: Sequence[str]) -> Listing:
    """Several classes for each video, from one cell or from a column of 0 and 1 for each class."""
    if listing.filled("label").any():
        return _classes_from_cells(listing)
    headings = listing.header.label_columns
    if not headings:
        headings = tuple(heading for heading in tick_columns(listing) if not known or find_heading(heading, known))
        if not headings:
            return without_labels(listing)
        listing = listing.noting(f"{listing.source}: the columns {', '.join(headings)[:300]} are read as classes.")
    targets = np.zeros((len(listing.names), len(headings)), bool)
    for place, heading in enumerate(headings):
        for row, cell in enumerate(listing.columns[heading]):
            if (tick := to_tick(cell)) is None:
                raise UserError(f'{listing.where(row)}: {heading} must be 0 or 1, not "{cell[:60]}".')
            targets[row, place] = tick
    labels = np.arange(len(targets), dtype=np.int32)
    return listing.having_used(headings=headings).but(labels=labels, targets=targets, classes=headings, ordered=True)


def _classes_from_cells(listing: Listing) -> Listing:
    cells = LabelCells(listing)
    sets = _class_sets(cells)
    names = {name for members in sets for name in members}
    # Cells such as [0, 1, 0, 1] have a place for each class.
    if len({*map(len, sets)}) == 1 and len(sets[0]) > 1 and names <= {"0", "1", "0.0", "1.0"}:
        members_places = [[place for place, tick in enumerate(members) if to_tick(tick)] for members in sets]
        listing = with_numbered_classes(listing, len(sets[0]) - 1)
    elif are_numbers(names):
        for code in (code for code, members in enumerate(sets) if not all(map(is_class_number, members))):
            fault = f'"{cells.words[code][:80]}" are not the numbers of classes'
            raise UserError(f"{cells.where(code)}: {fault}. To predict numbers, give {REGRESSION}.")
        members_places = [[to_whole(name) for name in members if to_whole(name) >= 0] for members in sets]
        listing = with_numbered_classes(listing, max(map(to_whole, names), default=NO_LABEL))
    else:
        places = {name: place for place, name in enumerate(sorted(names))}
        members_places = [[places[name] for name in members] for members in sets]
        listing = listing.but(classes=tuple(places))

    if len(sets) * len(listing.classes) > _MAX_TARGETS:
        raise UserError(
            f"{listing.source} has {len(sets):,} combinations of {len(listing.classes):,} classes, which is over the "
            "limit. Check that the column holds classes, or choose another with --label_column."
        )
    targets = np.zeros((len(sets), len(listing.classes)), bool)
    for code, member_places in enumerate(members_places):
        targets[code, member_places] = True
    if (blank := ~listing.filled("label")).any():
        where, rows = listing.where(int(blank.argmax())), counted(int(blank.sum()), "row")
        listing = listing.noting(f"{where}: a blank label means that no class applies ({rows} in all).")
    return listing.having_used("label").but(labels=cells.codes, targets=targets)


def _class_sets(cells: LabelCells) -> list[list[str]]:
    """The classes in each word. Where semicolons or bars divide them, a comma is part of a name."""
    divider = "[;|]" if any(re.search("[;|]", word) for word in cells.words if word[:1] != "[") else ","
    sets = []
    for code, word in enumerate(cells.words):
        if fault := not_a_label(word):
            raise UserError(f"{cells.where(code)}: {fault}")
        items = to_list(word)
        if items is None:
            numbers = re.split(r"[\s,;|]+", word)
            items = numbers if all(map(is_whole, numbers)) else re.split(divider, word)
        sets.append([item.strip() for item in items if item.strip()])
    return sets


def read_numbers(listing: Listing, known: Sequence[str]) -> Listing:
    """One or more numbers for each video. They are named after their columns."""
    headings = _named_number_columns(listing, known)
    if not headings:
        numeric = [name for name, cells in listing.columns.items() if any(cells) and are_numbers(filter(None, cells))]
        if known or len(numeric) != 1:
            return without_labels(listing)
        headings, listing = (
            (*numeric,),
            listing.noting(f"{listing.source}: the column {numeric[0]} is read as the label."),
        )
    names, blocks = [], []
    for heading in headings:
        listing = listing.checking_marks(heading)
        blocks.append(_numbers_under(listing, heading))
        count = blocks[-1].shape[1]
        names += [heading] if count == 1 else [f"{heading}_{number}" for number in range(1, count + 1)]
    values = np.concatenate(blocks, axis=1)
    missing = np.isnan(values).any(axis=1)
    return listing.having_used(headings=headings).but(
        labels=np.where(missing, NO_LABEL, np.arange(len(values))),
        targets=np.nan_to_num(values),
        classes=tuple(names),
        ordered=True,
        unlabelled=f"{listing.where(int(missing.argmax()))} has no label. Add the number, or remove the row.",
    )


def _named_number_columns(listing: Listing, known: Sequence[str]) -> tuple[str, ...]:
    """Those that the flag names, or that the model was trained on, or else the label."""
    label = (listing.roles["label"],) if listing.filled("label").any() else ()
    trained_on = tuple(filter(None, (find_heading(name, listing.columns) for name in known)))
    is_as_trained = known and len(trained_on) == len(known) and (not label or len(known) > 1)
    return listing.header.label_columns or (trained_on if is_as_trained else label)


def _numbers_under(listing: Listing, heading: str) -> np.ndarray:
    """A column as an array with a row for each video. A cell may hold several numbers, the same count in each."""
    values = np.full((len(listing.names), 0), math.nan)
    for row, cell in enumerate(listing.columns[heading]):
        if cell.lower() in _NO_NUMBER:
            continue
        parts = [cell] if to_number(cell) is not None else to_list(cell) or re.split(r"[\s;|]+|, ", cell)
        numbers = [to_number(part) for part in parts]
        if None in numbers:
            fix = "Correct it, or leave the flag out if the labels are classes."
            fault = no_value(cell) or f'must be a number for {REGRESSION}, not "{cell[:80]}". {fix}'
            raise UserError(f"{listing.where(row)}: {heading} {fault}")
        if not values.shape[1]:
            values = np.full((len(values), len(numbers)), math.nan)
        if len(numbers) != values.shape[1]:
            raise UserError(
                f"{listing.where(row)}: {heading} has {counted(len(numbers), 'number')}, and earlier rows have "
                f"{values.shape[1]}. If they are classes, give {MULTI_LABEL}."
            )
        values[row] = numbers
    return values if values.shape[1] else np.full((len(values), 1), math.nan)
