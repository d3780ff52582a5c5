"""TensorBoard, Weights & Biases and DeepSpeed's other monitors. Nothing that happens to one reaches the run."""

import math
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any, Protocol

from dsvideo.engine.engine import MONITORS
from dsvideo.errors import UserError
from dsvideo.plan.deepspeed.file import DeepSpeedFile
from dsvideo.settings.fields import Options
from dsvideo.settings.units import shortened
from dsvideo.system import run_files as names

CLOSING_SECONDS = 20.0  # Launchers kill their ranks 30 seconds after a signal.
_MAX_BACKLOG = 10_000  # updates


def monitor_config(options: Options, file: DeepSpeedFile, folder: Path) -> dict[str, Any]:
    """The monitors that the flags turn on, over those that the DeepSpeed file turns on."""
    config = {name: dict(file.get(name)) for name in MONITORS if file.switch(f"{name}.enabled")}
    tensorboard = {"enabled": True, "output_path": options.log_dir or str(folder), "job_name": names.TENSORBOARD}
    if options.tensorboard:
        config["tensorboard"] = tensorboard
    if options.wandb and "wandb" not in config:
        group = os.fsencode(folder.name).decode(errors="replace")
        config["wandb"] = {"enabled": True, "project": os.environ.get("WANDB_PROJECT", "dsvideo"), "group": group}
    for name in ("tensorboard", "wandb"):
        if name in config and not find_spec(name):
            raise UserError(f"Logging to {name} needs its package. Run `pip install {name}`.")
    # In the original, --log_dir turns TensorBoard on. Its scripts all give it, so a missing package only warns.
    if options.log_dir:
        config["tensorboard"] = tensorboard
    return config


class Monitor:
    """Sends each update's numbers to every monitor in `config`. It runs on rank 0, once DeepSpeed is imported.

    `done` is the update that the run continues from. A monitor that fails is dropped with one call of `warn`.
    """

    def __init__(
        self, config: Mapping[str, Any], folder: Path, done: int = 0, warn: Callable[[str], None] = print
    ) -> None:
        self._feeds = []
        for name, section in config.items():
            try:
                service = _open_service(name, section, folder, done)
            except Exception as error:  # Each service has errors of its own.
                fix = " Run `wandb login`, or set WANDB_MODE=offline." if name == "wandb" else ""
                warn(_failure(name, error) + fix)
            else:
                self._feeds.append(_Feed(name, service, warn))

    def add(self, row: Mapping[str, Any]) -> None:
        numbers = {key: float(value) for key, value in row.items() if isinstance(value, Real) and math.isfinite(value)}
        del numbers["step"]
        for feed in self._feeds:
            feed.add(row["step"], numbers)

    def close(self) -> None:
        """Give the monitors a limited time to write what they still hold."""
        deadline = time.monotonic() + CLOSING_SECONDS
        for feed in self._feeds:
            feed.end()
        for feed in self._feeds:
            feed.wait(deadline)


class _Service(Protocol):
    def write(self, step: int, numbers: dict[str, float]) -> None: ...

    def close(self) -> None: ...


class _Feed:
    """One monitor on a thread of its own, so that neither its errors nor its waiting hold up the loop."""

    def __init__(self, name: str, service: _Service, warn: Callable[[str], None]) -> None:
        self._name, self._service, self._warn = name, service, warn
        self._updates: queue.SimpleQueue[tuple[int, dict[str, float]] | None] = queue.SimpleQueue()
        self._failed = False
        self._thread = threading.Thread(target=self._work, name=f"{name} monitor", daemon=True)
        self._thread.start()

    def add(self, step: int, numbers: dict[str, float]) -> None:
        if self._updates.qsize() > _MAX_BACKLOG:
            self._give_up("it does not answer")
        if not self._failed:
            self._updates.put((step, numbers))

    def end(self) -> None:
        self._updates.put(None)

    def wait(self, deadline: float) -> None:
        self._thread.join(max(0.0, deadline - time.monotonic()))
        if self._thread.is_alive():
            self._give_up("it does not answer")

    def _work(self) -> None:
        try:
            for step, numbers in iter(self._updates.get, None):
                self._service.write(step, numbers)
        except Exception as error:
            self._give_up(error)
        try:
            self._service.close()
        except Exception as error:
            self._give_up(error)

    def _give_up(self, reason: Exception | str) -> None:
        if not self._failed:
            self._failed = True
            self._warn(_failure(self._name, reason))


def _failure(name: str, reason: Exception | str) -> str:
    first_line = str(reason).strip().partition("\n")[0] or type(reason).__name__
    return (
        f"Cannot log to {name} ({shortened(first_line, 200)}). The run does not depend on it, and "
        f"{names.METRICS} has every update."
    )


def _open_service(name: str, section: Mapping[str, Any], folder: Path, done: int) -> _Service:
    if section.get("output_path"):
        section = {**section, "output_path": os.path.expanduser(section["output_path"])}  # noqa: PTH111
    if name == "tensorboard":
        return _TensorBoard(section, done)
    if name == "wandb":
        return _WeightsAndBiases(section, folder)
    return _DeepSpeedMonitor(name, section)


class _TensorBoard:
    def __init__(self, section: Mapping[str, Any], done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder = Path(section.get("output_path", ""), section.get("job_name", "DeepSpeedJobName"))
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard takes only paths that are UTF-8, so it gets the folder by its descriptor.
        self._descriptor = os.open(folder, os.O_RDONLY)
        # An earlier start may have logged updates that it never saved. The purge step hides those.
        self._writer = SummaryWriter(f"/proc/self/fd/{self._descriptor}", purge_step=done + 1)

    def write(self, step: int, numbers: dict[str, float]) -> None:
        for key, value in numbers.items():
            self._writer.add_scalar(key, value, step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
        os.close(self._descriptor)


class _WeightsAndBiases:
    def __init__(self, section: Mapping[str, Any], folder: Path) -> None:
        import wandb

        self._users_own = wandb.run is not None  # A script may have started a run, which it will finish itself.
        self._run = wandb.run or wandb.init(
            project=section.get("project", "deepspeed"),
            group=section.get("group"),
            entity=section.get("team"),
            dir=os.environ.get("WANDB_DIR", str(folder)),
        )

    def write(self, step: int, numbers: dict[str, float]) -> None:
        self._run.log(numbers, step=step, commit=True)

    def close(self) -> None:
        import wandb

        if self._users_own:
            return
        try:
            self._run.finish()
        finally:
            wandb.teardown()  # Otherwise wandb does this at exit, with a traceback if its process has died.


class _DeepSpeedMonitor:
    """The CSV and Comet monitors, which only a DeepSpeed file can turn on."""

    def __init__(self, name: str, section: Mapping[str, Any]) -> None:
        from deepspeed.monitor.config import get_monitor_config
        from deepspeed.monitor.monitor import MonitorMaster

        self._master = MonitorMaster(get_monitor_config({name: section}))

    def write(self, step: int, numbers: dict[str, float]) -> None:
        self._master.write_events([(key, value, step) for key, value in numbers.items()])

    def close(self) -> None:
        pass
