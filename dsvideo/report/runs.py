"""The runs of a report: found, named, and placed on one axis of epochs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dsvideo.errors import UserError
from dsvideo.report.config import Config, read_config
from dsvideo.report.history import Column, History, read_history

_CONFIG, _METRICS, _LOG = "config.yaml", "metrics.jsonl", "log.txt"
_PALETTE = ("#2f7ed8", "#e8710a", "#1a9e77", "#c74fa8", "#8a6fdf", "#b8960c", "#17a5b8", "#a9714b")


@dataclass(frozen=True)
class Run:
    name: str
    colour: str
    history: History
    config: Config | None

    @cached_property
    def ends(self) -> Column:
        """Epochs done after each row."""
        epoch = self.history["epoch"]
        if self.history.by_epoch or not len(epoch):
            return epoch + 1
        # Clips measure the way through an epoch, since under multigrid updates differ in size.
        seen = np.append(0, np.fmax(self.history["clips"], 1).cumsum())
        firsts = np.flatnonzero(np.diff(epoch, prepend=-np.inf))
        knots, epochs = seen[np.append(firsts, -1)], epoch[firsts]
        sizes = np.diff(knots)
        whole = sizes.max()
        if self.config:
            plan = self.config.resolved.plan
            whole = plan.updates_per_epoch * plan.clips_per_update
            # With --resume, a folder's first row may lie inside an epoch.
            epochs[0] += np.clip((self.history["step"][0] - 1) / plan.updates_per_epoch - epochs[0], 0, 1) % 1
        return np.interp(seen[1:], knots, np.append(epochs, epochs[-1] + sizes[-1] / whole))

    def series(self, key: str) -> tuple[Column, Column]:
        """Epochs and values. A mean over an epoch belongs in its middle; a held-out score at its end."""
        values = self.history[key]
        if key.startswith("val_"):
            scored = ~np.isnan(values)
            return self.ends[scored], values[scored]
        return self.ends - 0.5 * self.history.by_epoch, values


def read_runs(paths: Sequence[Path]) -> list[Run]:
    given = {Path(os.path.normpath(path.absolute())): path for path in paths}
    return [
        Run(_name(whole, list(given)), _colour(number), *_read(path))
        for number, (whole, path) in enumerate(given.items())
    ]


def _read(path: Path) -> tuple[History, Config | None]:
    try:
        if not path.exists():
            raise UserError(f"{path} not found. Give a run folder or a log.txt.")
        if not path.is_dir():
            config = read_config(path.with_name(_CONFIG)) if path.name == _METRICS else None
            return read_history(path), config
        config = read_config(path / _CONFIG)
        for name in (_METRICS, _LOG):
            if (path / name).is_file():
                return read_history(path / name), config
        if config:
            return History.empty(), config
        inner = next((file.parent for name in (_METRICS, _LOG) for file in sorted(path.glob(f"*/{name}"))), None)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    example = f", such as {inner}" if inner else ""
    raise UserError(f"{path} holds no {_METRICS} or {_LOG}. Give a run's --output_dir{example}.")


def _name(path: Path, paths: Sequence[Path]) -> str:
    """The shortest end of the path that no other run shares."""
    length = 2 if path.name in (_METRICS, _LOG) else 1
    while any(other != path and other.parts[-length:] == path.parts[-length:] for other in paths):
        length += 1
    return str(Path(*path.parts[-length:]))


def _colour(number: int) -> str:
    if number < len(_PALETTE):
        return _PALETTE[number]
    hue = number * np.pi * (3 - 5**0.5)  # steps of the golden angle never repeat
    return "#" + "".join(f"{round(135 + 85 * np.cos(hue + third * 2 * np.pi / 3)):02x}" for third in range(3))
