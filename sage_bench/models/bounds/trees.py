"""Proofs and counterexamples for tree ensembles, as claims that branch and bound decides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sage_bench.models.bounds.branching import EVERY, PROVEN, Claim, Pool, Rows, decide
from sage_bench.models.bounds.intervals import UNIT
from sage_bench.models.bounds.structure import altered, hooked
from sage_bench.models.trees.ensemble import HALF_VOTE, TreeEnsemble
from sage_bench.threats.regions import Ball, Box

EFFORT = 200_000
"""The most nodes that one claim about one row may visit: a few milliseconds."""
ROOM = 2**20
"""The nodes that one row's boxes may hold, beyond twice those of the trees."""


class Term(NamedTuple):
    """One sum of a claim: a constant, and a weight for each of the ensemble's outputs."""

    weights: np.ndarray
    constant: float = 0.0
    of_class: int = -1


class TreeProof:
    """An ensemble's trees, with their thresholds numbered as cuts."""

    def __init__(self, ensemble: TreeEnsemble):
        self.ensemble, nodes = ensemble, ensemble.nodes
        inner = nodes.height > 0
        thresholds, rank = np.unique(nodes.threshold[inner], return_inverse=True)
        keys = nodes.feature[inner].astype(np.int64) * len(thresholds) + rank
        keys, cut = np.unique(keys, return_inverse=True)
        self.columns, features = np.unique(keys // max(1, len(thresholds)), return_inverse=True)
        self.cuts = thresholds[keys % max(1, len(thresholds))]
        self.starts = features.searchsorted(np.arange(len(self.columns) + 1))
        own, size = len(inner), 3 * len(inner) + ROOM
        links, reads = np.empty((size, 4), np.int32), np.empty(size, np.uint64)
        links[:own], reads[:own] = -1, inner * EVERY
        left = nodes.left[inner]
        links[:own][inner] = np.column_stack([cut, left, left + 1, features[cut]])
        height, cuts = int(nodes.height.max()), self.cuts.astype(np.float64)
        self.pool = Pool(links, np.empty(size), reads, own, height, features, cuts)
        self.owners = np.repeat(nodes.owner, np.diff(nodes.roots, append=own))
        self.errors = self._errors()

    @classmethod
    def of(cls, detector: nn.Module) -> TreeProof | None:
        """None unless the detector is the harness's own ensemble, and nothing has altered it."""
        if type(detector) is not TreeEnsemble or altered(detector) or hooked():
            return None
        return cls(detector) if detector.is_whole() else None

    def detects(self, box: Box, benign: int, threshold: float) -> Tensor:
        """Whether the attack score is above `threshold` throughout each box, `(n,)`."""
        rows, proven = self._rows(box), np.ones(len(box.lo), bool)
        for terms in self._detection(benign, threshold):
            proven[proven] = self._decide(terms, rows, proven)[0] == PROVEN
        return torch.from_numpy(proven).to(box.lo.device)

    def answers(self, region: Box | Ball, y: Tensor) -> Tensor:
        """Whether the answer is `y` throughout each region, `(n,)`."""
        rows, truth = self._rows(region), y.cpu().numpy()
        proven = np.isin(truth, self.ensemble.classes)
        for own in np.unique(truth[proven]):
            for rival in np.flatnonzero(self.ensemble.classes != own).tolist():
                if (left := proven & (truth == own)).any():
                    proven[left] = self._decide(self._lead(own, rival), rows, left)[0] == PROVEN
        return torch.from_numpy(proven).to(y.device)

    def _detection(self, benign: int, threshold: float) -> Iterator[list[Term]]:
        """The claims that together put the attack score above the threshold."""
        classes = self.ensemble.classes
        each, attacks = np.eye(len(classes)), np.flatnonzero(classes != benign)
        if self.ensemble.votes:  # the odds of votes are above a number where a sum is above 0
            weights = np.where(classes == benign, -np.exp(np.clip(threshold, -60, 60)), 1)
            yield [Term(weights, HALF_VOTE * weights.sum())]
            return
        attacks = attacks[classes[attacks].argsort(kind="stable")]
        for rival in np.flatnonzero(classes == benign):
            yield [Term(-each[rival], -threshold), *(Term(each[k], 0, classes[k]) for k in attacks)]

    def _lead(self, own: int, rival: int) -> list[Term]:
        """The claim that the class `own` scores more than the output `rival`."""
        each = np.eye(len(self.ensemble.classes))
        outputs = np.flatnonzero(self.ensemble.classes == own)
        if len(outputs) == 1:
            return [Term(each[outputs[0]] - each[rival])]
        return [Term(-each[rival]), *(Term(each[k], 0, own) for k in outputs)]

    def _decide(
        self, terms: list[Term], rows: Rows, among: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each term is lowered by the most that float32 could take from it."""
        nodes = self.ensemble.nodes
        weights = np.array([term.weights for term in terms])
        start = np.array([term.constant for term in terms], np.float64) - abs(weights) @ self.errors
        weights = weights.reshape(len(terms), -1, nodes.value.shape[1])
        place, trees = np.nonzero(weights[:, nodes.owner].any(2))
        self.pool.least[: self.pool.own] = np.einsum(
            "nw,nw->n", nodes.value, weights.sum(0)[self.owners]
        )
        classes = np.array([term.of_class for term in terms])
        claim = Claim(nodes.roots[trees].astype(np.int32), place.copy(), start, classes)
        return decide(self.pool, claim, Rows(*(part[among] for part in rows)), EFFORT)

    def _errors(self) -> np.ndarray:
        """The most by which float32 can miss each output, summing its trees in any order."""
        nodes, votes = self.ensemble.nodes, self.ensemble.votes
        largest = np.maximum.reduceat(abs(nodes.value), nodes.roots).astype(np.float64)
        sizes = np.full((nodes.owner.max() + 1, largest.shape[1]), HALF_VOTE * votes)
        np.add.at(sizes, nodes.owner, largest)
        steps = np.bincount(nodes.owner)[:, None] + (64 if votes else 2)  # a log rounds too
        errors = steps * UNIT / np.maximum(1 - steps * UNIT, UNIT) * sizes
        return np.where(sizes < 1e37, errors, 1e100).ravel()

    def _rows(self, region: Box | Ball) -> Rows:
        lo, hi = (edge.detach().float().cpu().numpy() for edge in region.outer_box())
        lo, hi = np.where(lo <= hi, lo, -np.inf), np.where(lo <= hi, hi, np.inf)
        centre, radius = lo, np.full(len(lo), np.inf)
        if isinstance(region, Ball):
            centre = region.centre.detach().float().cpu().numpy()
            radius = 1.00001 * region.reach[:, 0].double().cpu().numpy()
        lo, hi, home = map(self._bins, (lo, hi, centre))
        return Rows(lo, hi, home, np.ascontiguousarray(centre[:, self.columns], np.float64), radius)

    def _bins(self, x: np.ndarray) -> np.ndarray:
        bins = np.empty((len(x), len(self.columns)), np.int32)
        for f, column in enumerate(self.columns):
            start, end = self.starts[f : f + 2]
            bins[:, f] = start + self.cuts[start:end].searchsorted(x[:, column])
        return bins
