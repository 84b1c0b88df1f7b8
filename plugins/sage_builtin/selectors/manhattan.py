"""Exact nearest rows in Manhattan distance, from a tree of bounding boxes.

The distance to a box is at most that to any row in it, so a search opens only the near ones. Boxes
are cut near a mean, not a median: traffic has heavy tails and many equal values, and a box that
keeps a few far rows is near to everything.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np

from sage_builtin.selectors.routers import first_copies

LEAF = 32
"""The rows of a box that is not cut. The processor compares them with a query side by side."""
RUN = 8
"""The columns that are added between two stores. Rows are padded with zeros to a multiple of it."""
BLOCK = 256
"""The queries that a thread takes at a time."""
PATIENCE = 16
"""The leaves that a query opens alone. After that it shares each reading with its block."""


class Tree(NamedTuple):
    boxes: np.ndarray
    """For each box: its first leaf, the first of its two halves or else 0, and its depth."""
    low: np.ndarray
    high: np.ndarray
    leaves: np.ndarray
    """`(leaves, columns, LEAF)`."""
    rows: np.ndarray
    """The index of each row in `leaves`, `(leaves, LEAF)`."""


class Index:
    """Float32 rows, arranged for searching."""

    def __init__(self, x: np.ndarray):
        distinct = np.flatnonzero(first_copies(x) == np.arange(len(x)))
        rows = np.pad(distinct, (0, -len(distinct) % LEAF), "edge").reshape(-1, LEAF)
        boxes = _cut(x, rows)
        self._columns, width = x.shape[1], _padded(x[:0]).shape[1]
        leaves = np.empty((len(rows), width, LEAF), np.float32)
        edges = np.empty((2, len(boxes), width), np.float32)
        for box, (leaf, half, _) in reversed(list(enumerate(boxes))):
            inside = edges[:, half : half + 2] if half else _padded(x[rows[leaf]])[None]
            edges[:, box] = inside.min((0, 1)), inside.max((0, 1))
            if not half:
                leaves[leaf] = inside[0].T
        self._tree = Tree(boxes, edges[0], edges[1], leaves, rows)
        self._depth = boxes[:, 2].max()

    def known(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of each distinct row, rising, and their values as `(columns, n)`."""
        rows, places = np.unique(self._tree.rows, return_index=True)
        return rows, np.hstack(list(self._tree.leaves))[: self._columns, places]

    def nearest(self, queries: np.ndarray, threads: int = 1) -> np.ndarray:
        """The index of each query's nearest row; of several, the lowest."""

        def search(block: np.ndarray) -> np.ndarray:
            return _search(_padded(block), self._tree, self._depth, PATIENCE)

        blocks = np.split(queries, range(BLOCK, len(queries), BLOCK))
        with ThreadPoolExecutor(threads) as pool:  # starting a thread takes longer than one row
            return np.concatenate(list((pool.map if len(blocks) > 1 else map)(search, blocks)))


def _padded(x: np.ndarray) -> np.ndarray:
    wide = np.zeros((len(x), x.shape[1] + -x.shape[1] % RUN), np.float32)
    wide[:, : x.shape[1]] = x
    return wide


