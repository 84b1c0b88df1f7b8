"""What real rows have in common: the values that each column takes, and formulas between them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import sage_bench as sb

OPERATIONS = [np.divide, np.multiply, np.add]
SCREENING_ROWS, CHECKING_ROWS = 12, 500
MOST_COLUMNS = 128
HOLDS = 0.9
"""The share of rows that have to meet a formula."""


class Formula(NamedTuple):
    """Column `result` is `factor * OPERATIONS[operation](left, right)`. Column -1 is all ones."""

    result: int
    operation: int
    left: int
    right: int
    factor: float

    def value(self, raw: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            found = self.factor * OPERATIONS[self.operation](raw[:, self.left], raw[:, self.right])
        return np.nan_to_num(found, posinf=0, neginf=0)


class Realism:
    """Learnt from the encoded rows `known`. Without a feature space, those are their own units."""

    def __init__(self, known: Tensor, threat: sb.Threat):
        self.numbers = threat.space.numbers[:MOST_COLUMNS] if threat.space else []
        self.columns = threat.mutable.nonzero()[:, 0]
        values = [known[:, column].unique() for column in self.columns]
        self.values = torch.nn.utils.rnn.pad_sequence(values or [known[0]], True, torch.inf)
        """Each movable column's distinct values, in order."""
        self.formulas = self._mine(self._raw(known[:: 1 + len(known) // CHECKING_ROWS]))
        self.related = torch.zeros_like(threat.mutable)
        self.related[[c for f in self.formulas for c in (f.result, f.left, f.right) if c >= 0]] = (
            True
        )

    def typed(self, box: sb.Box, x: Tensor) -> sb.Box:
        """The box, with its edges moved in to whole numbers where a column has only those."""
        lo, hi = box.lo.clone(), box.hi.clone()
        for edge, inward, slack in (lo, np.ceil, -1e-3), (hi, np.floor, 1e-3):
            for i, number in enumerate(self.numbers):
                if number.integer:
                    whole = inward(number.decode(edge[:, i].cpu().numpy()) + slack)
                    edge[:, i] = x.new_tensor(number.encode(whole))
        return sb.Box(box.clamp(lo).minimum(x), box.clamp(hi).maximum(x))

    def choices(self, box: sb.Box) -> tuple[Tensor, Tensor]:
        """For each movable column and row: its first value inside the box, and how many are."""
        lo, hi = (edge[:, self.columns].T.contiguous() for edge in box)
        values = self.values[: len(lo)]
        first = torch.searchsorted(values, lo)
        return first, torch.searchsorted(values, hi, right=True) - first

    def draw(self, choices: tuple[Tensor, Tensor], x: Tensor, noise: Tensor) -> Tensor:
        """A real value for each cell: the least or most in its box, another, or that of `x`."""
        (first, count), noise, own = choices, noise[:, self.columns].T, x[:, self.columns].T
        place = first + ((4 * noise - 1.25).clamp(0, 1) * (count - 1)).round().long()
        drawn = self.values.gather(1, place.clamp(0, self.values.shape[1] - 1))
        return x.index_copy(1, self.columns, drawn.where((count > 0) & (noise < 0.875), own).T)

    def recompute(self, points: Tensor, x: Tensor) -> Tensor:
        """Each formula's result follows its inputs, where they differ from those of `x`."""
        if not self.formulas:
            return points
        raw, points = self._raw(points), points.clone()
        for formula in self.formulas:
            number, inputs = self.numbers[formula.result], [c for c in formula[2:4] if c >= 0]
            value = np.floor(formula.value(raw) + 0.5) if number.integer else formula.value(raw)
            raw[:, formula.result] = value
            new, moved = points.new_tensor(number.encode(value)), (points != x)[:, inputs].any(1)
            points[:, formula.result] = new.where(moved, x[:, formula.result])
        return points

    def _raw(self, x: Tensor) -> np.ndarray:
        cells, raw = x.cpu().numpy(), np.ones((len(x), len(self.numbers) + 1))
        for i, number in enumerate(self.numbers):
            values = number.decode(cells[:, i]) * (
                cells[:, i] != number.scaled(np.zeros(1)).astype(cells.dtype)
            )
            raw[:, i] = values.round() if number.integer else values
        return raw

    def _mine(self, raw: np.ndarray) -> list[Formula]:
        """No column is the result of two formulas, or the result of one after being an input."""
        found: list[Formula] = []
        for result in reversed(range(len(self.numbers))):  # meters put derived columns late
            taken = {column for formula in found for column in (formula.result, *formula[2:4])}
            rows = raw[raw[:, result] != 0]
            if result in taken or len(np.unique(rows[:, result])) < SCREENING_ROWS:
                continue
            usable = (f for f in self._candidates(result, rows) if result not in f[2:4])
            if formula := next((f for f in usable if self._met(f, rows).mean() >= HOLDS), None):
                found.append(formula)
        return found

    def _candidates(self, result: int, rows: np.ndarray) -> list[Formula]:
        """The formulas whose factor is nearly the same on a few rows with different results."""
        distinct = rows[np.unique(rows[:, result], return_index=True)[1]]
        few = distinct[np.linspace(0, len(distinct) - 1, SCREENING_ROWS).astype(int)]
        found = []
        for operation, apply in enumerate(OPERATIONS):
            with np.errstate(all="ignore"):
                factors = few[:, result, None, None] / apply(few[:, :, None], few[:, None, :])
                factor = np.sort(factors, 0)[SCREENING_ROWS // 2]
                steady = (abs(factors / factor - 1) < 0.02).mean(0) > 0.7
            for left, right in np.argwhere(steady):
                a, b = (int(c) if c < len(self.numbers) else -1 for c in (left, right))
                found.append(Formula(result, operation, a, b, float(f"{factor[left, right]:.2g}")))
        return sorted(found, key=lambda formula: -formula[2:4].count(-1))[:200]

    def _met(self, formula: Formula, rows: np.ndarray) -> np.ndarray:
        number, real = self.numbers[formula.result], rows[:, formula.result]
        return abs(formula.value(rows) - real) <= 1e-3 * abs(real) + 0.999 * number.integer
