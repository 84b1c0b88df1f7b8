"""Proofs and counterexamples for tree ensembles, as claims that branch and bound decides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sage_bench.models.bounds.branching import EVERY, PROVEN, REFUTED, Claim, Pool, Rows, decide
from sage_bench.models.bounds.intervals import UNIT
from sage_bench.models.trees.ensemble import HALF_VOTE, TreeEnsemble
from sage_bench.threats.regions import Ball, Box

EFFORT = 2_000_000
"""The most nodes that one claim about one row may visit: some tens of milliseconds."""
ROOM = 2**22
"""For the nodes of one row's boxes, beyond twice the trees' own."""
TIE = 1e-5
"""How far a counterexample goes past a tie that would not change the answer."""


class Term(NamedTuple):
    """One sum of a claim: a constant, and a weight for each of the ensemble's outputs."""

    weights: np.ndarray
    constant: float = 0.0
    of_class: int = -1


class TreeProof:
    """An ensemble's trees, with their thresholds numbered as cuts.

    With `gaps`, each split first asks the feature `gaps` places on: 1 where its own is missing.
    """

    def __init__(self, ensemble: TreeEnsemble, gaps: int = 0):
        self.ensemble, nodes = ensemble, ensemble.nodes
        splits, count = np.flatnonzero(nodes.height), len(nodes.height)
        entry = np.arange(count)
        feature, threshold = nodes.feature[splits].astype(np.int64), nodes.threshold[splits]
        children = nodes.left[splits, None] + np.arange(2)
        if gaps:
            entry[splits] = count + np.arange(len(splits))
            usual = entry[nodes.left[splits] + ~nodes.missing_left[splits]]
            children = np.vstack([entry[children], np.column_stack([splits, usual])])
            feature = np.append(feature, feature + gaps)
            threshold = np.append(threshold, np.full_like(threshold, 0.5))
            splits, count = np.append(splits, entry[splits]), count + len(splits)
        thresholds, rank = np.unique(threshold, return_inverse=True)
        keys, cut = np.unique(feature * len(thresholds) + rank, return_inverse=True)
        feature, rank = np.divmod(keys, max(1, len(thresholds)))
        self.columns, features = np.unique(feature, return_inverse=True)
        self.cuts, self.roots = thresholds[rank], entry[nodes.roots].astype(np.int32)
        self.starts = features.searchsorted(np.arange(len(self.columns) + 1))
        self.owners = np.repeat(nodes.owner, np.diff(nodes.roots, append=len(entry)))
        self.errors = self._errors()
        self._links = np.full((count, 4), -1, np.int32)
        self._links[splits] = np.column_stack([cut, children, features[cut]])
        self._features = features

    def detects(self, box: Box, benign: int, threshold: float, effort: int = EFFORT) -> Tensor:
        """Whether the attack score is above `threshold` throughout each box, `(n,)`."""
        rows, proven = self._rows(box), np.ones(len(box.lo), bool)
        for terms in self._detection(benign, threshold):
            proven[proven] = self._decide(terms, rows, proven, effort)[0] == PROVEN
        return torch.from_numpy(proven).to(box.lo.device)

    def answers(
        self, region: Box | Ball, y: Tensor, lead: float = 0, effort: int = EFFORT
    ) -> Tensor:
        """Whether the score of `y` is highest by over `lead` throughout each region, `(n,)`."""
        rows, truth = self._rows(region), y.cpu().numpy()
        proven = np.isin(truth, self.ensemble.classes)
        for own in np.unique(truth[proven]):
            for rival in np.flatnonzero(self.ensemble.classes != own).tolist():
                if (left := proven & (truth == own)).any():
                    terms = self._lead(own, rival, lead)
                    proven[left] = self._decide(terms, rows, left, effort)[0] == PROVEN
        return torch.from_numpy(proven).to(y.device)

    def counterexamples(
        self,
        region: Box | Ball,
        near: Tensor,
        y: Tensor,
        benign: int | None = None,
        threshold: float | None = None,
        effort: int = EFFORT,
    ) -> tuple[Tensor, Tensor]:
        """Points close to `near` at which the answer is not `y`, and which rows have one.

        With `benign`, the answer is that class, or the attack score is at most a given `threshold`.
        In a ball, the points are close to its centre.
        """
        near = region.centre if isinstance(region, Ball) else near
        home, truth = near.detach().float().cpu().numpy(), y.cpu().numpy()
        rows, standing = self._rows(region, home), np.ones(len(home), bool)
        bins = rows.home.copy()
        for terms, among in self._goals(truth, benign, threshold):
            if (left := standing & among).any():
                verdicts, found = self._decide(terms, rows, left, effort, rounding=False)
                fallen = np.flatnonzero(left)[verdicts == REFUTED]
                bins[fallen], standing[fallen] = found[verdicts == REFUTED], False
        points = torch.from_numpy(self._points(home, rows, bins)).to(near)
        return points, torch.from_numpy(~standing).to(near.device)

    def _goals(
        self, truth: np.ndarray, benign: int | None, threshold: float | None
    ) -> Iterator[tuple[list[Term], np.ndarray]]:
        """Claims whose counterexamples are what an attack wants, each with its rows."""
        classes = self.ensemble.classes
        each = np.eye(len(classes))
        if benign is None:
            for own in np.intersect1d(truth, classes):
                for rival in np.flatnonzero(classes != own).tolist():
                    yield self._lead(own, rival, -TIE * (classes[rival] > own)), truth == own
        elif threshold is not None or self.ensemble.votes:
            odds = -TIE if threshold is None else threshold
            yield from ((terms, truth >= 0) for terms in self._detection(benign, odds))
            if threshold is None and len(classes) > 2:  # fewer votes may do, but then may not
                for own in np.intersect1d(truth, classes):
                    yield self._lead(own, benign, -TIE), truth == own
        else:
            attacks = [Term(each[k], 0, 0) for k in np.flatnonzero(classes != benign)]
            for rival in np.flatnonzero(classes == benign).tolist():
                yield [Term(-each[rival], TIE), *attacks], truth >= 0

    def _detection(self, benign: int, threshold: float) -> Iterator[list[Term]]:
        """The claims that together put the attack score above the threshold."""
        classes = self.ensemble.classes
        each, attacks = np.eye(len(classes)), np.flatnonzero(classes != benign)
        if self.ensemble.votes:
            yield _outvote(each[attacks].sum(0), each[benign], threshold)
            return
        attacks = attacks[classes[attacks].argsort(kind="stable")]
        for rival in np.flatnonzero(classes == benign):
            yield [Term(-each[rival], -threshold), *(Term(each[k], 0, classes[k]) for k in attacks)]

    def _lead(self, own: int, rival: int, lead: float) -> list[Term]:
        """The claim that the class `own` scores over `lead` more than the output `rival`."""
        each = np.eye(len(self.ensemble.classes))
        if self.ensemble.votes:
            return _outvote(each[own], each[rival], lead)
        outputs = np.flatnonzero(self.ensemble.classes == own)
        return [Term(-each[rival], -lead), *(Term(each[k], 0, own) for k in outputs)]

    def _decide(
        self, terms: list[Term], rows: Rows, among: np.ndarray, effort: int, rounding: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """No two terms share a tree. With `rounding`, each loses the most that float32 could."""
        nodes, own = self.ensemble.nodes, len(self._links)
        weights = np.array([term.weights for term in terms])
        start = np.array([term.constant for term in terms]) - rounding * abs(weights) @ self.errors
        weights = weights.reshape(len(terms), -1, nodes.value.shape[1])
        place, trees = np.nonzero(weights[:, nodes.owner].any(2))
        classes = np.array([term.of_class for term in terms])
        claim = Claim(self.roots[trees], place.copy(), start, classes)
        size = 3 * own + ROOM  # what is never written takes no memory
        links, least, reads = np.empty((size, 4), np.int32), np.empty(size), np.empty(size, "u8")
        links[:own], reads[:own] = self._links, (self._links[:, 0] >= 0) * EVERY
        least[: len(self.owners)] = np.einsum("nw,nw->n", nodes.value, weights.sum(0)[self.owners])
        height, cuts = 2 * int(nodes.height.max()), self.cuts.astype(np.float64)
        pool = Pool(links, least, reads, own, height, self._features, cuts)
        return decide(pool, claim, Rows(*(part[among] for part in rows)), effort)

    def _errors(self) -> np.ndarray:
        """The most by which float32 can miss each output, summing its trees in any order."""
        nodes, votes = self.ensemble.nodes, self.ensemble.votes
        largest = np.maximum.reduceat(abs(nodes.value), nodes.roots).astype(np.float64)
        sizes = np.full((nodes.owner.max() + 1, largest.shape[1]), HALF_VOTE * votes)
        np.add.at(sizes, nodes.owner, largest)
        steps = np.bincount(nodes.owner)[:, None] + (64 if votes else 2)  # a log rounds too
        errors = steps * UNIT / np.maximum(1 - steps * UNIT, UNIT) * sizes
        return np.where(sizes < 1e29, errors, 1e100).ravel()

    def _rows(self, region: Box | Ball, home: np.ndarray | None = None) -> Rows:
        lo, hi = edges(region)
        if not isinstance(region, Ball):
            return self._in_bins(lo, hi, lo if home is None else home, np.full(len(lo), np.inf))
        radius = region.reach * 1.00001 if home is None else region.radius
        centre = region.centre.detach().float().cpu().numpy()
        return self._in_bins(lo, hi, centre, radius[:, 0].double().cpu().numpy())

    def _in_bins(self, lo: np.ndarray, hi: np.ndarray, home: np.ndarray, radii: np.ndarray) -> Rows:
        cells = np.stack([x.T[self.columns] for x in (lo, hi, home)], 1)
        bins = np.empty(cells.shape, np.int32)
        for f, (start, end) in enumerate(zip(self.starts, self.starts[1:], strict=False)):
            bins[f] = start + self.cuts[start:end].searchsorted(cells[f])
        lo, hi, home = bins.transpose(1, 2, 0).copy()
        return Rows(lo, hi, home, np.ascontiguousarray(cells[:, 2].T, np.float64), radii)

    def _points(self, home: np.ndarray, rows: Rows, bins: np.ndarray) -> np.ndarray:
        points, (values, sides) = home.copy(), self._crossings(rows, bins)
        points[:, self.columns] = np.where(sides, values, rows.centre)
        return points

    def _crossings(self, rows: Rows, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value in each bin that is nearest to home, and on which side of home it lies."""
        sides = np.sign(bins - rows.home)
        cuts = np.append(self.cuts, np.float32(0))[bins - (sides > 0)]
        return np.where(sides > 0, np.nextafter(cuts, np.float32(np.inf)), cuts), sides


def edges(region: Box | Ball) -> tuple[np.ndarray, np.ndarray]:
    """Of its outer box, in float32. Where they are NaN or cross, a cell may be anything."""
    lo, hi = (edge.detach().float().cpu().numpy() for edge in region.outer_box())
    return np.where(lo <= hi, lo, -np.inf), np.where(lo <= hi, hi, np.inf)


def _outvote(own: np.ndarray, rivals: np.ndarray, lead: float) -> list[Term]:
    """The log of one count of votes leads that of another where a weighted sum is above 0."""
    weights = own - np.exp(np.clip(lead, -60, 60)) * rivals
    return [Term(weights, HALF_VOTE * weights.sum())]
