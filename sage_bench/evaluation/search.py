"""The state of one search: for each threat and row, the most harmful point found so far.

Attacks only propose points. Here each is held to its row's region, and judged by the system.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from sage_bench.evaluation import parts
from sage_bench.evaluation.ceiling import collisions
from sage_bench.evaluation.system import System
from sage_bench.models.bounds import certify, is_bounded
from sage_bench.models.bounds.raw_trees import tree_proof
from sage_bench.models.bounds.trees import TreeProof
from sage_bench.models.gradients.passes import plain_layers
from sage_bench.models.operating_point import Shifted
from sage_bench.results import CLEAN
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.regions import Box, Region
from sage_bench.threats.threat import Threat


@dataclass(frozen=True)
class Problem:
    """What every system meets. Each threat holds those before it, and is called a level."""

    x: Tensor
    y: Tensor
    threats: list[Threat]
    baseline: nn.Module | None = None
    """The undefended net."""
    replays: Sequence[Sequence[Tensor]] = ()
    """For each level, the rows as attacks on other systems left them."""
    settled: Tensor | None = None
    """`(levels, n)`: where an earlier search has proven that no attack can succeed."""
    exact: Sequence[Region] = field(default=(), repr=False)
    """Each level's region, where raw rows say more than the threat can tell from `x`."""
    threshold: float | None = None
    """On the attack score. Without it, the system's answer is its highest score."""

    @property
    def benign(self) -> int | None:
        """The threats' target. Only rows of other classes are attacked, until they reach it."""
        return self.threats[0].target

    def region(self, level: int, rows: Any = slice(None)) -> Any:
        if self.exact:
            return self.exact[level].rows(rows)
        return self.threats[level].region(self.x[rows])

    @cached_property
    def collisions(self) -> list[Tensor]:
        """For each level, the pairs `(m, 2)` of rows of different classes whose balls meet."""
        return collisions(self.x, self.y, self.threats)


