"""Finds the videos in a folder, and the splits of a data set's folder."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dsvideo.data.decode.frame_names import frame_names
from dsvideo.data.decode.read import is_video
from dsvideo.data.lists.listing import SPLITS, Listing
from dsvideo.data.video import IMAGE_SUFFIXES, NO_LABEL, VIDEO_SUFFIXES, suffix
from dsvideo.errors import UserError

LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".json", ".jsonl", ".xlsx")
_PROJECTS = (".eaf", ".boris")
# Cameras' small previews, and unfinished downloads such as a.mp4.part, decode too.
_NO_VIDEO = {
    *LIST_SUFFIXES,
    *_PROJECTS,
    *IMAGE_SUFFIXES,
    ".xlsm",
    ".lrv",
    ".lrf",
    ".part",
    ".crdownload",
    ".bak",
    ".tmp",
}
_TRIED = 20  # If so many files with one extension are no videos, the others are not opened.
_CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "~$")
_FLOW = re.compile(r"(optical_?)?flow(_?[xyuv])?", re.IGNORECASE)


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """A folder's contents by name, less what operating systems leave there."""
    try:
        with os.scandir(folder) as contents:
            visible = [entry for entry in contents if not entry.name.startswith(_CLUTTER)]
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    return sorted(visible, key=lambda entry: entry.name)


def videos_among(folder: Path | str, names: Sequence[str], misses: Counter[str]) -> list[str]:
    """The names of videos. `misses` counts the files of each extension that turned out to be none.

    A file that is named after a video, as a.h264 is after a.mp4, is taken to be its source or its preview.
    """
    videos = {name for name in names if suffix(name) in VIDEO_SUFFIXES}
    stems = {name.rpartition(".")[0] for name in videos}
    for name in names:
        kind = suffix(name) if "." in name else ""
        if name in videos or kind in _NO_VIDEO or misses[kind] >= _TRIED or name.rpartition(".")[0] in stems:
            continue
        if is_video(Path(folder, name)):
            videos.add(name)
            misses[kind] = -sys.maxsize
        else:
            misses[kind] += 1
    return [name for name in names if name in videos]


def is_video_file(path: Path) -> bool:
    return bool(videos_among(path.parent, [path.name], Counter()))


def count_frames(folder: Path) -> int:
    return len(frame_names(entry.name for entry in entries(folder)).frames)


def files_below(folder: Path) -> tuple[list[str], list[str]]:
    """Its videos, and the files that may be annotations."""
    texts: list[str] = []
    return list(_walk(str(folder.resolve()), (), Counter(), texts)), texts


def read_folder(folder: Path, paths: list[str]) -> Listing:
    """The videos at `paths`, each labelled by the subfolder of `folder` that it is in."""
    root = folder.resolve()
    lists = [entry.path for entry in entries(folder) if suffix(entry.name) in LIST_SUFFIXES]
    if not paths:
        fix = f"Did you mean the list {lists[0]}?" if lists else "Give a folder of videos, or a list."
        raise UserError(f"{folder} holds no videos or folders of frames. {fix}")
    if paths == [str(root)]:
        return read_video(folder)
    names, notes, unlabelled = [path.removeprefix(str(root).rstrip("/") + "/") for path in paths], [], ""
    flow = {name for name in names if _FLOW.fullmatch(name.rpartition("/")[2])}  # such as clip/flow_x beside clip/rgb
    if 0 < len(flow) < len(names):
        names = [name for name in names if name not in flow]
        notes.append(f"{folder}: folders of optical flow are skipped, such as {min(flow)} ({len(flow):,} in all).")
    subfolders = [name.partition("/")[0] if "/" in name else "" for name in names]
    numbers = {subfolder: number for number, subfolder in enumerate(sorted(set(subfolders) - {""}))}
    labels = np.array([numbers.get(subfolder, NO_LABEL) for subfolder in subfolders], np.int32)
    if len(numbers) == len(names) > 1 and all(map(str.startswith, (Path(name).name for name in names), subfolders)):
        notes.append(f"{folder}: each folder holds one video and is read as its class. For other labels, give a list.")
    if "" in subfolders:
        a_list = f"a list with labels, such as {lists[0]}" if lists else "a list with labels"
        unlabelled = (
            f'"{folder / names[subfolders.index("")]}" has no label. '
            f"Put each video in a folder named after its class, or give {a_list}."
        )
    return Listing(folder, names, root=root, labels=labels, classes=(*numbers,), unlabelled=unlabelled).noting(*notes)


