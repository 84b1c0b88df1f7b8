"""Finding a model's inputs among a dataset's columns, and feeding them from the raw rows."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import sage_bench as sb


class Source(NamedTuple):
    column: str
    value: str | None = None
    """The input is 1 where the column has this value, as pandas' `get_dummies` makes them."""


def find(name: str, columns: Sequence[str]) -> Source:
    """The column behind an input. ONNX writes `_` for whatever is no letter or digit."""
    plain = {re.sub(r"\W", "_", column): column for column in columns}
    if found := sb.match_names([name], columns):
        return Source(found[name])
    if found := sb.match_names([name], plain):
        return Source(plain[found[name]])
    for cut in reversed([mark.start() for mark in re.finditer("[_=]", name)]):
        if found := sb.match_names([name[:cut]], columns):
            return Source(found[name[:cut]], name[cut + 1 :])
    raise sb.InputError(
        f"the model reads {name!r}, which the dataset lacks or drops. If it drops it, list it in "
        f"the dataset's `keep`, and not in `drop`. {sb.nearest_choice(name, columns)}"
    )


class Feed:
    """Picks a model's inputs out of the raw `numbers` and `text`."""

    def __init__(self, space: sb.Space):
        self.numbers = [number.name for number in space.numbers]
        self.categories = [category.name for category in space.categories]

    def text(self, name: str) -> int:
        """Its column of `text`."""
        column, value = find(name, self.numbers + self.categories)
        if value is not None or column not in self.categories:
            raise sb.InputError(f"the model reads {name!r} as text. List it in `categories`.")
        return self.categories.index(column)

    def number(self, name: str, codes: Sequence[Any] | None = None) -> sb.RawInput:
        """With `codes`, the input is its value's place among those, or NaN."""
        column, value = find(name, self.numbers + self.categories)
        if codes is not None:
            return self._lookup(column, {key: k for k, key in enumerate(codes)}, math.nan, name)
        if value is not None:
            return self._lookup(column, {value: 1}, 0.0, name)
        if column not in self.numbers:
            raise sb.InputError(
                f"the model reads {name!r} as a number, but the dataset has text there. Give "
                "it the column as the model got it in training."
            )
        return sb.RawInput("numbers", self.numbers.index(column))

    def _lookup(self, column: str, table: dict[Any, int], default: float, name: str) -> sb.RawInput:
        if column in self.categories:
            words = {re.sub(r"^(-?\d+)\.0*$", r"\1", str(k)): float(v) for k, v in table.items()}
            return sb.RawInput("text", self.categories.index(column), words, default)
        try:
            numbers = {float(np.float32(key)): float(value) for key, value in table.items()}
        except ValueError:
            raise sb.InputError(
                f"the model reads {name!r}, which the dataset lacks or drops. If it comes from "
                f"{column!r}, list that in `categories`; otherwise list it in `keep`."
            ) from None
        return sb.RawInput("numbers", self.numbers.index(column), numbers, default)
