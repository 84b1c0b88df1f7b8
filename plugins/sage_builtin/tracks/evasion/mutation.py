"""New tries from a row's point, for a search that has no gradient."""

from __future__ import annotations

import torch
from torch import Tensor

import sage_bench as sb

KINDS = 8


class Mutator:
    """`donors` are the traits of benign rows. The rows of `passed` evade at `points`."""

    def __init__(self, region: sb.RawRegion, donors: Tensor, passed: sb.RawRegion, points: Tensor):
        self.region, self.donors, self.points = region, donors, points
        self.evasions = passed.traits(points) if points.shape[1] else donors

    def given(self, tries: int) -> Tensor:
        """Points `(numbers, tries, n)` that imitate benign or evading rows, or copy edits."""
        benign, copies = tries // 2, tries // 4 if self.points.shape[1] else 0
        traits = [
            self._drawn(self.donors, benign),
            self._drawn(self.evasions, tries - benign - copies),
        ]
        made = self.region.towards(torch.cat(traits, 1)).nan_to_num()
        return torch.cat([made, self._drawn(self.points, copies)], 1) if copies else made

    def _drawn(self, pool: Tensor, tries: int) -> Tensor:
        n = self.region.start.shape[1]
        return pool.index_select(1, torch.randint(pool.shape[1], (tries * n,))).view(
            len(pool), tries, n
        )

    def anywhere(self, numbers: Tensor | slice = slice(None)) -> Tensor:
        """Amounts of every order of magnitude."""
        low, high, units = (
            t[numbers] for t in (self.region.low, self.region.high, self.region.units)
        )
        orders = ((high - low) / units).log1p_().nan_to_num_()
        return low + units * orders.mul_(torch.rand(low.shape)).expm1_()

    def brood(self, point: Tensor, tries: int) -> Tensor:
        """Each try changes about one, two, half or all of the numbers that can move.

        Which numbers change, and how, is the same for all rows, which makes a try cheap.
        """
        region, given = self.region, self.given(-(-tries // 4))
        free = (region.low < region.high).any(1)
        odds = torch.tensor([1.2 / free.sum(), 2.5 / free.sum(), 0.5, 1]).repeat(tries // 4)
        draws = torch.rand(len(point), tries) + ~free[:, None]
        chosen = draws <= odds.maximum(draws.amin(0))
        kinds = torch.randint(KINDS, chosen.shape)
        kinds[:, ::3] = 0  # a third of the tries copy from one row alone
        made = point[:, None].repeat(1, tries, 1)
        for kind in range(KINDS):
            numbers, places = (chosen & (kinds == kind)).nonzero().T
            if kind == 0:
                made[numbers, places] = given[numbers, torch.randperm(tries)[places] // 4]
            elif len(numbers):
                made[numbers, places] = self._changed(kind, point[numbers], numbers)
        return made

    def _changed(self, kind: int, now: Tensor, numbers: Tensor) -> Tensor:
        region = self.region
        if kind <= 3:
            return (region.low, region.high, region.start)[kind - 1][numbers]
        if kind == 4:
            return self.anywhere(numbers)
        swing = torch.rand(now.shape).mul_(2).sub_(1).pow_(3)
        if kind == 5:
            return now + swing * (region.high - region.low)[numbers]
        return (now + region.units[numbers] * (kind == 7)) * swing.mul_(5).exp_()
