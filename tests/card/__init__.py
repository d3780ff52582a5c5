"""A simulated CUDA card, on which the real CUDA branches of dsvideo and DeepSpeed run without a GPU.

The card replaces parts of torch for a whole process, so a test starts a new process for it:

    subprocess.run(command, env=card_environment(V100))    # any command, with every rank that it launches
    on_card(V100, function, argument)                      # `function(world, argument)` on each rank

`docs/gpu.md` says what the card can see and what it cannot.
"""

import json
from dataclasses import asdict, dataclass

from tests import ranks

VARIABLE = "SIMULATED_CARD"


@dataclass(frozen=True)
class Card:
    name: str
    memory: int  # in bytes
    capability: tuple[int, int]
    count: int = 1
    # What the installed torch claims to have kernels for.
    kernels: tuple[str, ...] = ("sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90")
    largest_pinned: int = 2**40  # the bytes that the host pins in one block
    virtual_memory: bool = True  # Expandable segments need it, and some virtual GPUs lack it.


RTX_3090 = Card("NVIDIA GeForce RTX 3090", 24 * 2**30, (8, 6))
V100 = Card("Tesla V100-SXM2-16GB", 16 * 2**30, (7, 0))
P100 = Card("Tesla P100-PCIE-16GB", 16 * 2**30, (6, 0))


def card_variables(card):
    """The environment variables that switch the card on in every Python process that inherits them."""
    return {VARIABLE: json.dumps(asdict(card)), "DS_ACCELERATOR": "cuda"}


def card_environment(card, **extra):
    return ranks.environment(**card_variables(card) | extra)


def on_card(card, function, *args):
    """The result of `function(world, *args)` on each rank, with one rank for each of the `card.count` cards."""
    return ranks.on_ranks(card.count, function, *args, **card_variables(card))
