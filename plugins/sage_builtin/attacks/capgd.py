from __future__ import annotations

from functools import reduce

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.structure import Structure

RETREATS = 8


class CAPGD(sb.Attack):
    """AutoPGD that keeps to the dataset's constraints, or to what its meter makes of edits.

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
        eps, region = threat.eps * (1 - self.margin), threat.valid(x)
        shown = Valid(detector, region, threat) if region else Whole(detector, x, threat.at(eps))
        step, penalty = (1.0, shown.penalty) if isinstance(shown, Valid) else (2 * eps, None)
        loss, box = sb.cross_entropy(y), shown.box
        attempts = (
            sb.adaptive_ascend(
                shown, start, loss, box, self.steps, step, y=y, penalty=penalty, rewind=False
            )
            for start in (box.sample() if i else shown.start for i in range(self.starts))
        )
        return shown.settle(reduce(sb.Best.merge, attempts).x)


class Whole(nn.Module):
    """The detector, shown each point with its whole numbers rounded."""

    def __init__(self, detector: nn.Module, x: Tensor, threat: sb.Threat):
        super().__init__()
        self.detector, self.start, self.shape = detector, x, Structure(threat, x.shape[1])
        box = threat.box(x)
        limits = self.shape.limits(x, *box)
        self.box = sb.Box(*(box.clamp(self.shape.point(x, edge)) for edge in limits))

    def forward(self, point: Tensor) -> Tensor:
        return self.detector(self.rows(point))

    def rows(self, point: Tensor) -> Tensor:
        exact = self.shape.shift(self.start, point)
        shift = (exact.detach().round() + (exact - exact.detach())).where(self.shape.whole, exact)
        return self.shape.point(self.start, shift)

    def settle(self, point: Tensor) -> Tensor:
        return self.box.clamp(self.rows(point))


class Valid(nn.Module):
    """The detector, shown the valid row of each point, which is given as shares of its ranges."""

    def __init__(self, detector: nn.Module, region: sb.RawRegion, threat: sb.Threat):
        super().__init__()
        self.detector, self.region = detector, region
        self.eps, self.outer = threat.eps, threat.box(region.x)
        self.low, self.high = self.narrowed(region.low), self.narrowed(region.high)
        self.start = (
            ((region.start - self.low) / (self.high - self.low)).nan_to_num().T.to(region.x)
        )
        self.box = sb.Box(torch.zeros_like(self.start), torch.ones_like(self.start))

    def narrowed(self, edge: Tensor) -> Tensor:
        """Pull each number's edge in until it alone keeps every feature within epsilon.

        A penalty cannot do that where a derived feature jumps, or moves thousands of times faster.
        """
        edge = edge.clone()
        for number in range(len(edge)):
            rows = (edge[number] != self.region.start[number]).nonzero()[:, 0]
            for retreat in range(1, RETREATS + 1):
                some = self.region.rows(rows)
                point = some.start.clone()
                point[number] = edge[number, rows]
                given = some.encode(some.values(point))
                out = ~self.outer.rows(rows).contains(given).cpu()
                if not len(rows := rows[out]):
                    break
                share = (self.eps / (given - some.x).abs().amax(1)).cpu()[out].clamp(max=1)
                share = share.double() * (1 - retreat / RETREATS)
                edge[number, rows] = some.start[number, out].lerp(edge[number, rows], share)
        return edge

    def raw(self, shares: Tensor) -> Tensor:
        return self.low.lerp(self.high, shares.T.cpu().double())

    def values(self, shares: Tensor) -> dict:
        """Gradients pass straight through the projection."""
        wanted = self.raw(shares)
        return self.region.values(self.region.project(wanted.detach()) + (wanted - wanted.detach()))

    def forward(self, shares: Tensor) -> Tensor:
        return self.detector(self.region.encode(self.values(shares)))

    def penalty(self, shares: Tensor) -> Tensor:
        """Broken relations, and features that have left the budget."""
        values = self.values(shares)
        return self.region.penalty(values).to(shares) + self.excess(self.region.encode(values))

    def excess(self, rows: Tensor) -> Tensor:
        return (rows - self.outer.clamp(rows).detach()).abs().sum(1) / max(self.eps, 1e-30)

    def settle(self, shares: Tensor) -> Tensor:
        """Valid rows: each is repaired, and while that fails, moved halfway back to its own."""
        region, wanted = self.region, self.raw(shares)
        result = region.x
        for retreat in reversed(range(RETREATS)):
            values = region.values(region.project(region.start.lerp(wanted, 0.5**retreat)))
            rows = region.encode(values)
            valid = region.meets(values).to(rows.device) & (self.excess(rows) == 0)
            result = torch.where(valid[:, None], rows, result)
        return result
