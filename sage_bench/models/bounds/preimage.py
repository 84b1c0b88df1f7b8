"""The raw cells that a box of encoded rows stands for.

Encoding rounds, so one code stands for many raw numbers, and a tree can split between them. These
sets hold whatever `Decoded` makes of a point of the box, and every raw number that is encoded into
it. In a column whose training rows are all whole, only whole ones count.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sage_bench.data.space import LARGEST
from sage_bench.models.raw import Decoded, decoded_numbers


class Numbers(NamedTuple):
    """What one column of each row may hold."""

    low: np.ndarray
    high: np.ndarray
    """Below `low` where it holds no finite number."""
    gaps: np.ndarray
    """The cells that the column has in place of finite numbers."""
    gapped: np.ndarray
    """Whether it may hold those."""


def numbers(detector: Decoded, column: int, lo: np.ndarray, hi: np.ndarray) -> Numbers:
    """`lo` and `hi` are the box's edges `(n, width)`."""
    number, held = detector.space.numbers[column], detector.rows["numbers"][:, column]
    edges = lo[:, column], hi[:, column]
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = (_beyond(detector, column, *pair) for pair in zip(edges, (-1, 1), strict=True))
    values = np.unique([*held[np.isfinite(held)], *detector.books[column][1]])
    codes = number.encode(values).astype(np.float32)
    first, end = codes.searchsorted(edges[0]), codes.searchsorted(edges[1], "right")
    low = np.where(first < end, np.minimum(low, values.take(first, mode="clip")), low)
    high = np.where(first < end, np.maximum(high, values[end - 1]), high)
    gaps = held[~np.isfinite(held)]
    if not number.gaps:  # a gap is then encoded as the median is
        fill = number.encode(np.array([number.fill])).astype(np.float32)
        return Numbers(low, high, np.unique(gaps), (edges[0] <= fill) & (fill <= edges[1]))
    mark = detector.space.marks[number.name]
    absent, gaps = lo[:, mark] > 0.5, np.unique([*gaps, detector.gaps[column]])
    low, high = np.where(absent, np.inf, low), np.where(absent, -np.inf, high)
    return Numbers(low, high, gaps, hi[:, mark] > 0.5)


def words(
    detector: Decoded, column: int, lo: np.ndarray, hi: np.ndarray, named: Iterable[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Cells of a text column, `named` among them, and which of them each row may hold."""
    category, named = detector.space.categories[column], set(named)
    unseen = "?" * (1 + max(map(len, named | {*category.values}), default=0))
    cells = {*named, *detector.values[column], *detector.rows["text"][:, column], unseen}
    found = np.array(sorted(cells), object)
    group = detector.space.groups[category.name]
    low, high = (np.column_stack([np.full(len(x), 0.5), x[:, group]]) for x in (lo, hi))
    hottest = high >= low.max(1, keepdims=True)
    possible = hottest[:, [1 + category.code(cell) for cell in found]]
    possible[:, found.searchsorted(detector.values[column])] |= hottest
    return found, possible


def _beyond(detector: Decoded, column: int, edge: np.ndarray, side: int) -> np.ndarray:
    """The farthest raw number on one side of a box, but for those of the detector's own rows."""
    number, codes = detector.space.numbers[column], detector.books[column][0]
    outside = np.nextafter(edge, np.float32(side * np.inf))
    last = (edge.astype(np.float64) + outside) / 2  # that float32 rounds to the edge
    raw = number.decode(last + side * 2.0**-44 * (abs(last) + abs(number.centre / number.scale)))
    if number.integer:
        raw = side * np.floor(side * raw)
    inside = np.nextafter(edge, np.float32(-side * np.inf))
    decoded = decoded_numbers(number, np.where(np.isin(edge, codes), inside, edge))
    farthest = side * np.maximum(side * raw, side * decoded)
    return np.where(side * edge >= LARGEST, side * np.inf, farthest)
