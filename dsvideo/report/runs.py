"""The runs of a report: found, named, and placed on one axis of epochs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dsvideo.errors import UserError
from dsvideo.report.colours import colour
from dsvideo.report.history import Column, History, read_history
from dsvideo.report.results import Result, find_result, from_validation
from dsvideo.runs.config import Config, read_config
from dsvideo.system.run_files import LOG, METRICS


@dataclass(frozen=True)
class ReportedRun:
    name: str
    colour: str
    history: History
    config: Config | None = None
    result: Result | None = None
    path: Path = Path()

    @property
    def shows_training(self) -> bool:
        """A folder that holds only an evaluation has none."""
        return bool(len(self.history) or self.config or not self.result)

    @property
    def objective(self) -> str:
        """What the loss measures, in words. Losses are comparable only between runs that agree in this."""
        if self.config:
            task, labels = self.config.task, self.config.problem_type
            return task if labels == "single_label_classification" else f"{task}, {labels.replace('_', ' ')}"
        # Without a config there is only this sign: the original logs an accuracy when it fine-tunes, and not otherwise.
        has_accuracy = len(self.history.known("val_top1")) or self.history.final_top1 is not None
        if has_accuracy:
            return "finetune"
        return "pretrain" if self.history.by_epoch else self.name

    @cached_property
    def ends(self) -> Column:
        """Epochs done after each row."""
        epoch = self.history["epoch"]
        if self.history.by_epoch or not len(epoch):
            return epoch + 1
        # Clips measure the way through an epoch, since under multigrid updates differ in size.
        clips_seen = np.append(0, np.fmax(self.history["clips"], 1).cumsum())
        first_rows = np.flatnonzero(np.diff(epoch, prepend=-np.inf))
        clips_at_boundaries = clips_seen[np.append(first_rows, -1)]
        epoch_starts = epoch[first_rows]
        epoch_sizes = np.diff(clips_at_boundaries)
        clips_per_epoch = epoch_sizes.max()
        if self.config:
            plan = self.config.resolved.plan
            clips_per_epoch = float(plan.updates_per_epoch * plan.clips_per_update)
            # With --resume, a folder's first row may lie inside an epoch.
            epochs_before = (self.history["step"][0] - 1) / plan.updates_per_epoch
            epoch_starts[0] += np.clip(epochs_before - epoch_starts[0], 0, 1) % 1
        end = epoch_starts[-1] + epoch_sizes[-1] / clips_per_epoch
        return np.interp(clips_seen[1:], clips_at_boundaries, np.append(epoch_starts, end))

    def series(self, key: str) -> tuple[Column, Column]:
        """Epochs and values. A held-out score belongs at the end of its row, and an epoch's mean in its middle."""
        values = self.history[key]
        if key.startswith(("val_", "probe_")):
            scored = ~np.isnan(values)
            before_training = self.history.known("probe_top1_start")[:1] if key == "probe_top1" else values[:0]
            epochs = np.append(np.zeros_like(before_training), self.ends[scored])
            return epochs, np.append(before_training, values[scored])
        return self.ends - 0.5 if self.history.by_epoch else self.ends, values


def read_runs(paths: Sequence[Path]) -> list[ReportedRun]:
    given = {Path(os.path.normpath(path.absolute())): path for path in paths}
    try:
        return [_read(given[whole], _name(whole, list(given)), colour(n)) for n, whole in enumerate(given)]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None


def _read(path: Path, name: str, colour: str) -> ReportedRun:
    if not path.exists():
        raise UserError(f"{path} not found. Give a run folder or a log.txt.")
    if not path.is_dir():
        config = read_config(path.parent) if path.name == METRICS else None
        history = read_history(path)
        return ReportedRun(name, colour, history, config, from_validation(history, config), path.parent)
    config = read_config(path)
    logs = [path / log for log in (METRICS, LOG) if (path / log).is_file()]
    history = read_history(logs[0]) if logs else History()
    is_run = logs or config
    if not is_run and (inner_logs := sorted(path.glob(f"*/{METRICS}")) or sorted(path.glob(f"*/{LOG}"))):
        raise UserError(f"{path} holds no {METRICS} or {LOG}. Give a run folder, such as {inner_logs[0].parent}.")
    result = find_result(path, history, config)
    if not is_run and not result:
        raise UserError(f"{path} holds no {METRICS}, {LOG} or scores. Give a run's --output_dir.")
    return ReportedRun(name, colour, history, config, result, path)


def _name(path: Path, paths: Sequence[Path]) -> str:
    """The shortest end of the path that no other run shares."""
    length = 2 if path.name in (METRICS, LOG) else 1
    while any(other != path and other.parts[-length:] == path.parts[-length:] for other in paths):
        length += 1
    return str(Path(*path.parts[-length:]))
