"""Millions of short strings in little memory, and how they appear in a spreadsheet or a message."""

import io
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Self, TypeVar

import numpy as np

Item = TypeVar("Item")

# What a spreadsheet takes for a formula, or a reader for padding or a comment.
UNSAFE = re.compile(r"""^[-=+@'"#~\s]|\s\Z""")
_SIGNED_NUMBER = re.compile(r"[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)


class Texts:
    """A column of strings, kept as one block of bytes and the offset of each string.

    It is two objects however long it is, so forked workers share it, and a selection copies only offsets.
    """

    def __init__(self, block: bytes, starts: np.ndarray | None = None) -> None:
        """Each string in `block` ends with a zero byte."""
        self._is_whole = starts is None
        if starts is None:
            data, offset = np.frombuffer(block, np.uint8), np.min_scalar_type(len(block))
            ends = (np.flatnonzero(data[at : at + 2**20] == 0) + at + 1 for at in range(0, len(data), 2**20))
            starts = np.concatenate([[0], *ends], dtype=offset, casting="unsafe")[:-1]  # Parts need little room.
        self.block = block
        self._starts = starts

    @classmethod
    def of(cls, strings: Iterable[str], encoding: str = "utf-8") -> Self:
        block = io.BytesIO()  # This gives its bytes away without a copy.
        block.writelines(_pack(batch, encoding) for batch in batches(strings))
        return cls(block.getvalue())

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(b"\0", np.zeros(count, np.uint8))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        block = b"".join(part.block for part in parts)
        starts, offset = [], 0
        for part in parts:
            starts.append(part._starts.astype(np.min_scalar_type(len(block))) + offset)
            offset += len(part.block)
        return cls(block, np.concatenate(starts))

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, place: int) -> str:
        return self.raw(place).decode("utf-8", "surrogateescape")

    def __iter__(self) -> Iterator[str]:
        return (raw.decode("utf-8", "surrogateescape") for raw in self.all_raw())

    def raw(self, place: int) -> bytes:
        start = int(self._starts[place])
        return self.block[start : self.block.index(0, start)]

    def all_raw(self) -> Iterator[bytes]:
        block = self.block
        if self._is_whole:  # Splitting is several times as fast as searching.
            parts = pairwise([*self._starts[::512].tolist(), len(block)])
            return chain.from_iterable(block[start : end - 1].split(b"\0") for start, end in parts)
        return (block[start : block.index(0, start)] for start in self._starts.data)

    def select(self, places: np.ndarray) -> Self:
        return type(self)(self.block, self._starts[places])

    def filled(self) -> np.ndarray:
        """Which strings are not empty."""
        return np.frombuffer(self.block, np.uint8)[self._starts] != 0

    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The different strings in the order of their first use, and each row's place among them."""
        places: dict[bytes, int] = {}
        codes = np.fromiter((places.setdefault(raw, len(places)) for raw in self.all_raw()), np.int32, len(self))
        return [raw.decode("utf-8", "surrogateescape") for raw in places], codes


def to_columns(rows: Iterable[Sequence[str]], width: int) -> list[Texts]:
    """Packs rows of `width` cells a batch at a time, so that the cells never all exist as objects."""
    blocks = [io.BytesIO() for _ in range(width)]
    for batch in batches(rows):
        for block, cells in zip(blocks, zip(*batch, strict=True), strict=True):
            block.write(_pack(cells))
    return [Texts(block.getvalue()) for block in blocks]


def batches(items: Iterable[Item], size: int = 512) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def numbered(values: Iterable[Hashable]) -> np.ndarray:
    """A number for each value, counted from 0 in the order of first use."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(value, len(numbers)) for value in values), np.int64)


def escape(text: str) -> str:
    """A cell that a spreadsheet shows as it is."""
    return "'" + text if UNSAFE.search(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and UNSAFE.search(cell[1:]) else cell


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: Sequence[str], quote: str = '"') -> str:
    shown = ", ".join(quote + name + quote for name in names[:3])
    return f"{shown} and {len(names) - 3:,} more" if len(names) > 3 else shown


def _pack(strings: Sequence[str], encoding: str = "utf-8") -> bytes:
    return "\0".join(strings).encode(encoding, "surrogateescape") + b"\0"
