"""Reading what a file says about its model, so that a damaged or absurd value is one quick and clear error."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from dsvideo.errors import UserError
from dsvideo.settings.architecture import Architecture

Parsed = TypeVar("Parsed")

_LARGEST_JSON = 2**25  # bytes; a config with 21,000 labels has 1.5 million
_MOST_TOKENS = 2**20
_RANGES = {
    "encoder_embed_dim": (1, 2**16),
    "encoder_depth": (1, 2**12),
    "encoder_num_heads": (1, 2**16),
    "decoder_embed_dim": (0, 2**16),
    "decoder_depth": (0, 2**12),
    "decoder_num_heads": (0, 2**16),
    "patch_size": (1, 2**10),
    "tubelet_size": (1, 2**10),
    "mlp_ratio": (2**-6, 2**6),
    "num_frames": (1, 2**12),
    "input_size": (1, 2**13),
    "sampling_rate": (1, 2**31),
    "fps": (2**-20, 2**20),
    "window_seconds": (2**-20, 2**20),
    "keep_tokens": (0.01, 1),
    "norm_eps": (0, 1),
}


def read_json(path: Path, kind: type[Parsed]) -> Parsed:
    """A JSON file as `kind`, which is any type that pydantic can check."""
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_JSON:
            raise UserError(f"{path} is not a JSON file of at most {_LARGEST_JSON >> 20} MiB. Copy it again.")
        return TypeAdapter(kind).validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        raise UserError(f"In {path}, {_first_problem(error)}. Correct it, or copy the file again.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be a model's settings. Copy it again.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} ({error}). Copy it again.") from None


def checked_architecture(fields: Mapping[str, Any], source: object) -> Architecture:
    """The `Architecture` of these fields, which come from `source` or from the user."""
    fix = f"Correct the flag, or the description of the model in {source}."
    unknown = sorted(fields.keys() - Architecture.__dataclass_fields__.keys())
    if unknown:
        raise UserError(f"A model has no {unknown[0][:40]}. {fix}")
    for name, (least, most) in _RANGES.items():
        value = fields.get(name)
        if isinstance(value, int | float) and not least <= value <= most:
            raise UserError(f"{name} must be from {least:,} to {most:,}. {fix}")
    try:
        architecture = TypeAdapter(Architecture).validate_python(dict(fields))
    except ValidationError as error:
        raise UserError(f"{_first_problem(error)}. {fix}") from None
    if any(isinstance(fields.get(name), str) for name in _RANGES):  # Numbers in quotes have limits too.
        return checked_architecture(architecture.stored(), source)
    if math.prod(architecture.grid) > _MOST_TOKENS:
        raise UserError(f"num_frames and input_size give more than {_MOST_TOKENS:,} tokens in a clip. {fix}")
    mean, std = architecture.target_mean, architecture.target_std
    are_finite = all(map(math.isfinite, mean + std))
    if len(mean) != len(std) or len(std) not in (0, len(architecture.classes)) or not are_finite or not all(std):
        raise UserError(f"target_mean and target_std need one finite number for each target. {fix}")
    return architecture


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    name = str(problem["loc"][0])[:40] if problem["loc"] else "the content"
    return f"{name} is wrong ({problem['msg']})"
