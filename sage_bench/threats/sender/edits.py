"""The region that a sender's budget leaves some real rows. Its points are edits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nan

from sage_bench.data.space import Space
from sage_bench.threats.formulas.intervals import Interval
from sage_bench.threats.formulas.values import Values, nearest, value
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.regions import Box
from sage_bench.threats.sender import choices, imitation, projection
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.declaration import VERSION
from sage_bench.threats.sender.limits import Allowance
from sage_bench.threats.sender.physics import Edit
from sage_bench.threats.sender.projection import FRACTIONAL, PAYLOADS, TIMES, Named, total
from sage_bench.threats.sender.quantities import FIELDS, HEADER, OTHERS, SECONDS
from sage_bench.threats.sender.ranges import Ranges
from sage_bench.threats.sender.sequences import read_packets

UNITS = {"spacing": 0.1, "ttl": 255, "place": 1e6, "waits_at": 1e6}
"""A unit that is large beside an edit's range has it drawn evenly, and not by magnitude."""


class Rows(dict):
    """Some rows of many columns, each cut when it is first asked for."""

    def __init__(self, whole: Values, index: Tensor):
        self.whole, self.index = whole, index

    def __missing__(self, key: Any) -> Tensor:
        self[key] = self.whole[key][self.index]
        return self[key]

    def rows(self, index: Any) -> Rows:
        return Rows(self.whole, self.index[index])


