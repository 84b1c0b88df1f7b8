"""From raw rows to what a guard's graphs read, as the dataset's reader and encoder did it.

A row that is not fit to be scored gets an error here, and never an invented value in its place.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sage_bench.data import meters
from sage_bench.data.cells import Cells, matches
from sage_bench.data.layout import find_column, fold, match_names
from sage_bench.data.records import flat
from sage_bench.data.repairs import Repair, repair, repair_numbers, repair_text
from sage_bench.data.space import HUGE, LARGEST, Number, Space, floats

Inputs = dict[str, np.ndarray]
"""`x`, the encoded rows; and where a graph reads them, the raw `numbers` and `text`."""


@dataclass
class Batch:
    """Rows with their columns typed and repaired."""

    frame: pd.DataFrame
    errors: np.ndarray
    """Why each row cannot be scored, or None."""
    absent: np.ndarray
    """`(numbers, n)`: which cells hold no number."""
    surprises: dict[str, np.ndarray]
    """For each column that had no gap in training, the rows in which it has one."""

    def refuse(self, rows: np.ndarray, reason: Callable[[int], str]) -> None:
        """Give these rows an error, unless they have one."""
        for row in rows[pd.isna(self.errors[rows])]:
            self.errors[row] = reason(row)

    @property
    def doubtful(self) -> np.ndarray:
        """Which rows may get no verdict, whatever the graphs say of them."""
        doubtful = pd.notna(self.errors)
        for rows in self.surprises.values():
            doubtful[rows] = True
        return doubtful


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
        self._zero = np.array([self.repairs[n].absent_is_zero for n in self.numbers], bool)
        self._flags = np.array([self.repairs[n].flag for n in self.numbers], bool)
        self._always = ~self._zero & ~np.array([n.gaps for n in space.numbers], bool)
        """Which numbers every training row had."""
        self._largest = np.array([max(HUGE, -n.low, n.high) for n in space.numbers])
        self._is_usual = not self._flags.any()
        self._width, self._folded = space.width, set(map(fold, self.repairs))
        self._keys = lru_cache(64)(self._row_keys)
        self._category = lru_cache(4096, typed=True)(self._one_category)

    def sources(self, present: Collection[str]) -> dict[str, str]:
        """For each column that is worth reading and is there, its name among those `present`."""
        found = match_names(self.repairs, present)
        for name in self.repairs.keys() - found.keys():
            how = self.repairs[name]
            inputs = match_names(how.rate.inputs, present) if how.rate else {}
            if how.alias and match_names([how.alias], present):
                found[name] = find_column(how.alias, present)
            elif how.rate and len(inputs) == len(how.rate.inputs):
                found |= inputs
        return found

    def lacking(self, sources: Collection[str]) -> list[str]:
        """The columns that are not among `sources`, and cannot be computed from them."""
        return [
            name
            for name, how in self.repairs.items()
            if name not in sources and not (how.rate and set(how.rate.inputs) <= set(sources))
        ]

    def is_foreign(self, lacking: Collection[str]) -> bool:
        """Whether a record that lacks these columns is of another kind."""
        absent = np.array([name in lacking for name in self.numbers], bool)
        few = 3 * len(lacking) > 2 * len(self.repairs)
        return few or bool(self._always.any() and self._too_few(absent[:, None])[0])

    def frame(self, rows: pd.DataFrame) -> Batch:
        """A user's frame, typed as the reader types a file."""
        columns = {str(name): column for name, column in reversed([*rows.items()])}
        sources = self.sources(columns)
        for name in self.lacking(sources):
            find_column(name, columns)
        given: dict[str, Cells | np.ndarray] = {}
        for name, source in sources.items():
            numeric = name not in self.categories and pd.api.types.is_numeric_dtype(columns[source])
            given[name] = floats(columns[source]) if numeric else _cells(columns[source])
        return self.batch(given, rows.index, {}, lambda text: warnings.warn(text, stacklevel=6))

    def batch(
        self,
        given: Mapping[str, Cells | np.ndarray],
        index: pd.Index,
        faults: Mapping[int, str],
        note: Callable[[str], None],
    ) -> Batch:
        """`given` has every column, or what it is computed from. `faults` are the reader's."""
        errors = np.full(len(index), None)
        errors[list(faults)] = list(faults.values())
        batch = Batch(pd.DataFrame(), errors, np.zeros((len(self.numbers), len(index)), bool), {})
        typed: dict[str, Any] = {}
        for name, cells in given.items():
            if isinstance(cells, Cells):
                is_text = name in self.categories
                typed[name] = (
                    cells.categories() if is_text else self._read(name, cells, batch, note)
                )
            else:
                typed[name] = cells
        for i, name in enumerate(self.numbers):
            if name in typed:
                batch.absent[i] = ~(abs(values := typed[name]) <= self._largest[i])
                if batch.absent[i].any():
                    typed[name] = values * np.where(batch.absent[i], np.inf, 1)
        batch.frame = pd.DataFrame(typed, index, copy=False)
        repair(batch.frame, self.repairs)
        self._judge_gaps(batch)
        return batch

    def inputs(self, frame: pd.DataFrame) -> Inputs:
        x = self.space.encode(frame)
        if not self.raw:
            return {"x": x}
        raw = self.space.raw(frame)
        for text, category in zip(raw["text"].T, self.space.categories, strict=True):
            for row in np.flatnonzero(category.respelt(frame[category.name])):
                text[row] = category.values[category.code(text[row])]
        return {"x": x} | raw

    def fillings(self, batch: Batch, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Inputs]]:
        """Some of `rows`, time and again, with their unforeseen gaps filled in other ways.

        A number takes each end of its training range, alone and with the others; a category, each
        of its values.
        """
        gaps = {name: np.isin(rows, found) for name, found in batch.surprises.items()}
        numbers = [number for number in self.space.numbers if number.name in gaps]
        ends = [{n.name: n.low for n in numbers}, {n.name: n.high for n in numbers}]
        trials: list[dict[str, Any]] = [{name: end[name]} for end in ends for name in end]
        trials += ends * (len(numbers) > 1)
        trials += [{c.name: v} for c in self.space.categories if c.name in gaps for v in c.values]
        for trial in trials:
            if (on := np.any([gaps[name] for name in trial], axis=0)).any():
                frame = batch.frame.iloc[rows[on]]
                filled = {n: np.where(gaps[n][on], v, frame[n].array) for n, v in trial.items()}
                yield rows[on], self.inputs(frame.assign(**filled))

    def row(self, row: Mapping[str, Any]) -> Inputs | Batch:
        """The inputs of an ordinary row, in microseconds. Any other becomes a batch."""
        if (known := self._keys(tuple(row))) is None:
            return self.odd_row(row)
        cells = [*map(row.get, known[0], repeat(known[1]))]
        count = len(self.numbers)
        try:
            values = np.array(cells[:count], np.float64)
        except (ValueError, TypeError):
            try:
                values = np.array([None if c == "-" else c for c in cells[:count]], float)
            except (ValueError, TypeError, OverflowError):
                return self.odd_row(row)
        except OverflowError:
            return self.odd_row(row)
        x = np.zeros((1, self._width), np.float32)
        usual = self._is_usual and not (self._all.log and math.hypot(*values.tolist()) > HUGE)
        if usual and math.hypot(*(scaled := self._all.scaled(values)).tolist()) <= LARGEST:
            x[0, :count] = scaled
        else:
            absent = np.isnan(values)
            if absent[self._always].any() or absent.all() or (abs(values) > self._largest).any():
                return self.odd_row(row)
            values = repair_numbers(values, self._zero, self._flags)
            x[0, :count] = self._all.encode(values)
            x[0, count : count + len(self._gaps)] = np.isnan(values[self._gaps])
        text = []
        for i, cell in enumerate(cells[count:]):
            value, column = self._category(i, cell if type(cell) is str else _spelt(cell))
            if value is None:
                return self.odd_row(row)
            text.append(value)
            if column is not None:
                x[0, column] = 1
        if not self.raw:
            return {"x": x}
        return {"x": x, "numbers": values[None], "text": np.array([text], object)}

    def odd_row(self, row: Mapping[str, Any]) -> Batch:
        """A record of another kind gets an error. One of ours that lacks a column is refused."""
        cells = flat(row, self._folded)
        lacking, unset = self.lacking(self.sources(cells)), meters.unset_cell(cells)
        foreign = self.is_foreign(lacking)
        filled = dict.fromkeys(lacking if unset or foreign else [], unset)
        batch = self.frame(pd.DataFrame([cells | filled], dtype=object))
        if foreign:
            batch.errors[0] = lacks(lacking)
        return batch

    def _read(
        self, name: str, cells: Cells, batch: Batch, note: Callable[[str], None]
    ) -> np.ndarray:
        """A word is a gap only where training rows had gaps, and unless it holds a number."""
        if cells.words:
            words = cells.parsed[1]
            if self.repairs.get(name, Repair()).absent_is_zero:
                words = np.zeros_like(words)
            elif name in self.space.marks:
                words = words & matches(cells.values, r"\d")
            batch.refuse(
                np.flatnonzero(words[cells.codes]),
                lambda row: f"{cells.text(row)!r} in column {name!r} is not a number.",
            )
            if (words != cells.parsed[1]).any():
                note(cells.note(name))
        return cells.numbers()

    def _judge_gaps(self, batch: Batch) -> None:
        absent, names = batch.absent, np.array(self.numbers)
        for i in np.flatnonzero(self._always & absent.any(1)):
            batch.surprises[self.numbers[i]] = np.flatnonzero(absent[i])
        for category in self.space.categories:
            if not category.gaps and (column := batch.frame[category.name]).hasnans:
                batch.surprises[category.name] = np.flatnonzero(column.isna())
        if (empty := self._too_few(absent)).any():
            if self.categories and not self._always.any():  # then its categories vouch for a row
                known = [c.codes(batch.frame[c.name]) >= 0 for c in self.space.categories]
                empty &= ~np.all(known, axis=0) if self.numbers else _blank(batch.frame)
            batch.refuse(np.flatnonzero(empty), lambda row: lacks(names[absent[:, row]].tolist()))

    def _too_few(self, absent: np.ndarray) -> np.ndarray:
        """Which rows lack all numbers, or half of several that every training row had."""
        missed = absent[self._always].sum(0)
        return absent.all(0) | (2 * missed >= max(self._always.sum(), 3))

    def _row_keys(self, present: tuple[Any, ...]) -> tuple[list[Any], str] | None:
        """A row's key for each column, and the cell of an absent one; None if that is too few."""
        keys = {str(key): key for key in present}
        found = self.sources(keys)
        unset = [name for name in self.repairs if name not in found]
        if unset != self.lacking(found) or (unset and not meters.unset_cell(keys)):
            return None
        if self.is_foreign(unset):
            return None
        return [keys[found[n]] if n in found else n for n in self.repairs], meters.unset_cell(keys)

    def _one_category(self, i: int, cell: str) -> tuple[str | None, int | None]:
        """A cell's value, None if it is an unforeseen gap; and the encoded column that it sets."""
        category = self.space.categories[i]
        column = pd.Series(_cells(pd.Series([cell])).categories())
        column = repair_text(column, self.repairs[category.name])
        if (code := int(category.codes(column)[0])) < 0:
            return None if column.hasnans and not category.gaps else _spelt(column[0]), None
        value = category.values[code] if category.respelt(column)[0] else column[0]
        return value, self.space.groups[category.name].start + code


def lacks(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - 6} more columns" * (len(listed) > 6)
    return f"it has no value for {', '.join(listed[:6]) or 'any column'}{more}."


def _blank(frame: pd.DataFrame) -> np.ndarray:
    return frame.isna().all(axis=1).to_numpy()


def _spelt(cell: Any) -> str:
    return "" if pd.isna(cell) is True else str(cell)


def _cells(column: pd.Series) -> Cells:
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # lists and dicts have no hash
        codes, values = pd.factorize(column.map(_spelt))
    text = pa.array([str(value) for value in values], pa.string())
    coded = pa.DictionaryArray.from_arrays(codes.astype(np.int32), text, mask=codes < 0)
    return Cells(pa.chunked_array([coded]))
