"""Finds where the videos of a list are, by looking for a sample of them."""

import functools
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from dsvideo.data.lists.folders import videos_among
from dsvideo.data.lists.listing import Listing
from dsvideo.data.tables.cells import is_whole, to_whole
from dsvideo.data.tables.headings import TAIL, plain
from dsvideo.data.tables.table import PADDING, search_roots
from dsvideo.data.video import IMAGE_SUFFIXES, SAMPLE, VIDEO_SUFFIXES, sample, suffix
from dsvideo.errors import UserError
from dsvideo.system.text import as_typed

_SINGLE_FRAMES = "lists single frames. Give the folders that hold them, one on each line."


def name_kinetics_clips(listing: Listing) -> Listing:
    """Kinetics' times say where a clip was cut from. They are a part of its file's name, and no range in it."""
    if not (listing.has("start_time") and listing.has("end_time")):
        return listing
    endings = map(_kinetics_ending, listing.column("start_time"), listing.column("end_time"))
    is_kinetics = {"youtubeid", "timestart", "timeend"} <= {*map(plain, (listing.header.path, *listing.header.others))}
    if not (is_kinetics and plain(listing.header.path) == "youtubeid"):
        in_name = (ending := next(endings)) and ending in listing.names[0]
        return listing.ignoring("start_time", "end_time") if is_kinetics or in_name else listing
    names = []
    for row, (name, ending) in enumerate(zip(listing.names, endings, strict=True)):
        if name.startswith("#"):
            raise UserError(f"{listing.where(row)}: a spreadsheet turned the id into {name}. Download the list again.")
        if not ending:
            raise UserError(f"{listing.where(row)}: time_start and time_end must be whole seconds.")
        names.append(name + ending)
    return listing.having_used("start_time", "end_time").but(names=names)


def _kinetics_ending(start: str, end: str) -> str:
    return f"_{to_whole(start):06}_{to_whole(end):06}" if is_whole(start) and is_whole(end) else ""


def locate(listed: Listing, data_root: str | None) -> Listing:
    """With the folder that the names are relative to, and the names as the file system spells them."""
    roots = search_roots(listed.source, data_root)
    tidy = listed.but(names=_with_accents_of(roots, _tidy(listed.names)))
    listing = _find_by_name(tidy, roots) or _find_by_id(tidy, roots) or (data_root and _find_moved(tidy, roots[0]))
    if not listing:
        raise _not_found(listed, data_root)
    source, names = listing.source, _sampled(listing.names)
    if suffix(names[0]) in IMAGE_SUFFIXES:  # SlowFast's frame lists have a row for each frame.
        if any(plain(heading) in ("frame", "frameid", "frameidx", "frameindex") for heading in listing.columns):
            raise UserError(f"{source} {_SINGLE_FRAMES}")
        listing = listing.noting(f"{source} lists pictures, and each is a video of one frame. For clips, list folders.")
    if data_root and not listing.root.is_relative_to(roots[0]):
        listing = listing.noting(f"{source}: its videos are beside the list, not under --data_root.")
    if 2 * (count := _count_existing(listing.root, names)) < len(names):
        found = f"only {count} of {len(names)} videos looked for were found in {listing.root}"
        listing = listing.noting(f"{source}: {found}. See dsvideo check.")
    return listing


def _not_found(listing: Listing, data_root: str | None) -> UserError:
    first_cells = listing.names[:3] + [cell for column in listing.columns.values() for cell in islice(column, 3)]
    if any(suffix(word) in IMAGE_SUFFIXES for word in " ".join(first_cells).split()):
        return UserError(f"{listing.source} {_SINGLE_FRAMES}")
    name = listing.names[0]
    fault = f'{listing.where(0)}: "{name[:200]}" not found'
    if data_root:
        fault += f" (looked under {data_root} and beside the list)"
    elif not name.startswith("/"):
        fault += " (looked beside the list and in the working folder)"
    if suffix(name) in VIDEO_SUFFIXES:
        return UserError(f"{fault}. Set --data_root.")
    return UserError(f"{fault}. Set --data_root, or name the videos' column with --path_column.")


def _sampled(names: Sequence[str]) -> list[str]:
    return [names[row] for row in sample(len(names))]


def _count_existing(root: Path, names: Sequence[str]) -> int:
    return sum(os.path.lexists(root / name) for name in names)


