"""Finds the videos of an export, which has paths from another computer, bare names, or no names at all."""

import glob
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from pathlib import Path

from dsvideo.data.decode.frame_names import frame_names
from dsvideo.data.decode.read import is_video
from dsvideo.data.tables.table import search_roots
from dsvideo.data.video import IMAGE_SUFFIXES, VIDEO_SUFFIXES, suffix
from dsvideo.errors import UserError
from dsvideo.system.text import as_typed

_ENDING = re.compile(r"[-_. ](labels?|annotations?|scores?|events|export|predictions)$", re.IGNORECASE)


class Finder:
    def __init__(self, export: Path, data_root: str | None) -> None:
        self._export, self._data_root = export, data_root
        self._beside = export.parent.resolve()
        self._roots = search_roots(export, data_root)
        self.find = cache(self._find)

    def own(self) -> Path | None:
        """The video that the export is named after."""
        stem = self._export.stem
        return self.find(stem) or self.find(_ENDING.sub("", stem))

    def own_or_only(self) -> tuple[str, list[str]]:
        """For an export that names no video. The only one beside it will do, with a note, unless it has its own."""
        if own := self.own():
            return str(own), []
        videos = [path for path in self._roots[0].glob("[!.]*") if suffix(path.name) in VIDEO_SUFFIXES]
        if len(videos) == 1 and not any(self._beside.glob(f"{glob.escape(videos[0].stem)}*{self._export.suffix}")):
            return str(videos[0]), [f"{self._export} names no video, so it is taken to describe {videos[0]}."]
        raise UserError(
            f"{self._export} names no video, and none is called as it is. Name it after its video, as in "
            f"day1{self._export.suffix} for day1.mp4, and keep that beside it or under --data_root."
        )

    def not_found(self, name: str) -> UserError:
        under = f" and under {self._data_root}" if self._data_root else ""
        return UserError(
            f'{self._export}: the video "{name[:200]}" was not found (looked beside the file{under}). '
            "Put a video of that name beside it, or in the folder that --data_root names."
        )

    def _find(self, name: str) -> Path | None:
        """Of the videos of that name, the one whose path ends most as the given one does."""
        parts = name.replace("\\", "/").rstrip("/").split("/")
        for root in self._roots:
            if os.path.isfile(path := root / "/".join(parts)) and _is_video(path):  # noqa: PTH113
                return Path(os.path.normpath(path))
        wanted = [_plain(part) for part in reversed(parts)]
        stem = wanted[0].rpartition(".")[0] if suffix(wanted[0]) in VIDEO_SUFFIXES else wanted[0]

        def likeness(path: Path) -> tuple[int, bool, bool]:
            alike = [a == _plain(b) for a, b in zip(wanted, reversed(path.parts), strict=False)]
            return [*alike[1:], False].index(False), alike[0], path.parent == self._beside

        named = {path for by_name in self._nearby for key in (wanted[0], stem) for path in by_name.get(key, ())}
        videos = sorted(filter(_is_video, sorted(named)), key=likeness, reverse=True)
        videos = [path for path in videos if suffix(path.name) in VIDEO_SUFFIXES or likeness(path)[1]] or videos
        if len(videos) > 1 and likeness(videos[0]) == likeness(videos[1]):
            raise UserError(f'{self._export}: "{name}" may be {videos[0]} or {videos[1]}. Move or rename one of them.')
        return videos[0] if videos else None

    @cached_property
    def _nearby(self) -> list[dict[str, list[Path]]]:
        """What lies beside the export, in a folder called videos near it, or anywhere under --data_root."""
        near = [folder / "videos" for folder in (self._beside, *self._beside.parents[:2])]
        trees = self._roots[:1] if self._data_root else near
        return [_listed(self._beside)[0], *(by_name for tree in trees for by_name in _below(tree))]


def _below(folder: Path) -> Iterator[dict[str, list[Path]]]:
    by_name, subfolders = _listed(folder)
    yield by_name
    for subfolder in subfolders:
        yield from _below(subfolder)


def _listed(folder: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """A folder's entries by name and by stem, and its subfolders. Thousands of exports may ask for the same one."""
    try:
        changed = folder.stat().st_mtime
        return _entries(folder, changed if changed < time.time() - 2 else time.time())  # Dates of files are coarse.
    except OSError:
        return {}, []


@lru_cache(maxsize=2**14)
def _entries(folder: Path, changed: float) -> tuple[dict[str, list[Path]], list[Path]]:
    by_name, subfolders = defaultdict(list), []
    for entry in os.scandir(folder):
        if entry.name[0] != "." and suffix(entry.name) not in IMAGE_SUFFIXES:
            path = Path(entry.path)
            for name in {path.name, path.stem}:
                by_name[_plain(name)].append(path)
            subfolders += [path] if entry.is_dir(follow_symlinks=False) else []
    return by_name, subfolders


def _plain(name: str) -> str:
    return as_typed(name).casefold()


def _is_video(path: Path) -> bool:
    if path.is_dir():
        return len(frame_names(entry.name for entry in path.iterdir()).frames) > 1
    return suffix(path.name) in VIDEO_SUFFIXES or is_video(path)
