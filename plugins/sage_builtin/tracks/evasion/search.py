"""The searches for valid rows that pass: by gradient, by queries alone, and for less change."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import torch
from pydantic import PositiveInt, PrivateAttr
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.tracks.evasion.merit import Merit
from sage_builtin.tracks.evasion.mutation import Mutator

STAGES = (sb.CLEAN, "transfer", "gradient", "queries")
GRADIENT_STEPS = 10
BROOD = 16
"""Tries for each row in one generation. The last few rows of a batch get up to eight times more."""
BATCH = 2048
"""Rows searched together. They learn from each other."""
PATIENCE = 5
"""Generations without progress, after which a row starts afresh."""
FULL_EFFORT = 8
"""Where fewer numbers than this can move, the search is shorter in proportion."""
ROUTED = 5
"""A selector gets this many times the tries, since its routing gives nothing to follow."""
NEIGHBOURS = 16
"""The like rows that each row borrows from."""
MANY = 400
"""A level is over once a quarter of its generations gains less than one row in so many."""
SHRINK = ([0.0], [0.0, 0.001, 0.01, 0.1, 0.4], [0.0, 0.3, 0.55, 0.8])
"""In each round of trimming, the shares of a change that are tried in its place."""


class ValidSearch(sb.SearchAttack):
    """Search level by level, each from the one before."""

    stage = STAGES[1]

    queries: PositiveInt
    _donors: Tensor = PrivateAttr(default_factory=Tensor)
    _earlier: list[Tensor] = PrivateAttr(default_factory=list)
    _asked: int = 0
    _nearest: Tensor = PrivateAttr(default_factory=Tensor)

    @classmethod
    def of(cls, queries: int, donors: Tensor, earlier: list[Tensor]) -> ValidSearch:
        """`donors` are benign rows' traits; `earlier`, other searches' points."""
        made = cls(queries=queries)
        made._donors, made._earlier = donors, earlier
        return made

    @property
    def asked(self) -> int:
        return self._asked

    @property
    def nearest(self) -> Tensor:
        """Each row's best point at each level, `(levels, numbers, n)`."""
        return self._nearest

    def attack(self, search: sb.Search) -> None:
        guide, count = Merit(search.system, search.x[:: 1 + len(search.x) // 512]), len(search.x)
        self._nearest = torch.stack(search.raw)
        queries = self.queries * (ROUTED if search.system.routed and not guide.system.random else 1)
        for batch in torch.randperm(count).tensor_split(1 + count // BATCH):
            progress = Progress.of(guide, search.problem.region(0, batch))
            for level in range(len(search.threats)):
                progress.region, before = (
                    search.problem.region(level, batch),
                    progress.point.clone(),
                )
                tried = progress.open
                for points in self._earlier:
                    progress.offer(points[level][:, None, batch], "transfer")
                if search.flat < 1 and not isinstance(progress.region, sb.Edits):
                    progress.climb(1 + self.queries // 128)
                progress.evolve(queries, self._donors)
                if not guide.noisy:
                    progress.trim(tried[progress.merit[tried] > 0])
                self._nearest[level][:, batch] = progress.point
                hopeful = (progress.merit > 0) | search.system.random
                for i, stage in enumerate(STAGES[1:], 1):
                    search.begin(stage)
                    own = hopeful & (progress.point != before).any(0) & (progress.stage == i)
                    rows = sb.ActiveRows(search, level, batch[own].to(search.x.device))
                    rows.offer_raw(progress.point[:, None, own])
        self._asked = guide.queries


@dataclass
class Progress:
    """Each row's best valid point so far, and the stage that found it."""

    guide: Merit
    region: sb.RawRegion
    point: Tensor
    merit: Tensor
    stage: Tensor

    @classmethod
    def of(cls, guide: Merit, region: sb.RawRegion) -> Progress:
        merit = guide.confirmed(region, region.start, guide.at(region, region.start[:, None])[0])
        if not guide.system.random:
            merit[merit > 0] += 1  # it passes as it is, however narrowly
        return cls(
            guide, region, region.start.clone(), merit, torch.zeros(len(merit), dtype=torch.long)
        )

    @property
    def open(self) -> Tensor:
        """The rows that do not pass yet, and can move."""
        free = (self.region.low < self.region.high).any(0)
        return ((self.merit < 1) & free).nonzero()[:, 0]

    def keep(self, rows: Tensor, point: Tensor, merit: Tensor, stage: str) -> None:
        if self.guide.noisy and (hopeful := merit > self.merit[rows]).any():
            rows, point, merit = rows[hopeful], point[:, hopeful], merit[hopeful]
            merit = self.guide.confirmed(self.region.rows(rows), point, merit)
        better = merit > self.merit[rows]
        rows = rows[better]
        self.point[:, rows], self.merit[rows] = point[:, better], merit[better]
        self.stage[rows] = STAGES.index(stage)

    def offer(self, points: Tensor, stage: str) -> None:
        """Try points `(features, tries, n)` from elsewhere, one after another."""
        for point in points.unbind(1):
            if len(rows := self.open):
                region = self.region.rows(rows)
                tried = region.project(point[:, None, rows])
                merit = self.guide.at(region, tried, self.point[:, rows])
                self.keep(rows, tried[:, 0], merit[0], stage)

    def climb(self, starts: int) -> None:
        """Adaptive signed ascent, with a repair after each step. Later starts are random."""
        if not len(rows := self.open):
            return
        region = self.region.rows(rows.repeat(starts))
        shares = torch.rand_like(region.low)
        own = (self.point - self.region.low) / (self.region.high - self.region.low)
        shares[:, : len(rows)] = own[:, rows].nan_to_num()
        slope, box = _Slope(self.guide, region), sb.Box(shares.T * 0, shares.T * 0 + 1)
        sb.adaptive_ascend(slope, shares.T, lambda z: z[:, 0], box, GRADIENT_STEPS, 1.0)
        for point, merit in zip(
            slope.point.chunk(starts, 1), slope.merit.chunk(starts), strict=True
        ):
            self.keep(rows, point, merit, "gradient")

    def evolve(self, queries: int, donors: Tensor) -> None:
        """Mutate each row's point and keep the best try, starting afresh where that stalls.

        A try may imitate one of the benign `donors`, or copy from a row that passes.
        """
        rows = self.open
        region, point, current = self.region.rows(rows), self.point[:, rows], self.merit[rows]
        stalled = torch.zeros_like(rows)
        free = int((region.low < region.high).any(1).sum())
        generations = math.ceil(queries / BROOD * min(1, (1 + free) / FULL_EFFORT))
        left = deque([len(rows)], maxlen=2 + generations // 4)
        for _ in range(generations):
            exhausted = len(left) == left.maxlen and left[0] - len(rows) < len(rows) // MANY
            if not len(rows) or exhausted:
                break
            passed = ((self.merit >= 1) & (self.stage > 0)).nonzero()[:, 0]
            passed = passed[torch.randperm(len(passed))[:256]]
            mutator = Mutator(region, donors, self.region.rows(passed), self.point[:, passed])
            if (fresh := stalled >= PATIENCE).any():
                other = mutator.given(2)[:, int(torch.randint(2, ()))]
                point = other.where(torch.rand(len(rows)) < 0.5, mutator.anywhere()).where(
                    fresh, point
                )
            brood = BROOD * min(max(max(len(self.merit) // 3, MANY) // len(rows), 1), 8)
            tried = mutator.brood(point, brood)
            tried[:, 1 :: brood // 2] = self._borrowed(region, rows)
            tried = region.project(tried)
            merit, best = self.guide.at(region, tried, point).max(0)
            found = tried[:, best, torch.arange(len(rows))]
            self.keep(rows, found, merit, "queries")
            progress = fresh | (merit - current > 0.01 * current.abs())
            stalled = torch.where(progress, 0, stalled + 1)
            moves = (fresh | (merit >= current)) & merit.isfinite()
            point, current = torch.where(moves, found, point), torch.where(moves, merit, current)
            if len(on := (self.merit[rows] < 1).nonzero()[:, 0]) < len(rows):
                region, rows, point = region.rows(on), rows[on], point[:, on]
                current, stalled = current[on], stalled[on]
            left.append(len(rows))

    @cached_property
    def _neighbours(self) -> Tensor:
        """For each row, those whose features rank most alike."""
        x = self.region.x.cpu().T.contiguous()
        ranks = torch.searchsorted(x.sort().values, x).T.float()
        return torch.cdist(ranks, ranks).topk(min(NEIGHBOURS, len(ranks)), largest=False).indices

    def _borrowed(self, region: sb.RawRegion, rows: Tensor) -> Tensor:
        """Two tries from the best of a few like rows: its edits, and edits that imitate it."""
        near = self._neighbours[rows]
        near = near.gather(1, torch.randint(near.shape[1], (len(rows), 3)))
        best = near.gather(1, self.merit[near].clamp(max=1).argmax(1, keepdim=True))[:, 0]
        traits = self.region.rows(best).traits(self.point[:, best])
        return torch.stack([self.point[:, best], region.towards(traits).nan_to_num()], 1)

    def trim(self, rows: Tensor) -> None:
        """Take back each change that these rows do not need, and shrink the others."""
        enough = self.merit.clamp(max=1)
        for shares in map(self.point.new_tensor, SHRINK):
            changed = self.point[:, rows] != self.region.start[:, rows]
            order = (torch.rand(changed.shape) + changed).argsort(0, descending=True)
            for turn, numbers in enumerate(order):
                if not (on := changed.sum(0) > turn).any():
                    break
                region, cells = (
                    self.region.rows(own := rows[on]),
                    (numbers[on], torch.arange(int(on.sum()))),
                )
                tried = self.point[:, None, own].repeat(1, len(shares), 1)
                less = region.start[cells].lerp(self.point[numbers[on], own], shares[:, None])
                tried[cells[0], :, cells[1]] = less.T
                merits = self.guide.at(region, tried := region.project(tried))
                spare, first = (merits >= enough[own]).max(0)
                best = first[spare], cells[1][spare]
                self.point[:, own[spare]] = tried[:, best[0], best[1]]
                self.merit[own[spare]] = merits[best]


class _Slope(nn.Module):
    """From shares of each feature's range to merit. It keeps the best valid point it was shown."""

    def __init__(self, guide: Merit, region: sb.RawRegion):
        super().__init__()
        self.guide, self.region = guide, region
        self.point, self.merit = region.start, torch.full(region.start.shape[1:], -torch.inf)

    def forward(self, shares: Tensor) -> Tensor:
        region = self.region
        wanted = region.low.lerp(region.high, shares.T)
        point = region.project(wanted.detach())
        rows = region.values(point + (wanted - wanted.detach()))
        merit = self.guide.of(region.encode(rows)).cpu()
        better = region.meets(rows) & (merit > self.merit)
        self.point = torch.where(better, point, self.point)
        self.merit = torch.where(better, merit.detach(), self.merit)
        return merit[:, None].double()
