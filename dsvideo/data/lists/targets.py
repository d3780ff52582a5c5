"""Labels that are more than one class: several classes for each video, or numbers."""

import math
import re
from collections.abc import Sequence

import numpy as np

from dsvideo.data.lists.labels import (
    LabelCells,
    is_class_number,
    label_heading,
    list_items,
    no_labels,
    not_a_label,
    number_classes,
    take_label_cells,
    tick_columns,
    to_tick,
)
from dsvideo.data.lists.listing import Listing
from dsvideo.data.tables.headings import find_heading
from dsvideo.data.tables.numbers import check_marks, is_whole, to_number, to_whole
from dsvideo.data.tables.table import Table, counted, no_value
from dsvideo.data.video import NO_LABEL
from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind

_MAX_TARGETS = 2**30  # The different sets of classes, times the classes.
_NO_NUMBER = ("", "nan", "na", "n/a", "none", "null", "-")


def read_classes(listing: Listing, table: Table, declared: dict[int, str], known: Sequence[str]) -> None:
    """Several classes for each video, from one cell or from a column of 0 and 1 for each class."""
    headings = list(table.label_columns)
    if not headings and label_heading(table):
        _classes_from_cells(listing, take_label_cells(table), declared)
        return
    if not headings:
        headings = [heading for heading in tick_columns(table) if not known or find_heading(heading, known)]
        if not headings:
            listing.unlabelled = no_labels(table)
            return
        listing.notes.append(f"{table.source}: the columns {', '.join(headings)[:300]} are read as classes.")
    listing.targets = np.zeros((len(table.names), len(headings)), bool)
    for place, heading in enumerate(headings):
        for row, cell in enumerate(table.columns.pop(heading)):
            tick = to_tick(cell)
            if tick is None:
                raise UserError(f'{table.where(row)}: {heading} must be 0 or 1, not "{cell[:60]}".')
            listing.targets[row, place] = tick
    listing.labels = np.arange(len(table.names), dtype=np.int32)
    listing.classes, listing.ordered = tuple(headings), True


def read_numbers(listing: Listing, table: Table, known: Sequence[str]) -> None:
    """One or more numbers for each video. They are named after their columns."""
    headings = _number_columns(table, known)
    if not headings:
        listing.unlabelled = no_labels(table)
        return
    names, blocks = [], []
    for heading in headings:
        check_marks(table, heading)
        block = _take_numbers(table, heading)
        count = block.shape[1]
        names += [heading] if count == 1 else [f"{heading}_{number}" for number in range(1, count + 1)]
        blocks.append(block)
    values = np.concatenate(blocks, axis=1)
    missing = np.isnan(values).any(axis=1)
    if missing.any():
        listing.unlabelled = f"{table.where(int(missing.argmax()))} has no label. Add the number, or remove the row."
    listing.targets = np.nan_to_num(values)
    listing.labels = np.where(missing, NO_LABEL, np.arange(len(values)))
    listing.classes, listing.ordered = tuple(names), True


def add_targets(listing: Listing, kind: LabelKind) -> None:
    """Gives targets to a listing that has none: a folder, or a list without labels."""
    if kind == "class" or listing.targets is not None:
        return
    if kind == "numbers" and listing.classes:
        listing.unlabelled = f"{listing.source} has classes, not numbers. Give a list with a number for each video."
        listing.labels, listing.classes = np.full(len(listing.names), NO_LABEL), ()
    listing.targets = np.eye(len(listing.classes), dtype=bool)


