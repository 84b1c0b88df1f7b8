"""From cells of text to numbers and categories. Each distinct spelling is parsed once."""

from __future__ import annotations

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.dictionary(pa.int32(), pa.string())
NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
MISSING = (
    r"^(-*|\?|[-+]?nan|na|n/a|<na>|null|none|\(empty\)|\\n"
    r"|#(n/a|div/0!|value!|num!|ref!|null!|name\?))$"
)
"""How people and programs write "no value" in a column of numbers."""
RESPELLINGS = {
    "\u2212": "-",
    "\u221e": "inf",
    r"^\(([\d.]+%?)\)$": r"-\1",
    r"^([\d.]+)-$": r"-\1",
    r"^([-+]?[\d.]+) ?%$": r"\1e-2",
}
"""Other ways to write a number: (3.5) and 3.5- are negative, and 12% is 0.12."""
AMOUNT = (
    r"^[-+(]?[$€£¥]? ?-?(\d[\d, ]*(\.\d+)?|\d[\d. ]*,\d+)\s*"
    r"([$€£¥%km]| [gt]|[nµum]?s(ecs?)?|min|dbm?|pkts|[kmgt]?i?(b|bits?|bytes?|[bp]ps|hz)(/s)?)?\)?$"
)
"""A number that only a person can read, for its unit or its marks: `3 ms`, or nfdump's `1.2 M`."""
NUMBER_LIKE = f"{NUMBER}|{AMOUNT}"
"""A pattern for a cell that holds a number, with or without a unit."""


def matches(values: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(values, pattern, ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def contains(values: pa.Array, text: str) -> np.ndarray:
    """Several times as fast as `matches`, and as Arrow's own search for plain text."""
    return pc.match_substring_regex(values, rf"\Q{text}\E").to_numpy(zero_copy_only=False)


def _unusual(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """As `Cells.parsed`, for values that are not plain numbers."""
    text = pc.utf8_normalize(values, "NFKC")
    for pattern, plain in RESPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, plain)
    decimal, hexadecimal = matches(text, NUMBER), matches(text, r"^0x[0-9a-f]{1,16}$")
    numbers = np.full(len(text), np.nan)
    numbers[decimal] = text.filter(decimal).cast(pa.float64())
    numbers[hexadecimal] = pc.utf8_lower(text.filter(hexadecimal)).cast(pa.uint64())
    numbers[matches(text, "^t(rue)?$")], numbers[matches(text, "^f(alse)?$")] = 1, 0
    return numbers, np.isnan(numbers) & ~matches(text, MISSING)


class Mixture(NamedTuple):
    """A column that holds both numbers and words."""

    word: str
    """Its first word, and where that stands."""
    likely: Literal["numbers", "categories"] | None
    """What it probably is. None where the words are `AMOUNT`s, which either reading would lose."""


class Cells:
    """One column of text: its distinct `values`, and each row's index among them."""

    def __init__(self, column: pa.ChunkedArray):
        whole = column.unify_dictionaries().combine_chunks()
        blank = pa.array([""])  # the last value, which stands for a null cell
        self.values = pc.utf8_trim_whitespace(pa.concat_arrays([whole.dictionary, blank]))
        codes = whole.indices
        self.codes = (
            codes.fill_null(len(whole.dictionary)) if codes.null_count else codes
        ).to_numpy()

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def parsed(self) -> tuple[np.ndarray, np.ndarray]:
        """Each value as a number or NaN, and whether it is a word: no number, nor `MISSING`."""
        numbers, words = np.full(len(self.values), np.nan), np.zeros(len(self.values), dtype=bool)
        try:
            numbers[:-1] = self.values[:-1].cast(pa.float64())
        except pa.ArrowInvalid:
            plain = matches(self.values, NUMBER)
            numbers[plain] = self.values.filter(plain).cast(pa.float64())
            numbers[~plain], words[~plain] = _unusual(self.values.filter(~plain))
        return numbers, words

    @property
    def words(self) -> int:
        """How many cells are words."""
        words = self.parsed[1]
        return int(self.counts[words].sum()) if words.any() else 0

    def mixture(self) -> Mixture | None:
        """For a column with words: None if it is plainly text."""
        numbers, words = self.parsed
        amounts = words & matches(self.values, AMOUNT)
        if self.counts[amounts].sum() > self.words / 2:
            return Mixture(self.first(amounts), None)
        digits = ~np.isnan(numbers) & ~matches(self.values, "^[tf]")
        varied = len(np.unique(numbers[digits]))
        if self.counts[digits].sum() <= self.words and varied <= max(20, words.sum()):
            return None
        return Mixture(self.first(words), "numbers" if varied > words.sum() else "categories")

    def first(self, chosen: np.ndarray) -> str:
        """The first cell that holds one of the `chosen` values, and where it stands."""
        row = int(chosen[self.codes].argmax())
        return f"{self.text(row)!r} in data row {row + 1:,}"

    def text(self, row: int) -> str:
        """A row's cell, short enough for a message."""
        return self.values[self.codes[row]].as_py()[:40]

    def note(self, name: str) -> str:
        """For a column with words that is read as numbers. Notes travel, so it quotes no cell."""
        row = self.parsed[1][self.codes].argmax() + 1
        return (
            f"Column {name!r}: {self.words:,} cells are not numbers and were read as missing, "
            f"first in data row {row:,}."
        )

    def numbers(self) -> np.ndarray:
        """As float64; NaN where a cell is no number."""
        return self.parsed[0].take(self.codes)

    def categories(self) -> pd.Categorical:
        """As sorted categories; only an empty cell is missing. `6.0` is the category `6`."""
        text = pc.utf8_normalize(self.values, "NFC")
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0*$", r"\1")
        names = text.filter((self.counts > 0) & ~matches(text, "^$")).unique().sort()
        codes = pc.index_in(text, names).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes.take(self.codes), pd.Index(names.to_pandas()))
