"""Telling cheaply whether a run's videos are still the same ones, wherever they lie now."""

import os
import zlib
from pathlib import Path
from typing import NotRequired, TypedDict

from dsvideo.data.content import mark, origin
from dsvideo.data.index import VideoIndex
from dsvideo.data.video import IMAGE_SUFFIXES

SAMPLED_VIDEOS = 32
SAMPLED_BYTES = 4096


class Sample(TypedDict):
    names: str  # stands for every video's name and label
    contents: list[int | None]  # a checksum for each sampled video, or None if it could not be read
    digest: NotRequired[int]  # of the content of all of them. Version 0.2 stored none.


def describe_names(index: VideoIndex) -> str:
    return f"{len(index):,} videos with fingerprint {index.fingerprint}"


def take_sample(index: VideoIndex | None) -> Sample | None:
    if index is None:
        return None
    contents = [_content_checksum(Path(index[row].path)) for row in _sampled_rows(index)]
    return {
        "names": describe_names(index),
        "contents": contents,
        "digest": zlib.crc32(index.stretches["key"].tobytes()),
    }


def describe_change(setting: str, index: VideoIndex | None, earlier: Sample | None) -> str | None:
    """A sentence on how the videos of `setting` differ from an earlier sample of them, or None if they do not."""
    current = take_sample(index)
    old_names, new_names = (sample["names"] if sample else "none" for sample in (earlier, current))
    if old_names != new_names:
        return f"{setting} was {old_names}, is now {new_names}."
    if not (index and earlier and current):
        return None
    pairs = zip(_sampled_rows(index), earlier["contents"], current["contents"], strict=True)
    changed = [row for row, old, new in pairs if old != new]
    if not changed and earlier.get("digest", current["digest"]) != current["digest"]:
        return f"The videos of {setting} have the same names as before, but some have other content."
    if not changed:
        return None
    return (
        f"The videos of {setting} have the same names as before, but {len(changed)} of the {len(current['contents'])} "
        f'that were compared have other content, such as "{index[changed[0]].path}".'
    )


def _sampled_rows(index: VideoIndex) -> list[int]:
    count = min(len(index), SAMPLED_VIDEOS)
    return [number * len(index) // count for number in range(count)]


def _content_checksum(path: Path) -> int | None:
    """It covers the file's size and a few bytes from its middle. One image stands for a folder of frames.

    A prepared copy counts without its mark, which a second `prepare` adds to the copies of earlier releases.
    """
    try:
        if path.is_dir():
            path = min(file for file in path.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES and file.name[0] != ".")
        if not path.is_file():
            return None
        with path.open("rb") as file:
            size, ending = file.seek(0, os.SEEK_END), mark(origin(str(path)))
            file.seek(max(0, size - len(ending)))
            size -= len(ending) if file.read() == ending else 0
            file.seek(max(0, size - SAMPLED_BYTES) // 2)
            return zlib.crc32(str(size).encode() + file.read(min(size, SAMPLED_BYTES)))
    except (OSError, ValueError):
        return None