def _classes_from_cells(listing: Listing, cells: LabelCells, declared: dict[int, str]) -> None:
    for code, word in enumerate(cells.words):
        if fault := not_a_label(word):
            raise UserError(f"{cells.where(code)}: {fault}")
    # Where semicolons or bars divide the classes, a comma is part of a name.
    divider = "[;|]" if any(re.search("[;|]", word) for word in cells.words if word[:1] != "[") else ","
    sets = [_class_names(word, divider) for word in cells.words]
    names = {name for members in sets for name in members}

    if _are_tick_vectors(sets):
        members_places = [[place for place, tick in enumerate(members) if to_tick(tick)] for members in sets]
        number_classes(listing, len(sets[0]) - 1, declared)
    elif all(to_number(name) is not None for name in names):
        _require_class_numbers(cells, sets)
        members_places = [[to_whole(name) for name in members if to_whole(name) >= 0] for members in sets]
        number_classes(listing, max(map(to_whole, names), default=NO_LABEL), declared)
    else:
        listing.classes = tuple(sorted(names))
        places = {name: place for place, name in enumerate(listing.classes)}
        members_places = [[places[name] for name in members] for members in sets]

    if len(sets) * len(listing.classes) > _MAX_TARGETS:
        raise UserError(
            f"{listing.source} has {len(sets):,} combinations of {len(listing.classes):,} classes, which is over the "
            "limit. Check that the column holds classes, or choose another with --label_column."
        )
    listing.targets = np.zeros((len(sets), len(listing.classes)), bool)
    for code, member_places in enumerate(members_places):
        listing.targets[code, member_places] = True
    listing.labels = cells.codes
    if "" in cells.words:
        blank = cells.words.index("")
        rows = counted(int((cells.codes == blank).sum()), "row")
        listing.notes.append(f"{cells.where(blank)}: a blank label means that no class applies ({rows} in all).")


def _class_names(word: str, divider: str) -> list[str]:
    items = list_items(word)
    if items is None:
        numbers = re.split(r"[\s,;|]+", word)
        items = numbers if all(map(is_whole, numbers)) else re.split(divider, word)
    return [item.strip() for item in items if item.strip()]


def _are_tick_vectors(sets: Sequence[Sequence[str]]) -> bool:
    """Whether every cell is like [0, 1, 0, 1], with a place for each class."""
    if len(sets[0]) < 2 or any(len(members) != len(sets[0]) for members in sets):
        return False
    return all(name in ("0", "1", "0.0", "1.0") for members in sets for name in members)


def _require_class_numbers(cells: LabelCells, sets: Sequence[Sequence[str]]) -> None:
    for code, members in enumerate(sets):
        if not all(map(is_class_number, members)):
            raise UserError(
                f'{cells.where(code)}: "{cells.words[code][:80]}" are not the numbers of classes. '
                "To predict numbers, give --problem_type regression."
            )


def _number_columns(table: Table, known: Sequence[str]) -> list[str]:
    """Those that the flag names, or that the model was trained on, or the label, or the only column of numbers."""
    if table.label_columns:
        return list(table.label_columns)
    heading = label_heading(table)
    trained_on = [find_heading(name, table.columns) for name in known]
    if known and all(trained_on) and (heading is None or len(known) > 1):
        return [heading for heading in trained_on if heading]
    if heading:
        return [heading]
    numeric = [
        heading
        for heading, column in table.columns.items()
        if column.filled().any() and all(to_number(cell) is not None for cell in column if cell)
    ]
    if known or len(numeric) != 1:
        return []
    table.notes.append(f"{table.source}: the column {numeric[0]} is read as the label.")
    return numeric


def _take_numbers(table: Table, heading: str) -> np.ndarray:
    """A column as an array with a row for each video. A cell may hold several numbers, the same count in each."""
    values = np.full((len(table.names), 0), math.nan)
    for row, cell in enumerate(table.columns.pop(heading)):
        if cell.lower() in _NO_NUMBER:
            continue
        parts = [cell] if to_number(cell) is not None else list_items(cell) or re.split(r"[\s;|]+|, ", cell)
        numbers = [to_number(part) for part in parts]
        if None in numbers and no_value(cell):
            raise UserError(f"{table.where(row)}: {heading} {no_value(cell)}")
        if None in numbers:
            raise UserError(
                f'{table.where(row)}: {heading} must be a number for --problem_type regression, not "{cell[:80]}". '
                "Correct it, or leave the flag out if the labels are classes."
            )
        if not values.shape[1]:
            values = np.full((len(table.names), len(numbers)), math.nan)
        if len(numbers) != values.shape[1]:
            raise UserError(
                f"{table.where(row)}: {heading} has {counted(len(numbers), 'number')}, and earlier rows have "
                f"{values.shape[1]}. If they are classes, give --problem_type multi_label_classification."
            )
        values[row] = numbers
    return values if values.shape[1] else np.full((len(table.names), 1), math.nan)
