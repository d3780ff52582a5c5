"""Numbers, sizes and durations, as people write and read them."""

import math
import re

MAX_CHARACTERS = 64  # of a number, a size or a duration

_POWERS = {"K": 1, "M": 2, "G": 3, "T": 4}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DECIMAL = r"\d+(?:\.\d*)?"


def parse_number(text: str) -> int | float:
    """A finite decimal number, such as `12`, `0.5` or `1e-4`. It is an `int` if it has neither point nor exponent."""
    _check_length(text)
    for kind in (int, float):
        try:
            value = kind(text)
        except ValueError:
            continue
        if math.isfinite(value):
            return value
    raise ValueError("give a number, such as 12, 0.5 or 1e-4")


def parse_bytes(text: str) -> int:
    """`12GB` is 12e9 bytes and `12GiB` is 12 * 2**30."""
    _check_length(text)
    size = re.fullmatch(rf"({_DECIMAL})\s*([KMGT])(I?)B?", text.strip().upper())
    if not size:
        raise ValueError("write a size with its unit, such as 12GB or 10.76GiB")
    amount, prefix, binary = size.groups()
    base = 1024 if binary else 1000
    return int(float(amount) * base ** _POWERS[prefix])


def parse_seconds(text: str) -> float:
    """`90s`, `30m`, `1h30m`, `2d`, SLURM's `[days-]hours:minutes:seconds`, or a bare number of seconds."""
    _check_length(text)
    text = text.strip().lower()
    clock = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text)
    if clock:
        return sum(int(part) * _SECONDS[unit] for part, unit in zip(clock.groups("0"), "dhms", strict=True))
    if re.fullmatch(r"\d+:\d\d", text):
        first, second = text.split(":")
        raise ValueError(
            f"it could be hours or minutes, so write the duration as {first}h{second}m or {first}m{second}s"
        )
    part = rf"({_DECIMAL})\s*([smhd])\s*"
    if re.fullmatch(f"(?:{part})+", text):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))
    try:
        return parse_number(text)
    except ValueError:
        raise ValueError("write a duration such as 90s, 30m, 12h or 1-12:00:00") from None


def show_bytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


def show_seconds(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} s"


def show_number(value: float) -> str:
    """Four digits, or more where a number is so large that they would hide its differences."""
    return f"{value:.4g}" if abs(value) < 1000 else f"{value:.2f}"


def shortened(text: str, length: int = 80) -> str:
    """What a user typed, cut to a length that fits in a message."""
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _check_length(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it is over the limit of {MAX_CHARACTERS} characters")
