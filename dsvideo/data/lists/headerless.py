"""Works out the columns of a list that has no header, as data sets and other frameworks write them."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from dsvideo.data.lists.folders import count_frames
from dsvideo.data.lists.listing import ALL_FRAMES
from dsvideo.data.lists.locate import sample
from dsvideo.data.tables.numbers import is_whole, to_seconds, to_whole
from dsvideo.data.tables.plain import split_at_delimiter, split_tail
from dsvideo.data.tables.table import DELIMITERS, Table
from dsvideo.data.texts import Texts, to_columns
from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind

HMDB51 = re.compile(r"(?:hmdb51_)?(.+)_test_split\d", re.IGNORECASE)

_HMDB51_SPLITS: dict[tuple[str, ...], str] = {("0",): "unused", ("1",): "train", ("2",): "test"}
_COUNTED_FOLDERS = 16
_SHOWN_AS = {"start_frame": "start"}

Folder = tuple[list[int], int]  # The numbers after a folder's name, and the frames that it holds.


def read_hmdb51(table: Table) -> None:
    """HMDB51 has a file for each class, in which the number after a video is its split."""
    action = HMDB51.fullmatch(table.source.stem)
    if not action or table.tails is None or not table.tails.filled().any():
        return
    splits = [_HMDB51_SPLITS.get(split_tail(tail), "") for tail in table.tails]
    if "" in splits:
        raise UserError(
            f"{table.where(splits.index(''))}: an HMDB51 split gives each video 0, 1 or 2. "
            "If these are labels, add the header line: path label"
        )
    table.add("class", Texts.of([action[1]] * len(splits)))
    table.add("split", Texts.of(splits))
    table.tails = None


def add_columns(table: Table, root: Path, kind: LabelKind) -> None:
    """Replaces the tails of the lines by the columns that a header would have named."""
    if table.tails is None:
        return
    if kind == "class":
        roles = _guess_roles(table, root)
        rows = _spread(table, roles)
    elif _start_with_frame_counts(_sampled_folders(table, root)):
        roles = ("total", "label")
        rows = _spread(table, roles)
    else:
        roles = ("label",)
        rows = ([";".join(split_at_delimiter(tail))] for tail in table.tails)
    for role, column in zip(roles, to_columns(rows, len(roles)), strict=True):
        table.add(role, column)
    table.tails = None


def _cells(table: Table) -> Iterator[tuple[str, ...]]:
    assert table.tails is not None
    return map(split_tail, table.tails)


def _spread(table: Table, roles: Sequence[str]) -> Iterator[Sequence[str]]:
    """Each line's cells. A label takes all that remain."""
    width = len(roles)
    for row, cells in enumerate(_cells(table)):
        if len(cells) == width:
            yield cells
        elif not cells:
            yield [""] * width
        elif len(cells) > width and roles[-1] == "label":
            yield [*cells[: width - 1], " ".join(cells[width - 1 :])]
        else:
            expected = " ".join(_SHOWN_AS.get(role, role) for role in roles)
            raise UserError(f"{table.where(row)}: expected path {expected}, as on other lines.")


def _guess_roles(table: Table, root: Path) -> tuple[str, ...]:
    assert table.tails is not None
    widths = set()
    for row, tail in enumerate(table.tails):
        cells = split_tail(tail)
        widths.add(len(cells))
        if _is_unclear(tail, cells):
            raise _cannot_tell(table, row, cells)
    widths.discard(0)
    if widths <= {1}:
        return ("label",)

    folders = _sampled_folders(table, root)
    # VideoMAE V2 gives -1 for all frames. After a folder's frame count, -1 is mmaction2's missing label.
    if any(total == ALL_FRAMES and not (folders and start > 1) for start, total in _pairs(table)):
        return ("start_frame", "total")
    if widths == {2} and _are_starts_and_totals(table, folders):
        table.notes.append(
            f"{table.source}: the two numbers are read as start and total. If they are not, "
            "add a header line, such as: path total label"
        )
        return ("start_frame", "total")
    if not folders:
        return ("label",)
    if widths == {3}:
        _check_offsets(table, folders)
        return ("offset", "total", "label")
    return ("total", "label")


def _is_unclear(tail: str, cells: Sequence[str]) -> bool:
    """Whether a line has more than one label or whole numbers, as in `Fall 10 20` or `1.5 3.0 walk`."""
    if len(cells) != 1:
        return not all(map(is_whole, cells))
    if " " not in cells[0]:
        return False
    is_number = [to_seconds(word) is not None for word in cells[0].split()]
    if tail.lstrip(" ")[0] in DELIMITERS:  # A cell of its own may be a label such as `count 1 to 10`.
        return (True, True) in pairwise(is_number)
    return sum(is_number) >= 2


def _cannot_tell(table: Table, row: int, cells: Sequence[str]) -> UserError:
    return UserError(
        f"{table.where(row)}: cannot tell what {', '.join(cells)[:200]} stand for. Add a header line with a name for "
        "every column, such as: path,start_time,end_time,label. If there is one, name its columns with --path_column "
        "and --label_column. If all are labels, give --problem_type multi_label_classification or regression."
    )


def _pairs(table: Table) -> Iterator[tuple[int, int]]:
    return ((to_whole(cells[0]), to_whole(cells[1])) for cells in _cells(table) if len(cells) == 2)


def _sampled_folders(table: Table, root: Path) -> list[Folder]:
    assert table.tails is not None
    folders: list[Folder] = []
    for row in sample(len(table.names)):
        cells, path = split_tail(table.tails[row]), root / table.names[row]
        if len(cells) > 1 and all(map(is_whole, cells)) and os.path.isdir(path):  # noqa: PTH112
            folders.append(([*map(to_whole, cells)], count_frames(path)))
        if len(folders) == _COUNTED_FOLDERS:
            break
    return folders


def _start_with_frame_counts(folders: Sequence[Folder]) -> bool:
    return 2 * sum(abs(numbers[0] - frames) <= 1 for numbers, frames in folders) > len(folders)


def _are_starts_and_totals(table: Table, folders: Sequence[Folder]) -> bool:
    """Tells VideoMAE V2's `start total` from mmaction2's `total label`, by the frames that the folders hold."""
    if not folders:
        return max(first for first, _ in _pairs(table)) == 0
    like_ranges = like_counts = 0
    for (first, second), frames in folders:
        fits = second > 1 and first + second - 1 <= frames
        like_ranges += first <= 1 or fits
        like_counts += first > 1 and (abs(first - frames) <= 1 or not fits)
    return like_ranges > like_counts


def _check_offsets(table: Table, folders: Sequence[Folder]) -> None:
    """Three numbers after a folder are mmaction2's offset, total and label, unless the frames say otherwise."""
    fix = "add a header line, such as: path start_frame end_frame label"
    past_the_end = [(numbers, frames) for numbers, frames in folders if numbers[0] + numbers[1] > frames + 1]
    if 2 * len(past_the_end) > len(folders):
        numbers, frames = past_the_end[0]
        raise UserError(
            f"{table.source}: {' '.join(map(str, numbers))} cannot be an offset, a total and a label, because that "
            f"folder holds {frames:,} frames. To say what the numbers are, {fix}"
        )
    table.notes.append(f"{table.source}: the three numbers are read as offset, total and label. If they are not, {fix}")
