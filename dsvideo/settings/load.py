"""Reading settings: defaults, then the recipe file, then flags."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dsvideo.errors import UserError, did_you_mean
from dsvideo.settings.fields import Options, Recipe
from dsvideo.settings.models import SIZE_KEYS
from dsvideo.settings.units import shortened
from dsvideo.settings.values import plain, shown
from dsvideo.settings.yaml_file import read_yaml_settings

Values = dict[str, Any]

FORMAT_VERSION = 2  # of a run's config.yaml. Version 2 only added keys, and held_out.csv beside it.
_EARLIER_RECIPES = "before_0.3"  # the folder of the shipped recipes that have changed, as they were

_SIZE_KEYS = frozenset({"model", *SIZE_KEYS})


@dataclass(frozen=True)
class Settings:
    task: str
    name: str
    recipe: Recipe
    options: Options
    stated: frozenset[str]  # the keys that the user chose, by flag or by naming a recipe
    flags: Mapping[str, Any] = field(default_factory=dict)
    shipped: bool = False  # Whether the recipe is one of dsvideo's.

    def as_before_0_3(self) -> "Settings":
        """What the same command meant when an earlier release began the run that it continues."""
        kind, settings = type(self.recipe), self
        earlier = kind.shipped / _EARLIER_RECIPES / f"{self.name}.yaml"
        if self.shipped and earlier.exists():
            settings = read_settings({self.task: kind}, self.task, earlier, None, self.flags)
        defaults = {key: value for key, value in kind.earlier_defaults.items() if key not in self.stated}
        return replace(settings, recipe=settings.recipe.model_copy(update=defaults))


def read_settings(
    recipes: Mapping[str, type[Recipe]],
    task: str,
    recipe: str | os.PathLike | None,
    default: str | None,
    flags: Mapping[str, Any],
) -> Settings:
    """`recipes` holds every task's fields. A recipe's file may name another task of the same command."""
    related = {name: kind for name, kind in recipes.items() if kind.command == recipes[task].command}
    task = _extended(related, task, flags)
    path = _find(related.values(), os.fspath(recipe or default or recipes[task].default_name))
    file = read_yaml_settings(path)
    is_run_config = "format_version" in file
    check_version(file, path)
    if (named := file.pop("task", task)) not in list(related):
        raise UserError(f"{path} is a recipe for {shown(named)}, not for {task}. Give another --recipe.")
    file.pop("format_version", None)
    task = _extended(related, named, file | dict(flags))
    recipe_type = related[task]
    flags = {key: plain(value) for key, value in flags.items()}
    _refuse_unknown(recipes, task, file, f" in {path}")
    _refuse_unknown(recipes, task, flags, "")

    if "model" in flags:  # A size named by flag brings all of its own numbers.
        by_flag = recipe_type.merged({}, {"model": flags["model"]}).model
        by_file = recipe_type.merged({"model": file["model"]}, {}, path).model if "model" in file else None
        if by_flag != by_file:
            file = {key: value for key, value in file.items() if key not in _SIZE_KEYS}
    if "warmup_epochs" in flags:
        file.pop("warmup_steps", None)
    stated_by_file = set(file) if recipe else set()
    replaces_weights = file.get("finetune") and flags.get("finetune", file["finetune"]) != file["finetune"]
    if replaces_weights and not is_run_config:  # The file's shape was chosen for the weights that the flag replaces.
        stated_by_file -= {*_SIZE_KEYS, "input_size", "num_frames"}

    return Settings(
        task=task,
        name=path.stem,
        recipe=recipe_type.merged(file, flags, path),
        options=Options.merged(file, flags, path),
        stated=frozenset({*stated_by_file, *flags}),
        flags=flags,
        shipped=any(path.parent == kind.shipped for kind in related.values()),
    )


def _extended(recipes: Mapping[str, type[Recipe]], task: str, values: Mapping[str, Any]) -> str:
    """A setting that only an extension of the task has, such as a teacher, chooses that one."""
    further = values.keys() - recipes[task].model_fields.keys()
    extensions = (name for name, kind in recipes.items() if issubclass(kind, recipes[task]))
    return next((name for name in extensions if further & recipes[name].model_fields.keys()), task)


def check_version(config: Values, path: Path) -> None:
    version = str(config.get("format_version", FORMAT_VERSION))
    if not version.isdecimal() or len(version) > 9 or int(version) < 1:
        raise UserError(f"{path}: format_version: {shortened(version)} is not a version. Remove that line.")
    if int(version) > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a newer dsvideo. Upgrade dsvideo.")


def shipped_files(kinds: Iterable[type[Recipe]]) -> dict[str, Path]:
    return dict(sorted((path.stem, path) for kind in kinds for path in kind.shipped.glob("*.yaml")))


def _find(kinds: Iterable[type[Recipe]], recipe: str) -> Path:
    names = shipped_files(kinds)
    if recipe in names:
        return names[recipe]
    path = os.path.expanduser(recipe)  # noqa: PTH111, as Path's raises on an unknown user
    if os.path.isfile(path):  # noqa: PTH113, as Path's raises on a name that is too long
        return Path(path)
    typed = shortened(recipe, 200)
    raise UserError(f'No recipe "{typed}".{did_you_mean(typed, names)} Give a YAML file or one of {", ".join(names)}.')


def _refuse_unknown(recipes: Mapping[str, type[Recipe]], task: str, values: Mapping[str, Any], where: str) -> None:
    known = [*recipes[task].model_fields, *Options.model_fields]
    for key in values:
        if key not in known:
            owners = [name for name, recipe_type in recipes.items() if key in recipe_type.model_fields]
            hint = f" It is one of {owners[0]}'s." if owners else did_you_mean(shortened(key), known)
            raise UserError(f"Unknown {task} setting {shortened(key)}{where}.{hint}")
