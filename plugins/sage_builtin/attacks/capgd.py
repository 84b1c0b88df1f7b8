from __future__ import annotations

from functools import reduce

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.structure import Structure

RETREATS = 8


class CAPGD(sb.Attack):
    """AutoPGD that keeps to the dataset's constraints: controlled features, types and relations.

    Simonetto, Ghamizi and Cordy, "Constrained Adaptive Attack: Effective Adversarial Attack Against
    Deep Neural Networks for Tabular Data", NeurIPS 2024. Its budget is epsilon, for derived
    features too. Without constraints every number is controlled, and only types are kept.
    """

    steps: PositiveInt = 10
    """How many steps to take from each start."""
    starts: PositiveInt = 2
    """The first start is the row itself, and the others are random."""
    margin: float = Field(default=0.01, ge=0, lt=1)
    """The share of epsilon that the search leaves free for repairs."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        eps = threat.eps * (1 - self.margin)
        valid = Valid(detector, x, threat, threat.at(eps).box(x))
        loss, box, penalty = sb.cross_entropy(y), valid.box, valid.penalty if valid.region else None
        attempts = (
            sb.adaptive_ascend(
                valid, start, loss, box, self.steps, 2 * eps, y=y, penalty=penalty, rewind=False
            )
            for start in (box.sample() if i else x for i in range(self.starts))
        )
        return valid.settle(reduce(sb.Best.merge, attempts).x)


class Valid(nn.Module):
    """The detector, shown each point with its whole numbers rounded and its derived features."""

    def __init__(self, detector: nn.Module, x: Tensor, threat: sb.Threat, box: sb.Box):
        super().__init__()
        self.detector, self.x, self.eps, self.outer = detector, x, threat.eps, threat.box(x)
        self.shape, self.region = Structure(threat, x.shape[1]), sb.FeasibleSet.decoded(threat, x)
        low, high = self.shape.limits(x, box.lo, box.hi)
        if self.region:
            self.controlled = [
                self.region.space.columns.index(name) for name in self.region.rules.controlled
            ]
            least, most = torch.zeros_like(low), torch.zeros_like(high)
            least[:, self.controlled] = (self.region.low - self.region.start).T.to(x)
            most[:, self.controlled] = (self.region.high - self.region.start).T.to(x)
            low, high = low.maximum(least), high.minimum(most)
            low, high = self.narrowed(self.region, low), self.narrowed(self.region, high)
        self.box = sb.Box(*(box.clamp(self.shape.point(x, edge)) for edge in (low, high)))

    def narrowed(self, region: sb.FeasibleSet, edge: Tensor) -> Tensor:
        """Pull each feature's edge in until it alone keeps the derived features within epsilon.

        A penalty cannot do that where a derived feature jumps, or moves thousands of times faster.
        """
        for feature in self.controlled:
            rows = edge[:, feature].nonzero()[:, 0]
            for retreat in range(1, RETREATS + 1):
                some, shift = region.rows(rows.cpu()), edge.new_zeros(len(rows), edge.shape[1])
                shift[:, feature] = edge[rows, feature]
                given = some.encode(some.values(self.raw(some, shift)))
                out = (self.outer.rows(rows).clamp(given) != given).any(1)
                if not len(rows := rows[out]):
                    break
                share = self.eps / (given - some.x)[out].abs().amax(1)
                edge[rows, feature] *= share.clamp(max=1) * (1 - retreat / RETREATS)
                edge = self.shape.round(edge)
        return edge

    def forward(self, point: Tensor) -> Tensor:
        return self.detector(self.rows(self.shift(point)))

    def shift(self, point: Tensor) -> Tensor:
        exact = self.shape.shift(self.x, point)
        return torch.where(
            self.shape.whole, exact.detach().round() + (exact - exact.detach()), exact
        )

    def raw(self, region: sb.FeasibleSet, shift: Tensor) -> Tensor:
        return region.start + shift[:, self.controlled].T.cpu()

    def rows(self, shift: Tensor) -> Tensor:
        if region := self.region:
            return region.encode(region.values(self.raw(region, shift)))
        return self.shape.point(self.x, shift)

    def penalty(self, point: Tensor) -> Tensor:
        """Broken relations, and derived features that have left the budget."""
        assert self.region
        values = self.region.values(self.raw(self.region, self.shift(point)))
        return self.region.penalty(values).to(point) + self.excess(self.region.encode(values))

    def excess(self, rows: Tensor) -> Tensor:
        return (rows - self.outer.clamp(rows).detach()).abs().sum(1) / max(self.eps, 1e-30)

    def settle(self, point: Tensor) -> Tensor:
        """Valid rows: each is repaired, and while that fails, moved halfway back to its own."""
        if not (region := self.region):
            return self.box.clamp(self.rows(self.shift(point)))
        result, wanted = self.x, self.raw(region, self.shift(point))
        for retreat in reversed(range(RETREATS)):
            values = region.values(region.project(region.start.lerp(wanted, 0.5**retreat)))
            rows = region.encode(values)
            valid = region.meets(values).to(rows.device) & (self.excess(rows) == 0)
            result = torch.where(valid[:, None], rows, result)
        return result
