"""The region that a sender's budget leaves some real rows. Its points are edits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd
import torch
from torch import Tensor, inf

from sage_bench.data.space import Space
from sage_bench.threats.formulas.intervals import Interval, interval
from sage_bench.threats.formulas.values import Values, nearest, value
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.regions import Box
from sage_bench.threats.sender import choices
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.declaration import VERSION
from sage_bench.threats.sender.fitting import agrees
from sage_bench.threats.sender.limits import Allowance, Limits
from sage_bench.threats.sender.physics import LEAST_GAP, NOTHING, Edit, Edited
from sage_bench.threats.sender.quantities import FIELDS, HEADER, MTU, OTHERS, SECONDS, Quantity

TIMES = ("gap", "wait")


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
        cls, sender: CompiledSender, space: Space, frame: pd.DataFrame, x: Tensor, level: int = -1
    ) -> Edits:
        """The region of the raw rows `frame` at one of the levels; by default the last."""
        cells = sender.cells(frame)
        real = sender.measure(cells, (len(x),))
        budget = choices.allowance(sender, real, level)
        used = choices.attainable(sender, real, budget)
        ranges = choices.choices(sender, real, used, [number.name for number in space.numbers])
        unedited = Edited(real, {}, sender.meter)
        before = {c: value(f, unedited, unedited).expand(len(x)) for c, f in sender.moved.items()}
        start, low, high = torch.stack([torch.stack(choice) for choice in ranges.values()], 1)
        tables = [Rows(table, torch.arange(len(x))) for table in (cells, real, before)]
        budgets = torch.stack([torch.stack(budget), torch.stack(used)])
        return cls(space, x, start, low, high, sender, list(ranges), *tables, budgets)  # type: ignore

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
        steps = [
            {"spacing": 0.1, "ttl": 255}.get(e.name, tick if e.name in TIMES else 1)
            for e in self.names
        ]
        return self.start.new_tensor(steps)[:, None].expand_as(self.start)

    # From edits to rows.

    def values(self, point: Tensor) -> Values:
        """The features that these edits move. Gradients are secants over a small step."""
        features = [number.name for number in self.space.numbers]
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
        """A cell stays as it is until its formula's value changes."""
        meter, new = self.sender.meter, {}
        edited, old = Edited(self.real, self._named(point), meter), Edited(self.real, {}, meter)
        for name in columns:
            if name in self.sender.spaced:
                others = (self.cells[name] - 1).clamp(min=0)
                new[name] = self.cells[name] - nearest(others * edited.edit("spacing"))
            elif name in self.sender.moved:
                own, before = self.cells[name], self.before[name]
                after = value(self.sender.moved[name], edited, old)
                stays = (after == before) | before.isnan()
                if name in self.sender.unset:
                    stays = torch.where(own.isnan(), edited[SECONDS] <= old[SECONDS], stays)
                new[name] = own.where(stays, after).expand(point.shape[1:])
        return new

    def _named(self, point: Tensor) -> dict[Edit, Tensor]:
        return dict(zip(self.names, point, strict=True))

    def meets(self, new: Values) -> Tensor:
        """Edits that are sound alone may together leave a cell undetermined."""
        total = sum(cells.where(self.cells[name].isfinite(), 0) for name, cells in new.items())
        return (total + self.start[0] * 0).isfinite()

    def frame(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        """A column that is no feature is left empty where the edits do not determine it."""
        rows = real.copy()
        for name, cells in self._columns(point, real).items():
            stays = torch.isclose(cells, self.cells[name], rtol=0, atol=0, equal_nan=True)
            rows[name] = real[name].astype(float).where(stays.numpy(), cells.numpy())
        return rows

    def faults(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        amounts = torch.stack(
            [v for e, v in self._named(point).items() if e.name not in (*TIMES, "spacing", *FIELDS)]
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
        packets, payload, seconds = self._sums(self._named(point))
        return torch.stack([packets, payload + packets * self.real[HEADER], seconds])

    def _sums(self, edits: dict[Edit, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        def total(each: str, *whole: str) -> Tensor:
            return (
                sum(
                    (v * edits[e._replace(name="packets")] if e.name == each else v)
                    for e, v in edits.items()
                    if e.name in (each, *whole)
                )
                + NOTHING
            )

        return total("", "packets"), total("payload", "padding", "largest"), total("gap", "wait")

    # From any numbers to edits.

    def project(self, point: Tensor) -> Tensor:
        """Whole packets, bytes and ticks. Edits that overdraw a budget shrink in proportion."""
        point = point.nan_to_num().clamp(self._like(self.low, point), self._like(self.high, point))
        edits, budget, tick = self._named(point), Allowance(*self.budget[1]), self.sender.meter.tick

        def shrink(used: Tensor, most: Tensor, names: tuple[str, ...], step: float = 1) -> None:
            share = (most.clamp(min=0) / used).nan_to_num(1).clamp(max=1) / step
            for edit, cells in edits.items():
                if edit.name in names:
                    cells.mul_(share).add_(1e-6).floor_().mul_(step)

        for (edit, cells), start in zip(edits.items(), self.start, strict=True):
            if edit.name in FIELDS:
                works = cells.round().clamp(min=FIELDS[edit.name].least)
                cells.copy_(works.where(cells != start, start))
            elif edit.name not in (*TIMES, "spacing"):
                cells.round_()
        shrink(self._sums(edits)[0], budget.packets, ("packets",))
        packets, payload, seconds = self._sums(edits)
        shrink(
            payload, budget.bytes - packets * self.real[HEADER], ("payload", "padding", "largest")
        )
        slack = LEAST_GAP * packets * (seconds > budget.seconds)
        shrink(seconds, budget.seconds - slack, TIMES, tick)
        for edit, cells in edits.items():
            if edit.name in ("payload", "gap"):
                cells.mul_(edits[edit._replace(name="packets")] > 0)
            if edit.name == "gap":
                cells.clamp_(min=LEAST_GAP)
            elif edit.name == "replies":
                cells.clamp_(max=packets)
            elif edit.name == "padding":
                self._pad_evenly(cells, edits.get(edit._replace(name="largest")), edit.side)
        return point

    def _pad_evenly(self, padding: Tensor, largest: Tensor | None, end: str) -> None:
        """Where the meter reports the spread of sizes, every packet gets the same."""
        if largest is not None:
            count = self.real[end, "size", "count"].nan_to_num().clamp(min=1)
            room = MTU - choices.largest_packet(self.sender, self.real, end)
            each = (padding / count).floor()
            padding.copy_(padding.where(room.isnan(), each * count))
            largest.clamp_(max=(room - each).nan_to_num().clamp(min=0))

    @property
    def traits(self) -> Tensor:
        return self._traits(self.real)

    def _traits(self, real: Values) -> Tensor:
        return torch.stack([real[quantity] for quantity in self._imitated])

    @property
    def _imitated(self) -> list[Quantity]:
        sizes = [Quantity(end, "size", s) for end in ("sent", "reply") for s in ("count", "total")]
        fields = [Quantity(e.side, "header", e.name) for e in self.names if e.name in FIELDS]
        return [*sizes, SECONDS, OTHERS, *fields]

    def towards(self, traits: Tensor) -> Tensor:
        """One burst for each end, and padding and a wait for what the bursts cannot carry."""
        wanted = dict(zip(self._imitated, traits, strict=True))
        more: Values = {
            key: (cells - self.real[key]).nan_to_num().clamp(min=0) for key, cells in wanted.items()
        }
        point = self._like(self.start, traits[:1].expand(len(self.names), *traits.shape[1:]))
        point = point.expand(-1, *traits.shape[1:]).clone()
        edits, high, seconds = self._named(point), self._named(self.high), more[SECONDS]
        waits = high[Edit("wait")] > 0
        for end in self.sender.ends:
            packets, payload, gap = (Edit(name, end) for name in ("packets", "payload", "gap"))
            count = more[end, "size", "count"].round()
            count = count.maximum(((seconds > 0) & ~waits).double()).minimum(high[packets])
            extra = more[end, "size", "total"] - count * (
                self.real[HEADER] + self.sender.meter.link
            )
            each = (
                (extra / count + 1e-3)
                .floor()
                .nan_to_num(0, 0, 0)
                .clamp(min=0)
                .minimum(high[payload])
            )
            slow = (seconds / count).nan_to_num(0, 0, 0).minimum(high[gap])
            seconds = (seconds - count * slow).clamp(min=0)
            for edit, cells in ((packets, count), (payload, each), (gap, slow)):
                edits[edit].copy_(cells)
            edits[Edit("padding", end)].copy_(extra - count * each)
        rest = {
            Edit("wait"): seconds,
            Edit("replies"): more["reply", "size", "count"],
            Edit("spacing"): 1 - wanted[OTHERS] / self.real[OTHERS],
        }
        rest |= {Edit(q.statistic, q.side): v for q, v in wanted.items() if q.kind == "header"}
        for edit in rest.keys() & edits.keys():
            edits[edit].copy_(rest[edit].where(rest[edit].isfinite(), edits[edit]))
        return point

    def locate(self, x: Tensor) -> Tensor:
        cells = self._decode(x, {key: self.cells[key] for key in self.cells.whole})
        return self.towards(self._traits(self.sender.measure(cells, x.shape[:-1])))

    def sample(self) -> Tensor:
        """Amounts of every order of magnitude."""
        orders = torch.log1p((self.high - self.low) / self.units) * torch.rand_like(self.low)
        return self.encode(self.values(self.repair(self.low + self.units * orders.expm1())))

    def contains(self, x: Tensor) -> Tensor:
        """Whether no proof rules a row out. Only the edits themselves show that it can be sent."""
        return self.outer_box().contains(x)

    # What proofs cover.

    def ranges(self, columns: Iterable[str]) -> dict[str, Interval]:
        """The least and most that any edits make of each number. NaN stands for an empty cell."""
        sender, budget, found = self.sender, Allowance(*self.budget[0]), {}
        limits = Limits(self.real, budget, sender.meter, sender.ends)
        old, anything = Edited(self.real, {}, sender.meter), torch.full_like(budget.bytes, inf)
        for name in columns:
            if name in sender.spaced:
                own = self.cells[name]
                found[name] = Interval(own.clamp(max=1).where(budget.spacing > 0, own), own)
            elif name in sender.moved or name in sender.reach:
                found[name] = self._range(name, limits, old)
            elif name not in sender.fixed:
                found[name] = Interval(-anything, anything)
        return found

    def _range(self, name: str, limits: Limits, old: Edited) -> Interval:
        sender, own = self.sender, self.cells[name]
        low = high = own
        if formula := sender.moved.get(name):
            before, tolerance = self.before[name], sender.meter.tolerance
            least, most = interval(formula, limits, old)
            moves = (least != before) | (most != before)
            if name in sender.unset:
                moves = moves | (own.isnan() & limits.moves)
            moves = moves & (before.isfinite() | limits.moves)
            trusted = agrees(own, before, tolerance) | own.isnan()
            slack = (own - before).abs().nan_to_num() + 1e-6 * (least % 1 != 0)
            least = (least - slack).where(trusted, own.clamp(max=0).minimum(least))
            most = (most + slack).where(trusted, inf)
            low, high = least.fmin(own).where(moves, own), most.fmax(own).where(moves, own)
        if reach := sender.reach.get(name):
            moves = self._reaches(name)
            least = interval(reach.low, limits, old).low if reach.low else NOTHING - inf
            most = interval(reach.high, limits, old).high if reach.high else NOTHING + inf
            low, high = low.fmin(least).where(moves, low), high.fmax(most).where(moves, high)
        return Interval(low, high)

    def _reaches(self, name: str) -> Tensor:
        """The rows on which a column with no formula can move. An unexplained one does on all."""
        moves = self.budget[0, :3].sum(0) > 0
        if (reach := self.sender.reach.get(name)) is None:
            return moves | True
        old = Edited(self.real, {}, self.sender.meter)
        return (moves | reach.free) & (value(reach.when, old, old) if reach.when else True)

    def outer_box(self) -> Box:
        lo, hi = self._between(self.ranges(self.moving))
        for name, column in self.space.marks.items():
            if self.sender.mark(name) == "unexplained":
                hi[:, column] = 1
        for name, group in self.space.groups.items():
            if name not in self.sender.fixed:
                rows = self._reaches(name).to(lo.device)
                lo[rows, group], hi[rows, group] = 0, 1
        return Box(lo, hi)

    @cached_property
    def box(self) -> Box:
        """What proofs cover of the columns that attacks move, within their training range."""
        tried = [name for name in self.moving if name in (*self.sender.moved, *self.sender.spaced)]
        lo, hi = self._between(self.ranges(tried))
        lower, upper = torch.as_tensor(self.space.bounds).to(self.x)
        return Box(lo.maximum(lower.minimum(self.x)), hi.minimum(upper.maximum(self.x)))
