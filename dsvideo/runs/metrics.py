"""`metrics.jsonl`, a line per update, and the original's `log.txt`, a line per epoch."""

import json
import math
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from dsvideo.system import run_files as names
from dsvideo.system.files import replacing
from dsvideo.weights.files.checksum import crc32

LogLine = dict[str, Any]
Marks = dict[str, dict[str, int]]  # each log's length and checksum at one moment

# The keys of metrics.jsonl, and what the original calls them in log.txt.
_EPOCH_MEANS = {
    "lr": "train_lr",
    "loss": "train_loss",
    "loss_scale": "train_loss_scale",
    "grad_norm": "train_grad_norm",
}
_LAST_SCORES = {"val_loss": "val_loss", "val_top1": "val_acc1", "val_top5": "val_acc5"}


class Metrics:
    """Opens both files at the end of update `step`, because a killed run may have logged updates that it never saved.

    `constants` go into every line of log.txt.
    """

    def __init__(self, folder: Path, step: int, epochs_done: int, constants: LogLine, least_rate_scale: float) -> None:
        self._constants, self._least_rate_scale = constants, least_rate_scale
        self._epoch_rows: list[LogLine] = []
        self._updates = _Log(folder / names.METRICS, self._saved_updates(folder, step, epochs_done))
        epochs = (row for row in read_rows(folder / names.LOG) if _number(row, "epoch") < epochs_done)
        self._epochs = _Log(folder / names.LOG, epochs)

    def add(self, row: LogLine, ends_epoch: bool) -> None:
        self._updates.append(row)
        self._epoch_rows.append(row)
        if ends_epoch:
            self._epochs.append({**self._epoch_summary(), "epoch": row["epoch"], **self._constants})
            self._epoch_rows = []

    def sync(self) -> Marks:
        """Call this before a checkpoint appears, so that no saved update can be missing from the logs."""
        return {log.path.name: log.sync() for log in (self._updates, self._epochs)}

    def _saved_updates(self, folder: Path, step: int, epochs_done: int) -> Iterator[LogLine]:
        """The rows up to `step`. Those of the unfinished epoch are also remembered, for its summary."""
        for row in read_rows(folder / names.METRICS):
            if step and _number(row, "step") <= step:
                if _number(row, "epoch") >= epochs_done:
                    self._epoch_rows.append(row)
                yield row

    def _epoch_summary(self) -> LogLine:
        summary = {name: _mean(self._epoch_rows, key) for key, name in _EPOCH_MEANS.items()}
        summary["train_min_lr"] = summary["train_lr"] * self._least_rate_scale
        for row in self._epoch_rows:
            summary |= {name: row[key] for key, name in _LAST_SCORES.items() if key in row}
        return summary


class _Log:
    """A file of JSON lines that knows its own length and checksum."""

    def __init__(self, path: Path, rows: Iterable[LogLine]) -> None:
        self.path = path
        self._bytes = self._checksum = 0
        with replacing(path) as file:
            for row in rows:
                file.write(self._count(row))

    def append(self, row: LogLine) -> None:
        with self.path.open("ab") as file:
            file.write(self._count(row))

    def sync(self) -> dict[str, int]:
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
        return {"bytes": self._bytes, "crc32": self._checksum}

    def _count(self, row: LogLine) -> bytes:
        line = _line(row)
        self._bytes += len(line)
        self._checksum = zlib.crc32(line, self._checksum)
        return line


def changed_logs(folder: Path, step: int, marks: Marks | None) -> list[Path]:
    """The logs that no longer begin as they did at the checkpoint after update `step`.

    The first release kept no `marks`. Then only a gap in the updates can be seen.
    """
    steps = [_number(row, "step") for row in read_rows(folder / names.METRICS)]
    saved_steps = [number for number in steps if number <= step]
    if not saved_steps:  # The checkpoint came from another folder, and the marks are of that one's logs.
        return []
    if marks is None:
        unbroken = list(range(step + 1 - len(saved_steps), step + 1))
        return [] if saved_steps == unbroken else [folder / names.METRICS]
    paths = [folder / name for name in marks if (folder / name).exists()]
    return [path for path in paths if crc32(path, marks[path.name]["bytes"]) != marks[path.name]["crc32"]]


def has_updates(folder: Path) -> bool:
    return any(read_rows(folder / names.METRICS))


def read_rows(path: Path) -> Iterator[LogLine]:
    """The lines that are JSON objects. A crash may have cut one short."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(row, dict):
                yield row


def _number(row: LogLine, key: str) -> float:
    """NaN, which fails every comparison, unless the row has a number there."""
    value = row.get(key)
    return value if isinstance(value, int | float) else math.nan


def _line(row: Mapping[str, Any]) -> bytes:
    """JSON has no NaN or infinity, so they become null."""
    not_finite = [key for key, value in row.items() if isinstance(value, float) and not math.isfinite(value)]
    return json.dumps({**row, **dict.fromkeys(not_finite)}).encode() + b"\n"


def _mean(rows: list[LogLine], key: str) -> float:
    values = [_number(row, key) for row in rows]
    finite = [value for value in values if math.isfinite(value)]
    return fmean(finite) if finite else math.nan