@dataclass(frozen=True)
class Edits(RawRegion):
    """Attacks try edits whose effect follows from the row. `outer_box` covers all edits."""

    VERSION: ClassVar[int] = VERSION

    sender: CompiledSender
    names: list[Edit]
    """What each of a point's numbers is."""
    cells: Rows
    """The real rows as they were read."""
    real: Rows
    """Their quantities, too."""
    before: Rows
    """What each column's formula gives on the real rows."""
    budget: Tensor
    """An `Allowance`, and the part of it that attacks use: `(2, 4, n)`."""

    @classmethod
    def of(
        cls,
        sender: CompiledSender,
        space: Space,
        frame: pd.DataFrame,
        x: Tensor,
        level: int = -1,
    ) -> Edits:
        """The region of the raw rows `frame` at one of the levels; by default the last."""
        cells = sender.cells(frame)
        real = sender.measure(cells, (len(x),))
        if sender.packets is not None:
            real |= read_packets(sender.packets, frame.index.to_numpy())
        budget = choices.allowance(sender, real, level)
        used = choices.attainable(sender, real, budget)
        ranges = choices.choices(sender, real, used, [number.name for number in space.numbers])
        unedited = sender.edited(real, {})
        before = {c: value(f, unedited, unedited).expand(len(x)) for c, f in sender.moved.items()}
        start, low, high = torch.stack([torch.stack(choice) for choice in ranges.values()], 1)
        read, measured, formulas = (Rows(t, torch.arange(len(x))) for t in (cells, real, before))
        budgets = torch.stack([torch.stack(budget), torch.stack(used)])
        return cls(space, x, start, low, high, sender, [*ranges], read, measured, formulas, budgets)

    def rows(self, index: Any) -> Edits:
        index = index.cpu() if isinstance(index, Tensor) else index
        cut = {key: getattr(self, key)[..., index] for key in ("start", "low", "high", "budget")}
        tables = {key: getattr(self, key).rows(index) for key in ("cells", "real", "before")}
        return replace(self, x=self.x[index], **cut, **tables)

    @property
    def moving(self) -> list[str]:
        marks = ((number.name, self.sender.mark(number.name)) for number in self.space.numbers)
        return [name for name, mark in marks if mark != "fixed"]

    @property
    def header(self) -> Tensor:
        """The IP bytes of an added packet with no payload."""
        return self.real[HEADER]

    @property
    def units(self) -> Tensor:
        tick = self.sender.meter.tick
        steps = [UNITS.get(e.name, tick if e.name in TIMES else 1) for e in self.names]
        return self.start.new_tensor(steps)[:, None].expand_as(self.start)

    def values(self, point: Tensor) -> Values:
        """The features that these edits move. Gradients are secants over a small step."""
        features = [*(number.name for number in self.space.numbers), *self.space.groups]
        new = self._columns(point.detach(), features)
        if point.requires_grad:
            steps = torch.maximum(self._like(self.units, point), point.detach().abs() / 50)
            for i, step in enumerate(steps):
                if (self.low[i] < self.high[i]).any():
                    moved = point.detach().clone()
                    moved[i] += step
                    for name, cells in self._columns(moved, features).items():
                        slope = ((cells - new[name].detach()) / step).nan_to_num(0, 0, 0)
                        new[name] = new[name] + slope * (point[i] - point[i].detach())
        return new

    def _columns(self, point: Tensor, columns: Iterable[str]) -> Values:
        """A cell stays as it is until its formula's value changes.

        A category is 0 while it stays, or else counts the values that it `becomes`.
        """
        edits = {e: amount for e, amount in self._named(point).items() if e in self._free}
        edited, old = (self.sender.edited(self.real, own) for own in (edits, {}))
        new = {}
        for name in columns:
            if name in self.sender.spaced:
                others = (self.cells[name] - 1).clamp(min=0)
                new[name] = self.cells[name] - nearest(others * edited.edit("spacing"))
            elif name in self.sender.becomes:
                new[name] = torch.zeros_like(point[0])
                for place, test in enumerate(self.sender.becomes[name].values(), 1):
                    new[name] = new[name].masked_fill(value(test, edited, old), place)
            elif name in self.sender.moved:
                own, before = self.cells[name], self.before[name]
                after = value(self.sender.moved[name], edited, old)
                stays = (after == before) | before.isnan()
                if name in self.sender.unset:
                    stays = torch.where(own.isnan(), edited[SECONDS] <= old[SECONDS], stays)
                elif own.isnan().any():  # such as a deviation, until there is a gap
                    for gaps in (q for q in self.sender.quantities([name]) if q.kind == "gap"):
                        stays = stays & ~(own.isnan() & (edited[gaps] > old[gaps]))
                new[name] = own.where(stays, after).expand(point.shape[1:])
        return new

    @cached_property
    def _free(self) -> set[Edit]:
        """The edits that some row can make. The physics skips the others."""
        moves = dict(zip(self.names, (self.low < self.high).any(1).tolist(), strict=True))
        burst = ("payload", "gap", "place")
        return {
            e
            for e in moves
            if moves[e._replace(name="packets") if e.name in burst else e] or e.name == "waits_at"
        }

    def _named(self, point: Tensor) -> Named:
        return dict(zip(self.names, point, strict=True))

    def encode(self, new: Mapping[str, Tensor]) -> Tensor:
        x = super().encode(new)
        for category in self.space.categories:
            for place, word in enumerate(self.sender.becomes.get(category.name, ()), 1):
                if category.name in new and (changed := new[category.name] == place).any():
                    hot = torch.arange(len(category.values)) == category.code(word)
                    x[..., self.space.groups[category.name]][changed.to(x.device)] = hot.to(x)
        return x

    def meets(self, new: Values) -> Tensor:
        """Edits that are sound alone may together leave a cell undetermined."""
        numbers = (name for name in new if name not in self.sender.becomes)
        known = (new[name].where(self.cells[name].isfinite(), 0) for name in numbers)
        return sum(known, self.start[0]).isfinite()

    def frame(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        """A column that is no feature is left empty where the edits do not determine it."""
        rows = real.copy()
        for name, cells in self._columns(point, real).items():
            if name in self.sender.becomes:
                words = np.array([None, *self.sender.becomes[name]])[cells.long().numpy()]
                rows[name] = real[name].astype(object).where((cells == 0).numpy(), words)
            else:
                stays = torch.isclose(cells, self.cells[name], rtol=0, atol=0, equal_nan=True)
                rows[name] = real[name].astype(float).where(stays.numpy(), cells.numpy())
        return rows

    def faults(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        amounts = torch.stack(
            [v for e, v in self._named(point).items() if e.name not in (*FRACTIONAL, *FIELDS)]
        )
        spent, budget = self.spent(point), self.budget[0, :3]
        met = {
            "each edit is within its limits": ((self.low <= point) & (point <= self.high)).all(0),
            "packets and bytes are whole": (amounts % 1 == 0).all(0),
            "the budget": (spent <= budget * (1 + 1e-9)).all(0),
            "the row is determined": self.meets(self.values(point)),
        }
        return pd.DataFrame({rule: ~held.numpy() for rule, held in met.items()})

    def spent(self, point: Tensor) -> Tensor:
        """The packets, IP bytes and seconds that each point adds: `(3, ..., n)`."""
        edits = self._named(point)
        packets = total(edits, ("packets",))
        size = total(edits, PAYLOADS) + packets * self.header
        return torch.stack([packets, size, total(edits, TIMES)])

    def project(self, point: Tensor) -> Tensor:
        point = point.nan_to_num().clamp(self._like(self.low, point), self._like(self.high, point))
        edits, start = self._named(point), self._named(self.start)
        projection.project(edits, start, Allowance(*self.budget[1]), self.sender, self.real)
        return point.minimum(self._like(self.high, point))  # whole ticks can round past a limit

    def traits(self, point: Tensor) -> Tensor:
        edited = self.sender.edited(self.real, self._named(point))
        edited[OTHERS] = self.real[OTHERS] * (1 - edited.edit("spacing"))
        return torch.stack([edited[quantity] for quantity in imitation.traits(self.names)])

    def towards(self, traits: Tensor) -> Tensor:
        wanted = dict(zip(imitation.traits(self.names), traits, strict=True))
        found = imitation.imitate(wanted, self._named(self.high), self.sender, self.real)
        edits = (
            found[edit].where(found[edit].isfinite(), start) if edit in found else start
            for edit, start in self._named(self.start).items()
        )
        return torch.stack([amount.expand(traits.shape[1:]) for amount in edits])

    def locate(self, x: Tensor) -> Tensor:
        cells = self._decode(x, {key: self.cells[key] for key in self.cells.whole})
        measured = self.sender.measure(cells, x.shape[:-1])
        return self.towards(torch.stack([measured[q] for q in imitation.traits(self.names)]))

    def sample(self) -> Tensor:
        """Amounts of every order of magnitude."""
        orders = torch.log1p((self.high - self.low) / self.units) * torch.rand_like(self.low)
        return self.encode(self.values(self.repair(self.low + self.units * orders.expm1())))

    def contains(self, x: Tensor) -> Tensor:
        """Whether no proof rules a row out. Only the edits themselves show that it can be sent."""
        return self.outer_box().contains(x)

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(self.sender, self.cells, self.real, Allowance(*self.budget[0]))

    def ranges(self, columns: Iterable[str]) -> dict[str, Interval]:
        """The least and most that any edits make of each of these numbers that is not fixed."""
        return {name: self._ranges.of(name) for name in columns if name not in self.sender.fixed}

    def outer_box(self) -> Box:
        lo, hi = self._between(self.ranges(self.moving))
        for name, column in self.space.marks.items():
            if self.sender.mark(name) == "unexplained":
                hi[:, column] = 1
        for name, reach in self.sender.reach.items():
            if reach.empty and name in self.moving:
                empty = self.encode(
                    {name: self.cells[name].where(~self._ranges.reaches(name), nan)}
                )
                lo, hi = lo.minimum(empty), hi.maximum(empty)
        for name, group in self.space.groups.items():
            if name not in self.sender.fixed:
                rows = self._ranges.reaches(name).to(lo.device)
                lo[rows, group], hi[rows, group] = 0, 1
        return Box(lo, hi)

    @cached_property
    def box(self) -> Box:
        """What proofs cover of the columns that attacks move, within their training range."""
        tried = [name for name in self.moving if name in (*self.sender.moved, *self.sender.spaced)]
        lo, hi = self._between(self.ranges(tried))
        lower, upper = torch.as_tensor(self.space.bounds).to(self.x)
        return Box(lo.maximum(lower.minimum(self.x)), hi.minimum(upper.maximum(self.x)))
