"""The least and most that any edits within a budget make of each of a meter's columns."""

from __future__ import annotations

import torch
from torch import Tensor, inf

from sage_bench.threats.formulas.intervals import Interval, interval
from sage_bench.threats.formulas.values import Values, value
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.fitting import agrees
from sage_bench.threats.sender.limits import Allowance, Limits
from sage_bench.threats.sender.physics import NOTHING, Edited


class Ranges:
    def __init__(self, sender: CompiledSender, cells: Values, real: Values, budget: Allowance):
        self.sender, self.cells, self.budget = sender, cells, budget
        self.old = Edited(real, {}, sender.meter)
        self.limits = Limits(self.old, budget, sender.meter, sender.ends)

    def of(self, name: str) -> Interval:
        """Of a number that is not fixed. NaN stands for a cell that stays empty."""
        if self.sender.mark(name) == "unexplained":
            anything = torch.full_like(self.budget.bytes, inf)
            return Interval(-anything, anything)
        low = high = own = self.cells[name]
        if name in self.sender.spaced:
            low = own.clamp(max=1).where(self.budget.spacing > 0, own)
        if name in self.sender.moved:
            low, high = self._by_formula(name)
        if reach := self.sender.reach.get(name):
            moves = self.reaches(name)
            least = interval(reach.low, self.limits, self.old).low if reach.low else NOTHING - inf
            most = interval(reach.high, self.limits, self.old).high if reach.high else NOTHING + inf
            least = least.where(least == own, least - _rounding(least))
            most = most.where(most == own, most + _rounding(most))
            low, high = low.fmin(least).where(moves, low), high.fmax(most).where(moves, high)
        return Interval(low, high)

    def reaches(self, name: str) -> Tensor:
        """The rows on which a column with no formula can move. An unexplained one does on all."""
        if (reach := self.sender.reach.get(name)) is None:
            return self.limits.moves | True
        applies = value(reach.when, self.old, self.old) if reach.when else True
        return (self.limits.moves | value(reach.free, self.old, self.old)) & applies

    def _by_formula(self, name: str) -> Interval:
        """A cell that does not meet its formula may become anything, once the formula moves."""
        formula, own = self.sender.moved[name], self.cells[name]
        before = value(formula, self.old, self.old)
        least, most = interval(formula, self.limits, self.old)
        moves = (least != before) | (most != before)
        if name in self.sender.unset:
            moves = moves | (own.isnan() & self.limits.moves)
        moves = moves & (before.isfinite() | self.limits.moves)
        trusted = agrees(own, before, self.sender.meter.tolerance) | own.isnan()
        slack = (own - before).abs().nan_to_num()
        if any(q.statistic in ("mean", "std") for q in self.sender.quantities([name])):
            slack = slack + 1e-10 * (1 + own.abs().nan_to_num())  # a running mean is never whole
        least = (least - slack - _rounding(least)).where(trusted, own.clamp(max=0).minimum(least))
        most = (most + slack + _rounding(most)).where(trusted, inf)
        return Interval(least.fmin(own).where(moves, own), most.fmax(own).where(moves, own))


def _rounding(edge: Tensor) -> Tensor:
    """A meter may work a fraction out in single precision, and print it with six decimals."""
    return (1e-6 * (1 + edge.abs())).where(edge % 1 > 0, 0)
