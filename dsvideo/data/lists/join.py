"""Joins listings into one index."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dsvideo.data.index import CUT_FRAMES, EVERY_FRAME, EVERY_SECOND, VideoIndex
from dsvideo.data.lists.classes import count_doubts, doubts, merge_classes, relabel
from dsvideo.data.lists.labels import MULTI_LABEL
from dsvideo.data.lists.listing import Listing
from dsvideo.data.texts import Texts, counted
from dsvideo.data.video import NO_LABEL, UNANNOTATED
from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind, Reading

_STRAY_SHARE = 0.01  # Published lists have a few contradictions, and their recipes were trained with them.


def join_listings(listings: Sequence[Listing], reading: Reading, known: Sequence[str], split: str | None) -> VideoIndex:
    kind = reading.label_kind
    parts = [_with_targets(listing, kind) for listing in listings if listing.names]
    left_out = list(_left_out_notes(listings))
    if not parts:
        sources = ", ".join(str(listing.source) for listing in listings[:5]) or "no sources"
        raise UserError(f"No {split or 'used'} videos in {sources}. {' '.join(left_out) or 'Give other data.'}")
    classes = tuple(known) or merge_classes(parts)
    if kind == "events":
        is_listed = any(name.casefold() == UNANNOTATED for part in parts for name in (*part.classes, *known))
        classes = (*(name for name in classes if name.casefold() != UNANNOTATED), *([UNANNOTATED] if is_listed else []))
    notes = [note for listing in listings if not listing.names for note in listing.notes] + left_out
    if not known and kind != "numbers":
        notes += doubts(parts, classes)
    index = _join([relabel(part, classes, kind, given=bool(known)) for part in parts], reading)
    index.require_clock()
    index.notes += notes
    if not known and kind == "class":
        index.notes += count_doubts(classes, index.labels)
    return index


def _left_out_notes(listings: Sequence[Listing]) -> Iterator[str]:
    counts = sum((listing.left_out for listing in listings), Counter[tuple[str, str]]())
    for reason in dict.fromkeys(why for _, why in counts):
        things = " and ".join(counted(count, thing) for (thing, why), count in counts.items() if why == reason)
        yield f"Left out: {things}. {reason}"


def _with_targets(listing: Listing, kind: LabelKind) -> Listing:
    """A folder has none yet, and neither has a list without labels."""
    if kind in ("class", "events") or listing.targets is not None:
        return listing
    if kind == "numbers" and listing.classes:
        fault = f"{listing.source} has classes, not numbers. Give a list with a number for each video."
        listing = listing.but(labels=np.full(len(listing.names), NO_LABEL), classes=(), unlabelled=fault)
    return listing.but(targets=np.eye(len(listing.classes), dtype=bool))


def _join(parts: Sequence[Listing], reading: Reading) -> VideoIndex:
    counts = [len(part.names) for part in parts]
    roots, names = zip(*map(_below_one_folder, parts), strict=True)
    headings = dict.fromkeys(heading for part in parts for heading in part.columns)
    labels, targets = _join_labels(parts)
    index = VideoIndex(
        sources=tuple(part.source for part in parts),
        names=Texts.join(names),
        classes=parts[0].classes,
        label_kind=reading.label_kind,
        columns={
            heading: Texts.join([part.columns.get(heading) or Texts.blank(len(part.names)) for part in parts])
            for heading in headings
        },
        marked_splits={split for part in parts for split in part.splits},
        notes=[note for part in parts for note in part.notes],
        _roots=roots,
        _root_places=np.repeat(np.arange(len(parts), dtype=np.min_scalar_type(len(parts))), counts),
        _spans=_join_ranges([part.spans for part in parts], counts, EVERY_FRAME),
        _times=_join_ranges([part.times for part in parts], counts, EVERY_SECOND),
        _recorded_fps=reading.recorded_fps,
        _labels=labels,
        _targets=targets,
        _unlabelled=_unlabelled(parts, reading.label_kind),
    )
    if index.label_kind == "classes" and (CUT_FRAMES in index.columns or _repeat(_name_keys(parts))):
        return index.added_up()
    if index.label_kind == "class" and index.classes and _repeat(keys := index.with_ranges(_name_keys(parts))):
        return _noting_contradictions(index, parts, keys)
    return index


def _below_one_folder(listing: Listing) -> tuple[str, Texts]:
    """The deepest folder above all the videos, and their names below it."""
    root, names = f"{listing.root}/".replace("//", "/"), listing.names
    if all(name.startswith("/") for name in names):
        root = ""
    elif any(name.startswith(("/", "../")) for name in names):
        root, names = "", [os.path.normpath(name if name.startswith("/") else root + name) for name in names]
    first, last = min(names, default=""), max(names, default="")  # What these two start with, all do.
    shared = first[: first.rfind("/") + 1]
    while not last.startswith(shared):
        shared = shared[: shared.rfind("/", 0, -1) + 1]
    return root + shared, Texts.of((name[len(shared) :] for name in names), sys.getfilesystemencoding())


def _join_ranges(parts: Sequence[np.ndarray | None], counts: Sequence[int], whole: np.ndarray) -> np.ndarray:
    if all(part is None for part in parts):
        return np.broadcast_to(whole, (sum(counts), 2))  # This takes no memory.
    filled = [np.tile(whole, (count, 1)) if part is None else part for part, count in zip(parts, counts, strict=True)]
    return filled[0] if len(filled) == 1 else np.concatenate(filled)


def _join_labels(parts: Sequence[Listing]) -> tuple[np.ndarray, np.ndarray | None]:
    """Each video's class. Or its row in one table of targets, and that table."""
    tables = [part.targets for part in parts if part.targets is not None]
    if not tables:
        return np.concatenate([part.labels for part in parts], dtype=np.int64), None
    rows, offset = [], 0
    for part, table in zip(parts, tables, strict=True):
        rows.append(np.where(part.labels == NO_LABEL, NO_LABEL, part.labels + offset))
        offset += len(table)
    spare = np.zeros((1, tables[0].shape[1]), tables[0].dtype)  # NO_LABEL picks this last row.
    return np.concatenate(rows), np.concatenate([*tables, spare])


