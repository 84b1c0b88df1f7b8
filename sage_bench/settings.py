"""Typed settings as a suite states them, and finding values that are nested in them."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from sage_bench.errors import InputError, explain


class Settings(BaseModel):
    """A group of suite keys: the annotated fields, each described by the string below it."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], place: str) -> Self:
        """Check values read from `place`. Strictly: `true` and `"0.3"` are not numbers."""
        try:
            return cls.model_validate_json(json.dumps(values, default=str), strict=True)
        except ValidationError as error:
            raise explain(error, place, cls.model_fields) from error
        except RecursionError as error:
            raise InputError(f"{place}: its tables are nested too deeply.") from error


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
