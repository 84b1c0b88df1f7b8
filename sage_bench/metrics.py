"""Scores, all computed from a confusion matrix whose rows are the true classes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def confusion(y: ArrayLike, predicted: ArrayLike, classes: int) -> np.ndarray:
    """`predicted` is `(n,)`, or `(draws, n)` to count every draw."""
    cells = np.asarray(y, dtype=np.int64) * classes + np.asarray(predicted)
    return np.bincount(cells.ravel(), minlength=classes**2).reshape(classes, classes)


def macro_f1(matrix: np.ndarray) -> float:
    """The mean F1 of the classes that occur or are predicted, as scikit-learn has it."""
    mentions = matrix.sum(0) + matrix.sum(1)
    return float(np.mean(2 * matrix.diagonal()[mentions > 0] / mentions[mentions > 0]))


def summarise(matrix: np.ndarray, benign: int | None) -> dict[str, Any]:
    """The score fields of a record. Any attack class counts as a detection, and as an alarm."""
    rows = matrix.sum(1)
    fields = {
        "rows": int(rows.sum()),
        "macro_f1": macro_f1(matrix),
        "accuracy": float(matrix.trace() / rows.sum()),
        "balanced_accuracy": float(np.mean(matrix.diagonal()[rows > 0] / rows[rows > 0])),
        "confusion": matrix.tolist(),
    }
    if benign is not None:
        alarms = rows - matrix[:, benign]
        if attacks := rows.sum() - rows[benign]:
            fields["detection_rate"] = float((alarms.sum() - alarms[benign]) / attacks)
        if rows[benign]:
            fields["false_alarm_rate"] = float(alarms[benign] / rows[benign])
    return fields
