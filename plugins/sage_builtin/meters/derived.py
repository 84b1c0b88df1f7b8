"""Finding the columns that follow from a flow's counts, by trying formulas against the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

import numpy as np

FACTORS = np.array([1, 100, 1 / 1024, *np.outer([1, 8], [1e-6, 1e-3, 1, 1e3, 1e6]).flat])
"""Units, bits for bytes, and per cent."""
ENOUGH = 0.97
"""The share of the rows, and of those that are not 0, that must meet a formula."""
FEWEST_VALUES = 5
"""A column with fewer could meet one by chance."""


class Term(NamedTuple):
    """A formula, and its value on each row."""

    text: str
    values: np.ndarray

    def over(self, other: Term) -> Term:
        divisor = np.where(other.values == 0, np.inf, other.values)
        return Term(f"({self.text}) / ({other.text})", self.values / divisor)


def candidates(known: Mapping[str, Term]) -> list[Term]:
    """Totals, means, rates, ratios and the like of these quantities, the plainest first."""
    return [*known.values(), *_of_sides(known), *_of_pairs(known)]


def _of_sides(known: Mapping[str, Term]) -> Iterator[Term]:
    seconds = known.get("seconds")
    for side in ("", "sent_", "reply_"):
        if not (count := known.get(f"{side}packets")):
            continue
        gaps = Term(f"max({count.text} - 1, 0)", np.maximum(count.values - 1, 0))
        yield from (gaps.over(seconds), seconds.over(gaps)) if seconds else ()
        for name, kind in (("bytes", "size"), ("payload", "payload")):
            if total := known.get(side + name):
                mean = Term(f"{side}{kind}_mean", total.over(count).values)
                rest = total.values - np.floor(mean.values)  # Argus leaves one packet out of a load
                yield mean
                if seconds:
                    yield Term(f"{total.text} - floor({mean.text})", rest).over(seconds)
    for name in ("packets", "bytes", "payload"):
        if (sent := known.get(f"sent_{name}")) and (reply := known.get(f"reply_{name}")):
            for a, b in permutations([sent, reply]):
                more = Term(f"{a.text} - {b.text}", a.values - b.values)
                yield from (more, more.over(known[name]))


def _of_pairs(known: Mapping[str, Term]) -> Iterator[Term]:
    yield from (a.over(b) for a, b in permutations(known.values(), 2))
    for term in known.values():
        more = Term(f"{term.text} + 1", np.maximum(term.values, 0) + 1)
        least = Term(f"max({term.text}, 1)", np.maximum(term.values, 1))
        yield Term(f"log({more.text})", np.log(more.values))
        yield from (a.over(b) for a in known.values() if a is not term for b in (more, least))


def decimals(cells: np.ndarray) -> int | None:
    """How many the cells were rounded to, if that is few enough to matter."""
    cells = cells[np.isfinite(cells)]
    fits = (d for d in range(6) if (abs(cells - cells.round(d)) <= 1e-12 * abs(cells)).all())
    return next(fits, None)


def formula_for(cells: np.ndarray, terms: list[Term]) -> str | None:
    """The formula that most cells meet, if enough do."""
    telling = np.isfinite(cells) & (cells != 0)
    if len(np.unique(cells[telling])) < FEWEST_VALUES:
        return None
    places, best, found = decimals(cells), ENOUGH, None
    largest = np.flatnonzero(telling)[np.argsort(abs(cells[telling]))[telling.sum() // 2 :]]
    probe = largest[:: 1 + len(largest) // 50]
    for term in terms:
        misses = abs(np.outer(FACTORS, term.values[probe]) / cells[probe] - 1)
        if (close := (misses < 0.5).sum(1) + (misses < 0.01).sum(1)).max() < len(probe) / 2:
            continue
        for text, values in _as_written(term, FACTORS[close.argmax()], places):
            known = np.isfinite(cells + values)
            met = abs(cells - values) <= 1e-3 * abs(values) + 2e-6
            if (share := min(met[known].mean(), met[known & telling].mean())) > best:
                best, found = share, text
    return found


def _as_written(term: Term, factor: float, places: int | None) -> Iterator[Term]:
    text = term.text if factor == 1 else f"{factor:.12g} * ({term.text})"
    values = factor * term.values
    if places is None or (places == 0 and decimals(values) == 0):
        yield Term(text, values)
        return
    for how, shift in (("round", 0.5), ("floor", 0)):
        yield Term(rounded(text, places, how), np.floor(values * 10**places + shift) / 10**places)


def rounded(formula: str, places: int, how: str) -> str:
    return f"{how}({10**places} * ({formula})) / {10**places}" if places else f"{how}({formula})"
