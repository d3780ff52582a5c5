"""Turns a table into a listing. Every row and column is used, named in a note, or refused."""

import re
from collections.abc import Sequence

import numpy as np

from dsvideo.data.lists.headerless import add_columns, read_hmdb51
from dsvideo.data.lists.labels import read_one_class, take_class_names
from dsvideo.data.lists.listing import CUT_FRAMES, CUT_FROM, Listing
from dsvideo.data.lists.locate import locate
from dsvideo.data.lists.ranges import name_kinetics_clips, read_ranges
from dsvideo.data.lists.split_column import pick_split
from dsvideo.data.lists.targets import read_classes, read_numbers
from dsvideo.data.lists.units import settle_units
from dsvideo.data.tables.headings import restored
from dsvideo.data.tables.table import UNCOMPUTED, Table, counted, no_value
from dsvideo.data.texts import Texts, unescape
from dsvideo.data.video import NO_LABEL
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading


def read_list(table: Table, reading: Reading, known: Sequence[str] | None, split: str | None) -> Listing:
    """`known` are the classes of a training set or a model. The listing is empty if no row is in `split`."""
    read_hmdb51(table)
    if table.written_by_us:
        table.columns = {heading: _unescaped(column) for heading, column in table.columns.items()}
    has_classes = reading.label_kind != "numbers" or table.written_by_us
    declared = take_class_names(table, reading) if has_classes else {}
    _drop_rows_without_videos(table, declares_classes=bool(declared) or table.written_by_us)
    name_kinetics_clips(table)
    _refuse_formulas(table)
    settle_units(table, reading.range_unit)
    splits = pick_split(table, split)
    labels = np.full(len(table.names), NO_LABEL, np.int32)
    listing = Listing(table.source, table.source.parent, [], labels, splits=splits, notes=table.notes)
    if not table.names:
        return listing

    listing.root = locate(table, reading.data_root)
    listing.names, listing.unit = table.names, table.unit
    every_line = range(table.lines[0], table.lines[-1] + 1)
    listing.lines = every_line if len(every_line) == len(table.lines) else table.lines
    table.take("split")
    add_columns(table, listing.root, reading.label_kind)
    listing.spans, listing.times = read_ranges(table, listing.root)
    if reading.label_kind == "class":
        read_one_class(listing, table, declared, known or (), reading.any_labels)
    elif reading.label_kind == "classes":
        read_classes(listing, table, declared, known or ())
    else:
        read_numbers(listing, table, known or ())
    if table.written_by_us and table.label_columns:
        listing.classes = tuple(map(restored, listing.classes))
    _keep_other_columns(listing, table)
    return listing


def _drop_rows_without_videos(table: Table, declares_classes: bool) -> None:
    if "" in table.names:
        nameless = np.array([not name for name in table.names])
        # A row of a number and a name alone declares a class that has no videos.
        declaring = (table.roles.get("label"), "label", "class")
        others = [column.filled() for heading, column in table.columns.items() if heading not in declaring]
        faulty = nameless & np.any(others, axis=0) if declares_classes else nameless
        if faulty.any():
            raise UserError(f"{table.where(int(faulty.argmax()))} has no path. Fill it in or remove the line.")
        table.keep(~nameless)
    if any("._" in name for name in table.names):  # `find` lists these files in a copy from macOS.
        clutter = np.array([bool(re.search(r"(^|/)\._[^/]*$", name)) for name in table.names])
        if clutter.any():
            table.notes.append(f'{table.source}: skipped {counted(int(clutter.sum()), "macOS file")} named "._...".')
            table.keep(~clutter)
    if not table.names:
        raise UserError(f"{table.source} lists no videos. Write one path on each line.")


def _refuse_formulas(table: Table) -> None:
    """Without these values, nobody can tell which rows there are, or in which split."""
    for heading, cells in (("the path", table.names), ("the split", table.column("split") or ())):
        if table.unit == "row" and UNCOMPUTED in cells:
            raise UserError(f"{table.where(list(cells).index(UNCOMPUTED))}: {heading} {no_value(UNCOMPUTED)}")


def _keep_other_columns(listing: Listing, table: Table) -> None:
    others = {heading: column for heading, column in table.columns.items() if column.filled().any()}
    listing.columns.update(others)
    unused = [heading for heading in others if heading not in (CUT_FROM, CUT_FRAMES)]
    if unused:
        listing.notes.append(f"{table.source}: not read as a path, label, range or split: {', '.join(unused)[:400]}.")


def _unescaped(column: Texts) -> Texts:
    return Texts.of(map(unescape, column)) if b"'" in column.block else column
