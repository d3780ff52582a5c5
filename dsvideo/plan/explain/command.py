"""The command line that starts a planned run, on the cards that were planned for."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from dsvideo.plan.hardware.machine import Machine
from dsvideo.system.cards import chosen_cards


def training_command(machine: Machine, task: str, flags: Mapping[str, Any]) -> str:
    words = [word for name, value in flags.items() for word in _flag_words(name, value)]
    if machine.hosts > 1:
        start = ["deepspeed", "--hostfile", "HOSTS", "--module", "dsvideo"]
        return shlex.join([*start, task, *map(for_remote_shell, words)])
    if machine.gpu_memory is None:
        return shlex.join([*_on_first_cards(machine.gpus), task, *words])
    return shlex.join([*launch_words(machine.gpus), task, *words])


def launch_words(gpus: int) -> list[str]:
    """What stands before `pretrain` to start one rank for each of `gpus` cards of this host.

    `deepspeed --num_gpus` would discard CUDA_VISIBLE_DEVICES, and so take cards that are someone else's.
    """
    allowed = chosen_cards()
    if not allowed:
        return _on_first_cards(gpus)
    cards = ",".join(allowed[:gpus]) if gpus <= len(allowed) else "CARDS"
    if all(name.isdecimal() for name in allowed):
        return ["deepspeed", "--include", f"localhost:{cards}", "--module", "dsvideo"]
    # DeepSpeed's launcher takes only numbers, and a MIG slice has none.
    launcher = ["torchrun", "--standalone", "--nproc_per_node", str(gpus), "-m"] if gpus > 1 else []
    return ["env", f"CUDA_VISIBLE_DEVICES={cards}", *launcher, "dsvideo"]


def for_remote_shell(word: str) -> str:
    """A word that reaches the ranks unchanged, although with a hostfile pdsh and each host's shell read it again."""
    word = word.replace("%", "%%")  # pdsh replaces %h, %n and %u.
    if " " in word:  # DeepSpeed puts such a word in double quotes, and escapes only those.
        return re.sub(r"([\\$`])", r"\\\1", word)
    return shlex.quote(word)


def _on_first_cards(gpus: int) -> list[str]:
    return ["deepspeed", "--num_gpus", str(gpus), "--module", "dsvideo"]


def _flag_words(name: str, value: Any) -> list[str]:
    """A value that only Python can give, such as a table of videos, is shown as a word to be replaced."""
    if value is True:
        return [f"--{name}"]
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int | float | os.PathLike | None) for item in values):
        return [f"--{name}", name.upper()]
    return [f"--{name}", *map(str, values)]
