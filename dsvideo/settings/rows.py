"""A table that a script gives in place of a list file."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, InstanceOf, PlainSerializer

GIVEN_IN_PYTHON = "rows given in Python>"


class GivenRows:
    """A list of dicts or a DataFrame. Where settings are stored or shown, a few words stand for it."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __str__(self) -> str:
        return f"<{len(self.table):,} {GIVEN_IN_PYTHON}"


def wrap_rows(value: Any) -> Any:
    """`GivenRows` for a table. Any other value stays as it is."""
    is_frame = hasattr(value, "columns")
    is_rows = isinstance(value, list | tuple) and any(isinstance(row, Mapping) for row in value)
    return GivenRows(value) if is_frame or is_rows else value


def _as_sequence(value: Any) -> Any:
    value = wrap_rows(value)
    return [wrap_rows(source) for source in value] if isinstance(value, list | tuple) else [value]


Sources = Annotated[
    tuple[str | InstanceOf[GivenRows], ...],
    BeforeValidator(_as_sequence),
    PlainSerializer(lambda sources: [str(source) for source in sources]),
]
