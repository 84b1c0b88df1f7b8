"""Finding a model's inputs among a dataset's columns, and feeding them from the raw rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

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
    """Adds operators that pick a model's inputs out of the raw `numbers` and `text`."""

    def __init__(self, graph: sb.Graph, space: sb.Space):
        self.graph = graph
        self.numbers = [number.name for number in space.numbers]
        self.categories = [category.name for category in space.categories]

    def text(self, name: str) -> str:
        """Strings `(n, 1)`."""
        column, value = find(name, self.numbers + self.categories)
        if value is not None or column not in self.categories:
            raise sb.InputError(f"the model reads {name!r} as text. List it in `categories`.")
        return self.graph.op("Gather", "text", [self.categories.index(column)], axis=1)

    def matrix(self, names: Sequence[str], coded: Mapping[str, Sequence[Any]] | None = None) -> str:
        """Float64 `(n, names)`. A `coded` input is its value's place in a list, or NaN."""
        places, made = [], []
        for name in names:
            column, value = find(name, self.numbers + self.categories)
            if coded and name in coded:
                made.append(self._lookup(column, coded[name], range(len(coded[name])), "nan", name))
            elif value is not None:
                made.append(self._lookup(column, [value], [1], 0, name))
            elif column in self.numbers:
                places.append(self.numbers.index(column))
                continue
            else:
                raise sb.InputError(
                    f"the model reads {name!r} as a number, but the dataset has text there. Give "
                    "it the column as the model got it in training."
                )
            places.append(len(self.numbers) + len(made) - 1)
        whole = self.graph.op("Concat", *["numbers"] * bool(self.numbers), *made, axis=1)
        return self.graph.op("Gather", whole, places, axis=1)

    def _lookup(
        self, column: str, keys: Sequence[Any], values: Iterable[int], default: Any, name: str
    ) -> str:
        graph = self.graph
        if column in self.categories:
            cells = self.text(column)
            table: Any = {"keys_strings": [re.sub(r"^(-?\d+)\.0*$", r"\1", str(k)) for k in keys]}
        else:
            cells = graph.op("Gather", "numbers", [self.numbers.index(column)], axis=1)
            cells = graph.cast(cells, "float32")
            try:
                table = {"keys_floats": [float(key) for key in keys]}
            except ValueError:
                raise sb.InputError(
                    f"the model reads {name!r}, which the dataset lacks or drops. If it comes from "
                    f"{column!r}, list that in `categories`; otherwise list it in `keep`."
                ) from None
        table |= {"values_floats": [*map(float, values)], "default_float": float(default)}
        return graph.cast(graph.op("LabelEncoder", cells, **table), "float64")
