"""Opens weights that can answer, which is what `evaluate` and `predict` need."""

from copy import deepcopy

from torch import nn

from dsvideo.errors import UserError
from dsvideo.infer.options import DataOptions
from dsvideo.models import Model
from dsvideo.runs.origins import Origins
from dsvideo.settings.reading import ReadingFlags
from dsvideo.weights.fit.matching import Match
from dsvideo.weights.load import fit, open_weights


def open_with_head(options: DataOptions, head: nn.Module | None) -> tuple[Origins, Model, Match]:
    """The model has no values yet. `head` is the user's own module, of which it gets a copy."""
    weights = open_weights(options.weights, options.stated)
    own_module = weights.architecture.head.own_module
    if own_module and head is None:
        raise UserError(
            f"{options.weights} has a head of your own ({own_module}), which a file cannot describe. "
            "In Python, give that module: dsvideo.evaluate(weights, head=module), or dsvideo.predict."
        )
    if not weights.architecture.classes:
        problem = f"{options.weights} has no trained head. Train one: dsvideo finetune --finetune {options.weights}"
        raise UserError("\n".join([problem, *weights.notes]))
    flags = options.model_dump(include=set(ReadingFlags.model_fields), exclude_unset=True)
    return Origins(weights, moved_to=options.data_path, reading_flags=flags), *fit(
        weights, deepcopy(head), **options.stated
    )
