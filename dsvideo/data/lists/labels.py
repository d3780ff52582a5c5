"""The label cells of a list, read as one class for each video. `targets.py` reads the other kinds."""

import re
from collections.abc import Sequence

import numpy as np

from dsvideo.data.lists.listing import LISTED_LABELS, Listing
from dsvideo.data.tables.cells import (
    TIMED_LABELS,
    are_numbers,
    is_whole,
    no_value,
    to_list,
    to_number,
    to_tick,
    to_whole,
)
from dsvideo.data.tables.headings import NO_HEADER, plain
from dsvideo.data.texts import Texts
from dsvideo.data.video import NO_LABEL, UNANNOTATED
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.system.text import as_typed

MAX_CLASSES = 1_000_000
MULTI_LABEL = "--problem_type multi_label_classification"
REGRESSION = "--problem_type regression"

_NUMERIC = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")


class LabelCells:
    """The column of labels. A long list has few different ones, and each is interpreted once."""

    def __init__(self, listing: Listing) -> None:
        words, self.codes = listing.column("label").distinct()  # A code is a row's place in `words`.
        self.words, self.listing = [as_typed(word) for word in words], listing

    def where(self, code: int) -> str:
        return self.listing.where(int(np.argmax(self.codes == code)))


def read_declared(listing: Listing, reading: Reading) -> Listing:
    """Leaves one column of labels. Where rows give a number and a name, they declare what that class is called."""
    if not listing.has("label") and listing.has("class"):
        return listing.but(roles=listing.roles | {"label": listing.roles["class"]}).ignoring("class")
    is_ours = listing.header.written_by_us
    if not listing.has("class") or (reading.label_kind == "numbers" and not is_ours):
        return listing
    labels, names = listing.column("label"), listing.column("class")
    if reading.any_labels and not is_ours and _may_be_measurements(labels, names):
        note = f"{listing.source}: {listing.roles['class']} does not give each label a name of its own."
        return listing.ignoring("class").noting(note)
    declared: dict[int, str] = {}
    for row, (label, name) in enumerate(zip(labels, names, strict=True)):
        if name and is_whole(label) and (earlier := declared.setdefault(to_whole(label), name)) != name:
            raise UserError(
                f'{listing.where(row)}: label {label} is "{name}" here and "{earlier}" above. '
                "Give each class its own number."
            )
    if not labels.filled().all():
        either = Texts.of(label or name for label, name in zip(labels, names, strict=True))
        listing = listing.but(columns=listing.columns | {listing.roles["label"]: either})
    if not declared and (labels.filled() & names.filled()).any():  # The second names are some other property.
        return listing.ignoring("class")
    # To regression, a category is no name of the number beside it, so a copy has to keep the column.
    is_kept = reading.any_labels and plain(listing.roles["class"]) in ("category", "action")
    return (listing if is_kept else listing.having_used("class")).but(declared=declared)


def _may_be_measurements(labels: Texts, names: Texts) -> bool:
    """Whether numbers and the names beside them do not pair off, as with scores and the category of each video."""
    pairs = {(to_number(label), name) for label, name in set(zip(labels, names, strict=True)) if name}
    numbers = {number: name for number, name in pairs if number is not None}
    one_to_one = sum(number is not None for number, _ in pairs) == len(set(numbers.values()))
    return not (one_to_one and all(is_class_number(str(number)) and number >= 0 for number in numbers))


def read_one_class(listing: Listing, known: Sequence[str], any_labels: bool) -> Listing:
    """Labels of another kind are left for `require_labels` to refuse, because pretraining does not need them."""
    if listing.header.label_columns:
        fix = f"Give one, or {MULTI_LABEL}, or {REGRESSION}."
        return listing.but(unlabelled=f"--label_column names several columns. {fix}")
    if not listing.filled("label").any():
        return without_labels(listing)
    cells, listing = LabelCells(listing), listing.having_used("label")
    words, fault = _single_words(cells, known)
    rows = np.bincount(cells.codes)
    numeric = np.array([bool(_NUMERIC.fullmatch(word)) for word in words])
    named = ~numeric & np.array([bool(word) for word in words])
    if by_name := rows[named].sum() >= max(rows[numeric].sum(), 1):
        in_order = [name for _, name in sorted(listing.declared.items()) if listing.header.written_by_us]
        places = {name: place for place, name in enumerate(dict.fromkeys([*in_order, *sorted(set(words) - {""})]))}
        labels = [places.get(word, NO_LABEL) for word in words]
        listing = listing.but(classes=tuple(places), ordered=bool(in_order))
    elif misfit := _misfit_number(cells, words, any_labels):
        labels, fault = [NO_LABEL] * len(words), misfit
    else:
        labels = [to_whole(word) if word else NO_LABEL for word in words]
        listing = with_numbered_classes(listing, max(labels))

    if fault or any_labels:
        listing = listing.but(columns=_listed_labels(cells, labels, by_name) | listing.columns)
    if fault:
        listing = listing.noting(f"{fault} As they are, such labels are not read.")
    elif NO_LABEL in labels:
        fault = f"{cells.where(labels.index(NO_LABEL))} has no label. Add it after the path."
    return listing.but(labels=np.array(labels, np.int32)[cells.codes], unlabelled=fault)


