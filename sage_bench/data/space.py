"""The feature space: raw columns to encoded rows and back. Needs no torch."""

from __future__ import annotations

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from sage_bench.data.threads import in_threads
from sage_bench.errors import InputError

Scaling = Literal["standard", "min-max", "log"]

MAX_CATEGORIES = 64
"""The most values of one column that get an encoded column each."""
MAX_WIDTH = 20_000
MUTED = 2.0**40
"""A constant column's scale. No net learnt what another value means, so it encodes to nearly 0."""
LARGEST = 1e9
"""The largest encoded number: far outside any training range, and safe in float32."""
HUGE = float(np.finfo(np.float32).max)
"""A raw number beyond this is no measurement, and counts as infinite."""
RARE = 5
"""A value of fewer training rows is never kept by name: it may be a password or a person's."""
BLOCK = 16_384
"""Rows encoded at a time, so that they are turned from columns to rows inside the cache."""


class Number(BaseModel):
    """A numeric column, encoded as `(value - centre) / scale`, after a signed log if `log`."""

    name: str
    centre: float
    scale: float
    log: bool
    low: float
    high: float
    integer: bool
    fill: float
    """The median of up to 100,000 training rows, which stands in for a missing or infinite cell."""
    gaps: bool
    """Training rows had missing cells, so a frozen 0/1 column marks them."""

    @classmethod
    def fit(cls, name: str, values: np.ndarray, scaling: Scaling) -> Number:
        finite = np.isfinite(values)
        known = values if finite.all() else values[finite] if finite.any() else np.zeros(1)
        shaped = _signed_log(known) if scaling == "log" else known
        low, high = known.min(), known.max()
        centre, scale = (low, high - low) if scaling == "min-max" else (shaped.mean(), shaped.std())
        sample = np.sort(known[:: 1 + len(known) // 100_000])
        return cls(
            name=name,
            centre=centre if low < high else shaped[0],
            scale=scale if low < high and scale > 0 else MUTED,
            log=scaling == "log",
            low=low,
            high=high,
            integer=bool((known == known.round()).all()),
            fill=sample[len(sample) // 2],
            gaps=not finite.all(),
        )

    def encode(self, values: np.ndarray) -> np.ndarray:
        finite = np.isfinite(values)
        filled = values if finite.all() else np.where(finite, values, self.fill)
        return self.scaled(filled).clip(-LARGEST, LARGEST)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return ((_signed_log(values) if self.log else values) - self.centre) / self.scale

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        shaped = encoded.astype(np.float64) * self.scale + self.centre
        return np.sign(shaped) * np.expm1(np.abs(shaped)) if self.log else shaped


class Category(BaseModel):
    """A text column, encoded one-hot. A rare, unseen or missing value is all zeros."""

    name: str
    values: list[str]
    gaps: bool = True
    """Training rows had missing cells, or may have had."""
    salt: str = ""
    """Where it is set, some `values` are digests made with it."""

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Category:
        """Keep the values of at least 100 training rows, or of one row in a thousand."""
        counts = column.value_counts(sort=False)
        common = counts[counts >= np.clip(len(column) / 1000, min(RARE, len(column) / 4), 100)]
        common = common.set_axis(list(map(str, common.index))).sort_index()
        values = sorted(common.nlargest(MAX_CATEGORIES).index)
        return cls(name=name, values=values, gaps=column.hasnans)

    def codes(self, column: pd.Series) -> np.ndarray:
        """Each cell's index in `values`, or -1."""
        cells = column.astype("category").cat
        known = [*map(self.code, map(str, cells.categories.tolist())), -1]
        return np.array(known, np.int16).take(cells.codes)

    def code(self, value: str) -> int:
        """An unknown value that differs from a known one only in its letters' case is that one."""
        exact, loose = self._places
        if value not in exact and self.salt and (digest := self._digest(value)) in exact:
            return exact[digest]
        return exact[value] if value in exact else loose.get(plain(value), -1)

    def respelt(self, column: pd.Series) -> np.ndarray:
        """Which cells are a known value in another letter case."""
        cells, exact = column.astype("category").cat, self._places[0]
        other = [
            value not in exact and self.code(value) >= 0 and self._digest(value) not in exact
            for value in map(str, cells.categories.tolist())
        ]
        return np.array([*other, False]).take(cells.codes)

    def discreet(self, column: pd.Series) -> Category:
        """The same encoding, with a digest for each value that is rare in `column`."""
        counts = column.value_counts().rename(str)
        rare = set(self.values) - set(counts.index[counts >= min(RARE, len(column) / 4)])
        salt = sha256(json.dumps(self.values).encode()).hexdigest()[:16] if rare else ""
        salted = Category(name=self.name, values=[], gaps=self.gaps, salt=salt)
        salted.values = [salted._digest(v) if v in rare else v for v in self.values]
        return salted

    def _digest(self, value: str) -> str:
        return f"#{sha256(f'{self.salt}{value}'.encode()).hexdigest()[:10]}"

    @cached_property
    def _places(self) -> tuple[dict[str, int], dict[str, int]]:
        forms = Counter(map(plain, self.values))
        exact = {value: i for i, value in enumerate(self.values)}
        return exact, {plain(value): i for value, i in exact.items() if forms[plain(value)] == 1}


def plain(value: str) -> str:
    """A category's value without its letters' case and width, or a final point."""
    return unicodedata.normalize("NFKC", value).casefold().removesuffix(".")


class Space(BaseModel):
    """Encoded rows hold the numbers, then a mark for each number with gaps, then the categories."""

    numbers: list[Number]
    categories: list[Category]

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        features: Sequence[str],
        rows: np.ndarray | slice = slice(None),
        scaling: Scaling = "standard",
        unfold: Sequence[str] = (),
    ) -> Space:
        """Learn the encoding of `features` from these `rows` of `frame`.

        Other rows give only the names of their values in the categories to `unfold`.
        """
        numeric = [name for name in features if pd.api.types.is_numeric_dtype(frame[name])]
        text = [name for name in features if not pd.api.types.is_numeric_dtype(frame[name])]
        columns = {name: floats(frame[name]) for name in numeric}
        space = cls(
            numbers=list(in_threads(lambda n: Number.fit(n, columns[n][rows], scaling), numeric)),
            categories=[
                Category(
                    name=name,
                    values=sorted(map(str, frame[name].dropna().unique())),
                    gaps=frame[name].hasnans,
                )
                if name in unfold
                else Category.fit(name, frame[name].iloc[rows])
                for name in text
            ],
        )
        if space.width > MAX_WIDTH:
            raise InputError(
                f"the features take {space.width:,} columns once categories are encoded; the limit "
                f"is {MAX_WIDTH:,}. Drop some."
            )
        return space

    @cached_property
    def marks(self) -> dict[str, int]:
        """The encoded column that marks the missing cells of each number with gaps."""
        names = [number.name for number in self.numbers if number.gaps]
        return {name: len(self.numbers) + i for i, name in enumerate(names)}

    @cached_property
    def groups(self) -> dict[str, slice]:
        """The one-hot columns of each category."""
        start, groups = len(self.numbers) + len(self.marks), {}
        for category in self.categories:
            groups[category.name] = slice(start, start := start + len(category.values))
        return groups

    @cached_property
    def columns(self) -> list[str]:
        """The name of each encoded column."""
        return [
            *(number.name for number in self.numbers),
            *(f"{name} is missing" for name in self.marks),
            *(f"{c.name}={value}" for c in self.categories for value in c.values),
        ]

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def bounds(self) -> np.ndarray:
        """The lower and upper edge of each encoded column's training range, `(2, width)`."""
        edges = np.repeat(np.array([[0], [1]], np.float32), self.width, axis=1)
        for i, number in enumerate(self.numbers):
            edges[:, i] = number.encode(np.array([number.low, number.high]))
        return edges

    def encode(self, frame: pd.DataFrame, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Raw rows as float32 `(n, width)`."""
        index = np.arange(len(frame))[rows]
        numbers = [floats(frame[number.name]) for number in self.numbers]
        codes = [category.codes(frame[category.name].iloc[rows]) for category in self.categories]
        x = np.zeros((len(index), self.width), dtype=np.float32)

        def fill(start: int) -> None:
            part = slice(start, start + BLOCK)
            block = np.empty((len(numbers) + len(self.marks), len(index[part])), dtype=np.float32)
            for i, number in enumerate(self.numbers):
                values = numbers[i].take(index[part])
                block[i] = number.encode(values)
                if number.gaps:
                    block[self.marks[number.name]] = ~np.isfinite(values)
            x[part, : len(block)] = block.T
            for group, code in zip(self.groups.values(), codes, strict=True):
                known = np.flatnonzero(code[part] >= 0)
                x[part][known, group.start + code[part][known]] = 1

        list(in_threads(fill, range(0, len(index), BLOCK)))
        return x

    def raw(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Raw rows as two matrices: float64 `numbers`, and `text` in which a missing cell is ""."""
        numbers = frame[[number.name for number in self.numbers]]
        text = frame[[category.name for category in self.categories]].astype(object)
        return {
            "numbers": numbers.to_numpy(np.float64, na_value=np.nan),
            "text": text.where(text.notna(), "").map(str).to_numpy(object),
        }

    def decode(self, x: np.ndarray) -> pd.DataFrame:
        """Encoded rows in raw units, as exactly as float32 allows. Nothing is rounded."""
        x = np.asarray(x)
        raw: dict[str, object] = {}
        for i, number in enumerate(self.numbers):
            missing = x[:, self.marks[number.name]] > 0.5 if number.gaps else False
            raw[number.name] = np.where(missing, np.nan, number.decode(x[:, i]))
        for category in self.categories:
            hot = np.column_stack([np.full(len(x), 0.5), x[:, self.groups[category.name]]])
            raw[category.name] = pd.Categorical.from_codes(hot.argmax(1) - 1, category.values)
        return pd.DataFrame(raw)


def floats(column: pd.Series) -> np.ndarray:
    """A column of numbers as float64, to read and not to change."""
    if column.dtype == np.float64:
        return column.to_numpy()  # not a copy
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))
