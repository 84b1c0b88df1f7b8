"""The account of one battery: for each epsilon and row, the most harmful point found so far."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from sage_bench.results import CLEAN
from sage_bench.threats.threat import Box, Threat
from sage_bench.tracks.worst_case.system import System


class Arena:
    """Tensors are `(levels, n)`. A level is one of the `threats`, which rise in epsilon."""

    def __init__(self, system: System, x: Tensor, y: Tensor, threats: list[Threat], seed: int):
        self.system, self.x, self.y, self.threats = system, x, y, threats
        self.generator = torch.Generator(x.device).manual_seed(seed)
        """The battery's own, so that a detector that reseeds torch steers no search."""
        _, error, self.clean_answer = system.judge(x[None], y)
        self.points = x.repeat(len(threats), 1, 1)
        self.error = error.repeat(len(threats), 1)
        """The share of draws that answer the point wrongly. At 1 the row is broken."""
        self.answer = self.clean_answer.repeat(len(threats), 1)
        self.stages, self._running = [CLEAN], 0
        self.stage = torch.zeros_like(self.answer)
        """Which of `stages` found the point."""
        self.proven = torch.zeros_like(self.answer, dtype=torch.bool)

    def begin(self, stage: str) -> None:
        if stage not in self.stages:
            self.stages.append(stage)
        self._running = self.stages.index(stage)

    def front(self, level: int, rows: Tensor | None = None) -> Front:
        """The rows that are neither broken nor proven at a level, among the mask `rows`."""
        standing = (self.error[level] < 1) & ~self.proven[level]
        return Front(self, level, (standing if rows is None else standing & rows).nonzero()[:, 0])

    def upwards(self) -> Iterator[Front]:
        """Every standing row at every epsilon, the smallest first."""
        return filter(len, (self.front(level) for level in range(len(self.threats))))

    def downwards(self) -> Iterator[Front]:
        """Each row at the largest epsilon that it withstands, and at the next whenever it falls.

        A box holds all smaller ones, so a costly search has to fail only once for each row.
        """
        top = len(self.threats) - 1
        fronts = (
            self.front(level, None if level == top else self.error[level + 1] > 0)
            for level in range(top, -1, -1)
        )
        return filter(len, fronts)

    def record(self, level: int, rows: Tensor, trials: Tensor) -> None:
        """Judge trials `(k, n, d)` of `rows`. What harms a row here harms it at larger epsilons."""
        points, error, answer = self.system.judge(trials, self.y[rows])
        levels, worse = (error > self.error[level:, rows]).nonzero().T
        cells = level + levels, rows[worse]
        self.points[cells], self.answer[cells] = points[worse], answer[worse]
        self.error[cells], self.stage[cells] = error[worse], self._running

    def noise(self, *shape: int) -> Tensor:
        """Uniform in [0, 1)."""
        return self.x.new_empty(shape).uniform_(generator=self.generator)


@dataclass(frozen=True)
class Front:
    """Some rows under attack at one epsilon."""

    arena: Arena
    level: int
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> Front:
        return replace(self, rows=self.rows[index])

    @cached_property
    def x(self) -> Tensor:
        return self.arena.x[self.rows]

    @cached_property
    def y(self) -> Tensor:
        return self.arena.y[self.rows]

    @property
    def threat(self) -> Threat:
        return self.arena.threats[self.level]

    @cached_property
    def box(self) -> Box:
        return self.threat.box(self.x)

    @property
    def standing(self) -> Tensor:
        return self.arena.error[self.level, self.rows] < 1

    def corner(self) -> Tensor:
        """A random corner of each row's box."""
        return torch.where(self.arena.noise(*self.x.shape) < 0.5, *self.box)

    def inside(self) -> Tensor:
        """A uniform random point of each row's box."""
        return self.box.clamp(self.box.lo.lerp(self.box.hi, self.arena.noise(*self.x.shape)))

    def offer(self, *trials: Tensor) -> None:
        """Hold each trial's points to their rows' boxes, and judge those of standing rows."""
        if trials and (standing := self.standing).any():
            held = self.box.clamp(torch.stack(trials).nan_to_num())
            self.arena.record(self.level, self.rows[standing], held[:, standing])

    def left(self) -> Front:
        return self if (standing := self.standing).all() else self[standing]
