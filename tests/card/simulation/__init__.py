"""The card's parts. Every tensor really lives on the CPU, and a mark on its storage says where it would be.

- `ledger`: those marks, the card's memory, and each time that the host waits for the card.
- `operations`: the rules that CUDA has for every tensor operation.
- `tensors`: making tensors on the card and moving them to and from it.
- `runtime`: the functions of `torch.cuda`.
- `collectives`: NCCL's rules, on top of gloo.
"""

import json
import os

from tests.card import VARIABLE, Card


def install():
    # The compiler makes a table of torch's own functions when it is imported, so it has to see them unchanged.
    import torch._dynamo  # noqa: F401

    from tests.card.simulation import collectives, ledger, operations, runtime, tensors

    card = Card(**json.loads(os.environ[VARIABLE]))
    ledger.memory.limit, ledger.memory.card = card.memory, card
    runtime.install(card)
    tensors.install()
    collectives.install()
    operations.install(card)
