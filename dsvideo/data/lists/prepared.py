"""What a prepared folder says of itself."""

import json
from pathlib import Path

from pydantic import BaseModel

from dsvideo.errors import UserError
from dsvideo.system.text import open_text

FORMAT_VERSION = 1
SETTINGS = "prepared.json"


class Prepared(BaseModel):
    format_version: int = FORMAT_VERSION
    data: list[str] = []
    short_side_size: int = 0
    fps: float | None = None
    cuts_ranges: bool = True  # Whether a range in frames is a copy of its own, as in folders before version 0.3.
    from_tables: bool = False  # Whether a column marked the test videos, and not a folder or a list of their own.


def read_prepared(folder: Path) -> Prepared | None:
    path = folder / SETTINGS
    try:
        prepared = Prepared.model_validate(json.load(open_text(path))) if path.exists() else None
    except (ValueError, RecursionError):
        raise UserError(f"{path} is damaged. Choose another --output_dir.") from None
    if prepared and prepared.format_version > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer dsvideo. Upgrade, or choose another --output_dir.")
    return prepared
