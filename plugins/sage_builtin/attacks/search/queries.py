"""Attacks that need no gradient: they read the system's scores, or only its labels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

import sage_bench as sb
from sage_builtin.attacks.search.neighbours import nearest

ROUND = 20
"""Queries between two offers of what has been found."""
DONORS = 6


class Querying(sb.SearchAttack):
    queries: int = Field(default=200, gt=0, le=20_000)
    """About how often it may ask about one row at one epsilon."""


class Square(Querying):
    """Random search on the margin, column by column.

    After Andriushchenko et al., "Square Attack", ECCV 2020. Some values are redrawn, ever fewer at
    a time. A change stays unless the margin falls, so on flat scores it wanders and never stalls.
    """

    stage = "scores"

    def attack(self, search: sb.Search) -> None:
        for rows in search.downwards():
            self._search(rows)

    def _search(self, rows: sb.ActiveRows) -> None:
        fewest = min(2 / max(int(rows.threat.mutable.sum()), 1), 0.5)
        opaque = rows.search.is_opaque
        for climb, remaining in climbs(rows, rows.region.clamp(_from_above(rows)), self.queries):
            rows = climb.rows
            for left in remaining:
                share = max(0.6 * left**3, fewest)
                # A net is weakest at the edges of a box, but a tree's weak leaf may lie inside it.
                edges = 1.3 + 2.7 * left if opaque else 4
                trial = rows.region.clamp(_mutated(rows, climb.point, share, edges))
                reached, wrong = ask(rows, trial)
                climb.move(reached >= climb.margin, trial, reached, wrong)


class Boundary(Querying):
    """Start at a point that is answered wrongly, and pull it into the region, by labels alone.

    After Brendel et al., "Decision-Based Adversarial Attacks", ICLR 2018. A move stays only if the
    answer is still wrong. Values that are inside keep changing, which lets the others come in.
    """

    stage = "labels"

    def attack(self, search: sb.Search) -> None:
        for order in (1,) if search.system.routed else (1, -1):  # a router costs more to ask
            for rows in search.downwards():
                known = search.points[-1]
                starts = [
                    _from_above(rows),
                    *known[nearest(rows, known, search.answer[-1], DONORS)],
                ]
                self._search(rows, starts[::order])

    def _search(self, rows: sb.ActiveRows, starts: list[Tensor]) -> None:
        point, lost = rows.x, torch.zeros_like(rows.y, dtype=torch.bool)
        for start in starts:
            trial = torch.where(rows.threat.mutable, start, rows.x)
            wrong = ask(rows, trial)[1] & ~lost
            point, lost = take(wrong, trial, point), lost | wrong
        rows, point = rows[lost], point[lost]
        pull = torch.full_like(point[:, :1], 0.5)
        for queries in torch.arange(self.queries).split(ROUND):
            if not len(rows):
                return
            for _ in queries:
                held = rows.region.clamp(point)
                moved = torch.where(held == point, _mutated(rows, held, 0.1), point)
                trial = torch.where(rows.search.noise(*point.shape) < pull, held, moved)
                trial = trial.lerp(rows.region.clamp(trial), pull / 2)
                wrong = ask(rows, trial)[1]
                point = take(wrong, trial, point)
                pull = (pull * torch.where(wrong, 1.5, 0.85)[:, None]).clamp(0.02, 1)
            rows.offer(point)
            rows, point, pull = unbroken(rows, point, pull)


class Climb:
    """One round of hill climbing: each row's point, its margin, and the last wrong answer met."""

    def __init__(self, rows: sb.ActiveRows, point: Tensor):
        self.rows, self.point, self.found = rows, point, point
        self.margin, self.hit = ask(rows, point)  # anew, so that one lucky draw ends no search

    def move(self, better: Tensor, trial: Tensor, margin: Tensor, wrong: Tensor) -> None:
        self.point, self.margin = take(better, trial, self.point), margin.where(better, self.margin)
        self.found = take(wrong & (better | ~self.hit), trial, self.found)
        self.hit = self.hit | wrong


def climbs(rows: sb.ActiveRows, point: Tensor, queries: int) -> Iterator[tuple[Climb, list[float]]]:
    """Each round, with the share of the queries that is left at each of its turns.

    What a round has found is offered after it, and broken rows leave.
    """
    for remaining in torch.linspace(1, 0, queries).split(ROUND):
        climb = Climb(rows, point)
        yield climb, remaining.tolist()
        rows[climb.hit].offer(climb.found[climb.hit])
        rows, point = unbroken(rows, climb.point)
        if not len(rows):
            return
    rows.offer(point)


def ask(rows: sb.ActiveRows, points: Tensor) -> tuple[Tensor, Tensor]:
    """The margin at each point, and whether the answer is wrong."""
    system = rows.search.system
    z = system.ask(points)[0]
    return system.margin(rows.y)(z.double()), system.wrong(z.argmax(1), rows.y)


def unbroken(rows: sb.ActiveRows, *state: Tensor) -> tuple[Any, ...]:
    """The rows that still stand, and their part of each tensor."""
    keep = rows.unbroken
    return rows[keep], *(part[keep] for part in state)


def take(which: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return torch.where(which[:, None], new, old)


def _from_above(rows: sb.ActiveRows) -> Tensor:
    """What has harmed each row most at the next larger epsilon."""
    return rows.search.points[min(rows.level + 1, len(rows.search.threats) - 1), rows.index]


def _mutated(rows: sb.ActiveRows, point: Tensor, share: float, edges: float = 4) -> Tensor:
    """`point` with about `share` of its values redrawn: to an edge, inside, or as they were.

    Trees tell a value that flows really take from its closest neighbours, so the clean value
    gets a chance of its own. A draw is `edges` times as wide as the box, and is then clamped.
    """
    drawn = rows.search.noise(*point.shape).div_(share)
    fresh = rows.box.lo.lerp(rows.box.hi, (edges * (drawn - 0.4375) + 0.5).clamp_(0, 1))
    return torch.where(drawn < 0.875, fresh, torch.where(drawn < 1, rows.x, point))
