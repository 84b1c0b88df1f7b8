"""Boosted trees whose least score in a box is that of one corner.

Each column that moves is read twice. The score rises with one copy and falls with the other, so no
point of a box scores less than (its low edge, its high edge), and none more than the reverse.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import sage_bench as sb

BINS = 256
MASS = 20_000
"""XGBoost's weight for a weight of 1, so that its penalties do not depend on the table's size."""


class Corners(NamedTuple):
    """Rows as the trees are shown them, with weights that at first sum to 1."""

    rising: np.ndarray
    falling: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, rising: np.ndarray, falling: np.ndarray, weight: np.ndarray) -> Corners:
        """Rows that are alike become one."""
        first, weight = _distinct(np.hstack([rising, falling]), weight)
        return cls(rising[first], falling[first], weight / weight.sum())

    @classmethod
    def joined(cls, parts: Sequence[Corners], shares: Sequence[float] = ()) -> Corners:
        rising, falling, weights = zip(*parts, strict=True)
        shares = shares or [1] * len(parts)
        weight = np.concatenate([w * share for w, share in zip(weights, shares, strict=True)])
        return cls(np.vstack(rising), np.vstack(falling), weight / weight.sum())

    def times(self, factor: float) -> Corners:
        return self._replace(weight=factor * self.weight)


class Feature(NamedTuple):
    column: int
    sign: int
    """1 for a rising copy, -1 for a falling one, and 0 for a column that does not move."""
    cuts: np.ndarray

    def bins(self, rows: Corners) -> np.ndarray:
        return self.cuts.searchsorted(_cells(rows, self.column, self.sign)).astype(np.uint8)


class Booster:
    """A score that is high at the corners `above` and low at those `below`."""

    def __init__(self, above: Corners, below: Corners, moving: np.ndarray, **settings: Any):
        import xgboost

        every = [
            Feature(column, sign, _cuts(above, below, column, sign))
            for column, moves in enumerate(moving)
            for sign in ((1, -1) if moves else (0,))
        ]
        self.features = [feature for feature in every if len(feature.cuts)] or every[:1]
        bins = np.vstack([self._bins(above), self._bins(below)])
        y = np.arange(len(bins)) < len(above.weight)
        first, weight = _distinct(np.column_stack([bins, y]), np.r_[above.weight, below.weight])
        rounds, threads = settings.pop("rounds"), torch.get_num_threads()
        rows = xgboost.QuantileDMatrix(bins[first], y[first], max_bin=BINS + 1, nthread=threads)
        rows.set_weight(MASS * weight)  # only now, or light bins would be merged
        settings |= {"objective": "binary:logistic", "base_score": 0.5, "max_bin": BINS + 1}
        settings |= {"monotone_constraints": tuple(f.sign for f in self.features)}
        self.model = xgboost.train(settings | {"nthread": threads}, rows, rounds)

    def scores(self, rows: Corners) -> np.ndarray:
        return self.model.inplace_predict(self._bins(rows), predict_type="margin")

    def trees(self) -> list[sb.Tree]:
        """Its trees over encoded rows, in which both copies are the column itself."""
        columns = np.array([feature.column for feature in self.features])
        cuts = np.full((len(columns), BINS), np.inf, np.float32)
        for own, feature in zip(cuts, self.features, strict=True):
            own[: len(feature.cuts)] = feature.cuts
        trees = []
        for tree in sb.TreeEnsemble.from_xgboost(self.model).sums[1]:
            last = np.where(tree.left < 0, 0, tree.threshold).astype(int)  # the last bin to go left
            read = {"feature": columns[tree.feature], "threshold": cuts[tree.feature, last]}
            trees.append(tree._replace(**read))
        return trees

    def _bins(self, rows: Corners) -> np.ndarray:
        return np.column_stack([feature.bins(rows) for feature in self.features])


def _cells(rows: Corners, column: int, sign: int) -> np.ndarray:
    return (rows.falling if sign < 0 else rows.rising)[:, column]


def _cuts(above: Corners, below: Corners, column: int, sign: int) -> np.ndarray:
    """Where a split could help: half way between neighbours of which the right one is `above`.

    Quantiles would miss the narrow gaps between the edge of many boxes and the rows just outside.
    """
    cells = [_cells(side, column, sign) for side in (above, below)]
    values, place = np.unique(np.concatenate(cells), return_inverse=True)
    high, low = (
        np.bincount(own, side.weight, len(values))
        for own, side in zip(np.split(place, [len(cells[0])]), (above, below), strict=True)
    )
    rises, falls = (low[:-1] > 0) & (high[1:] > 0), (high[:-1] > 0) & (low[1:] > 0)
    gaps = np.flatnonzero(rises & (sign >= 0) | falls & (sign <= 0))
    if len(gaps) >= BINS:  # keep the weightiest gap of each stretch
        runs = np.add.reduceat(high + low, np.r_[0, gaps + 1])
        worth = np.sqrt(runs[:-1] + runs[1:])
        stretch = np.minimum(worth.cumsum() / worth.sum() * (BINS - 1), BINS - 2).astype(int)
        order = np.lexsort((worth, stretch))
        gaps = gaps[order[np.diff(stretch[order], append=BINS) > 0]]
    middle = values[gaps] / 2 + values[gaps + 1] / 2
    return np.where(middle < values[gaps + 1], middle, values[gaps])


def _distinct(rows: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each group of equal rows, and the group's weight."""
    digests = pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()
    _, first, group = np.unique(digests, return_index=True, return_inverse=True)
    return first, np.bincount(group, weight)
