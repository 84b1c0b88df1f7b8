"""Proofs and counterexamples for trees that read raw columns."""

from __future__ import annotations

from functools import cache

import numpy as np
from torch import nn

from sage_bench.models.bounds import preimage
from sage_bench.models.bounds.branching import Rows
from sage_bench.models.bounds.structure import altered, hooked
from sage_bench.models.bounds.trees import TreeProof, edges
from sage_bench.models.raw import Decoded
from sage_bench.models.trees.ensemble import TreeEnsemble
from sage_bench.models.trees.raw import RawInput, RawTrees
from sage_bench.threats.regions import Ball, Box

NUDGE = 4
"""The float32 steps by which an encoded cell passes a cut, so that it is decoded on that side."""


def tree_proof(detector: nn.Module) -> TreeProof | None:
    """None unless the harness's own code runs the detector's trees, and nothing has altered it."""
    if type(detector) is Decoded and type(raw := detector.detector) is RawTrees:
        parts = [detector, raw, raw.ensemble]
        if any(type(one) is not RawInput for one in raw.inputs):
            return None
    else:
        parts = [detector]
    ensemble = parts[-1]
    if type(ensemble) is not TreeEnsemble or any(map(altered, parts)) or hooked():
        return None
    if not ensemble.is_whole():
        return None
    return RawTreeProof(detector) if type(detector) is Decoded else TreeProof(ensemble)


class RawTreeProof(TreeProof):
    """It bounds each feature over the raw cells that a box stands for. A ball counts as its box."""

    def __init__(self, detector: Decoded):
        assert isinstance(detector.detector, RawTrees)
        self.detector, self.raw = detector, detector.detector
        super().__init__(self.raw.ensemble, len(self.raw.inputs) + len(self.raw.coded))

    def _rows(self, region: Box | Ball, home: np.ndarray | None = None) -> Rows:
        lo, hi = self._ranges(*edges(region))
        centre = lo
        if home is not None:
            centre = self.raw.features(self.raw.given(self.detector.decode(home)))
            centre = np.hstack([np.nan_to_num(centre), np.isnan(centre)])
        return self._in_bins(lo, hi, centre, np.full(len(lo), np.inf))

    def _points(self, home: np.ndarray, rows: Rows, bins: np.ndarray) -> np.ndarray:
        """Only the inputs that are plain numbers move."""
        points, (values, sides) = home.copy(), self._crossings(rows, bins)
        for f in np.flatnonzero(self.columns < len(self.raw.inputs)):
            if (one := self.raw.inputs[self.columns[f]]).table is None:
                moved, number = sides[:, f] != 0, self.detector.space.numbers[one.column]
                cells = number.encode(values[moved, f].astype(np.float64)).astype(np.float32)
                points[moved, one.column] = cells + NUDGE * sides[moved, f] * np.spacing(abs(cells))
        return points

    def _ranges(self, lo: np.ndarray, hi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most of each feature, and then of whether it is a gap."""
        raw, count = self.raw, len(self.raw.inputs) + len(self.raw.coded)
        low, high = np.empty((2, len(lo), 2 * count), np.float32)
        numbers = cache(lambda column: preimage.numbers(self.detector, column, lo, hi))

        def among(feature: int, values: np.ndarray, possible: np.ndarray) -> None:
            gap = np.isnan(values)
            low[:, feature] = np.where(possible & ~gap, values, np.inf).min(1)
            high[:, feature] = np.where(possible & ~gap, values, -np.inf).max(1)
            low[:, count + feature] = ~(possible & ~gap).any(1)
            high[:, count + feature] = (possible & gap).any(1)

        for feature, one in enumerate(raw.inputs):
            if one.matrix == "text":
                cells, possible = preimage.words(self.detector, one.column, lo, hi, one.table or ())
                values = one.of(cells)
            else:
                codes = len(raw.members) * (feature in raw.coded)
                values, possible = _values(one, numbers(one.column), raw.missing, codes)
            values = raw.with_gaps(values)
            among(feature, values, possible)
            for place in np.flatnonzero(raw.coded == feature).tolist():
                among(len(raw.inputs) + place, raw.members[raw.places(values), place], possible)
        return np.minimum(low, high), np.maximum(low, high)


def _values(
    one: RawInput, cells: preimage.Numbers, missing: float, codes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Values that stand for all that an input makes of the cells, and which each row may have.

    They are its values at each end, and at and beside the cells that it singles out.
    """
    with np.errstate(over="ignore"):
        low, high = cells.low.astype(np.float32)[:, None], cells.high.astype(np.float32)[:, None]
    singled = np.array([*(one.table or ()), *range(codes), missing], np.float32)
    sides = (np.nextafter(singled, np.float32(side)) for side in (-np.inf, np.inf))
    shared = np.concatenate([singled, *sides, cells.gaps.astype(np.float32)])
    tried = np.hstack([low, high, np.broadcast_to(shared, (len(low), len(shared)))])
    possible = (low <= tried) & (tried <= high)
    possible[:, tried.shape[1] - len(cells.gaps) :] = cells.gapped[:, None]
    return one.of(tried.ravel()).reshape(tried.shape), possible
