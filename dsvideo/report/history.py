"""`metrics.jsonl` and the original's `log.txt`, read into the same columns."""

import io
import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from dsvideo.errors import UserError
from dsvideo.scores import SCORINGS
from dsvideo.system.text import MAX_BYTES, decode

Column = NDArray[np.float64]

SCORES = [score for problem in SCORINGS.values() for score in problem.headline]
_COLUMNS = (
    *("step", "epoch", "loss", "lr", "grad_norm", "loss_scale", "skipped"),
    *("clips", "seconds", "clips_per_s", "data_wait", "compute", "communication", "peak_memory_bytes"),
    *("val_loss", "val_zero_loss", "val_videos", "probe_top1", "probe_top1_start", "probe_chance"),
    *(f"val_{score.key}" for score in SCORES),
    *(f"val_{score.baseline}" for score in SCORES if isinstance(score.baseline, str)),
)
_ORIGINAL_NAMES = {
    **{f"train_{key}": key for key in ("loss", "lr", "grad_norm", "loss_scale")},
    **{f"{split}_loss": "val_loss" for split in ("val", "test")},
    **{f"{split}_acc1": "val_top1" for split in ("val", "test")},
}
_FINAL = "Final top-1"
_LARGEST = 1e39  # Nothing in fp32 is as large, and sums of larger numbers could overflow.


@dataclass(frozen=True)
class History:
    """A row per update or, from a `log.txt`, per epoch. What is absent or not finite is NaN."""

    columns: dict[str, Column] = field(default_factory=lambda: {key: np.empty(0) for key in _COLUMNS})
    by_epoch: bool = False
    final_top1: float | None = None
    damaged: int = 0  # Lines that are no record.
    superseded: int = 0  # Lines from before a restart that went back over them.

    def __len__(self) -> int:
        return len(self["epoch"])

    def __getitem__(self, key: str) -> Column:
        return self.columns[key]

    def known(self, key: str) -> Column:
        return self[key][~np.isnan(self[key])]

    def last_validation(self) -> dict[str, float]:
        """Its scores without the `val_` in their names, and its `step`. Empty if there was none."""
        validated = np.flatnonzero(~np.isnan(self["val_loss"]))
        if not len(validated):
            return {}
        keys = ["step", *(key for key in self.columns if key.startswith("val_"))]
        values = {key.removeprefix("val_"): float(self[key][validated[-1]]) for key in keys}
        return {key: value for key, value in values.items() if not math.isnan(value)}


def read_history(path: Path) -> History:
    values = array("d")
    finals = array("d")
    damaged = 0
    line_kinds = set()
    for number, row in _records(path):
        try:
            if _FINAL in row:
                finals.append(row[_FINAL])
            elif row.get("epoch") is not None and "train_loss" in row:
                line_kinds.add("epoch")
                values.fromlist(_cells({_ORIGINAL_NAMES.get(key, key): value for key, value in row.items()}))
            elif row.get("epoch") is not None and "loss" in row and "step" in row:
                line_kinds.add("update")
                values.fromlist(_cells(row))
            else:
                damaged += 1
        except (TypeError, OverflowError):
            raise UserError(f"{path} line {number} has a metric that is no number. Mend or delete the line.") from None
    if damaged and not values and not finals:
        raise UserError(f"{path} is neither a metrics.jsonl nor a VideoMAE log.txt. Give one, or a run folder.")
    if len(line_kinds) > 1:
        raise UserError(f"{path} mixes lines of a metrics.jsonl and of a log.txt. Give them as two files.")

    by_epoch = "epoch" in line_kinds or (bool(finals) and not line_kinds)
    table = np.frombuffer(values).reshape(-1, len(_COLUMNS))
    table[np.abs(table) > _LARGEST] = np.nan
    epochs = table[:, _COLUMNS.index("epoch")]
    clock = epochs if by_epoch else table[:, _COLUMNS.index("step")]
    placed = (clock >= 0) & (epochs >= 0)
    kept = np.flatnonzero(placed)[_standing(clock[placed])]
    return History(
        columns=dict(zip(_COLUMNS, table[kept].T, strict=True)),
        by_epoch=by_epoch,
        final_top1=finals[-1] if finals and abs(finals[-1]) <= _LARGEST else None,
        damaged=damaged + int((~placed).sum()),
        superseded=int(placed.sum()) - len(kept),
    )


def _cells(row: dict[str, Any]) -> list[float]:
    return [math.nan if value is None else value for value in map(row.get, _COLUMNS)]


def _standing(clock: Column) -> NDArray[np.bool_]:
    """The rows that no later one goes back over. The original appends to its log when it resumes."""
    earliest_after = np.minimum.accumulate(np.append(clock, np.inf)[::-1])[::-1][1:]
    return clock < earliest_after


def _records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Numbered lines. One that is no JSON object comes out empty, unless a live run is still writing it."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over the limit of 1 GiB for a log. Give the run's log.txt, or a part of the file.")
    for number, line in enumerate(io.BytesIO(decode(data).encode()), 1):
        try:
            row = from_json(line, allow_inf_nan=True)  # This is several times as fast as the json module.
        except ValueError:
            unfinished = line.startswith(b"{") and not line.endswith(b"\n")
            if unfinished or line.isspace():
                continue
            row = {}
        yield number, row if isinstance(row, dict) else {}
