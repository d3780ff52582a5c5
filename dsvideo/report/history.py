"""`metrics.jsonl` and the original's `log.txt`, read into the same columns."""

import codecs
import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from dsvideo.errors import UserError

Column = NDArray[np.float64]

_COLUMNS = (
    *("step", "epoch", "loss", "lr", "grad_norm", "loss_scale", "skipped", "val_loss", "val_zero_loss", "val_top1"),
    *("clips", "seconds", "clips_per_s", "data_wait", "compute", "communication", "peak_memory_bytes"),
)
_ORIGINAL_NAMES = {
    **{f"train_{key}": key for key in ("loss", "lr", "grad_norm", "loss_scale")},
    **{f"{split}_loss": "val_loss" for split in ("val", "test")},
    **{f"{split}_acc1": "val_top1" for split in ("val", "test")},
}
_FINAL = "Final top-1"


@dataclass(frozen=True)
class History:
    """A row per update or, from a `log.txt`, per epoch. What is absent or not finite is NaN."""

    columns: dict[str, Column]
    by_epoch: bool = False
    final_top1: float | None = None
    damaged: int = 0  # lines that are no record
    superseded: int = 0  # lines from before a restart that went back over them

    @classmethod
    def empty(cls) -> "History":
        return cls({key: np.empty(0) for key in _COLUMNS})

    def __len__(self) -> int:
        return len(self["epoch"])

    def __getitem__(self, key: str) -> Column:
        return self.columns[key]

    def known(self, key: str) -> Column:
        return self[key][~np.isnan(self[key])]


def read_history(path: Path) -> History:
    values, finals, damaged, kinds = array("d"), array("d"), 0, set()
    for number, row in _records(path):
        try:
            if _FINAL in row:
                finals.append(row[_FINAL])
            elif row.get("epoch") is not None and ("train_loss" in row or ("loss" in row and "step" in row)):
                kinds.add(by_epoch := "train_loss" in row)
                if by_epoch:
                    row = {_ORIGINAL_NAMES.get(key, key): value for key, value in row.items()}
                values.fromlist([math.nan if value is None else value for value in map(row.get, _COLUMNS)])
            else:
                damaged += 1
        except (TypeError, OverflowError):
            raise UserError(f"{path} line {number} has a metric that is no number. Mend or delete the line.") from None
    if damaged and not values and not finals:
        raise UserError(f"{path} is neither a metrics.jsonl nor a VideoMAE log.txt. Give one, or a run folder.")
    if len(kinds) > 1:
        raise UserError(f"{path} mixes lines of a metrics.jsonl and of a log.txt. Give them as two files.")

    by_epoch = True in kinds or bool(finals)
    table = np.frombuffer(values).reshape(-1, len(_COLUMNS))
    table[np.isinf(table)] = np.nan
    clock = _COLUMNS.index("epoch" if by_epoch else "step")
    placed = ~np.isnan(table[:, [clock, _COLUMNS.index("epoch")]]).any(axis=1)
    table = table[placed]
    standing = _standing(table[:, clock])
    return History(
        dict(zip(_COLUMNS, table[standing].T, strict=True)),
        by_epoch,
        finals[-1] if finals else None,
        damaged + int((~placed).sum()),
        int((~standing).sum()),
    )


def _standing(clock: Column) -> NDArray[np.bool_]:
    """The rows that no later one goes back over. The original appends to its log when it resumes."""
    earliest_after = np.minimum.accumulate(np.append(clock, np.inf)[::-1])[::-1][1:]
    return clock < earliest_after


def _records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Numbered lines. One that is no JSON object comes out empty, unless a live run is still writing it."""
    try:
        with path.open("rb") as file:
            wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace") as text:
            for number, line in enumerate(text, 1):
                try:
                    row = from_json(line, allow_inf_nan=True)  # several times as fast as the json module
                except ValueError:
                    if line.isspace() or (line.startswith("{") and not line.endswith("\n")):
                        continue
                    row = {}
                yield number, row if isinstance(row, dict) else {}
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
