"""Reaches what vLLM gives to no connector."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


def of_caller(name: str, cls: type[_T]) -> _T | None:
    """Return the nearest caller's variable of that name and class."""
    frame = inspect.currentframe()
    while frame is not None:
        value = frame.f_locals.get(name)
        if isinstance(value, cls):
            return value
        frame = frame.f_back
    return None


def wrap(owner: object, method: str, wrapper: Callable[..., Any]) -> None:
    """Send one object's calls of a method to `wrapper(original, *args, **kwargs)`."""
    original = getattr(owner, method)

    # vLLM decodes a remote call's arguments by the signature, which this keeps.
    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, method, wrapped)
