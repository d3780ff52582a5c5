"""Lists of objects: JSON, JSON Lines, dictionaries in Python, and the rows of a pandas DataFrame."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.tables.headings import read_header
from dsvideo.data.tables.table import Entry, Table, collect
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading

# A zero, and the surrogates that stand for no byte of a file's name.
_UNSTORABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")  # The last two are pandas', which is never imported.


def is_data_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "itertuples")


def read_rows(rows: Any, reading: Reading) -> Table:
    """Dictionaries or a DataFrame. Messages count the rows from 0, as Python does."""
    if not is_data_frame(rows):
        return _read_objects(Path("the list of rows"), rows, reading, first=0)
    if any(rows.index.names):  # A named index is a column that was set aside.
        rows = rows.reset_index(drop=set(rows.index.names) <= set(rows.columns))
    return _collect(Path("the DataFrame"), rows.columns, rows.itertuples(index=False, name=None), reading, first=0)


def read_json(source: Path, text: str, reading: Reading) -> Table:
    try:
        if source.suffix.lower() == ".jsonl":
            entries = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source} is not valid JSON: {error}.") from None
    if not isinstance(entries, list):
        raise UserError(f"{source} is not a list of videos. Give a file such as train.json, not the labels.")
    return _read_objects(source, entries, reading, first=1)


def _read_objects(source: Path, entries: Sequence[Any], reading: Reading, first: int) -> Table:
    objects = [entry if isinstance(entry, Mapping) else {"path": entry} for entry in entries]
    keys = list(dict.fromkeys(chain.from_iterable(objects))) or ["path"]
    return _collect(source, keys, ([entry.get(key) for key in keys] for entry in objects), reading, first)


def _collect(
    source: Path, keys: Iterable[Any], records: Iterable[Sequence[Any]], reading: Reading, first: int
) -> Table:
    header = read_header(source, [str(key) for key in keys], reading)
    template = header.others.index("template") if header.roles.get("label") == "template" else None

    def entries() -> Iterator[Entry]:
        for number, values in enumerate(records, first):
            cells = [_as_text(value) for value in values]
            name = cells.pop(header.path_place)
            if not name or _UNSTORABLE.search(name):
                raise UserError(f'{source} entry {number} names no video. Give it an "id" or a "path".')
            if template is not None:  # Something-Something's class names are its templates without the brackets.
                cells[template] = re.sub(r"[][]", "", cells[template])
            yield number, name, [_UNSTORABLE.sub("\ufffd", cell) for cell in cells]

    return collect(source, entries(), header, "entry")


def _as_text(value: Any) -> str:
    """The cell that a CSV would have for `value`. Lists and objects become JSON."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if type(value).__name__ in _MISSING_TYPES or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, timedelta):
        return f"{value.total_seconds()} s"
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return str(value).strip()
