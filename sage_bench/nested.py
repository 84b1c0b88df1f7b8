"""Finding and replacing the values of one type, however deep in dicts, lists, tuples and sets."""

from collections.abc import Callable
from typing import Any


def substitute(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of `value` with each `kind` in it put through `change`."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: substitute(item, kind, change) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(substitute(item, kind, change) for item in value)
    return value


def gather(value: Any, kind: type) -> list[Any]:
    """Each `kind` in `value`."""
    found: list[Any] = []
    substitute(value, kind, found.append)
    return found
