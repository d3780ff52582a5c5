"""From settings to a forecast of their run. It needs torch only to open starting weights."""

import os
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.plan.explain.forecast import Forecast
from dsvideo.plan.hardware.machine import Machine
from dsvideo.plan.planner import make_plan
from dsvideo.settings.load import Settings
from dsvideo.settings.models import HUB_MODELS
from dsvideo.tasks import TASKS
from dsvideo.train.resolve import follow, resolve

if TYPE_CHECKING:
    from dsvideo.tasks.task import Task


class DataSize(NamedTuple):
    videos: int
    classes: int
    held_out: int = 0


# The published training sets, or a typical one, by the first word of a recipe's name.
_KINETICS = DataSize(240_000, 400)
_DATA_SETS = {
    "k400": _KINETICS,
    "k710": DataSize(660_000, 710),
    "ssv2": DataSize(169_000, 174),
    "ucf101": DataSize(9_500, 101),
    "v2": DataSize(1_350_000, 400),
    "few": DataSize(300, 10),
    "timeline": DataSize(1_700, 5),  # an hour
    "warm": DataSize(3_000, 10),
    "demo": DataSize(128, 4),
}


def make_forecast(
    settings: Settings, machine: Machine, videos: int | None = None, own_task: "Task | None" = None
) -> Forecast:
    """For `videos` videos, else for those of `data_path`, else for the recipe's published data set."""
    start, unknown_start = _architecture(settings.options.finetune, "dsvideo.train.start:open_named_weights", settings)
    second, unknown = _architecture(settings.recipe.second_weights, "dsvideo.train.teacher:open_teacher", settings)
    if unknown:
        raise UserError(f"{unknown} Give the teacher's folder.")
    settings = follow(settings, start)
    size = _data_size(settings, videos)
    fitted = TASKS[settings.task].workload.assumed(settings.recipe, size.classes)
    settings, workload = resolve(settings, start, size.videos, fitted, second)
    if own_task:
        workload = own_task.bind(workload).workload
    return Forecast(
        settings, make_plan(workload, settings.options, machine, size.videos), size.videos, unknown_start, size.held_out
    )


def _architecture(source: str | None, opener: str, settings: Settings) -> tuple[Architecture | None, str | None]:
    """The shape of some weights, or else why it is unknown. They may not have been trained yet."""
    if not source:
        return None, None
    if not os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111, as Path's raise on odd names
        if source in HUB_MODELS:
            return Architecture.of(HUB_MODELS[source]), None
        return None, f"{source} is not on this machine, and planning downloads nothing."
    try:
        return resolve_name(opener)(settings).architecture, None  # This imports torch.
    except UserError as error:
        return None, str(error)


def _data_size(settings: Settings, videos: int | None) -> DataSize:
    usual = _DATA_SETS.get(settings.name.split("_")[0], _KINETICS)
    if videos or not settings.options.data_path:
        return DataSize(videos or usual.videos, usual.classes)

    from dsvideo.tasks.datasets import read_datasets  # This imports numpy, which doubles the time to answer.

    data = read_datasets(settings.recipe, settings.options, same_classes=False)
    size = partial(TASKS[settings.task].workload.size, settings.recipe)
    return DataSize(size(data.train), len(data.train.classes) or usual.classes, size(data.val) if data.val else 0)
