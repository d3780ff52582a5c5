"""A folder of annotation files, with or without their videos."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from dsvideo.data.annotations.export import Annotation, Event
from dsvideo.data.annotations.read import as_table, open_export, read_export
from dsvideo.data.tables.table import Table
from dsvideo.data.texts import some
from dsvideo.data.video import UNANNOTATED, suffix
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading

_TRIED = 200  # If so many files with one extension are no exports, the others are not opened.


def read_exports(folder: Path, videos: Sequence[str], files: Sequence[str], reading: Reading) -> list[Table]:
    """A table for each export. Videos that none of them names are unannotated."""
    tables = list(_exports(files, reading))
    if not tables:
        return []
    named = Counter(name for table in tables for name in {*table.names})
    read = {str(table.source) for table in tables}
    notes = []
    if unread := [file for file in files if file not in read and suffix(file) in {*map(suffix, read)}]:
        notes.append(f"{folder}: not read as annotations: {some(unread)}.")
    if repeated := [name for name, count in named.items() if count > 1]:
        notes.append(f"Several files annotate {some(repeated)}, and their events add up.")
    if others := [video for video in videos if video not in named]:
        notes.append(f"No file in {folder} annotates {some(others)}.")
        events = [Event(number, video, UNANNOTATED) for number, video in enumerate(others, 1)]
        tables.append(as_table(folder, Annotation(events, unit="video")))
    return [tables[0].noting(*notes), *tables[1:]]


def _exports(files: Sequence[str], reading: Reading) -> Iterator[Table]:
    misses, kinds = Counter[str](), set()
    for file in files:
        kind = suffix(file)
        # DeepEthogram keeps what its model said beside what people said.
        if file.endswith("_predictions.csv") or (misses[kind] >= _TRIED and kind not in kinds):
            continue
        try:
            pages = open_export(Path(file))
        except UserError:
            if kind in (".eaf", ".boris"):
                raise
            pages = []
        if table := pages and read_export(pages, reading):
            kinds.add(kind)
            yield table
        else:
            misses[kind] += 1