def _listed_labels(cells: LabelCells, labels: Sequence[int], by_name: bool) -> dict[str, Texts]:
    """Keeps the cells that another kind of label reads otherwise, such as -1 or "x,y". Names are kept all or none."""
    unread = [word if label == NO_LABEL else "" for word, label in zip(cells.words, labels, strict=True)]
    if by_name and (any(unread) or any(re.search("[,;|]", word) or to_number(word) for word in cells.words)):
        return {LISTED_LABELS: cells.listing.column("label")}
    return {LISTED_LABELS: Texts.of(unread).select(cells.codes)} if any(unread) else {}


def with_numbered_classes(listing: Listing, highest: int) -> Listing:
    count = max([highest, *(number for number in listing.declared if number < MAX_CLASSES)]) + 1
    classes = tuple(listing.declared.get(number, str(number)) for number in range(count))
    return listing.but(classes=classes, ordered=True)


def without_labels(listing: Listing) -> Listing:
    """Its error names the flag that would read the columns that it has."""
    others = ", ".join(heading for heading, column in listing.columns.items() if column.filled().any())
    if not others:
        return listing.but(unlabelled=f"{listing.where(0)} has no label. Add it after the path.")
    fix = f"Name their column with --label_column: {others[:300]}."
    if len(ticked := tick_columns(listing)) > 1:
        fix = f"If {', '.join(ticked)[:200]} are classes, give {MULTI_LABEL}."
    return listing.but(unlabelled=f'{listing.source} has no labels under the heading "label". {fix}')


def tick_columns(listing: Listing) -> list[str]:
    """The columns that hold 0 and 1, or the like."""
    return [heading for heading, column in listing.columns.items() if _holds_ticks(column)]


def _holds_ticks(column: Texts) -> bool:
    """A few cells such as "n/a" do not disqualify a column: they are errors in it. Any other number does."""
    ticks = strays = 0
    for cell in filter(None, column):
        if to_tick(cell) is not None:
            ticks += 1
        elif to_number(cell) is not None:
            return False
        else:
            strays += 1
    return ticks > strays


def not_a_label(word: str) -> str | None:
    """What is wrong with a cell that must not become a class, if anything is."""
    fix = "Give a name, a number or a flat list, or choose another column with --label_column."
    if re.match(r"""\{\s*["'}]|\[\s*[\[{(]""", word):
        return f"the label {word[:80]} is an object or a nested list. {fix}"
    if TIMED_LABELS.search(word[:200]):
        return f'the label "{word[:80]}" holds times. Give each event a row, with a start_time and an end_time.'
    return no_value(word) and f"the label {no_value(word)}"


def _single_words(cells: LabelCells, known: Sequence[str]) -> tuple[list[str], str]:
    """Each word, or "" where it is not a single label, and what is wrong with the first of those."""
    alone, known_names = set(cells.words), set(known)
    words, fault = [], ""
    for code, word in enumerate(cells.words):
        parts, wrong = [word] if word in known_names else labels_in(word, alone), not_a_label(word)
        is_no_class = wrong or (
            word.casefold() == UNANNOTATED and cells.listing.has_ranges and cells.listing.marks_unannotated
        )
        words.append(parts[0] if len(parts) == 1 and not is_no_class else "")
        if wrong and not fault:
            fault = f"{cells.where(code)}: {wrong}"
        elif len(parts) > 1 and not fault:
            fault = f'{cells.where(code)} has several labels, "{word[:80]}". To learn them all, give {MULTI_LABEL}.'
            if are_numbers(parts):
                fault += f" For measurements, give {REGRESSION}."
            if cells.listing.header is NO_HEADER:
                fault += " If they are not all labels, add a header line, such as: path start_time end_time label."
    return words, fault


def labels_in(word: str, alone: set[str]) -> list[str]:
    """The labels in a cell. Class names hold commas too, so those divide only labels that also stand alone."""
    if (items := to_list(word)) is not None:
        return items
    if are_numbers(numbers := re.split(r"[\s,;]+", word)):
        return numbers
    if re.search(r"[^;|][;|]+[^;|]", word):
        return re.split(r"[;|]", word)
    names = [name.strip() for name in word.split(",")]
    return names if alone.issuperset(names) and all(names) else [word]


def _misfit_number(cells: LabelCells, words: Sequence[str], any_labels: bool) -> str:
    """What is wrong with labels that are numbers but not those of classes, or "". A stray word is an error."""
    misfits = [code for code, word in enumerate(words) if word and not is_class_number(word)]
    if not misfits:
        return ""
    numbers = [code for code in misfits if to_number(words[code]) is not None]
    code = (numbers or misfits)[0]
    fault = f'{cells.where(code)}: the label "{words[code][:200]}" is not a whole number from 0 to {MAX_CLASSES - 1:,}.'
    fault += f" To predict a number, give {REGRESSION}." if numbers else " Correct it, or leave it out."
    if not (numbers or any_labels):
        raise UserError(fault)
    return fault


def is_class_number(word: str) -> bool:
    return is_whole(word) and NO_LABEL <= to_whole(word) < MAX_CLASSES