class Search:
    """Its tensors are `(levels, n)`. A row is active at a level until it is broken or proven."""

    def __init__(self, system: System, problem: Problem, seed: int):
        self.system, self.problem = system, problem
        self.x, self.y, self.threats = problem.x, problem.y, problem.threats
        self.generator = torch.Generator(self.x.device).manual_seed(seed)
        """The search's own, so that a detector that reseeds torch steers no attack."""
        _, error, self.clean_answer = system.judge(self.x[None], self.y)
        self.points = self.x.repeat(len(self.threats), 1, 1)
        self.raw = [r.start.clone() for r in problem.exact if isinstance(r, RawRegion)]
        """Under constraints, each level's points in its region's own numbers."""
        self.error = error.repeat(len(self.threats), 1)
        """The share of draws that answer the point wrongly. At 1 the row is broken."""
        self.answer = self.clean_answer.repeat(len(self.threats), 1)
        self.stages, self._running = [CLEAN], 0
        self.stage = torch.zeros_like(self.answer)
        """Which of `stages` found the point."""
        self.spared = self.error < 0 if problem.settled is None else problem.settled.clone()
        """The rows that need no attack."""
        if problem.benign is not None:
            self.spared |= self.y == problem.benign
        self.attempts: Tensor | None = None
        """If it is set, `(n, d)`: each row's latest point, harmful or not."""
        self.proven: Tensor | None = None
        """None until `prove`, and for a detector that the bounds do not cover."""

    @cached_property
    def flat(self) -> float:
        """The share of rows at which the system gives no gradient."""
        some = slice(None, None, 1 + len(self.x) // 512)
        return parts.flat_share(self.system.detector, self.x[some], self.y[some])

    @cached_property
    def members(self) -> list[nn.Module]:
        """The nets inside the system whose gradients are worth following."""
        return parts.nets(self.system.detector, self.x[:64], self.y[:64], self.system.classes)

    @cached_property
    def trees(self) -> list[TreeProof]:
        """The tree ensembles that the system is or holds, ready to give counterexamples."""
        return parts.trees(self.system.detector, self.x[:64], self.system.classes)

    @property
    def is_opaque(self) -> bool:
        """Whether it may hide its gradients: it is no plain ReLU net, or theirs are often flat."""
        return self.flat > 0.1 or plain_layers(self.system.detector, self.x) is None

    @property
    def is_transparent(self) -> bool:
        return parts.transparent(self.system.detector)

    @property
    def differentiable(self) -> nn.Module:
        """The detector at its threshold, in a form that does not raise when asked for gradients."""
        system = self.system
        detector = parts.Detached(system.detector) if self.flat == 1 else system.detector
        if system.threshold is None or system.benign is None:
            return detector
        return Shifted(detector, system.classes, system.benign, system.threshold)

    def begin(self, stage: str) -> None:
        """Credit the points that are found from now on to this stage."""
        if stage not in self.stages:
            self.stages.append(stage)
        self._running = self.stages.index(stage)

    def active(self, level: int, among: Tensor | None = None) -> ActiveRows:
        """The rows that are active at a level, among those of a mask."""
        mask = (self.error[level] < 1) & ~self.spared[level]
        return ActiveRows(self, level, (mask if among is None else mask & among).nonzero()[:, 0])

    def upwards(self) -> Iterator[ActiveRows]:
        """Every active row at every level, the smallest first."""
        return filter(len, map(self.active, range(len(self.threats))))

    def downwards(self) -> Iterator[ActiveRows]:
        """Each row at the largest level that it withstands, and at the next whenever it falls.

        A region holds all smaller ones, so a costly attack has to fail only once for each row.
        """
        top = len(self.threats) - 1
        found = (
            self.active(level, None if level == top else self.error[level + 1] > 0)
            for level in range(top, -1, -1)
        )
        return filter(len, found)

    def noise(self, *shape: int) -> Tensor:
        """Uniform in [0, 1)."""
        return self.x.new_empty(shape).uniform_(generator=self.generator)

    def prove(self) -> None:
        """Prove what can be proven. A proof holds at every smaller level."""
        detector = self.system.detector
        if self.problem.benign is not None or not is_bounded(detector, self.x[:256]):
            return
        # A proof spares a row further attack only if no code of a plugin's could belie it.
        trusted = self.is_transparent or tree_proof(detector) is not None
        proven = torch.zeros_like(self.spared)
        hopeful = self.error == 0 if trusted else (self.clean_answer == self.y).expand_as(proven)
        for level in reversed(range(len(proven))):
            if rows := ActiveRows(self, level, (hopeful[level] & ~proven[level]).nonzero()[:, 0]):
                if (found := certify(detector, rows.region, rows.y)) is None:
                    return
                proven[: level + 1, rows.index] |= found
        self.proven = proven
        self.spared |= proven & trusted

    def collide(self) -> None:
        """Ask about points that two rows of different classes share, so that one of them falls.

        This is what keeps every deterministic system under the ceiling.
        """
        self.begin("collision")
        for level, pairs in enumerate(self.problem.collisions):
            while len(pairs := pairs[(self.error[level][pairs] == 0).all(1)]):
                before = self.error[level].clone()
                chosen = pairs[self.noise(len(pairs)).argsort()]
                sides = _first_of_each(_first_of_each(chosen, 0), 1).T
                first, second = (ActiveRows(self, level, index) for index in sides)
                for rows in first, second:
                    rows.offer(first.region.between(second.region))
                if torch.equal(before, self.error[level]):
                    break

    def _record(self, level: int, rows: Tensor, trials: Tensor, raw: Tensor | None = None) -> None:
        """Judge trials `(k, n, d)` of `rows`. What harms a row here harms it at larger levels."""
        chosen, error, answer = self.system.judge(trials, self.y[rows], screen=raw is None)
        if self.attempts is not None:
            self.attempts[rows] = trials[-1]
        levels, worse = (error > self.error[level:, rows]).nonzero().T
        cells = level + levels, rows[worse]
        self.points[cells], self.answer[cells] = trials[chosen[worse], worse], answer[worse]
        self.error[cells], self.stage[cells] = error[worse], self._running
        for above, kept in enumerate(self.raw[level:]):
            assert raw is not None
            own = worse[levels == above]
            kept[:, rows[own].cpu()] = raw[:, chosen[own].cpu(), own.cpu()]


@dataclass(frozen=True)
class ActiveRows:
    """Some rows under attack at one level. `index` gives their places in the search."""

    search: Search
    level: int
    index: Tensor

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, index: Tensor | slice) -> ActiveRows:
        return replace(self, index=self.index[index])

    @cached_property
    def x(self) -> Tensor:
        return self.search.x[self.index]

    @cached_property
    def y(self) -> Tensor:
        return self.search.y[self.index]

    @property
    def threat(self) -> Threat:
        return self.search.threats[self.level]

    @cached_property
    def region(self) -> Any:
        return self.search.problem.region(self.level, self.index)

    @cached_property
    def box(self) -> Box:
        """How far each cell may be set."""
        region = self.region
        return region.box if isinstance(region, RawRegion) else region.outer_box()

    @property
    def unbroken(self) -> Tensor:
        return self.search.error[self.level, self.index] < 1

    def remaining(self) -> ActiveRows:
        return self if (unbroken := self.unbroken).all() else self[unbroken]

    def corner(self) -> Tensor:
        """A random corner of each row's box."""
        return torch.where(self.search.noise(*self.x.shape) < 0.5, *self.box)

    def inside(self) -> Tensor:
        """A uniform random point of each row's box."""
        return self.box.clamp(self.box.lo.lerp(self.box.hi, self.search.noise(*self.x.shape)))

    def offer(self, *trials: Tensor) -> None:
        """Hold each trial's points `(n, d)` to their regions, and judge those of unbroken rows."""
        if trials and (unbroken := self.unbroken).any():
            points = torch.stack(trials).nan_to_num()
            if self.search.raw:
                return self.offer_raw(self.region.locate(points))
            held = self.region.clamp(points)[:, unbroken]
            self.search._record(self.level, self.index[unbroken], held)
        return None

    def offer_raw(self, points: Tensor) -> None:
        """Under constraints: as `offer`, for the region's own points `(numbers, k, n)`."""
        if (unbroken := self.unbroken).any():
            raw = self.region.repair(points)
            held = self.region.encode(self.region.values(raw))[:, unbroken]
            self.search._record(self.level, self.index[unbroken], held, raw[..., unbroken.cpu()])


def _first_of_each(pairs: Tensor, side: int) -> Tensor:
    pairs = pairs[pairs[:, side].argsort(stable=True)]
    return pairs[pairs[:, side].diff(prepend=pairs.new_full((1,), -1)) > 0]
