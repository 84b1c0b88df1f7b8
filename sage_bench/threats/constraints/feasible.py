"""The region that constraints leave some real rows: their limits, and a way back to valid rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from sage_bench.data.space import Space
from sage_bench.threats.constraints.checker import faults
from sage_bench.threats.constraints.compiled import CompiledConstraints, formula, limits
from sage_bench.threats.formulas.intervals import Interval, interval
from sage_bench.threats.formulas.language import Node
from sage_bench.threats.formulas.values import Values, passing, read, value
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.regions import Box


class Bound(NamedTuple):
    """One side of a relation: where the `guards` hold, `gap` may not be above 0."""

    relation: int
    guards: tuple[Node, ...]
    gap: Node
    derived: list[str]
    controlled: list[int]


@dataclass(frozen=True)
class FeasibleSet(RawRegion):
    """Its points are the controlled features. A missing cell is 0 there, and stays missing."""

    rules: CompiledConstraints
    level: int
    bounds: list[Bound]
    old: Values
    before: Values
    """What each derived feature's formula gives on the real rows."""
    held: Tensor
    """Which of the live relations each real row meets, and so has to keep."""

    @classmethod
    def of(
        cls,
        rules: CompiledConstraints,
        space: Space,
        frame: pd.DataFrame,
        x: Tensor,
        level: int = -1,
    ) -> FeasibleSet:
        """The set of the raw rows `frame` at one of the levels; by default the last."""
        old, edges, level = read(rules.leaves, frame), [], level % len(rules.levels)
        trained = {number.name: (number.low, number.high) for number in space.numbers}
        for name in rules.controlled:
            own = old[name].nan_to_num()
            low, high = limits(rules, name, old, level)
            least, most = rules.ranges.get(name) or trained.get(name) or (own.min(), own.max())
            low, high = low.clamp(min=least), high.clamp(max=most)
            if name in rules.whole:
                low, high = (edge.where(own % 1 == 0, own) for edge in (low.ceil(), high.floor()))
            edges.append(torch.stack([own, low.fmin(own), high.fmax(own)]))
        before: Values = {name: formula(rules, name, old, old) for name in rules.derived}
        before = {name: cells.expand(len(x)) for name, cells in before.items()}
        held = torch.ones(len(rules.live), len(x), dtype=torch.bool)
        for i, relation in enumerate(rules.live):
            held[i] = value(relation, old, old)
        start, low, high = torch.stack(edges, 1)
        return cls(space, x, start, low, high, rules, level, [*_bounds(rules)], old, before, held)

    @property
    def moving(self) -> list[str]:
        return [*self.rules.controlled, *self.rules.derived]

    def traits(self, point: Tensor) -> Tensor:
        return point

    def rows(self, index: Any) -> FeasibleSet:
        index = index.cpu() if isinstance(index, Tensor) else index
        old, before = ({k: v[index] for k, v in part.items()} for part in (self.old, self.before))
        cut = {key: getattr(self, key)[:, index] for key in ("held", "start", "low", "high")}
        return replace(self, x=self.x[index], old=old, before=before, **cut)

    def outer_box(self) -> Box:
        """The relations are ignored, which only widens it."""
        ranges: dict = {key: Interval.around(cells, cells) for key, cells in self._numbers()}
        ranges |= dict(zip(self.rules.controlled, map(Interval, self.low, self.high), strict=True))
        for name, node in self.rules.derived.items():
            low, high = interval(node, ranges, self.old)
            if name in self.rules.whole:
                low, high = low.floor(), high.ceil()
            ranges[name] = Interval(low.fmin(self.old[name]), high.fmax(self.old[name]))
        gaps = {name: 0 * self.old[name] for name in self.moving}
        return self._between({n: [e + gap for e in ranges[n]] for n, gap in gaps.items()})

    def _numbers(self) -> Iterator[tuple[Any, Tensor]]:
        return ((key, cells) for key, cells in self.old.items() if cells.is_floating_point())

    @cached_property
    def box(self) -> Box:
        """The limits of the controlled features, encoded. The other cells are the real rows'."""
        lo, hi = (self.encode(self._with_controlled(edge)) for edge in (self.low, self.high))
        return Box(lo.minimum(self.x), hi.maximum(self.x))

    def locate(self, x: Tensor) -> Tensor:
        wanted = self._decode(x, dict(zip(self.rules.controlled, self.start, strict=True)))
        return torch.stack(list(wanted.values()))

    def towards(self, traits: Tensor) -> Tensor:
        return traits

    def values(self, point: Tensor) -> Values:
        """The whole raw rows. A derived feature is recomputed once its formula's value changes."""
        new = self._with_controlled(point)
        for name in self.rules.derived:
            own, before = self.old[name], self.before[name]
            after = formula(self.rules, name, new, self.old)
            moved = ~((after - before).abs() <= 1e-12 * before.abs()) & (own + before).isfinite()
            new[name] = passing(torch.where(moved, after, own), after.nan_to_num())
        return new

    def meets(self, new: Values) -> Tensor:
        """Which rows keep their relations."""
        valid = torch.ones_like(new[next(iter(self.rules.controlled))], dtype=torch.bool)
        for relation, held in zip(self.rules.live, self.held, strict=True):
            valid &= value(relation, new, self.old) | ~held
        for name in self.rules.derived:
            valid &= (new[name].abs() < torch.inf) | self.old[name].isnan()
        return valid

    def penalty(self, new: Values) -> Tensor:
        """How far rows are from their relations, each gap relative to the size of its terms."""
        total = torch.zeros_like(new[next(iter(self.rules.controlled))])
        for bound in self.bounds:
            a, b = (value(side, new, self.old) for side in bound.gap.args)
            gap = (a - b) / (a.abs() + b.abs() + 1e-9).detach()
            total = total + torch.where(self._binds(bound, new) & (gap > 1e-9), gap, 0)
        return total

    def project(self, point: Tensor, rounds: int = 1) -> Tensor:
        """Clamp and round, then move one feature after another until each relation is met.

        A step is exact where the relation is linear in that feature. Rows may stay invalid.
        """
        whole = [name in self.rules.whole for name in self.rules.controlled]
        cells = [
            (row.round() if integer else row).clamp(low, high)
            for row, integer, low, high in zip(point, whole, self.low, self.high, strict=True)
        ]
        # One order for all relations, so that later ones undo less. Those in few tend to go first.
        uses = Counter(i for bound in self.bounds for i in bound.controlled)
        order = {i: count + 8 * torch.rand(()).item() for i, count in uses.items()}
        for bound in self.bounds * rounds:
            gap, new = self._gap(bound, cells)
            binds = self._binds(bound, new)
            for i in sorted(bound.controlled, key=order.__getitem__):
                if not (broken := binds & (gap > 0)).any():
                    break
                now = cells[i]
                probe = 1.0 if whole[i] else 1e-3 * now.abs() + 1e-6
                cells[i] = now + probe
                step = (gap * probe / (gap - self._gap(bound, cells)[0])).nan_to_num_(0, 0, 0)
                size = step.abs().sub_(1e-9).ceil_() if whole[i] else step.abs() + 1e-7 * probe
                cells[i] = now.addcmul(step.sign_() * broken, size).clamp_(
                    self.low[i], self.high[i]
                )
                gap = self._gap(bound, cells)[0]
        return torch.stack(cells)

    def frame(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        """The table `real`, with a point written into it."""
        new, rows = self.values(point), real.copy()
        for name in (*self.rules.controlled, *self.rules.derived):
            rows[name] = (
                real[name].astype(float).where(self.old[name].isnan().numpy(), new[name].numpy())
            )
        return rows

    def faults(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        return faults(self.rules, real, self.frame(real, point), self.level)

    def _with_controlled(self, cells: Tensor | list[Tensor]) -> Values:
        """The real rows with these features. Adding 0 times the real cell keeps a gap a gap."""
        controlled = zip(self.rules.controlled, cells, strict=True)
        return self.old | {name: row + 0 * self.old[name] for name, row in controlled}

    def _gap(self, bound: Bound, cells: list[Tensor]) -> tuple[Tensor, Values]:
        new = self.old | dict(zip(self.rules.controlled, cells, strict=True))
        for name in bound.derived:
            new[name] = value(self.rules.derived[name], new, self.old)
        return value(bound.gap, new, self.old), new

    def _binds(self, bound: Bound, new: Values) -> Tensor:
        binds = self.held[bound.relation]
        for guard in bound.guards:
            binds = binds & value(guard, new, self.old)
        return binds


def _bounds(rules: CompiledConstraints) -> Iterator[Bound]:
    """The inequalities in each relation. Of several alternatives, the last is the one to mend."""

    def sides(node: Node, guards: tuple[Node, ...]) -> Iterator[tuple[tuple[Node, ...], Node]]:
        if node.op == "and":
            for part in node.args:
                yield from sides(part, guards)
        elif node.op == "or":
            others = (Node.of("not", part) for part in node.args[:-1])
            yield from sides(node.args[-1], (*guards, *others))
        elif node.op in ("<=", "=="):
            yield guards, Node("-", node.args)
            if node.op == "==":
                yield guards, Node("-", node.args[::-1])
        elif node.op == "<":
            strictly = Node.of("+", node.args[0], Node.of("number", 1e-6))
            yield guards, Node.of("-", strictly, node.args[1])

    for i, relation in enumerate(rules.live):
        used = rules.behind(relation.columns(into_old=False))
        for guards, gap in sides(relation, ()):
            moving = rules.behind(gap.columns(into_old=False))
            controlled = [j for j, name in enumerate(rules.controlled) if name in moving]
            yield Bound(
                i, guards, gap, [name for name in rules.derived if name in used], controlled
            )
