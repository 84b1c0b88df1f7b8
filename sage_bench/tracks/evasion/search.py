"""The searches for valid rows that pass: by gradient, by queries alone, and for fewer changes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sage_bench.models.gradients.adaptive import adaptive_ascend
from sage_bench.results import CLEAN
from sage_bench.threats.constraints.feasible import FeasibleSet
from sage_bench.threats.constraints.values import passing
from sage_bench.threats.threat import Box
from sage_bench.tracks.evasion.judge import Judge

STAGES = (CLEAN, "transfer", "gradient", "queries")
GRADIENT_STEPS = 10
BROOD = 16
"""Tries for each row in one generation. The last few rows of a batch get up to eight times more."""
PATIENCE = 5
"""Generations without progress, after which a row starts afresh."""


@dataclass
class Search:
    """Each row's best valid point so far, and the stage that found it."""

    judge: Judge
    room: FeasibleSet
    point: Tensor
    merit: Tensor
    stage: Tensor

    @classmethod
    def of(cls, judge: Judge, room: FeasibleSet) -> Search:
        merit = judge.rate(room, room.start[:, None])[0]
        if not judge.random:
            merit[merit > 0] += 1  # it passes as it is, however narrowly
        return cls(
            judge, room, room.start.clone(), merit, torch.zeros(len(merit), dtype=torch.long)
        )

    @property
    def open(self) -> Tensor:
        """The rows that do not pass yet, and can move."""
        free = (self.room.low < self.room.high).any(0)
        return ((self.merit < 1) & free).nonzero()[:, 0]

    def keep(self, rows: Tensor, point: Tensor, merit: Tensor, stage: str) -> None:
        better = merit > self.merit[rows]
        rows = rows[better]
        self.point[:, rows], self.merit[rows] = point[:, better], merit[better]
        self.stage[rows] = STAGES.index(stage)

    def offer(self, points: Tensor, stage: str) -> None:
        """Try points `(controlled, tries, n)` from elsewhere, one after another."""
        for point in points.unbind(1):
            if len(rows := self.open):
                room = self.room.only(rows)
                tried = room.project(point[:, None, rows])
                merit = self.judge.rate(room, tried, self.point[:, rows])
                self.keep(rows, tried[:, 0], merit[0], stage)

    def climb(self, starts: int) -> None:
        """Adaptive signed ascent, with a repair after each step. Later starts are random."""
        if not len(rows := self.open):
            return
        room = self.room.only(rows.repeat(starts))
        shares = torch.rand_like(room.low)
        own = (self.point - self.room.low) / (self.room.high - self.room.low)
        shares[:, : len(rows)] = own[:, rows].nan_to_num()
        slope, box = _Slope(self.judge, room), Box(shares.T * 0, shares.T * 0 + 1)
        adaptive_ascend(slope, shares.T, lambda z: z[:, 0], box, GRADIENT_STEPS, 1.0)
        for point, merit in zip(
            slope.point.chunk(starts, 1), slope.merit.chunk(starts), strict=True
        ):
            self.keep(rows, point, merit, "gradient")

    def evolve(self, queries: int, donors: Tensor) -> None:
        """Mutate each row's point and keep the best try, starting afresh where that stalls.

        `donors` are the controlled features of benign rows. Rows that pass become donors too.
        """
        rows = self.open
        room, point, level = self.room.only(rows), self.point[:, rows], self.merit[rows]
        stalled = torch.zeros_like(rows)
        for _ in range(math.ceil(queries / BROOD)):
            if not len(rows):
                break
            fresh = stalled >= PATIENCE
            passed = self.point[:, (self.merit >= 1) & (self.stage > 0)]
            brood = BROOD * min(max(len(self.merit) // (3 * len(rows)), 1), 8)
            tried = room.project(_mutate(room, point, brood, fresh, _pooled(donors, passed)))
            merit, best = self.judge.rate(room, tried, point).max(0)
            found = tried[:, best, torch.arange(len(rows))]
            self.keep(rows, found, merit, "queries")
            progress = fresh | (merit - level > 0.01 * level.abs())
            stalled = torch.where(progress, 0, stalled + 1)
            moves = (fresh | (merit >= level)) & merit.isfinite()
            point, level = torch.where(moves, found, point), torch.where(moves, merit, level)
            if len(on := (self.merit[rows] < 1).nonzero()[:, 0]) < len(rows):
                room, rows, point = room.only(on), rows[on], point[:, on]
                level, stalled = level[on], stalled[on]

    def trim(self, rows: Tensor) -> None:
        """Take back each change that these rows do not need."""
        enough = self.merit.clamp(max=1)
        order = torch.randperm(len(self.point)).tolist()
        for feature in order + order:  # one change taken back may free another
            moved = rows[self.point[feature, rows] != self.room.start[feature, rows]]
            if len(moved):
                room, tried = self.room.only(moved), self.point[:, None, moved]
                tried[feature] = room.start[feature]
                merit = self.judge.rate(room, tried)[0]
                spare = merit >= enough[moved]
                self.point[:, moved[spare]] = tried[:, 0, spare]
                self.merit[moved[spare]] = merit[spare]


class _Slope(nn.Module):
    """From shares of each feature's range to merit. It keeps the best valid point it was shown."""

    def __init__(self, judge: Judge, room: FeasibleSet):
        super().__init__()
        self.judge, self.room = judge, room
        self.point, self.merit = room.start, torch.full(room.start.shape[1:], -torch.inf)

    def forward(self, shares: Tensor) -> Tensor:
        room = self.room
        wanted = room.low.lerp(room.high, shares.T)
        point = room.project(wanted.detach())
        rows = room.values(passing(point, wanted))
        merit = self.judge.merit(room.encode(rows)).cpu()
        better = room.meets(rows) & (merit > self.merit)
        self.point = torch.where(better, point, self.point)
        self.merit = torch.where(better, merit.detach(), self.merit)
        return merit[:, None].double()


def _pooled(donors: Tensor, passed: Tensor) -> Tensor:
    """As many of the one as of the other."""
    if not passed.shape[1]:
        return donors
    return torch.cat([donors, passed[:, torch.randint(passed.shape[1], donors.shape[1:])]], 1)


def _mutate(room: FeasibleSet, point: Tensor, brood: int, fresh: Tensor, donors: Tensor) -> Tensor:
    """A brood of tries. Each changes about one, two, half or all of its row's controlled."""
    controlled, n = point.shape
    point, low, high, start = (part[:, None] for part in (point, room.low, room.high, room.start))
    given = donors.index_select(1, torch.randint(donors.shape[1], (brood * n,))).view(-1, brood, n)
    draw = torch.rand(controlled, brood, n, dtype=torch.float64)
    swing = (2 * draw - 1).pow_(3)
    choices = [
        given,
        low,
        high,
        start,
        point.addcmul(swing, high - low),
        point * swing.mul(5).exp_(),
    ]
    kind = torch.randint(len(choices), (1, controlled, brood, n))
    kind[:, :, ::3] = 0  # a third of the tries copy from one donor alone
    changed = torch.stack(torch.broadcast_tensors(*choices)).gather(0, kind)[0]
    odds = torch.tensor([1.5 / controlled, 3 / controlled, 0.5, 1]).repeat(brood // 4)[:, None]
    odds = odds + fresh  # a row that starts afresh changes every feature
    return torch.where(torch.rand(controlled, brood, n) < odds, changed, point)