def _unlabelled(parts: Sequence[Listing], kind: LabelKind) -> str:
    """The error of the first listing that lacks a label. Among events, that of a range comes first."""
    lacking = [part for part in parts if NO_LABEL in part.labels]
    of_ranges = [part for part in lacking if kind == "events" and (part.ranged() & (part.labels == NO_LABEL)).any()]
    return next((part.unlabelled for part in of_ranges or lacking), "")


def _name_keys(parts: Sequence[Listing]) -> np.ndarray:
    keys = [np.fromiter(map(hash, part.names), np.int64, len(part.names)) ^ hash(part.root) for part in parts]
    return keys[0] if len(keys) == 1 else np.concatenate(keys)


def _repeat(keys: np.ndarray) -> bool:
    in_order = np.sort(keys)
    return bool((in_order[1:] == in_order[:-1]).any())


def _noting_contradictions(index: VideoIndex, parts: Sequence[Listing], keys: np.ndarray) -> VideoIndex:
    """Looks for rows that have one key and two labels."""
    order = np.argsort(keys, kind="stable")
    order = order[index.labelled[order]]
    clashes = np.flatnonzero((np.diff(keys[order]) == 0) & (np.diff(index.labels[order]) != 0))
    if not len(clashes):
        return index

    def describe(row: int) -> str:
        for part in parts:
            if row < len(part.names):
                break
            row -= len(part.names)
        return f'{part.source.name}{part.line(row)} has {part.names[row]} as "{part.classes[part.labels[row]]}"'

    first_clashes = clashes[np.argsort(order[clashes])][:3]
    examples = "; ".join(f"{describe(order[clash])} and {describe(order[clash + 1])}" for clash in first_clashes)
    text = f"The very same video or range has two labels ({len(clashes):,} in all): {examples}."
    if unused := ", ".join(index.columns)[:300]:
        text += f" If some of the unused columns ({unused}) hold ranges, name them with --start_column and "
        text += "--end_column. A log of starts and stops needs only --start_column."
    text += f" If both labels apply, give {MULTI_LABEL}. Otherwise correct the rows."
    refusal = text if len(clashes) > _STRAY_SHARE * len(index) else ""
    return replace(index, notes=[*index.notes, text], _contradiction=refusal)
