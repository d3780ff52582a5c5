"""Pretrain and fine-tune VideoMAE with the published recipe on the GPUs you have.

These names are the whole public API, and `docs/api.md` has examples. Each function imports what it needs when it
is called, so that `import dsvideo` stays quick.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsvideo.errors import UserError
from dsvideo.system.versions import VERSION

if TYPE_CHECKING:
    from torch import Tensor

    from dsvideo.models import Model
    from dsvideo.tasks.finetune.task import ClassificationTask

__version__ = VERSION
__all__ = [
    "ClassificationTask",
    "UserError",
    "evaluate",
    "finetune",
    "load_model",
    "plan_run",
    "predict",
    "pretrain",
    "read_clip",
]

_Path = str | os.PathLike[str]
_OnUpdate = Callable[[dict[str, Any]], object]


def pretrain(recipe: _Path | None = None, *, on_update: _OnUpdate | None = None, **settings: Any) -> Path:
    """`dsvideo pretrain`, on the ranks that started this script. Returns the run folder.

    `on_update` is called on rank 0 after each update, with its line of `metrics.jsonl`. To end the run there,
    it raises `StopIteration`.
    """
    return _train("pretrain", recipe, settings, None, on_update)


def finetune(
    recipe: _Path | None = None,
    *,
    task: "ClassificationTask | type[ClassificationTask] | None" = None,
    on_update: _OnUpdate | None = None,
    **settings: Any,
) -> Path:
    """`dsvideo finetune`, as `pretrain` above. `task` is a subclass of `ClassificationTask`, or an instance of one."""
    return _train("finetune", recipe, settings, None if task is None else _checked(task), on_update)


def plan_run(
    recipe: _Path | None = None,
    *,
    task: "str | ClassificationTask | type[ClassificationTask] | None" = None,
    videos: int | None = None,
    gpu: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """What `dsvideo plan --json` prints. `settings` are its flags, such as `gpu="3090"`."""
    from dsvideo.plan.hardware.machine import survey
    from dsvideo.tasks import command_for, load_settings
    from dsvideo.train.forecast import make_forecast

    task = task or command_for(recipe)
    name, own_task = (task, None) if isinstance(task, str) else ("finetune", _checked(task))
    loaded = load_settings(name, recipe, **settings)
    forecast = make_forecast(loaded, survey(loaded.options, gpu=gpu), videos, own_task)
    return forecast.facts({"recipe": recipe, **settings} if recipe else settings)


def evaluate(weights: _Path, data_path: Any = None, **flags: Any) -> dict[str, Any]:
    """`dsvideo evaluate`. Returns what its `--json` prints. Without data, it scores what the run held out.

    Weights that were trained with a head of your own need that module as `head`, here and in `predict`.
    """
    from dsvideo.infer.evaluate import evaluate

    return evaluate(weights=weights, data_path=data_path, **flags).summary


def predict(weights: _Path, data_path: Any, **flags: Any) -> dict[str, Any]:
    """`dsvideo predict`. Returns what its `--json` prints."""
    from dsvideo.infer.predict import predict

    return predict(weights=weights, data_path=data_path, **flags).summary


def load_model(weights: _Path, **shape: Any) -> "Model":
    """A classifier or an autoencoder, in fp32 on the CPU, from anything that `--weights` takes.

    `shape` changes the clips (`num_frames`, `input_size`) or says what a file does not (`encoder_num_heads`).
    Weights that were trained with a head of your own need that module as `head`.
    """
    from dsvideo.weights.load import load_model

    return load_model(os.fspath(weights), **shape)


def read_clip(video: _Path, model: "Model | None" = None) -> "Tensor":
    """The centre clip of a video as `model` takes it, or else 16 frames of 224: uint8, (3, T, H, W)."""
    import torch

    from dsvideo.data.sampling.clips import ClipSpec, view_clips
    from dsvideo.data.video import Video

    spec = ClipSpec.of({} if model is None else model.architecture.clip.settings)
    return torch.from_numpy(view_clips(Video(os.fspath(video)), spec)[0].copy())


def __getattr__(name: str) -> Any:
    """Import `ClassificationTask`, and torch with it, only when it is asked for."""
    if name != "ClassificationTask":
        raise AttributeError(f"module 'dsvideo' has no attribute {name!r}")
    from dsvideo.tasks.finetune.task import ClassificationTask

    return ClassificationTask


def _checked(task: Any) -> "ClassificationTask":
    from dsvideo.tasks.finetune.task import ClassificationTask

    if isinstance(task, type) and issubclass(task, ClassificationTask):
        return task()
    if not isinstance(task, ClassificationTask):
        raise UserError(f"task is {task!r}. Give a subclass of dsvideo.ClassificationTask, or an instance of one.")
    return task


def _train(
    name: str,
    recipe: _Path | None,
    flags: dict[str, Any],
    own_task: "ClassificationTask | None",
    on_update: _OnUpdate | None,
) -> Path:
    from dsvideo.pipeline import train
    from dsvideo.tasks import training_settings

    if on_update is not None and not callable(on_update):
        raise UserError(f"on_update is {on_update!r}. Give a function that takes one update's metrics.")
    run = train(training_settings(name, recipe, **flags), own_task=own_task, on_update=on_update)
    if not run.finished:  # A script that was told to stop must not go on with half-trained weights.
        raise SystemExit(0)
    return run.folder
