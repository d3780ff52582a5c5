"""A run's `config.yaml`, which is also a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from dsvideo.errors import UserError
from dsvideo.runs import names
from dsvideo.settings.load import FORMAT_VERSION, Settings, migrate
from dsvideo.settings.reading import ReadingFlags
from dsvideo.settings.yaml_file import RESOLVED, read_yaml
from dsvideo.system.files import write_text

# The options that say what a run learns from. The others belong to one folder and one machine.
_INPUTS = ("data_path", "val_path", "finetune", *ReadingFlags.model_fields)


def write_config(folder: Path, settings: Settings, resolved: Mapping[str, Any]) -> None:
    """`resolved` is what followed from the settings. It is for people and reports, and is no part of a recipe."""
    options = settings.options.model_dump(mode="json")
    config = {
        "format_version": FORMAT_VERSION,
        "task": settings.task,
        **settings.recipe.model_dump(mode="json"),
        **{key: options[key] for key in _INPUTS if options.get(key)},
        RESOLVED: {"options": options, "working_folder": str(Path.cwd()), **resolved},
    }
    write_text(folder / names.CONFIG, yaml.safe_dump(config, sort_keys=False, default_flow_style=False))


def read_identity(folder: Path) -> dict[str, Any] | None:
    """What the run in a folder trains. None if its config.yaml is missing, damaged or another program's."""
    path = folder / names.CONFIG
    try:
        config = read_yaml(path)
        is_ours = isinstance(config[RESOLVED]["identity"]["architecture"], dict)
    except (UserError, KeyError, TypeError):
        return None
    return migrate(config, path)[RESOLVED]["identity"] if is_ours else None
