"""Single values of options, written as they are for a connector in Go."""

import math
import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"

# Largest first.
_SIZE_UNITS = {
    "TiB": 1 << 40,
    "TB": 10**12,
    "GiB": 1 << 30,
    "GB": 10**9,
    "MiB": 1 << 20,
    "MB": 10**6,
    "KiB": 1 << 10,
    "kB": 10**3,
    "B": 1,
}
_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "m": 60.0,
    "h": 3600.0,
    "d": 86400.0,
    "w": 604800.0,
}
_BOOLS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Size(int):
    """An option that counts bytes. It is written as a number, or with a unit: KiB to TiB, or kB to TB."""


def text_of(given: Any) -> str:
    """Spells any single value as text, since values from the environment are text already."""
    if isinstance(given, list | dict):
        raise ValueError("must be a single value, not a list or a map")  # noqa: TRY004 - The operator's mistake.
    if isinstance(given, float) and given.is_integer():
        return str(int(given))
    return str(given).lower() if isinstance(given, bool) else str(given)


def _size(text: str) -> Size:
    scales = {"": 1} | {unit.lower(): scale for unit, scale in _SIZE_UNITS.items()}
    match = re.fullmatch(rf"({_NUMBER}(?:e\d)?) *([a-z]*)", text.strip().lower())
    if not match or match[2] not in scales or float(match[1]) * scales[match[2]] >= 1 << 63:
        raise ValueError(f'"{text}" is not a size; write a number of bytes, or one like 512MiB or 2GB')
    return Size(round(float(match[1]) * scales[match[2]]))


def _duration(text: str) -> timedelta:
    compact = text.replace(" ", "").lower()
    part = rf"({_NUMBER})({'|'.join(_SECONDS)})"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, compact))
    if not re.fullmatch(rf"0|(?:{part})+", compact) or seconds >= timedelta.max.total_seconds():
        raise ValueError(f'"{text}" is not a duration; write one like 250ms, 10s or 7d')
    return timedelta(seconds=seconds)


def _bool(text: str) -> bool:
    value = _BOOLS.get(text.strip().lower())
    if value is None:
        raise ValueError(f'"{text}" is not true or false')
    return value


def _int(text: str) -> int:
    try:
        return int(text.strip().removesuffix(".0"))
    except ValueError:
        raise ValueError(f'"{text}" is not a whole number') from None


def _float(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f'"{text}" is not a number')
    return value


class Scalar(NamedTuple):
    name: str
    parse: Callable[[str], Any]


SCALARS: dict[Any, Scalar] = {
    str: Scalar("string", str),
    bool: Scalar("bool", _bool),
    int: Scalar("integer", _int),
    float: Scalar("number", _float),
    Size: Scalar("size", _size),
    Path: Scalar("path", Path),
    timedelta: Scalar("duration", _duration),
}


def format_default(value: Any, kind: Any) -> Any:
    """Returns a default as an operator would write it."""
    if kind is Size:
        return next(f"{value // scale}{unit}" for unit, scale in _SIZE_UNITS.items() if value % scale == 0)
    if kind is timedelta:
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    return value