def other_images_note(listing: Listing) -> list[str]:
    """Says so if the first video is a folder that holds more images than its frames."""
    folder = listing.root / listing.names[0]
    others = os.path.isdir(folder) and frame_names(entry.name for entry in entries(folder)).others  # noqa: PTH112
    return [f"{folder} holds images beside its frames, such as {others[0]}. They are not read."] if others else []


def read_video(path: Path) -> Listing:
    whole = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    unlabelled = f'"{path}" has no label. Give a folder per class, or a list with labels.'
    return Listing(path, [whole.name], root=whole.parent, labels=np.array([NO_LABEL]), unlabelled=unlabelled)


def _walk(folder: str, above: tuple[tuple[int, int], ...], misses: Counter[str], texts: list[str]) -> Iterator[str]:
    status = Path(folder).stat()
    if (identity := (status.st_dev, status.st_ino)) in above:  # This is a link to a folder above.
        return
    images, empty, contents = 0, True, entries(folder)
    videos = set(videos_among(folder, [entry.name for entry in contents if not _is_folder(entry)], misses))
    for entry in contents:
        if _is_folder(entry):
            for path in _walk(entry.path, (*above, identity), misses, texts):
                empty = False
                yield path
        elif entry.name in videos:
            empty = False
            yield entry.path
        elif suffix(entry.name) in (*LIST_SUFFIXES, *_PROJECTS):
            texts.append(entry.path)
        else:
            images += suffix(entry.name) in IMAGE_SUFFIXES
    if empty and images > 1:  # A single picture is a cover.
        yield folder


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # It is a link to itself.
        return False


def find_splits(folder: Path) -> dict[str, Path]:
    """The list or subfolder of each split that a data set's folder has. A list wins over a subfolder."""
    if not os.path.isdir(folder):  # noqa: PTH112, as Path.is_dir raises on a name that is too long
        return {}
    contents = entries(folder)
    subfolders = [entry.name for entry in contents if _is_folder(entry)]
    splits = {SPLITS[name.lower()]: folder / name for name in subfolders if name.lower() in SPLITS}
    if len(splits) == 1 and any(_holds_videos(folder / name) for name in subfolders if name.lower() not in SPLITS):
        splits = {}  # "train" beside "bus" and "car" is a class.
    # A workbook may be a copy of what the subfolders or the other lists say, so it comes last.
    for kind in (".xlsx", *reversed(LIST_SUFFIXES[:-1])):
        for entry in contents:
            split = SPLITS.get(entry.name.lower().removesuffix(kind)) if suffix(entry.name) == kind else None
            if split and (kind != ".xlsx" or split not in splits):
                splits[split] = folder / entry.name
    return {split: splits[split] for split in ("train", "val", "test") if split in splits}


def outside_splits_note(folder: Path, splits: dict[str, Path]) -> list[str]:
    """Says so if there are videos beside the split folders. Beside lists, those are the videos that they name."""
    if not all(part.is_dir() for part in splits.values()):
        return []
    for entry in entries(folder):
        path = folder / entry.name
        if path in splits.values():
            continue
        if _holds_videos(path) if _is_folder(entry) else is_video_file(path):
            return [f"{path} is in no split, so it is not read. Move it into one, or give it as another source."]
    return []


def _holds_videos(folder: Path) -> bool:
    return next(_walk(str(folder), (), Counter(), []), None) is not None
