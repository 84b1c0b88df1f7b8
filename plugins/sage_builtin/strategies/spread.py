"""Farthest-first picking: exact on few rows, and cell by cell on many."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from sage_builtin.strategies.sampling import uniform

EXACT = 4096  # the most rows that are treated as one cell
CELL = 256
ANCHORS = 256
Merit = Callable[[Tensor, Tensor], Tensor]
"""From the distances of some rows, and their indices, to their merits. It rises with distance."""


def farthest_first(
    x: np.ndarray, taken: int, size: int, merit: Merit = lambda distance, rows: distance
) -> np.ndarray:
    """Pick `size` rows, each time the one with the most merit, and give their indices in order.

    A row's distance is to the nearest row that is picked already or among the first `taken`.
    Many rows are cut into cells of neighbours, and a row sees only its own cell and a sample of
    the taken rows. Merits only fall, so merging the cells' picks by merit gives the order in which
    one loop over all cells would make them.
    """
    points = torch.from_numpy(x)
    parts = list(_cells(x, np.arange(len(x)), len(x) if len(x) <= EXACT else CELL))
    width = max(map(len, parts))
    index = torch.from_numpy(np.stack([np.resize(cell, width) for cell in parts]))
    repeated = torch.arange(width) >= torch.tensor([len(cell) for cell in parts])[:, None]
    anchors = points[uniform(taken, ANCHORS)]
    merits = torch.full((len(x),), -torch.inf)
    for rows, padding in zip(index.split(64), repeated.split(64), strict=True):
        cell = points[rows]
        centre = cell.mean(1, keepdim=True)  # small numbers keep float32 distances accurate
        apart = torch.cdist(cell - centre, cell - centre)
        nearest = apart.masked_fill((rows >= taken)[:, :, None], torch.inf).amin(1)
        nearest = nearest.minimum(torch.cdist(cell - centre, anchors - centre).amin(2))
        now = merit(nearest, rows).masked_fill((rows < taken) | padding, -torch.inf)
        found = _greedy(now.numpy(), merit(apart, rows[:, None]).numpy(), min(size, width))
        merits[rows[~padding]] = torch.from_numpy(found)[~padding]
    return taken + merits[taken:].argsort(descending=True, stable=True)[:size].numpy()


def _greedy(now: np.ndarray, after: np.ndarray, steps: int) -> np.ndarray:
    """Each row's merit when picked. Picking `i` caps `j`'s at `after[cell, i, j]`."""
    found, each = np.full_like(now, -np.inf), np.arange(len(now))
    for _ in range(steps):
        pick = now.argmax(1)
        found[each, pick] = np.maximum(found[each, pick], now[each, pick])
        np.minimum(now, after[each, pick], out=now)
        now[each, pick] = -np.inf
    return found


def _cells(x: np.ndarray, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Halve `rows` along their most varied column until at most `size` are left."""
    if len(rows) <= size:
        yield rows
        return
    column = x[rows[:: len(rows) // 64 + 1]].var(0).argmax()
    half = size * round(len(rows) / size / 2)
    for part in np.split(rows[np.argpartition(x[rows, column], half)], [half]):
        yield from _cells(x, part, size)
