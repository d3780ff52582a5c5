"""The kinds of value that a setting can have, and the base class of every group of settings.

A value arrives as text from a flag or a YAML file, or as itself from Python. Every kind has an upper limit.
"""

import os
import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from dsvideo.errors import UserError, did_you_mean
from dsvideo.settings.units import parse_bytes, parse_number, parse_seconds, shortened

MAX_SIDE = 8192  # pixels
MAX_AMOUNT = 10**6
MAX_WHOLE = 2**32
MAX_BYTES = 10**15
MAX_SECONDS = 10**9  # about 30 years
MAX_TEXT = 4096  # characters, which is also the longest path
MAX_NAME = 255  # bytes in one part of a path


class Size(NamedTuple):
    """Of a picture, in pixels. It is written `224` if it is square, and else like `160x208`."""

    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height} x {self.width}"


def _size(value: Any) -> Size:
    typed = re.split(r"\s*[x\u00d7, ]\s*", value.strip().lower()) if isinstance(value, str) else _several(value)
    sides = [_whole(side) for side in typed]
    if len(sides) not in (1, 2) or not all(isinstance(side, int) and 1 <= side <= MAX_SIDE for side in sides):
        raise ValueError(f"give the pixels of a square, or height x width like 160x208, each from 1 to {MAX_SIDE:,}")
    return Size(sides[0], sides[-1])


def _written_size(size: Size) -> int | str:
    return size.height if size.height == size.width else f"{size.height}x{size.width}"


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return parse_number(value) if isinstance(value, str) else value


def _whole(value: Any) -> Any:
    """`1e3` is a whole number too."""
    value = _number(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _seconds(value: Any) -> Any:
    return parse_seconds(value) if isinstance(value, str) else _number(value)


def _bytes(value: Any) -> int:
    """A bare number is a count of bytes, unless it is so small that its unit must have been forgotten."""
    text = str(value)
    if text.isdecimal() and parse_number(text) > 2**20:
        return int(text)
    return parse_bytes(text)


def _expanded(path: Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111, as Path's method raises on an unknown user


def _several(value: Any) -> Any:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else [value]


Count = Annotated[int, Field(ge=1, le=2**31), BeforeValidator(_whole)]
Whole = Annotated[int, Field(ge=0, le=MAX_WHOLE), BeforeValidator(_whole)]
Width = Annotated[int, Field(ge=1, le=2**16), BeforeValidator(_whole)]
Depth = Annotated[int, Field(ge=1, le=512), BeforeValidator(_whole)]  # blocks
Side = Annotated[int, Field(ge=1, le=MAX_SIDE), BeforeValidator(_whole)]
PictureSize = Annotated[Size, PlainValidator(_size), PlainSerializer(_written_size)]
Classes = Annotated[int, Field(ge=1, le=10**6), BeforeValidator(_whole)]
Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, le=MAX_AMOUNT), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_number)]
FrameRate = Annotated[Positive, Field(ge=0.001, le=10_000)]
TokenShare = Annotated[Positive, Field(ge=0.01, le=1)]
Bytes = Annotated[int, Field(gt=0, le=MAX_BYTES), BeforeValidator(_bytes)]
Room = Annotated[
    int, Field(ge=0, le=MAX_BYTES), BeforeValidator(lambda value: 0 if str(value) == "0" else _bytes(value))
]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS), BeforeValidator(_seconds)]
OutputPath = Annotated[Path, AfterValidator(_expanded)]
Paths = Annotated[tuple[str, ...], BeforeValidator(_several)]


def setting(default: Any, description: str) -> Any:
    """A default of `...` makes the setting required."""
    return Field(default, description=description)


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def checked(cls, flags: Mapping[str, Any]) -> Self:
        """From a command's flags, or the keywords of its function. None means that a flag was not given."""
        for name in flags.keys() - cls.model_fields.keys():
            raise UserError(f"Unknown setting {shortened(name)}.{did_you_mean(name, cls.model_fields)}")
        return cls.merged({}, {name: value for name, value in flags.items() if value is not None})

    @classmethod
    def merged(cls, file: Mapping[str, Any], flags: Mapping[str, Any], path: Path | None = None) -> Self:
        """From this section's keys in the file at `path`, and in the flags that overrule it."""
        values = {**file, **flags}
        try:
            return cls(**{key: value for key, value in values.items() if key in cls.model_fields})
        except ValidationError as error:
            first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not first["loc"]:  # The settings contradict each other.
            raise UserError(problem)
        key = str(first["loc"][0])
        if key not in values:
            raise UserError(f"Give --{key}: {cls.model_fields[key].description}.")
        if first["type"] in ("missing", "too_long", "tuple_type"):
            problem = "give two numbers"
        where = f"--{key}" if key in flags else f"{path}: {key}:"
        raise UserError(f"{where} {shown(values[key])} is not valid: {problem}{'' if problem[-1] in '?.' else '.'}")

    def but(self, **changes: Any) -> Self:
        """With other values for some settings."""
        return self.merged({}, {name: getattr(self, name) for name in self.model_fields_set} | changes)

    @field_validator("*", mode="wrap")
    @classmethod
    def _within_general_limits(cls, value: Any, convert: ValidatorFunctionWrapHandler) -> Any:
        """These limits hold for every setting, both as it is given and once it has its type."""
        value = plain(value)
        _check_items(value)
        converted = convert(value)
        _check_items(converted)
        return converted


def plain(value: Any) -> Any:
    """Paths become text, and `null` unsets a setting as it does in YAML."""
    if isinstance(value, list | tuple):
        return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return None if isinstance(value, str) and value == "null" else value


def shown(value: Any) -> str:
    """A value as it was typed, on one short line."""
    if isinstance(value, list):
        return shortened(" ".join("[...]" if isinstance(item, list) else shown(item) for item in value[:9]))
    if isinstance(value, str | os.PathLike):
        return shortened(str(value) if str(value).isprintable() else ascii(str(value)))
    if isinstance(value, int) and value.bit_length() > 256:  # Python refuses to print a very long integer.
        return "(a very large number)"
    return "null" if value is None else reprlib.repr(value)


def _check_items(value: Any) -> None:
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str):
            _check_text(item)
        elif isinstance(item, int) and abs(item) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES:,}")


def _check_text(text: str) -> None:
    """Any text may be a path, so it must be one that the system can take."""
    if len(text) > MAX_TEXT:
        raise ValueError(f"it is over the limit of {MAX_TEXT:,} characters")
    if "\0" in text:
        raise ValueError("it holds a null character")
    try:
        names = os.fsencode(text).split(b"/")
    except UnicodeError:
        raise ValueError("this locale cannot spell it as a file name, so set LC_ALL=C.UTF-8") from None
    if any(len(name) > MAX_NAME for name in names):
        raise ValueError(f"it is over the limit of {MAX_NAME} bytes for a word or a file name")
    if os.path.expanduser(text).startswith("~") and not os.path.lexists(text):  # noqa: PTH111
        raise ValueError("it starts with ~ but names no home folder; put ./ before a folder of that name")
