"""What a model's file is, whichever kind it is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.defenses.own_model.inputs import Feed

if TYPE_CHECKING:
    import numpy as np

NEVER = -1e4
"""The score of a class that a model never answers."""


class Sample(NamedTuple):
    """Rows to try a model on. None of them is a test row."""

    raw: dict[str, np.ndarray]
    y: np.ndarray


class Read(NamedTuple):
    """A model that has answered a sample as it should."""

    scores: Tensor
    """Of its own classes, on the sample."""
    detector: Callable[[list[int], int], nn.Module]
    """Makes the detector of raw rows, from the dataset's class for each of its own, and how many
    the dataset has. A class scores the highest of those that stand for it, or else `NEVER`."""


class Saved(ABC):
    names: list[str] | None
    """Its inputs, where the file names them."""
    width: int | None
    """How many inputs it has."""
    classes: int | None
    labels: list[str] | None = None
    """Its classes, where the file names them."""

    @abstractmethod
    def read(self, feed: Feed, names: list[str], sample: Sample, threshold: float | None) -> Read:
        """Refuse the model unless it answers `sample` as it should."""


def require_two_classes(classes: int) -> None:
    if classes > 2:
        raise sb.InputError(f"`threshold` is for two classes, and the model has {classes}.")
