"""The first release wrote `state.json` without a checksum. This holds such a file to what else the run stored."""

import json
import math
from pathlib import Path
from typing import Any

from dsvideo.runs.metrics import read_rows
from dsvideo.runs.records import FORMAT_VERSION, Damaged, Record, check_file
from dsvideo.system import run_files as names
from dsvideo.weights.files.native import read_metadata

_KEYS = {"format_version", "step", "identity", "started_from", "adam_step", "loss_scaler", "files"}
_FILES = {"model.safetensors", "exp_avg.safetensors", "exp_avg_sq.safetensors"}
_SCALER_KEYS = {"cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis"}
_SHARED_SETTINGS = (
    "task architecture finetune data_path num_sample global_batch epochs opt opt_betas opt_eps weight_decay lr min_lr "
    "warmup_epochs warmup_steps clip_grad seed"
)
_TASK_SETTINGS = {
    "pretrain": "mask_type mask_ratio decoder_mask_ratio multigrid multigrid_epoch_factor",
    "finetune": "layer_decay drop_path fc_drop_rate smoothing mixup cutmix aa crop_scale hflip reprob linear_probe",
}


def check_unsealed(checkpoint: Path, record: Record) -> None:
    """Raises `Damaged`. A changed value of a setting passes here, and is then reported as a change of settings."""
    if record["format_version"] > FORMAT_VERSION and record.keys() != _KEYS:
        return  # It may well be a later format, which the caller refuses as such.
    try:
        problem = _find_problem(checkpoint, record)
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
        problem = "a value is missing or of the wrong kind"
    if problem:
        raise Damaged(checkpoint / names.RECORD, problem)


def _find_problem(checkpoint: Path, record: Record) -> str | None:
    identity, step = record["identity"], record["step"]
    settings = f"{_SHARED_SETTINGS} {_TASK_SETTINGS[identity['task']]}".split()
    if record["format_version"] != 1 or record.keys() != _KEYS or identity.keys() != set(settings):
        return "its keys are not those of its format"
    if record["files"].keys() != _FILES or any(file.keys() != {"bytes", "crc32"} for file in record["files"].values()):
        return "its list of files is not that of its format"
    if not isinstance(step, int) or names.step_of(checkpoint.name) not in (step, None):
        return f"it gives update {step}, which is not that of its folder"

    weights = checkpoint / names.WEIGHTS
    check_file(weights, record["files"][names.WEIGHTS])
    if json.loads(read_metadata(weights)["architecture"]) != identity["architecture"]:
        return "its architecture is not that of the weights"

    log = checkpoint.parent.parent / names.METRICS
    skipped, logged_scale = _read_history(log, step)
    adam_steps = range(step + 1) if skipped is None else [step - skipped]
    if record["adam_step"] not in adam_steps:
        return f"it gives {record['adam_step']} steps of the optimiser, which does not match the run's updates"
    if record["loss_scaler"] is not None and not _is_possible(record["loss_scaler"], step, logged_scale):
        return "its loss scale does not match the run's updates"
    return None


def _read_history(log: Path, step: int) -> tuple[int | None, float | None]:
    """How many updates up to `step` were skipped, and the last one's loss scale. None if the log has a gap."""
    skipped = 0
    for expected, row in enumerate(read_rows(log), start=1):
        if row.get("step") != expected or "skipped" not in row:
            break
        skipped += row["skipped"] is True
        if expected == step:
            return skipped, row.get("loss_scale")
    return None, None


def _is_possible(scaler: dict[str, Any], step: int, logged_scale: float | None) -> bool:
    if scaler.keys() != _SCALER_KEYS or not -1 <= scaler["last_overflow_iter"] < scaler["cur_iter"] <= step:
        return False
    # The scale only doubles and halves, so it is a power of two unless it once fell to a floor that is not.
    scale = scaler["cur_scale"]
    return math.frexp(scale)[0] == 0.5 or logged_scale in (scale / 2, scale, scale * 2)
