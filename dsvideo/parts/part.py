"""What the parts of a model have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from dsvideo.errors import UserError, first_fault


class Part(BaseModel):
    """A field's alias, or else its name, is the setting that gives it, and the key that it is stored under."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)
    kind: ClassVar[str]  # Stored weights name their parts by this, so it never changes.

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate({name: value for name, value in settings.items() if value is not None})
        except ValidationError as error:
            raise UserError(f"The model cannot have this {first_fault(error)}.") from None

    def but(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    @classmethod
    def setting_names(cls) -> set[str]:
        return {field.alias or name for name, field in cls.model_fields.items()}

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def stored(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.settings}


def require_multiple(name: str, size: int, unit_name: str, unit: int) -> None:
    if unit and size % unit:
        nearest = max(unit, round(size / unit) * unit)
        raise UserError(f"{name} {size} is not a multiple of {unit_name} {unit}. Try --{name} {nearest}.")
