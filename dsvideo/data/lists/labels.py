"""The label cells of a list, read as one class for each video. `targets.py` reads the other kinds."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsvideo.data.lists.listing import LISTED_LABELS, Listing
from dsvideo.data.tables.numbers import is_whole, to_number, to_whole
from dsvideo.data.tables.table import Table, no_value
from dsvideo.data.texts import Texts
from dsvideo.data.video import NO_LABEL
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.system.text import as_typed

MAX_CLASSES = 1_000_000
MULTI_LABEL = "--problem_type multi_label_classification"
REGRESSION = "--problem_type regression"

_NUMERIC = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_LONGEST_LIST = 100_000
_TICKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}


@dataclass(frozen=True)
class LabelCells:
    """A column of labels. A long list has few different ones, and each is interpreted once."""

    table: Table
    column: Texts
    words: list[str]
    codes: np.ndarray  # Each row's place in `words`.

    def where(self, code: int) -> str:
        return self.table.where(int(np.argmax(self.codes == code)))


def take_class_names(table: Table, reading: Reading) -> dict[int, str]:
    """The name of each number, where rows give both. A row without a path declares a class without videos."""
    labels, names = table.column("label"), table.column("class")
    if labels is None or names is None:
        return {}
    if reading.any_labels and not table.written_by_us and _may_be_measurements(labels, names):
        table.notes.append(f"{table.source}: {table.roles.pop('class')} does not give each label a name of its own.")
        return {}
    declared: dict[int, str] = {}
    for row, (label, name) in enumerate(zip(labels, names, strict=True)):
        if name and is_whole(label):
            earlier = declared.setdefault(to_whole(label), name)
            if earlier != name:
                raise UserError(
                    f'{table.where(row)}: label {label} is "{name}" here and "{earlier}" above. '
                    "Give each class its own number."
                )
    if not labels.filled().all():
        table.columns[table.roles["label"]] = Texts.of(label or name for label, name in zip(labels, names, strict=True))
    if declared or not (labels.filled() & names.filled()).any():
        table.take("class")
    else:  # Both columns hold names, so the second is some other property.
        del table.roles["class"]
    return declared


def _may_be_measurements(labels: Texts, names: Texts) -> bool:
    """Whether numbers and the names beside them do not pair off, as with scores and the category of each video."""
    pairs = {(to_number(label), name) for label, name in set(zip(labels, names, strict=True)) if name}
    numbers = {number: name for number, name in pairs if number is not None}
    one_to_one = sum(number is not None for number, _ in pairs) == len(set(numbers.values()))
    return not (one_to_one and all(is_class_number(str(number)) and number >= 0 for number in numbers))


def label_heading(table: Table) -> str | None:
    """The heading of the one column of labels, unless there is none or it is empty."""
    heading = table.roles.get("label") or table.roles.get("class")
    return heading if heading and table.columns[heading].filled().any() else None


def take_label_cells(table: Table) -> LabelCells:
    column = table.take("label") or table.take("class") or Texts.blank(len(table.names))
    words, codes = column.distinct()
    return LabelCells(table, column, [as_typed(word) for word in words], codes)


def read_one_class(
    listing: Listing, table: Table, declared: dict[int, str], known: Sequence[str], any_labels: bool
) -> None:
    """Labels of another kind are left for `require_labels` to refuse, because pretraining does not need them."""
    if table.label_columns:
        listing.unlabelled = f"--label_column names several columns. Give one, or {MULTI_LABEL}, or {REGRESSION}."
        return
    if label_heading(table) is None:
        listing.unlabelled = no_labels(table)
        return
    cells = take_label_cells(table)
    words, problem = _single_words(cells, known)
    rows = np.bincount(cells.codes)
    numeric = np.array([bool(_NUMERIC.fullmatch(word)) for word in words])
    named = ~numeric & np.array([bool(word) for word in words])
    if by_name := rows[named].sum() >= max(rows[numeric].sum(), 1):
        in_order = [name for _, name in sorted(declared.items()) if table.written_by_us]
        listing.classes, listing.ordered = tuple(dict.fromkeys([*in_order, *sorted(set(words) - {""})])), bool(in_order)
        places = {name: place for place, name in enumerate(listing.classes)}
        labels = [places.get(word, NO_LABEL) for word in words]
    elif misfit := _misfit_number(cells, words, any_labels):
        labels, problem = [NO_LABEL] * len(words), misfit
    else:
        labels = [to_whole(word) if word else NO_LABEL for word in words]
        number_classes(listing, max(labels), declared)
    listing.labels = np.array(labels, np.int32)[cells.codes]

    if problem:
        listing.unlabelled = problem
        listing.notes.append(f"{problem} As they are, such labels are not read.")
    elif NO_LABEL in labels:
        listing.unlabelled = f"{cells.where(labels.index(NO_LABEL))} has no label. Add it after the path."
    if problem or any_labels:
        _keep_cells(listing, cells, labels, by_name)


def _keep_cells(listing: Listing, cells: LabelCells, labels: Sequence[int], by_name: bool) -> None:
    """Keeps the cells that another kind of label reads otherwise, such as -1 or "x,y". Names are kept all or none."""
    unread = [word if label == NO_LABEL else "" for word, label in zip(cells.words, labels, strict=True)]
    if by_name and (any(unread) or any(re.search("[,;|]", word) or to_number(word) for word in cells.words)):
        listing.columns[LISTED_LABELS] = cells.column
    elif any(unread):
        listing.columns[LISTED_LABELS] = Texts.of(unread).select(cells.codes)


def number_classes(listing: Listing, highest: int, declared: dict[int, str]) -> None:
    count = max([highest, *(number for number in declared if number < MAX_CLASSES)]) + 1
    listing.classes = tuple(declared.get(number, str(number)) for number in range(count))
    listing.ordered = True


def no_labels(table: Table) -> str:
    """The error for a list without a column of labels, with the flag that would read the columns that it has."""
    others = [heading for heading, column in table.columns.items() if column.filled().any()]
    if not others:
        return f"{table.where(0)} has no label. Add it after the path."
    problem = f'{table.source} has no labels under the heading "label".'
    ticked = tick_columns(table)
    if len(ticked) > 1:
        return f"{problem} If {', '.join(ticked)[:200]} are classes, give {MULTI_LABEL}."
    return f"{problem} Name their column with --label_column: {', '.join(others)[:300]}."


def tick_columns(table: Table) -> list[str]:
    """The columns that hold 0 and 1, or the like."""
    return [heading for heading, column in table.columns.items() if _holds_ticks(column)]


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


def to_tick(cell: str) -> bool | None:
    if cell.lower() in _TICKS:
        return _TICKS[cell.lower()]
    number = to_number(cell)
    return number == 1 if number in (0, 1) else None


def list_items(word: str) -> list[str] | None:
    """The items of a list as JSON or Python writes it. None if the cell is no list of names and numbers."""
    if not (word.startswith("[") and word.endswith("]")) or len(word) > _LONGEST_LIST:
        return None
    numbers = re.split(r"[\s,]+", word[1:-1].strip())
    if all(to_number(number) is not None for number in numbers):  # NumPy prints them without commas.
        return numbers
    try:
        items = ast.literal_eval(re.sub(r"'\s+'", "', '", word))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    if isinstance(items, list) and all(isinstance(item, str | int | float) for item in items):
        return [str(item).strip() for item in items]
    return None


def not_a_label(word: str) -> str | None:
    """What is wrong with a cell that must not become a class, if anything is."""
    fix = "Give a name, a number or a flat list, or choose another column with --label_column."
    if re.match(r"""\{\s*["'}]|\[\s*[\[{(]""", word):
        return f"the label {word[:80]} is an object or a nested list. {fix}"
    if re.search(r"[a-zA-Z]\w* \d+\.\d+ \d+\.\d+(;|$)", word[:200]):
        return f'the label "{word[:80]}" holds times. Give each event a row, with a start_time and an end_time.'
    return no_value(word) and f"the label {no_value(word)}"


def _single_words(cells: LabelCells, known: Sequence[str]) -> tuple[list[str], str]:
    """Each word, or "" where it is not a single label, and what is wrong with the first of those."""
    alone, known_names = set(cells.words), set(known)
    words, problem = [], ""
    for code, word in enumerate(cells.words):
        parts = [word] if word in known_names else _parts(word, alone)
        words.append(parts[0] if len(parts) == 1 and not not_a_label(word) else "")
        if problem:
            continue
        if fault := not_a_label(word):
            problem = f"{cells.where(code)}: {fault}"
        elif len(parts) > 1:
            problem = f'{cells.where(code)} has several labels, "{word[:80]}". To learn them all, give {MULTI_LABEL}.'
            if all(to_number(part) is not None for part in parts):
                problem += f" For measurements, give {REGRESSION}."
            if cells.table.header is None:
                problem += " If they are not all labels, add a header line, such as: path start_time end_time label."
    return words, problem


def _parts(word: str, alone: set[str]) -> list[str]:
    """The labels in a cell. Class names hold commas too, so those divide only labels that also stand alone."""
    items = list_items(word)
    if items is not None:
        return items
    numbers = re.split(r"[\s,;]+", word)
    if all(to_number(number) is not None for number in numbers):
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
    problem = (
        f'{cells.where(code)}: the label "{words[code][:200]}" is not a whole number from 0 to {MAX_CLASSES - 1:,}.'
    )
    problem += f" To predict a number, give {REGRESSION}." if numbers else " Correct it, or leave it out."
    if not (numbers or any_labels):
        raise UserError(problem)
    return problem


def is_class_number(word: str) -> bool:
    return is_whole(word) and NO_LABEL <= to_whole(word) < MAX_CLASSES