def _cut(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Reorder `rows` so that each box holds a stretch of whole leaves, and give `Tree.boxes`."""
    boxes, ends = [[0, 0, 0]], [len(rows)]
    for box, end in zip(boxes, ends, strict=True):
        start, _, depth = box
        if end - start > 1:
            inside = rows[start:end].ravel()
            sample = x[inside[:: len(inside) // 128 + 1]]
            centre = sample.mean(0)
            column = abs(sample - centre).sum(0).argmax()
            values = x[inside, column]
            below = (values <= centre[column]).sum() % len(inside) or len(inside) / 2
            leaves = min(max(round(below / LEAF), 1), end - start - 1)
            inside[:] = inside[values.argpartition(leaves * LEAF)]
            box[1] = len(boxes)
            boxes += [[start, 0, depth + 1], [start + leaves, 0, depth + 1]]
            ends += [start + leaves, end]
    return np.array(boxes)


@numba.njit(nogil=True, cache=True)
def _search(queries: np.ndarray, tree: Tree, depth: int, patience: int) -> np.ndarray:
    """Where few boxes can be ruled out, reading them for one query would wait on the memory."""
    everyone = np.arange(len(queries))
    least, found = np.full(len(queries), np.inf, np.float32), np.zeros_like(everyone)
    done = np.zeros(len(queries), np.bool_)
    for q in everyone:
        done[q] = _walk(queries, everyone[q : q + 1], tree, depth, patience, least, found)
    _walk(queries, everyone[~done], tree, depth, len(tree.leaves), least, found)
    return found


@numba.njit(nogil=True, cache=True)
def _walk(
    queries: np.ndarray,
    group: np.ndarray,
    tree: Tree,
    depth: int,
    patience: int,
    least: np.ndarray,
    found: np.ndarray,
) -> bool:
    """Take a group of queries down the nearer half first. False if `patience` leaves were too few.

    Each place of the stack holds a box, the queries that wait for it, and their distances to it.
    """
    low, high, leaves, rows = tree.low, tree.high, tree.leaves, tree.rows
    boxes, counts = np.zeros(depth + 2, np.int64), np.zeros(depth + 2, np.int64)
    waiting = np.empty((depth + 2, len(group)), np.int64)
    bounds = np.zeros((depth + 2, len(group)), np.float32)
    distances = np.empty(LEAF, np.float32)
    top, counts[0] = 0, len(group)
    for place, q in enumerate(group):  # assigning the slice takes seconds more to compile
        waiting[0, place] = q
    while top >= 0:
        leaf, half = tree.boxes[boxes[top], 0], tree.boxes[boxes[top], 1]
        count, lean = 0, 0.0
        for place in range(counts[top]):
            q = waiting[top, place]
            if bounds[top, place] > least[q]:
                continue
            if half:
                waiting[top, count] = waiting[top + 1, count] = q
                bounds[top, count] = _bound(queries, q, low, high, half)
                bounds[top + 1, count] = _bound(queries, q, low, high, half + 1)
                lean += bounds[top + 1, count] - bounds[top, count]
            else:
                _measure(queries, q, leaves, leaf, distances)
                for j in range(LEAF):
                    if distances[j] <= least[q] and (
                        distances[j] < least[q] or rows[leaf, j] < found[q]
                    ):
                        least[q], found[q] = distances[j], rows[leaf, j]
            count += 1
        if half and count:
            swap = int(lean > 0)
            boxes[top + swap], boxes[top + 1 - swap] = half, half + 1
            counts[top] = counts[top + 1] = count
            for k in range(count * swap):
                bounds[top, k], bounds[top + 1, k] = bounds[top + 1, k], bounds[top, k]
            top += 1
        else:
            top -= 1
            patience -= count > 0
            if patience < 0:
                return False
    return True


@numba.njit(nogil=True, cache=True, fastmath={"nnan", "nsz", "reassoc"})
def _bound(queries: np.ndarray, q: int, low: np.ndarray, high: np.ndarray, box: int) -> float:
    """The distance to a box, added up in any order, less the most that the order can change it."""
    total = np.float32(0)
    for i in range(queries.shape[1]):
        total += abs(min(max(queries[q, i], low[box, i]), high[box, i]) - queries[q, i])
    return total * (1 - queries.shape[1] * 2.0**-22)


@numba.njit(nogil=True, cache=True, fastmath=False)
def _measure(queries: np.ndarray, q: int, leaves: np.ndarray, leaf: int, out: np.ndarray) -> None:
    """The distances to a leaf's rows, each added up column by column."""
    out[:] = 0
    for run in range(queries.shape[1] // RUN):
        for j in range(len(out)):
            total = out[j]
            for i in range(RUN):
                total += abs(leaves[leaf, run * RUN + i, j] - queries[q, run * RUN + i])
            out[j] = total
