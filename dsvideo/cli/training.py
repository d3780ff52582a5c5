"""What `pretrain` and `finetune` share."""

from collections.abc import Mapping
from typing import Any

from dsvideo.cli import original
from dsvideo.cli.flags import Parser
from dsvideo.distributed.launchers import find_place
from dsvideo.settings.fields import Options
from dsvideo.settings.load import Settings
from dsvideo.tasks import recipes_of, settings_of, shipped_recipes


def training_parser(task: str, description: str | None, script: original.Script) -> Parser:
    parser = Parser(task, description)
    parser.usage = f"dsvideo {task} [--recipe NAME] [--data_path PATH] [--SETTING X ...]"
    names = ", ".join(shipped_recipes(task))
    parser.add_argument("--recipe", help=f"a YAML file, or one of {names}; k400_base unless set, demo without data")
    parser.add_settings(settings_of(recipes_of(task)), "the recipe: what is learnt", defaults=False)
    parser.add_settings(Options.model_fields, "options: where and how, with the same result")
    original.add_flags(parser, script)
    return parser


def compare_with_original(flags: Mapping[str, Any], script: original.Script, settings: Settings) -> None:
    """Refuse the original's flags that cannot be honoured, and say where the original would train differently."""
    original.check_flags(flags, script, settings.recipe)
    comparison = original.comparison(flags, script, settings.recipe, find_place().size)
    if comparison and not flags.get("eval"):
        note(comparison)


def note(text: str) -> None:
    if find_place().rank == 0:
        print(f"note: {text}")
