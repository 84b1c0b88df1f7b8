"""The structure of table rows, for attacks that keep it: whole numbers and one-hot groups."""

from __future__ import annotations

import torch
from torch import Tensor

import sage_bench as sb


class Structure:
    """The first `columns` of a threat's rows.

    A shift is a change in raw units, so a whole number stays whole under any whole shift, and no
    shift gives back the row bit for bit.
    """

    def __init__(self, threat: sb.Threat, columns: int):
        space, like = threat.space, threat.lower
        numbers = space.numbers[:columns] if space else []
        self.count = len(numbers) if space else columns
        self.log = any(number.log for number in numbers)
        self.scale, self.centre = like.new_ones(columns), like.new_zeros(columns)
        self.whole = torch.zeros_like(self.scale, dtype=torch.bool)
        for i, number in enumerate(numbers):
            self.scale[i], self.centre[i] = number.scale, number.centre
            self.whole[i] = number.integer
        marks = space.marks if space else {}
        self.marks = {i: marks[n.name] for i, n in enumerate(numbers) if n.gaps}
        groups = space.groups.values() if space else []
        self.groups = [g for g in groups if g.stop > g.start and threat.mutable[g].all()]
        self.feature = torch.arange(columns, device=like.device)
        """The feature of each column. The columns of a one-hot group share one."""
        for group in self.groups:
            self.feature[group] = group.start

    def limits(self, rows: Tensor, lo: Tensor, hi: Tensor) -> tuple[Tensor, Tensor]:
        """The least and most shift inside a box, rounded inward. A missing cell stays missing."""
        x = rows[:, : lo.shape[1]]
        low, high = self.shift(x, lo), self.shift(x, hi)
        low = torch.where(self.whole, (low - 1e-3).ceil(), low)
        high = torch.where(self.whole, (high + 1e-3).floor(), high)
        for limit in (low, high):
            limit[:, self.count :] = 0
            for column, mark in self.marks.items():
                limit[:, column] *= rows[:, mark] < 0.5
        return low, high

    def shift(self, x: Tensor, point: Tensor) -> Tensor:
        """From `x` to `point`."""
        return self._raw(point) - self._raw(x) if self.log else (point - x) * self.scale

    def point(self, x: Tensor, shift: Tensor) -> Tensor:
        """`x` after a shift of its numbers."""
        if self.log:
            raw = self._raw(x)
            shift = _signed_log(raw + shift) - _signed_log(raw)
        return torch.addcdiv(x, shift, self.scale)

    def round(self, shift: Tensor) -> Tensor:
        """Towards no change, where the column is a whole number."""
        return torch.where(self.whole, shift.trunc(), shift)

    def by_feature(self, cells: Tensor) -> Tensor:
        """Sums over each feature's columns, in the first of them."""
        return torch.zeros_like(cells).index_add_(1, self.feature, cells) if self.groups else cells

    def _raw(self, x: Tensor) -> Tensor:
        shaped = x * self.scale + self.centre
        return shaped.sign() * shaped.abs().expm1()


def _signed_log(raw: Tensor) -> Tensor:
    return raw.sign() * raw.abs().log1p()
