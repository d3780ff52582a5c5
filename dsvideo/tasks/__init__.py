"""What is learnt. Each task has a folder with its recipe, its workload, its samples and its `Task`.

Nothing outside this package asks which task it has. This module, the recipes and the workloads import no torch.
"""

import os
from collections import ChainMap
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic.fields import FieldInfo

from dsvideo.errors import UserError, did_you_mean
from dsvideo.plan.workload import Workload
from dsvideo.settings.fields import Recipe
from dsvideo.settings.load import Settings, read_settings, shipped_files
from dsvideo.settings.rows import wrap_rows
from dsvideo.tasks.distil.recipe import DistilRecipe
from dsvideo.tasks.distil.workload import DistilWorkload
from dsvideo.tasks.finetune.recipe import FinetuneRecipe
from dsvideo.tasks.finetune.workload import FinetuneWorkload
from dsvideo.tasks.pretrain.recipe import PretrainRecipe
from dsvideo.tasks.pretrain.workload import PretrainWorkload
from dsvideo.tasks.timeline.recipe import TimelineRecipe
from dsvideo.tasks.timeline.workload import TimelineWorkload

if TYPE_CHECKING:
    from dsvideo.tasks.task import Task


class Entry(NamedTuple):
    recipe: type[Recipe]
    workload: type[Workload]
    task: str  # where the `Task` is, since importing it imports torch


TASKS = {
    "pretrain": Entry(PretrainRecipe, PretrainWorkload, "dsvideo.tasks.pretrain.task:PretrainingTask"),
    "finetune": Entry(FinetuneRecipe, FinetuneWorkload, "dsvideo.tasks.finetune.task:ClassificationTask"),
    "timeline": Entry(TimelineRecipe, TimelineWorkload, "dsvideo.tasks.timeline.task:TimelineTask"),
    "distil": Entry(DistilRecipe, DistilWorkload, "dsvideo.tasks.distil.task:DistillingTask"),
}
RECIPES = {name: entry.recipe for name, entry in TASKS.items()}


def task_type(name: str) -> type["Task"]:
    return resolve_name(TASKS[name].task)


def recipes_of(command: str) -> list[type[Recipe]]:
    return [kind for kind in RECIPES.values() if kind.command == command]


def shipped_recipes(command: str) -> list[str]:
    return list(shipped_files(recipes_of(command)))


def command_for(recipe: str | os.PathLike | None) -> str:
    """For a plan that names no task. A recipe's name that both commands have means pretraining."""
    return "finetune" if recipe in {*shipped_recipes("finetune")} - {*shipped_recipes("pretrain")} else "pretrain"


def settings_of(kinds: Iterable[type[Recipe]]) -> dict[str, FieldInfo]:
    """Where two tasks have a setting of the same name, the first one's stands for both."""
    return dict(ChainMap(*(kind.model_fields for kind in kinds)))


def load_settings(
    task: str, recipe: str | os.PathLike | None = None, default: str | None = None, /, **flags: Any
) -> Settings:
    """A `default` recipe gives way to the shape of starting weights. One that the user named does not."""
    if task not in TASKS:
        raise UserError(f"Unknown task {task}.{did_you_mean(str(task), TASKS)} Use one of {', '.join(TASKS)}.")
    return read_settings(RECIPES, task, recipe, default, flags)


def training_settings(
    task: str, recipe: str | os.PathLike | None = None, default: str | None = None, **flags: Any
) -> Settings:
    """Without data or a recipe, these are the settings of the demonstration."""
    has_data = wrap_rows(flags.get("data_path"))
    settings = load_settings(task, recipe, default if has_data else "demo", **flags)
    if not settings.options.data_path and settings.name != "demo":
        raise UserError(f"The recipe {settings.name} needs videos. Give a folder or a list with --data_path.")
    return settings
