"""Works out the columns of a list that has no header, as data sets and other frameworks write them."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from dsvideo.data.lists.folders import count_frames
from dsvideo.data.lists.listing import Listing
from dsvideo.data.tables.cells import is_whole, to_seconds, to_whole
from dsvideo.data.tables.headings import TAIL
from dsvideo.data.tables.plain import split_at_delimiter, split_tail
from dsvideo.data.tables.table import DELIMITERS
from dsvideo.data.texts import Texts, to_columns
from dsvideo.data.video import ALL_FRAMES, sample
from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind

HMDB51 = re.compile(r"(?:hmdb51_)?(.+)_test_split\d", re.IGNORECASE)

_HMDB51_SPLITS: dict[tuple[str, ...], str] = {("0",): "unused", ("1",): "train", ("2",): "test"}
_COUNTED_FOLDERS = 16

Folder = tuple[list[int], int]  # The numbers after a folder's name, and the frames that it holds.


def read_hmdb51(listing: Listing) -> Listing:
    """HMDB51 has a file for each class, in which the number after a video is its split."""
    action = HMDB51.fullmatch(listing.source.stem)
    if not action or not listing.filled(TAIL).any():
        return listing
    splits = Texts.of(_HMDB51_SPLITS.get(cells, "") for cells in _cells(listing))
    fault = ": an HMDB51 split gives each video 0, 1 or 2. If these are labels, add the header line: path label"
    listing.refuse(~splits.filled(), fault)
    return listing.having_used(TAIL).adding(label=Texts.of([action[1]] * len(splits)), split=splits)


def guess_columns(listing: Listing, kind: LabelKind) -> Listing:
    """Replaces the tails of the lines by the columns that a header would have named."""
    if not listing.has(TAIL):
        return listing
    folders = _sampled_folders(listing)
    start_with_frame_counts = 2 * sum(abs(numbers[0] - frames) <= 1 for numbers, frames in folders) > len(folders)
    if kind != "class" and not start_with_frame_counts:
        labels = Texts.of(";".join(split_at_delimiter(tail)) for tail in listing.column(TAIL))
        return listing.having_used(TAIL).adding(label=labels)
    roles, notes = _guess_roles(listing, folders) if kind == "class" else (("total", "label"), [])
    columns = dict(zip(roles, to_columns(_spread(listing, roles), len(roles)), strict=True))
    return listing.having_used(TAIL).adding(**columns).noting(*notes)


def _cells(listing: Listing) -> Iterator[tuple[str, ...]]:
    return map(split_tail, listing.column(TAIL))


def _spread(listing: Listing, roles: Sequence[str]) -> Iterator[Sequence[str]]:
    """Each line's cells. A label takes all that remain."""
    width = len(roles)
    for row, cells in enumerate(_cells(listing)):
        if len(cells) == width:
            yield cells
        elif not cells:
            yield [""] * width
        elif len(cells) > width and roles[-1] == "label":
            yield [*cells[: width - 1], " ".join(cells[width - 1 :])]
        else:
            expected = " ".join(roles).replace("start_frame", "start")
            raise UserError(f"{listing.where(row)}: expected path {expected}, as on other lines.")


def _guess_roles(listing: Listing, folders: Sequence[Folder]) -> tuple[tuple[str, ...], list[str]]:
    """The roles, and a note if they are in doubt."""
    widths = set()
    for row, tail in enumerate(listing.column(TAIL)):
        cells = split_tail(tail)
        widths.add(len(cells))
        if _is_unclear(tail, cells):
            raise UserError(
                f"{listing.where(row)}: cannot tell what {', '.join(cells)[:200]} stand for. Add a header line with a "
                "name for every column, such as: path,start_time,end_time,label. If there is one, name its columns "
                "with --path_column and --label_column. If all are labels, give --problem_type "
                "multi_label_classification or regression."
            )
    widths.discard(0)
    if widths <= {1}:
        return ("label",), []
    # VideoMAE V2 gives -1 for all frames. After a folder's frame count, -1 is mmaction2's missing label.
    if any(total == ALL_FRAMES and not (folders and start > 1) for start, total in _pairs(listing)):
        return ("start_frame", "total"), []
    if widths == {2} and _are_starts_and_totals(listing, folders):
        doubt = "the two numbers are read as start and total. If they are not, add a header line"
        return ("start_frame", "total"), [f"{listing.source}: {doubt}, such as: path total label"]
    if widths == {3} and folders:
        return ("offset", "total", "label"), [_offsets_note(listing, folders)]
    return ("total", "label") if folders else ("label",), []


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


def _pairs(listing: Listing) -> Iterator[tuple[int, int]]:
    return ((to_whole(cells[0]), to_whole(cells[1])) for cells in _cells(listing) if len(cells) == 2)


def _sampled_folders(listing: Listing) -> list[Folder]:
    folders: list[Folder] = []
    tails = listing.column(TAIL)
    for row in sample(len(tails)):
        cells, path = split_tail(tails[row]), listing.root / listing.names[row]
        is_numbered = len(cells) > 1 and all(map(is_whole, cells))
        if is_numbered and len(folders) < _COUNTED_FOLDERS and os.path.isdir(path):  # noqa: PTH112
            folders.append(([*map(to_whole, cells)], count_frames(path)))
    return folders


def _are_starts_and_totals(listing: Listing, folders: Sequence[Folder]) -> bool:
    """Tells VideoMAE V2's `start total` from mmaction2's `total label`, by the frames that the folders hold."""
    if not folders:
        return max(first for first, _ in _pairs(listing)) == 0
    like_ranges = like_counts = 0
    for (first, second), frames in folders:
        fits = second > 1 and first + second - 1 <= frames
        like_ranges += first <= 1 or fits
        like_counts += first > 1 and (abs(first - frames) <= 1 or not fits)
    return like_ranges > like_counts


def _offsets_note(listing: Listing, folders: Sequence[Folder]) -> str:
    """Three numbers after a folder are mmaction2's offset, total and label, unless the frames say otherwise."""
    fix = "add a header line, such as: path start_frame end_frame label"
    past_the_end = [(numbers, frames) for numbers, frames in folders if numbers[0] + numbers[1] > frames + 1]
    if 2 * len(past_the_end) > len(folders):
        numbers, frames = past_the_end[0]
        raise UserError(
            f"{listing.source}: {' '.join(map(str, numbers))} cannot be an offset, a total and a label, because that "
            f"folder holds {frames:,} frames. To say what the numbers are, {fix}"
        )
    return f"{listing.source}: the three numbers are read as offset, total and label. If they are not, {fix}"
