"""Declares the fields of a dataclass as options, and decodes the operator's values into it."""

import copy
import dataclasses
import difflib
import json
import types
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from . import _connector_pb2 as pb
from ._scalars import SCALARS, format_default, text_of

T = TypeVar("T")

_REQUIRED: Any = object()


def option(default: T = _REQUIRED, *, doc: str = "", secret: bool = False) -> T:
    """Declares a field of the options' dataclass. One without a default must be set.

    A field may be a str, bool, int, float, `Size`, Path, timedelta, Literal of strings or Any; a list, a dict with
    str keys or a dataclass of those; or any of them `| None`. `kvhost connectors` shows doc. A secret's value is never
    printed, not even by the dataclass's repr.
    """
    settings: dict[str, Any] = {"repr": not secret, "metadata": {"doc": doc, "secret": secret}}
    if default is not _REQUIRED:
        settings["default_factory"] = lambda: copy.copy(default)
    return typing.cast(T, dataclasses.field(**settings))


def _fields(options: Any) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
    """Yields each field with its type, less any `| None`."""
    hints = typing.get_type_hints(options)
    for field in dataclasses.fields(options):
        kind = hints[field.name]
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            others = [member for member in typing.get_args(kind) if member is not type(None)]
            kind = others[0] if len(others) == 1 else kind
        if field.init:
            yield field, kind


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return _REQUIRED if field.default is dataclasses.MISSING else field.default


def _type_name(kind: Any) -> str:
    origin = typing.get_origin(kind)
    if kind in SCALARS:
        return SCALARS[kind].name
    if origin is Literal:
        return " | ".join(typing.get_args(kind))
    if origin is list:
        return f"list of {_type_name(typing.get_args(kind)[0])}"
    if origin is dict or dataclasses.is_dataclass(kind):
        return "map"
    if kind is Any:
        return "any"
    raise TypeError(f"an option cannot have the type {kind}; see kvhost_sdk.option for those that it can")


def _holds_secret(kind: Any) -> bool:
    """Looks inside lists and dicts, whose entries cannot be declared one by one."""
    if dataclasses.is_dataclass(kind):
        return any(field.metadata.get("secret") or _holds_secret(inner) for field, inner in _fields(kind))
    return any(_holds_secret(inner) for inner in typing.get_args(kind))


def declare(options: Any, prefix: str = "") -> Iterator[pb.Option]:
    for field, kind in _fields(options):
        name = prefix + field.name
        if dataclasses.is_dataclass(kind) and not field.metadata.get("secret"):
            yield from declare(kind, name + ".")
            continue
        secret = field.metadata.get("secret") or _holds_secret(kind)
        declared = pb.Option(name=name, type=_type_name(kind), doc=field.metadata.get("doc", ""), secret=secret)
        default = _default(field)
        if default and default is not _REQUIRED and not secret:
            declared.default_json = json.dumps(format_default(default, kind), default=str)
        yield declared


def decode(options: type[T], given: Any, directory: Path) -> T:
    """Raises a ValueError with a line for each problem, which starts with its key."""
    decoder = _Decoder(directory)
    decoded: T = decoder.decode("", given, options, secret=False)
    if decoder.problems:
        raise ValueError("\n".join(decoder.problems))
    return decoded


def _suggest(wrong: str, known: Sequence[str]) -> str:
    if not known:
        return "none is taken here"
    near = difflib.get_close_matches(wrong.lower(), known, n=1)
    return f'did you mean "{near[0]}"?' if near else f"use one of {', '.join(known)}"


class _Decoder:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.problems: list[str] = []

    def decode(self, key: str, given: Any, kind: Any, secret: bool) -> Any:
        try:
            return self._convert(key, given, kind, secret)
        except ValueError as error:
            problem = f"must be a valid {_type_name(kind)}" if secret else error
            self.problems.append(f"{key}: {problem}" if key else str(problem))
            return None

    def _convert(self, key: str, given: Any, kind: Any, secret: bool) -> Any:
        origin = typing.get_origin(kind)
        if kind is Any:
            return given
        if kind in SCALARS:
            value = SCALARS[kind].parse(text_of(given))
            return self.directory / value if kind is Path else value
        if origin is Literal:
            choices = {choice.lower(): choice for choice in typing.get_args(kind)}
            text = text_of(given).strip()
            if text.lower() not in choices:
                raise ValueError(f'"{text}" is not known; {_suggest(text, list(choices))}')
            return choices[text.lower()]
        if origin is list:
            if not isinstance(given, list):
                raise ValueError("must be a list, such as [a, b]")
            (inner,) = typing.get_args(kind)
            return [self.decode(f"{key}[{i}]", item, inner, secret) for i, item in enumerate(given)]
        if not isinstance(given, dict):
            raise ValueError("must be a map of keys to values")  # noqa: TRY004 - The operator's mistake, not a bug.
        if origin is dict:
            _, inner = typing.get_args(kind)
            return {name: self.decode(f"{key}.{name}", item, inner, secret) for name, item in given.items()}
        return self._dataclass(f"{key}." if key else "", given, kind, secret)

    def _dataclass(self, prefix: str, given: dict[str, Any], options: Any, secret: bool) -> Any:
        fields = {field.name.lower(): (field, kind) for field, kind in _fields(options)}
        spelled: dict[str, str] = {}
        for name in sorted(given):
            if name.lower() not in fields:
                self.problems.append(f"{prefix}{name}: unknown key; {_suggest(name, list(fields))}")
            elif spelled.setdefault(name.lower(), name) != name:
                self.problems.append(f'{prefix}{name}: is also set as "{spelled[name.lower()]}"; remove one')

        values = {}
        for name, (field, kind) in fields.items():
            value = given[spelled[name]] if name in spelled else None
            default = _default(field)
            if value is not None:
                hidden = secret or field.metadata.get("secret", False)
                values[field.name] = self.decode(prefix + field.name, value, kind, hidden)
            elif default is _REQUIRED:
                self.problems.append(f"{prefix}{field.name}: is missing")
            elif isinstance(default, Path):
                values[field.name] = self.directory / default
        return None if self.problems else options(**values)
