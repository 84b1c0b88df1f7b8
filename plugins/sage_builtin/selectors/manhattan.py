"""Exact nearest rows in Manhattan distance, from a tree of bounding boxes.

The distance to a box is at most that to any row in it, so a search opens only the near ones. Boxes
are cut at a mean, not a median: traffic has heavy tails and many equal values, and a box that keeps
a few far rows is near to everything.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from sage_builtin.selectors.routers import first_twins

LEAF = 32  # the most rows in a box that is not cut
BLOCK = 256  # queries that a thread takes at a time


class Index:
    """Float32 rows, arranged for searching."""

    def __init__(self, x: np.ndarray):
        self.rows = np.flatnonzero(first_twins(x) == np.arange(len(x)))
        """The index of each distinct row. A box holds a stretch of them."""
        self._boxes = _cut(x, self.rows)
        self.values = x[self.rows]
        self._edges = np.empty((2, len(self._boxes), x.shape[1]), np.float32)
        for box, (start, end, half) in reversed(list(enumerate(self._boxes))):
            inside = self._edges[:, half : half + 2] if half else self.values[None, start:end]
            self._edges[:, box] = inside.min((0, 1)), inside.max((0, 1))

    def nearest(self, queries: np.ndarray, threads: int = 1) -> np.ndarray:
        """The index of each query's nearest row; of several, the lowest."""
        low, high = self._edges

        def search(block: np.ndarray) -> np.ndarray:
            return _search(block.copy(), self._boxes, low, high, self.values, self.rows)

        blocks = np.split(queries, range(BLOCK, len(queries), BLOCK))
        with ThreadPoolExecutor(threads) as pool:  # starting a thread takes longer than one row
            return np.concatenate(list((pool.map if len(blocks) > 1 else map)(search, blocks)))


def _cut(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Reorder `rows`, and give each box's start, its end, and the first of its halves or else 0."""
    boxes = [[0, len(rows), 0]]
    for box in boxes:
        start, end, _ = box
        if len(inside := rows[start:end]) > LEAF:
            sample = x[inside[:: len(inside) // 128 + 1]]
            centre = sample.mean(0)
            column = abs(sample - centre).sum(0).argmax()
            above = x[inside, column] > centre[column]
            inside[:] = inside[above.argsort(kind="stable")]
            middle = end - (above.sum() % len(inside) or len(inside) // 2)
            box[2] = len(boxes)
            boxes += [[start, middle, 0], [middle, end, 0]]
    return np.array(boxes)


@numba.njit(nogil=True, cache=True, fastmath={"nnan", "nsz", "reassoc"})
def _bound(queries: np.ndarray, q: int, low: np.ndarray, high: np.ndarray, box: int) -> float:
    """The distance to a box, added up in any order, less the most that the order can change it."""
    total = np.float32(0)
    for i in range(queries.shape[1]):
        total += abs(min(max(queries[q, i], low[box, i]), high[box, i]) - queries[q, i])
    return total * (1 - queries.shape[1] * 2.0**-22)


@numba.njit(nogil=True, cache=True, fastmath=False)
def _search(
    queries: np.ndarray,
    boxes: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Go down the nearer half first. A distance that counts is added up column by column."""
    found = np.zeros(len(queries), np.int64)
    for q in range(len(queries)):
        least, waiting = np.float32(np.inf), [(0.0, 0)]
        while waiting:
            bound, box = waiting.pop()
            if bound > least:
                continue
            half = boxes[box, 2]
            if half:
                one = _bound(queries, q, low, high, half), half
                other = _bound(queries, q, low, high, half + 1), half + 1
                waiting.append(one if one > other else other)
                waiting.append(other if one > other else one)
                continue
            for k in range(boxes[box, 0], boxes[box, 1]):
                if _bound(queries, q, values, values, k) <= least:
                    distance = np.float32(0)
                    for i in range(queries.shape[1]):
                        distance += abs(values[k, i] - queries[q, i])
                    if (distance, rows[k]) < (least, found[q]):
                        least, found[q] = distance, rows[k]
    return found
