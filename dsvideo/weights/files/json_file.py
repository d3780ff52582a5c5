"""Reading what a file says about its model, so that a damaged or absurd value is one quick and clear error."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from dsvideo.errors import UserError, first_fault

Parsed = TypeVar("Parsed")

_LARGEST_JSON = 2**25  # bytes; a config with 21,000 labels has 1.5 million


def read_json(path: Path, kind: type[Parsed]) -> Parsed:
    """A JSON file as `kind`, which is any type that pydantic can check."""
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_JSON:
            raise UserError(f"{path} is not a JSON file of at most {_LARGEST_JSON >> 20} MiB. Copy it again.")
        return TypeAdapter(kind).validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        raise UserError(f"In {path}, {first_fault(error)}. Correct it, or copy the file again.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be a model's settings. Copy it again.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} ({error}). Copy it again.") from None
