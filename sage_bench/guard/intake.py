"""From raw rows to what a guard's graphs read, as the dataset's reader and encoder did it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sage_bench.data.cells import Cells
from sage_bench.data.layout import find_column, match_names
from sage_bench.data.repairs import Repair, repair, repair_numbers, repair_text
from sage_bench.data.space import LARGEST, Number, Space

Inputs = dict[str, np.ndarray]
"""`x`, the encoded rows; and where a graph reads them, the raw `numbers` and `text`."""


class Intake:
    def __init__(self, space: Space, repairs: Mapping[str, Repair], raw: bool):
        self.space, self.raw = space, raw
        self.numbers = [number.name for number in space.numbers]
        self.categories = [category.name for category in space.categories]
        self.repairs = {n: repairs.get(n, Repair()) for n in self.numbers + self.categories}
        # What one row needs, laid out so that all its numbers are worked on at once.
        fields: Any = {
            key: np.array([getattr(number, key) for number in space.numbers])
            for key in ("centre", "scale", "fill")
        }
        self._all = Number.model_construct(log=any(n.log for n in space.numbers), **fields)
        self._gaps = np.flatnonzero([number.gaps for number in space.numbers])
        self._absent = np.array([self.repairs[n].absent_is_zero for n in self.numbers], bool)
        self._flags = np.array([self.repairs[n].flag for n in self.numbers], bool)
        self._any_flag, self._width = bool(self._flags.any()), space.width
        self._keys = lru_cache(64)(self._row_keys)
        self._category = lru_cache(4096, typed=True)(self._one_category)

    def sources(
        self, present: Collection[str], place: str = "", sparse: bool = False
    ) -> dict[str, str]:
        """For each column that has to be read, its name among those `present`.

        `sparse` rows, as Zeek's JSON, leave out what is not set. Other rows have no `uid`.
        """
        found = match_names(self.repairs, present)
        unset = sparse and "uid" in present and 3 * len(found) >= len(self.repairs)
        for name, how in self.repairs.items():
            if name in found:
                continue
            inputs = match_names(how.rate.inputs, present) if how.rate else {}
            if how.alias and match_names([how.alias], present):
                found[name] = find_column(how.alias, present)
            elif how.rate and len(inputs) == len(how.rate.inputs):
                found |= inputs
            else:
                found[name] = name if unset else find_column(name, present, place)
        return found

    def frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A user's frame, typed as the reader types a file."""
        columns = {str(name): column for name, column in reversed([*rows.items()])}
        typed: dict[str, Any] = {}
        for name, source in self.sources(columns).items():
            column = columns[source]
            if name in self.categories:
                typed[name] = _cells(column).categories()
            else:
                typed[name] = column if pd.api.types.is_numeric_dtype(column) else _parsed(column)
        return pd.DataFrame(typed, rows.index, copy=False)

    def batch(self, typed: pd.DataFrame) -> Inputs:
        """This mends `typed` in place."""
        repair(typed, self.repairs)
        return {"x": self.space.encode(typed)} | (self.space.raw(typed) if self.raw else {})

    def row(self, row: Mapping[str, Any]) -> Inputs:
        """As `batch`, for one row and in microseconds."""
        if (keys := self._keys(tuple(row))) is None:
            return self.batch(self.frame(pd.DataFrame([row])))
        cells = [*map(row.get, keys, repeat("-"))]
        count = len(self.numbers)
        try:
            values = np.array(cells[:count], np.float64)
        except (ValueError, TypeError):
            values = np.array(
                [_number(str(cell), k) for cell, k in zip(cells, self.numbers, strict=False)]
            )
        x = np.zeros((1, self._width), np.float32)
        scaled = self._all.scaled(values)
        if not self._any_flag and math.hypot(*scaled.tolist()) <= LARGEST:  # so none is a gap
            x[0, :count] = scaled
        else:
            values = repair_numbers(values, self._absent, self._flags)
            x[0, :count] = self._all.encode(values)
            x[0, count : count + len(self._gaps)] = ~np.isfinite(values[self._gaps])
        text = []
        for i, cell in enumerate(cells[count:]):
            value, column = self._category(i, cell if type(cell) is str else _spelt(cell))
            text.append(value)
            if column is not None:
                x[0, column] = 1
        if not self.raw:
            return {"x": x}
        return {"x": x, "numbers": values[None], "text": np.array([text], object)}

    def _row_keys(self, present: tuple[Any, ...]) -> list[Any] | None:
        """A row's key for each number and then each category; None if one has to be computed."""
        keys = {str(key): key for key in present}
        found = self.sources(keys, sparse="ts" in keys)
        if not self.repairs.keys() <= found.keys():
            return None
        return [keys.get(found[name], name) for name in self.repairs]

    def _one_category(self, i: int, cell: str) -> tuple[str, int | None]:
        """A cell's value, and the encoded column that it sets."""
        category = self.space.categories[i]
        column = pd.Series(_cells(pd.Series([cell])).categories())
        column = repair_text(column, self.repairs[category.name])
        code = int(category.codes(column)[0])
        start = self.space.groups[category.name].start
        return _spelt(column[0]), start + code if code >= 0 else None


def _spelt(cell: Any) -> str:
    return "" if pd.isna(cell) is True else str(cell)


def _cells(column: pd.Series) -> Cells:
    codes, values = pd.factorize(column)
    text = pa.array([str(value) for value in values], pa.string())
    coded = pa.DictionaryArray.from_arrays(codes.astype(np.int32), text, mask=codes < 0)
    return Cells(pa.chunked_array([coded]))


def _parsed(column: pd.Series) -> np.ndarray:
    cells = _cells(column)
    if cells.words:
        warnings.warn(cells.note(str(column.name)), stacklevel=4)
    return cells.numbers()


def _number(cell: str, name: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return _odd_number(cell, name)


@lru_cache(4096)
def _odd_number(cell: str, name: str) -> float:
    return _parsed(pd.Series([cell], name=name))[0]
