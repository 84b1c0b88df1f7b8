"""Scores of a confusion matrix whose rows are the true classes, and the interval of a share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv


def confusion(y: ArrayLike, predicted: ArrayLike, classes: int) -> np.ndarray:
    """`predicted` is `(n,)`, or `(draws, n)` to count every draw."""
    cells = np.asarray(y, dtype=np.int64) * classes + np.asarray(predicted)
    return np.bincount(cells.ravel(), minlength=classes**2).reshape(classes, classes)


def macro_f1(matrix: np.ndarray) -> float:
    """The mean F1 of the classes that occur or are predicted, as scikit-learn has it."""
    mentions = matrix.sum(0) + matrix.sum(1)
    return float(np.mean(2 * matrix.diagonal()[mentions > 0] / mentions[mentions > 0]))


def summarise(matrix: np.ndarray) -> dict[str, Any]:
    rows = matrix.sum(1)
    return {
        "macro_f1": macro_f1(matrix),
        "accuracy": float(matrix.trace() / rows.sum()),
        "balanced_accuracy": float(np.mean(matrix.diagonal()[rows > 0] / rows[rows > 0])),
    }


def interval(share: float, trials: float) -> np.ndarray:
    """Clopper and Pearson's 95% interval. `trials` need not be whole."""
    hits, misses = share * trials, (1 - share) * trials
    low = betaincinv(hits, misses + 1, 0.025) if hits > 1e-9 else 0
    return np.array([low, betaincinv(hits + 1, misses, 0.975) if misses > 1e-9 else 1], float)
