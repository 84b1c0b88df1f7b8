"""Drawing and ranking rows, with chance taken from NumPy's global generator."""

from collections.abc import Callable

import numpy as np

Ask = Callable[[np.ndarray], np.ndarray]


def uniform(rows: int, size: int) -> np.ndarray:
    """The sorted indices of `size` random rows, or of all if there are no more."""
    return np.sort(np.random.permutation(rows)[:size])


def stratified(groups: np.ndarray, size: int) -> np.ndarray:
    """The indices of `size` random rows: one of each group first, then the same share of each."""
    order = np.random.permutation(len(groups))
    position, shuffled = np.empty(len(groups)), groups[order]
    for group in np.bincount(groups).nonzero()[0]:
        inside = np.flatnonzero(shuffled == group)
        position[inside] = np.arange(len(inside)) / len(inside)
    return order[np.argsort(position, kind="stable")[:size]]


def top(merit: np.ndarray, size: int) -> np.ndarray:
    """The indices of the `size` highest values, highest first, with ties in random order."""
    order = np.random.permutation(len(merit))
    return order[np.argsort(-merit[order], kind="stable")[:size]]
