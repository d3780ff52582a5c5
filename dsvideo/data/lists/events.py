"""The rows of an annotation: events, time that nobody labelled, and recordings in which nothing happens."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from dsvideo.data.index import CUT_FROM
from dsvideo.data.lists.labels import LabelCells, labels_in, not_a_label, without_labels
from dsvideo.data.lists.listing import Listing
from dsvideo.data.tables.cells import is_whole, to_whole
from dsvideo.data.video import NO_LABEL, UNANNOTATED
from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind


def read_events(listing: Listing, known: Sequence[str]) -> Listing:
    """A row for each label of each range."""
    if listing.header.label_columns:
        raise UserError("--label_column names several columns. Give one, and a row for each event.")
    cells = LabelCells(listing)
    alone, sets = {*cells.words, *known}, []
    for code, word in enumerate(cells.words):
        if fault := not_a_label(word):
            raise UserError(f"{cells.where(code)}: {fault}")
        parts = [word] if word in known else [part.strip() for part in labels_in(word, alone)]
        names = [listing.declared.get(to_whole(part), part) if is_whole(part) else part for part in parts]
        sets.append([*dict.fromkeys(filter(None, names))] or [""])
    places = {name: place for place, name in enumerate(sorted({*chain(*sets)} - {""}))}
    labels = np.fromiter((places.get(name, NO_LABEL) for code in cells.codes.data for name in sets[code]), np.int32)
    rows = np.repeat(np.arange(len(listing.names)), np.array([*map(len, sets)])[cells.codes])
    events = listing.having_used("label").select(rows).but(labels=labels, classes=tuple(places))
    if not places:
        return without_labels(events)
    first = int((events.ranged() & (labels == NO_LABEL)).argmax())
    return events.but(unlabelled=f"{events.where(first)} has a range and no label. Add one, or remove the row.")


def learnable(listing: Listing, kind: LabelKind) -> Listing:
    """Only events have a use for unannotated time, or for a recording in which nothing happens."""
    if kind == "events":
        listing.refuse(
            listing.columns[CUT_FROM].filled() if CUT_FROM in listing.columns else np.zeros(0),
            ": ranges were cut out of these recordings, so the time between events is lost. "
            "Give the original list, or prepare it again in a new folder and without --fps.",
        )
        return listing
    starts = (listing.header.roles.get(role, "") for role in ("start", "start_time", "start_frame"))
    has_blank_starts = any(not listing.columns[start].filled().any() for start in starts if start in listing.columns)
    if not (listing.has("label") and (listing.has_ranges or has_blank_starts)):
        return listing
    cells = LabelCells(listing)
    unannotated = (
        np.array([word.casefold() == UNANNOTATED for word in cells.words])[cells.codes] & listing.marks_unannotated
    )
    # Where a video may have any number of classes, one with none is a negative example.
    empty = ~listing.filled("label") & ~listing.ranged() & (kind != "classes")
    why = "Only --recipe timeline learns from those."
    counts = Counter({("unannotated range", why): int(unannotated.sum()), ("empty recording", why): int(empty.sum())})
    return listing.select(~unannotated & ~empty).but(left_out=listing.left_out + counts)
