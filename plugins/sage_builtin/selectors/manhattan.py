"""Exact nearest rows in Manhattan distance.

The known rows are cut into cells of neighbours. The distance to a cell's bounding box is at most
that to any row in it, so a search opens only the few cells whose box is near enough.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from sage_builtin.strategies.spread import cells

WIDTH = 64  # rows in a cell, which the processor compares with a query side by side
BLOCK = 256  # queries that share each reading of a cell
compiled = numba.njit(nogil=True, cache=True, fastmath={"nnan", "nsz"})


class Index:
    """Float32 rows, arranged for searching."""

    def __init__(self, x: np.ndarray):
        distinct = np.unique(x, axis=0, return_index=True)[1]
        self._rows = np.stack([np.resize(cell, WIDTH) for cell in cells(x, distinct, WIDTH)])
        self._values = x[self._rows].transpose(0, 2, 1).copy()
        self._lower, self._upper = self._values.min(2), self._values.max(2)

    def nearest(self, queries: np.ndarray, threads: int = 1) -> np.ndarray:
        """The index of each query's nearest row; of several, the lowest."""

        def search(block: np.ndarray) -> np.ndarray:
            bounds = _to_boxes(block.T.copy(), self._lower, self._upper)
            return _search(block.copy(), bounds, bounds.min(0), self._values, self._rows)

        blocks = np.split(queries, range(BLOCK, len(queries), BLOCK))
        with ThreadPoolExecutor(threads) as pool:  # starting a thread takes longer than one row
            return np.concatenate(list((pool.map if len(blocks) > 1 else map)(search, blocks)))


@compiled
def _to_boxes(columns: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """`(cells, queries)`, added in `_search`'s order so that rounding lifts no bound too high."""
    bounds = np.zeros((len(lower), columns.shape[1]), np.float32)
    for cell in range(len(lower)):
        for column in range(len(columns)):
            low, high = lower[cell, column], upper[cell, column]
            for i in range(columns.shape[1]):
                bounds[cell, i] += abs(min(max(columns[column, i], low), high) - columns[column, i])
    return bounds


@compiled
def _search(
    queries: np.ndarray, bounds: np.ndarray, floor: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Sweep the cells, each time opening boxes further between the nearest box and nearest row."""
    least = np.full(len(queries), np.inf, np.float32)
    found = np.zeros(len(queries), np.int64)
    distances = np.empty(WIDTH, np.float32)
    for reach in (0.0, 0.5, 1.0):
        limit = floor if reach == 0 else least - np.float32(1 - reach) * (least - floor)
        for cell in range(len(rows)):
            for i in range(len(queries)):
                if bounds[cell, i] > limit[i] or bounds[cell, i] > least[i]:
                    continue
                bounds[cell, i] = np.inf
                distances[:] = 0
                for column in range(queries.shape[1]):
                    value = queries[i, column]
                    for j in range(WIDTH):
                        distances[j] += abs(values[cell, column, j] - value)
                for j in range(WIDTH):
                    if distances[j] <= least[i] and (
                        distances[j] < least[i] or rows[cell, j] < found[i]
                    ):
                        least[i], found[i] = distances[j], rows[cell, j]
    return found
