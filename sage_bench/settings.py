"""Typed settings, as a suite states them."""

import json
from collections.abc import Mapping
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
