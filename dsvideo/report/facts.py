"""The numbers of a report that are not curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsvideo.parts import Architecture
from dsvideo.report.runs import ReportedRun
from dsvideo.runs.config import Config
from dsvideo.settings.units import show_seconds

PHASES = {"data_wait": "waiting for data", "compute": "compute", "communication": "communication"}
_COLUMNS = (
    *("task", "engine", "batch", "updates", "epochs", "loss", "held-out loss"),
    *("best top-1", "largest class", "final top-1", "probe top-1", "skipped", "clips/s", "time"),
)
_LAST_VALUES = {
    "held-out loss": ("val_loss", "{:.4f}"),
    "largest class": ("val_majority_top1", "{:.1f}%"),
    "probe top-1": ("probe_top1", "{:.1f}%"),
}


def overview(runs: Sequence[ReportedRun]) -> dict[str, list[str]]:
    """The table of runs, by column."""
    rows = [summary(run) for run in runs]
    return {key: [row.get(key, "") for row in rows] for key in _COLUMNS if any(key in row for row in rows)}


def summary(run: ReportedRun) -> dict[str, str]:
    """The run's row of the table, without the cells that it has nothing for."""
    history = run.history
    cells = {}
    if run.config:
        resolved, plan = run.config.resolved, run.config.resolved.plan
        trained = _as_trained(run.config)
        cells["task"] = f"{trained['task']}, {trained['model']}, {plan.parameters / 1e6:,.1f}M parameters"
        offload = ", offloaded" if plan.offload_optimizer else ""
        cells["engine"] = f"{plan.gpus} x {resolved.device}, ZeRO-{plan.zero_stage}{offload}, {plan.precision}"
        cells["batch"] = f"{plan.clips_per_update:,}"
    elif history.by_epoch:
        cells["task"] = "log of epoch means"
    if len(history):
        cells["epochs"] = f"{round(run.ends[-1], 2):,g}"
        recent = history["loss"][run.ends - run.ends[-1] > -1 + 1e-9]
        cells["loss"] = "not finite" if np.isnan(recent).all() else f"{np.nanmean(recent):.4f}"
    if len(history) and not history.by_epoch:
        planned = f" of {run.config.resolved.plan.updates:,}" if run.config else ""
        cells["updates"] = f"{history['step'][-1]:,.0f}{planned}"
        cells["skipped"] = f"{(history['skipped'] == 1).sum():,}"
    for column, (key, form) in _LAST_VALUES.items():
        if len(history.known(key)):
            cells[column] = form.format(history.known(key)[-1])
    if len(history.known("val_top1")):
        cells["best top-1"] = f"{history.known('val_top1').max():.1f}%"
    if history.final_top1 is not None:
        cells["final top-1"] = f"{history.final_top1:.1f}%"
    seconds = history.known("seconds").sum()
    if seconds > 0:
        cells["clips/s"] = f"{history.known('clips').sum() / seconds:,.1f}"
        cells["time"] = show_seconds(seconds)
    return cells


def notes(run: ReportedRun) -> list[str]:
    history = run.history
    counts = {
        "Lines left out because they hold no metrics": history.damaged,
        "Lines left out because a restart went back over them": history.superseded,
        "Losses that are not finite": int(np.isnan(history["loss"]).sum()),
    }
    lines = [f"{what}: {count:,}." for what, count in counts.items() if count]
    if not len(history):
        lines.insert(0, f"No {'epoch' if history.by_epoch else 'update'} has finished yet.")
    return lines


def time_shares(run: ReportedRun) -> dict[str, float]:
    """Of the time inside updates, so a slow update counts for more than a quick one."""
    spent = {phase: float(np.nansum(run.history[phase] * run.history["seconds"])) for phase in PHASES}
    total = sum(spent.values())
    return {phase: seconds / total for phase, seconds in spent.items()} if total > 0 else {}


def memory(run: ReportedRun) -> tuple[str, dict[str, float]] | None:
    """What was measured, and its peak beside the part of the plan that predicts the same thing."""
    peaks = run.history.known("peak_memory_bytes")
    if not run.config or not len(peaks):
        return None
    plan = run.config.resolved.plan
    if run.config.resolved.device == "cuda":
        card = {"available": plan.gpu_memory} if plan.gpu_memory else {}
        return "tensors on one GPU", {"planned": plan.gpu_tensor_bytes, "actual": peaks.max(), **card}
    planned = plan.gpu_bytes + plan.host_bytes * plan.hosts / plan.gpus
    return "one rank's resident set", {"planned": planned, "actual": peaks.max()}


def settings(runs: Sequence[ReportedRun]) -> dict[str, dict[str, list[str]]]:
    """Two tables, by their titles, of each setting's value in each of the runs that have a config."""
    configs = [_as_trained(run.config) for run in runs if run.config]
    keys = dict.fromkeys(key for config in configs for key in config)
    every = {key: [_show(config.get(key)) for config in configs] for key in keys}
    differing = {key: values for key, values in every.items() if len(set(values)) > 1}
    return {"Settings that differ": differing, "All settings": every}


def _show(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _as_trained(config: Config) -> dict[str, Any]:
    """The settings, with the model that trained in place of the size that the recipe began from."""
    settings, identity = config.settings, config.resolved.identity
    stored = identity.get("architecture")
    trained = Architecture.from_stored(stored).settings if isinstance(stored, dict) else {}
    real = {key: value for key, value in trained.items() if key in settings}
    task = f"{config.task} ({identity['own_task']})" if identity.get("own_task") else config.task
    model = f"encoder {trained.get('encoder_embed_dim', '?')} x {trained.get('encoder_depth', '?')}"
    return settings | real | {"task": task, "model": model}
