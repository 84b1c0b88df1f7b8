"""The region that constraints leave some real rows: their limits, and a way back to valid rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sage_bench.data.space import LARGEST, Space
from sage_bench.threats.constraints.compiled import CompiledConstraints, fit_constraints
from sage_bench.threats.constraints.language import Node
from sage_bench.threats.constraints.values import Values, formula, limits, passing, read, value
from sage_bench.threats.regions import Box

if TYPE_CHECKING:
    from sage_bench.threats.threat import Threat


class Bound(NamedTuple):
    """One side of a relation: where the `guards` hold, `gap` may not be above 0."""

    relation: int
    guards: tuple[Node, ...]
    gap: Node
    derived: list[str]
    controlled: list[int]


@dataclass(frozen=True)
class FeasibleSet:
    """Its own points are the controlled features in raw units, `(features, ..., n)`.

    They are on the CPU, in float64. A missing cell is 0 in a point, and stays missing. The methods
    of a `Region` take and give encoded rows.
    """

    rules: CompiledConstraints
    space: Space
    bounds: list[Bound]
    x: Tensor
    """The real rows, encoded."""
    old: Values
    before: Values
    """What each derived feature's formula gives on the real rows."""
    held: Tensor
    """Which of the live relations each real row meets, and so has to keep."""
    start: Tensor
    low: Tensor
    high: Tensor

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
        old, edges = read(rules, frame), []
        trained = {number.name: (number.low, number.high) for number in space.numbers}
        for name in rules.controlled:
            own = old[name].nan_to_num()
            low, high = limits(rules, name, old, level % len(rules.levels))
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
        return cls(rules, space, [*_bounds(rules)], x, old, before, held, *torch.stack(edges, 1))

    @classmethod
    def decoded(cls, threat: Threat, x: Tensor) -> FeasibleSet | None:
        """The set of rows that are known only encoded; None if the sender controls nothing."""
        if threat.constraints is None or (space := threat.space) is None:
            return None
        cells, level = x.cpu().numpy(), -1 if threat.level is None else threat.level
        frame = space.decode(cells)
        for i, number in enumerate(space.numbers):  # undo float32's rounding where that matters
            zero = cells[:, i] == number.encode(np.zeros(1)).astype(cells.dtype)
            column = frame[number.name].mask(zero & frame[number.name].notna(), 0)
            frame[number.name] = column.round() if number.integer else column
        rules = CompiledConstraints.of(fit_constraints(threat.constraints, frame, []), frame)
        rules = replace(rules, whole=rules.whole & {n.name for n in space.numbers if n.integer})
        return cls.of(rules, space, frame, x, level) if rules.controlled else None

    def rows(self, index: Any) -> FeasibleSet:
        index = index.cpu() if isinstance(index, Tensor) else index
        old, before = ({k: v[index] for k, v in part.items()} for part in (self.old, self.before))
        cut = {key: getattr(self, key)[:, index] for key in ("held", "start", "low", "high")}
        return replace(self, x=self.x[index], old=old, before=before, **cut)

    def sample(self) -> Tensor:
        point = self.low.lerp(self.high, torch.rand_like(self.low))
        return self.encode(self.values(self.repair(point)))

    def clamp(self, x: Tensor) -> Tensor:
        return self.encode(self.values(self.repair(self.locate(x))))

    def step(self, x: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        return self.clamp(x + size * gradient.sign())

    def contains(self, x: Tensor) -> Tensor:
        return torch.isclose(self.clamp(x), x, rtol=1e-4, atol=1e-5).all(-1)

    def outer_box(self) -> Box:
        """A derived feature may be anything."""
        derived = [number.name in self.rules.derived for number in self.space.numbers]
        lo, hi = (edge.clone() for edge in self.box)
        lo[:, : len(derived)][:, derived], hi[:, : len(derived)][:, derived] = -LARGEST, LARGEST
        return Box(lo, hi)

    @cached_property
    def box(self) -> Box:
        """The limits of the controlled features, encoded. The other cells are the real rows'."""
        lo, hi = (self.encode(self._with_controlled(edge)) for edge in (self.low, self.high))
        return Box(lo.minimum(self.x), hi.maximum(self.x))

    def locate(self, x: Tensor) -> Tensor:
        """The points of encoded rows `(..., n, d)`. A cell that is unchanged stays exact."""
        x, real = x.detach().cpu(), self.x.cpu()
        point = [start.expand(x.shape[:-1]) for start in self.start]
        for i, name in enumerate(self.rules.controlled):
            if name in self.space.columns[: len(self.space.numbers)]:
                column = self.space.columns.index(name)
                with np.errstate(over="ignore"):
                    raw = self.space.numbers[column].decode(x[..., column].numpy())
                point[i] = point[i].where(x[..., column] == real[:, column], torch.from_numpy(raw))
        return torch.stack(point)

    def repair(self, point: Tensor) -> Tensor:
        """A valid point near each: its projection, or where that fails, the real row."""
        point = self.project(point)
        start = self.start.view(len(point), *[1] * (point.ndim - 2), -1)
        return torch.where(self.meets(self.values(point)), point, start)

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

    def encode(self, new: Values) -> Tensor:
        """Rows as the detector takes them, `(..., n, width)`."""
        moving, columns, cells = {*self.rules.controlled, *self.rules.derived}, [], []
        shape = new[next(iter(self.rules.controlled))].shape
        for i, number in enumerate(self.space.numbers):
            if number.name in moving:
                raw = new[number.name].nan_to_num(number.fill)
                raw = raw.sign() * raw.abs().log1p() if number.log else raw
                columns.append(i)
                cells.append(((raw - number.centre) / number.scale).float().expand(shape))
        x = self.x.expand(*shape, -1).clone(memory_format=torch.contiguous_format)
        if cells:
            x[..., columns] = torch.stack(cells).clamp(-1e9, 1e9).movedim(0, -1).to(x)
        return x

    def frame(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        """The table `real`, with a point written into it."""
        new, rows = self.values(point), real.copy()
        for name in (*self.rules.controlled, *self.rules.derived):
            rows[name] = (
                real[name].astype(float).where(self.old[name].isnan().numpy(), new[name].numpy())
            )
        return rows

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
