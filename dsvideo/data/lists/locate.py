"""Finds where the videos of a list are, by looking for a sample of them."""

import functools
import math
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from dsvideo.data.lists.folders import VIDEO_SUFFIXES, suffix, videos_among
from dsvideo.data.tables.headings import plain
from dsvideo.data.tables.numbers import is_whole
from dsvideo.data.tables.table import PADDING, Table
from dsvideo.data.video import IMAGE_SUFFIXES
from dsvideo.errors import UserError
from dsvideo.system.text import as_typed

SAMPLE = 200


def search_roots(source: Path, data_root: str | None) -> list[Path]:
    """The folders that a list's relative paths may start from, the likeliest first."""
    if not data_root:
        return [source.parent.resolve(), Path.cwd()]
    root = Path(data_root).expanduser()
    if not root.is_dir():
        raise UserError(f"--data_root {data_root} is not a folder. Set it to the folder of the videos.")
    return [root.resolve(), source.parent.resolve()]


def sample(count: int) -> range:
    """Up to SAMPLE rows, evenly spread."""
    return range(0, count, math.ceil(count / SAMPLE) or 1)


def locate(table: Table, data_root: str | None) -> Path:
    """The folder that the names are relative to. Respells the names as the file system has them."""
    roots = search_roots(table.source, data_root)
    as_written = table.names[0]
    table.names = _tidy(table.names)
    _match_accents(table, roots)
    root = _find_by_name(table, roots) or _find_by_id(table, roots)
    if root is None and data_root:
        root = _find_moved(table, roots[0])
    if root is None:
        raise _not_found(table, as_written, data_root)

    _check_stills(table)
    if data_root and not root.is_relative_to(roots[0]):
        table.notes.append(f"{table.source}: its videos are beside the list, not under --data_root.")
    names = _sampled_names(table)
    count = _count_existing(root, names)
    if 2 * count < len(names):
        table.notes.append(
            f"{table.source}: only {count} of {len(names)} videos looked for were found in {root}. See dsvideo check."
        )
    return root


def _not_found(table: Table, name: str, data_root: str | None) -> UserError:
    rows = range(min(3, len(table.names)))
    if any(suffix(word) in IMAGE_SUFFIXES for row in rows for word in " ".join(_words(table, row)).split()):
        return _single_frames(table)
    problem = f'{table.where(0)}: "{name[:200]}" not found'
    if data_root:
        problem += f" (looked under {data_root} and beside the list)"
    elif not name.startswith("/"):
        problem += " (looked beside the list and in the working folder)"
    if suffix(name) in VIDEO_SUFFIXES:
        return UserError(f"{problem}. Set --data_root.")
    return UserError(f"{problem}. Set --data_root, or name the videos' column with --path_column.")


def _check_stills(table: Table) -> None:
    """SlowFast's frame lists have a row for each frame. Other pictures pass as videos of one frame."""
    if suffix(table.names[0]) not in IMAGE_SUFFIXES:
        return
    if any(plain(heading) in ("frame", "frameid", "frameidx", "frameindex") for heading in table.columns):
        raise _single_frames(table)
    table.notes.append(f"{table.source} lists pictures, and each is a video of one frame. For clips, list folders.")


def _single_frames(table: Table) -> UserError:
    return UserError(f"{table.source} lists single frames. Give the folders that hold them, one on each line.")


def _words(table: Table, row: int) -> list[str]:
    tail = [] if table.tails is None else [table.tails[row]]
    return [table.names[row], *tail, *(column[row] for column in table.columns.values())]


def _sampled_names(table: Table) -> list[str]:
    return [table.names[row] for row in sample(len(table.names))]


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


def _match_accents(table: Table, roots: Sequence[Path]) -> None:
    """macOS stores an accent apart from its letter, and keyboards type them as one."""
    names = list(islice((name for name in table.names if not name.isascii()), SAMPLE))
    spellings: list[Callable[[str], str]] = [
        str,
        functools.partial(unicodedata.normalize, "NFC"),
        functools.partial(unicodedata.normalize, "NFD"),
    ]
    best = max(spellings, key=lambda spell: max(_count_existing(root, [*map(spell, names)]) for root in roots))
    if best is not str:
        table.names = [*map(best, table.names)]


def _find_by_name(table: Table, roots: Sequence[Path]) -> Path | None:
    names = _sampled_names(table)
    root = max(roots, key=lambda root: _count_existing(root, names))
    return root if _count_existing(root, names) else None


def _find_by_id(table: Table, roots: Sequence[Path]) -> Path | None:
    """Kinetics, HMDB51 and Something-Something leave out the extension, or the class's folder, or both."""
    contents = functools.cache(_contents)
    class_folders = functools.lru_cache(maxsize=4096)(_class_folders)
    columns = [table.columns[table.roles[role]] for role in ("label", "class", "split") if role in table.roles]
    if table.tails is not None:
        columns = [table.tails]

    def find(root: Path, row: int) -> str | None:
        above, slash, name = table.names[row].rpartition("/")
        folders = [above + slash] if slash else class_folders(tuple(column[row] for column in columns))
        for key in (name, re.sub(r"_\d{6}_\d{6}$", "", name)):
            for folder in folders:
                if key in contents(root, folder):
                    return folder + contents(root, folder)[key]
        return None

    def hits(root: Path) -> int:
        return sum(find(root, row) is not None for row in sample(len(table.names)))

    root = max(roots, key=hits)
    # Ids are unique across a data set, so a subfolder that has them is the right one. File names are not unique.
    if not hits(root) and suffix(table.names[0]) not in VIDEO_SUFFIXES:
        below = [top / name for top in roots for name in sorted(contents(top, ""))[:SAMPLE] if name[:1] != "."]
        root = max(filter(os.path.isdir, below), key=hits, default=root)
    if not hits(root):
        return None
    table.names = [find(root, row) or name for row, name in enumerate(table.names)]
    return root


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


def _find_moved(table: Table, root: Path) -> Path | None:
    """For absolute paths from another machine: drops leading folders until the rest is under `root`."""
    names = _sampled_names(table)
    if not re.match(r"/|[A-Za-z]:/", names[0]):
        return None
    for depth in range(1, min(names[0].count("/"), 32) + 1):
        if _count_existing(root, [name.split("/", depth)[-1] for name in names]):
            old = "/".join(names[0].split("/")[:depth])
            table.notes.append(f"{table.source}: {old}/ is read as {root}/.")
            table.names = [name.split("/", depth)[-1] for name in table.names]
            return root
    return None
