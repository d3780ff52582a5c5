"""A run's `config.yaml`, which is also a recipe. This is its one reader, and it imports no torch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, Field, ValidationError

from dsvideo.errors import UserError, first_fault
from dsvideo.settings.load import FORMAT_VERSION, Settings, check_version
from dsvideo.settings.reading import ReadingFlags
from dsvideo.settings.yaml_file import RESOLVED, read_yaml
from dsvideo.system import run_files as names
from dsvideo.system.files import write_text
from dsvideo.system.text import read_small_text
from dsvideo.system.versions import VERSION

Count = Annotated[int, Field(gt=0, lt=2**62)]
# The options that say what a run learns from. The others belong to one folder and one machine.
_INPUTS = ("data_path", "val_path", "finetune", *ReadingFlags.model_fields)


class Planned(BaseModel):
    """Some of `plan.summary.facts`."""

    parameters: Count
    clips_per_update: Count
    gpus: Count
    hosts: Count
    zero_stage: int
    offload_optimizer: bool
    precision: str
    updates: Count
    updates_per_epoch: Count
    gpu_memory: Count | None
    gpu_bytes: Count
    gpu_tensor_bytes: Count
    host_bytes: Count


class Resolved(BaseModel):
    """What followed from the settings. It is for people and reports, and is no part of a recipe."""

    version: str = ""
    device: str
    plan: Planned
    options: dict[str, Any]
    identity: dict[str, Any] = {}
    working_folder: str = ""
    caveats: list[str] = []  # what a reader of the validation scores must know
    licence: str | None = None  # of the starting weights
    data: dict[str, int] = {}  # how many `videos` were trained on, and how many were `held_out`


class Config(BaseModel, extra="allow"):
    """The settings that are not named here are among the extra fields."""

    task: str
    resolved: Resolved
    data_path: list[str] = []
    val_path: list[str] = []
    val_share: float | None = None
    fold: str | None = None
    folds: Count | None = None
    group_by: str | None = None
    segment_seconds: float | None = None
    problem_type: str = "single_label_classification"

    @property
    def settings(self) -> dict[str, Any]:
        """The recipe's, then the options."""
        return self.model_dump(exclude={"format_version", RESOLVED}, exclude_unset=True) | self.resolved.options

    @property
    def reading_flags(self) -> dict[str, Any]:
        flags = {name: value for name, value in self.settings.items() if name in ReadingFlags.model_fields and value}
        return flags | ({"data_root": self.located(flags["data_root"])} if "data_root" in flags else {})

    def located(self, path: str) -> str:
        """A relative path starts from the folder in which the run was started, unless the data has left it."""
        from_there = os.path.join(self.resolved.working_folder, path)  # noqa: PTH118
        return from_there if os.path.exists(from_there) else path  # noqa: PTH110


def write_config(folder: Path, settings: Settings, resolved: Mapping[str, Any]) -> None:
    options = settings.options.model_dump(mode="json")
    config = {
        "format_version": FORMAT_VERSION,
        "task": settings.task,
        **settings.recipe.model_dump(mode="json"),
        **{key: options[key] for key in _INPUTS if options.get(key)},
        RESOLVED: {"version": VERSION, "options": options, "working_folder": str(Path.cwd()), **resolved},
    }
    write_text(folder / names.CONFIG, yaml.safe_dump(config, sort_keys=False, default_flow_style=False))


class DamagedConfig(UserError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} is damaged ({problem}). Restore it, or move it away.")


def read_config(folder: Path) -> Config | None:
    """None if the folder has no such file, or it is another program's."""
    path = folder / names.CONFIG
    if not path.is_file() or "format_version" not in read_small_text(path):
        return None
    try:
        values = read_yaml(path)
    except UserError as error:
        raise DamagedConfig(path, str(error).removeprefix(f"{path} ").partition(". Write")[0]) from None
    if not isinstance(values, dict):
        raise DamagedConfig(path, "it holds no settings")
    check_version(values, path)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise DamagedConfig(path, first_fault(error)) from None
