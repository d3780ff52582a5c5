"""Turns a table into a listing, step by step. Every row and column is used, named in a note, or refused."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dsvideo.data.annotations.read import read_file
from dsvideo.data.index import CUT_FRAMES, CUT_FROM
from dsvideo.data.lists.class_files import name_classes
from dsvideo.data.lists.events import learnable, read_events
from dsvideo.data.lists.headerless import guess_columns, read_hmdb51
from dsvideo.data.lists.labels import read_declared, read_one_class
from dsvideo.data.lists.listing import LISTED_LABELS, Listing
from dsvideo.data.lists.locate import locate, name_kinetics_clips
from dsvideo.data.lists.ranges import read_ranges
from dsvideo.data.lists.split_column import pick_split
from dsvideo.data.lists.targets import read_classes, read_numbers
from dsvideo.data.lists.units import settle_units
from dsvideo.data.tables.cells import UNCOMPUTED, no_value
from dsvideo.data.tables.headings import restored
from dsvideo.data.tables.records import read_rows
from dsvideo.data.tables.table import Table
from dsvideo.data.texts import Texts, counted, unescape
from dsvideo.data.video import NO_LABEL, UNANNOTATED
from dsvideo.errors import UserError
from dsvideo.settings.reading import Reading
from dsvideo.settings.rows import GivenRows

Source = Path | GivenRows


def read_list(source: Source | Table, reading: Reading, known: Sequence[str], split: str | None) -> Listing:
    """`known` are the classes of a training set or a model. The listing is empty if no row is in `split`."""
    listing = _read_cells(source, reading)
    listing = read_hmdb51(listing)
    listing = read_declared(listing, reading)
    listing = _only_videos(listing)
    listing = name_kinetics_clips(listing)
    listing = settle_units(listing, reading.range_unit)
    listing = pick_split(listing, split, whole_recordings=reading.label_kind == "events")
    if not listing.names:
        return listing
    listing = locate(listing, reading.data_root).having_used("split")
    listing = guess_columns(listing, reading.label_kind)
    listing = read_ranges(listing)
    listing = listing.but(marks_unannotated=not (reading.before_0_3 or UNANNOTATED in map(str.casefold, known)))
    listing = learnable(listing, reading.label_kind) if reading.needs_labels else listing
    if not listing.names:
        return listing
    listing = _read_labels(listing, reading, known)
    listing = _note_other_columns(listing)
    is_list_file = isinstance(source, Path) and not listing.header.from_tool
    return name_classes(listing, known) if reading.label_kind == "class" and is_list_file else listing


def _read_cells(source: Source | Table, reading: Reading) -> Listing:
    if isinstance(source, GivenRows):
        table = read_rows(source.table, reading)
    else:
        table = read_file(source, reading) if isinstance(source, Path) else source
    listing = Listing(**vars(table), roles=table.header.roles, labels=np.broadcast_to(NO_LABEL, len(table.names)))
    escaped = {heading: cells for heading, cells in table.columns.items() if b"'" in cells.block}
    if table.header.written_by_us or table.header.is_predicted:
        return listing.but(columns=table.columns | {name: Texts.of(map(unescape, escaped[name])) for name in escaped})
    return listing


def _only_videos(listing: Listing) -> Listing:
    if "" in listing.names:
        nameless = faulty = np.array([not name for name in listing.names])
        if listing.declared or listing.header.written_by_us:  # A number and a name alone declare a class.
            others = listing.having_used("label", "class", headings=("label",)).columns.values()
            faulty = nameless & np.any([column.filled() for column in others], axis=0)
        listing.refuse(faulty, " has no path. Fill it in or remove the line.")
        listing = listing.select(~nameless)
    if any("._" in name for name in listing.names):  # `find` lists these files in a copy from macOS.
        clutter = np.array([bool(re.search(r"(^|/)\._[^/]*$", name)) for name in listing.names])
        if clutter.any():
            skipped = counted(int(clutter.sum()), "macOS file")
            listing = listing.select(~clutter).noting(f'{listing.source}: skipped {skipped} named "._...".')
    if not listing.names:
        raise UserError(f"{listing.source} lists no videos. Write one path on each line.")
    if listing.unit == "row":  # Without these values, nobody can tell which rows there are, or in which split.
        for role, cells in (("path", listing.names), ("split", list(listing.column("split")))):
            listing.refuse(np.array([cell == UNCOMPUTED for cell in cells]), f": the {role} {no_value(UNCOMPUTED)}")
    return listing


def _read_labels(listing: Listing, reading: Reading, known: Sequence[str]) -> Listing:
    if reading.label_kind == "class":
        return read_one_class(listing, known, reading.any_labels)
    if reading.label_kind == "events":
        return read_events(listing, known)
    listing = read_classes(listing, known) if reading.label_kind == "classes" else read_numbers(listing, known)
    if listing.header.written_by_us and listing.header.label_columns:
        return listing.but(classes=tuple(map(restored, listing.classes)))
    return listing


def _note_other_columns(listing: Listing) -> Listing:
    listing = listing.but(columns={name: column for name, column in listing.columns.items() if column.filled().any()})
    used = CUT_FROM, CUT_FRAMES, LISTED_LABELS, listing.declared and listing.roles.get("class")
    unused = ", ".join(name for name in listing.columns if name not in used)
    if unused and not listing.header.from_tool:
        return listing.noting(f"{listing.source}: not read as a path, label, range or split: {unused[:400]}.")
    return listing