def _tidy(names: list[str]) -> list[str]:
    text = "\0".join(names) + "\0"
    if sys.getfilesystemencoding() != "utf-8":
        names = [os.fsdecode(name.encode("utf-8", "surrogateescape")) for name in names]
    if "\\" in text:  # written on Windows
        names = [name if "/" in name else name.replace("\\", "/") for name in names]
    if any(mark in text for mark in ("\\", "./", "//", "/\0", "~/")):
        home = f"{Path.home()}/"
        names = [os.path.normpath(home + name[2:] if name.startswith("~/") else name) for name in names]
    return names


def _with_accents_of(roots: Sequence[Path], names: list[str]) -> list[str]:
    """macOS stores an accent apart from its letter, and keyboards type them as one."""
    accented = list(islice((name for name in names if not name.isascii()), SAMPLE))

    def spelt(form: Any, names: list[str]) -> list[str]:
        return [unicodedata.normalize(form, name) for name in names] if form else names

    def hits(form: str) -> int:
        return max(_count_existing(root, spelt(form, accented)) for root in roots)

    return spelt(max(("", "NFC", "NFD"), key=hits), names)


def _find_by_name(listing: Listing, roots: Sequence[Path]) -> Listing | None:
    names = _sampled(listing.names)
    root = max(roots, key=lambda root: _count_existing(root, names))
    return listing.but(root=root) if _count_existing(root, names) else None


def _find_by_id(listing: Listing, roots: Sequence[Path]) -> Listing | None:
    """Kinetics, HMDB51 and Something-Something leave out the extension, or the class's folder, or both."""
    contents = functools.cache(_contents)
    class_folders = functools.lru_cache(maxsize=4096)(_class_folders)
    columns = [listing.column(role) for role in ("label", "class", "split", TAIL) if listing.has(role)]

    def find(root: Path, row: int) -> str | None:
        above, slash, name = listing.names[row].rpartition("/")
        folders = [above + slash] if slash else class_folders(tuple(column[row] for column in columns))
        for key in (name, re.sub(r"_\d{6}_\d{6}$", "", name)):
            for folder in folders:
                if key in contents(root, folder):
                    return folder + contents(root, folder)[key]
        return None

    def hits(root: Path) -> int:
        return sum(find(root, row) is not None for row in sample(len(listing.names)))

    root = max(roots, key=hits)
    # Ids are unique across a data set, so a subfolder that has them is the right one. File names are not unique.
    if not hits(root) and suffix(listing.names[0]) not in VIDEO_SUFFIXES:
        below = [top / name for top in roots for name in sorted(contents(top, ""))[:SAMPLE] if name[:1] != "."]
        root = max(filter(os.path.isdir, below), key=hits, default=root)
    if not hits(root):
        return None
    return listing.but(root=root, names=[find(root, row) or name for row, name in enumerate(listing.names)])


def _contents(root: Path, folder: str) -> dict[str, str]:
    """The entries of a folder by name. Videos are also there by their name without the extension."""
    try:
        names = sorted(os.listdir(root / folder), reverse=True)  # noqa: PTH208
    except (OSError, ValueError):
        return {}
    entries = {name.rpartition(".")[0]: name for name in videos_among(root / folder, names, Counter())}
    entries.update((name, name) for name in names)
    return entries


def _class_folders(cells: tuple[str, ...]) -> list[str]:
    """The folders that downloaders name after a row's class or split. The first is no folder at all."""
    words = [cell.strip(PADDING + '"') for cell in cells]
    words = [spell(word) for word in words if word and not is_whole(word) for spell in (str, as_typed)]
    words += [word.replace(" ", "_") for word in words]
    words += [re.sub(r"[()']", "", word) for word in words]
    return ["", *dict.fromkeys(f"{word}/" for word in words)]


def _find_moved(listing: Listing, root: Path) -> Listing | None:
    """For absolute paths from another machine: drops leading folders until the rest is under `root`."""
    names = _sampled(listing.names)
    if not re.match(r"/|[A-Za-z]:/", names[0]):
        return None
    for depth in range(1, min(names[0].count("/"), 32) + 1):
        if _count_existing(root, [name.split("/", depth)[-1] for name in names]):
            old = "/".join(names[0].split("/")[:depth])
            moved = listing.but(root=root, names=[name.split("/", depth)[-1] for name in listing.names])
            return moved.noting(f"{listing.source}: {old}/ is read as {root}/.")
    return None
