from __future__ import annotations

from typing import ClassVar, NamedTuple

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks import denial
from sage_builtin.attacks.structure import Structure

SWAP_EVERY = 10


class Walk(NamedTuple):
    """Some rows under attack, with the limits and the stride of their shifts."""

    batch: sb.AttackBatch
    y: Tensor
    low: Tensor
    high: Tensor
    stride: Tensor

    def only(self, index: Tensor) -> Walk:
        return Walk(self.batch.only(index), *(self.batch.take(part, index) for part in self[1:]))


class CaFA(sb.Attack):
    """Change as few features as will do, and keep the row one that real traffic could give.

    Ben-Tov, Deutch, Frost and Sharif, "CaFA: Cost-aware, Feasible Attacks With Database
    Constraints Against Neural Tabular Classifiers", IEEE S&P 2024. TabPGD finds an adversarial row
    with whole numbers and one-hot groups intact, and TabCWL0 takes back one feature after another.
    A row leaves TabCWL0 at its first failure. Categories are swapped only where the threat frees
    them. Where the threat has training rows, denial constraints are mined from them, and a solver
    puts back the fewest features that let a row keep those which its real row keeps.
    """

    swaps: ClassVar[bool] = True

    steps: PositiveInt = 30
    """The most steps in one run of TabPGD."""
    step_size: PositiveFloat | None = None
    """The step in encoded units, rounded up for whole numbers. By default a tenth of epsilon."""
    rounds: NonNegativeInt | None = None
    """The most rounds of TabCWL0. By default one for each feature; 0 leaves TabPGD alone."""
    random_start: bool = True
    """Start each run of TabPGD at a random point, and not at the row itself."""
    constraints: int = Field(default=500, ge=0, le=20_000)
    """How many denial constraints to keep. With 0, none is mined and no row is projected."""
    violations: float = Field(default=0.01, ge=0, lt=0.5)
    """The share of pairs of training rows that may break a mined constraint."""
    retries: NonNegativeInt = 2
    """How often a row that the projection spoils is attacked again, without the features that
    were put back. The paper has no retries."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        free, result = torch.ones_like(x, dtype=torch.bool), x.clone()
        if (clauses := self.mine(threat)) is None:
            return self.search(detector, x, y, threat, free)
        rows = torch.arange(len(x), device=x.device)
        for attempt in range(1 + self.retries):
            moved = self.search(detector, x, y, threat, free)
            z, _, gradient = sb.slope(detector, moved, sb.margin(y))
            back = denial.project(clauses, threat.space, x, moved, (gradient * (moved - x)).abs())
            held = torch.where(back, x, moved)
            broken = sb.predict(detector, held) != y
            taken = broken | (attempt == 0)
            result[rows[taken]] = held[taken]
            if not (lost := (z.argmax(1) != y) & ~broken).any():
                break
            rows, x, y, free = rows[lost], x[lost], y[lost], (free & ~back)[lost]
        return result

    def search(
        self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat, free: Tensor
    ) -> Tensor:
        """TabPGD and TabCWL0 on the `free` cells."""

        def work(batch: sb.AttackBatch) -> Tensor:
            shape = Structure(threat, batch.x.shape[1])
            limits = shape.limits(x[batch.index], batch.lo, batch.hi)
            stride = shape.shift(batch.x, batch.x + (self.step_size or threat.eps / 10))
            stride = torch.where(shape.whole, stride.ceil(), stride)
            walk = Walk(batch, y[batch.index], *limits, stride)
            return self.tab_cwl0(shape, walk, free[batch.index, : stride.shape[1]])

        return sb.in_batches(detector, x, sb.cross_entropy(y), threat, work)

    def accepts(self, x: Tensor, threat: sb.Threat) -> Tensor | None:
        if (clauses := self.mine(threat)) is None:
            return None
        tables = (denial.features(rows, threat.space) for rows in x.split(16_384))
        return ~torch.cat([clauses.broken(table).any(0) for table in tables])

    def mine(self, threat: sb.Threat) -> denial.Clauses | None:
        if not self.constraints or threat.train is None:
            return None
        return denial.mine(threat.train.x, threat.space, self.constraints, self.violations)

    def tab_cwl0(self, shape: Structure, walk: Walk, free: Tensor) -> Tensor:
        result, take = walk.batch.x.clone(), walk.batch.take
        rows = (walk.batch.logits(result).max(1).indices == walk.y).nonzero()[:, 0]
        walk = walk.only(rows)
        point, broken = self.tab_pgd(shape, walk, take(free, rows))
        result[rows] = point
        for _ in range(point.shape[1] if self.rounds is None else self.rounds):
            changed = shape.by_feature((point - walk.batch.x).abs()) > 0
            live = (broken & (changed.sum(1) > 1)).nonzero()[:, 0]
            if not len(live):
                break
            walk, rows, point, free = (
                walk.only(live),
                rows[live],
                take(point, live),
                take(changed, live),
            )
            gradient = walk.batch.linearise(point)[1]()
            worth = shape.by_feature((gradient * (point - walk.batch.x)).abs())
            free.scatter_(1, worth.masked_fill(~free, torch.inf).min(1, True).indices, False)
            point, broken = self.tab_pgd(shape, walk, free.T[shape.feature].T)
            result[rows[broken]] = point[broken]
        return result

    def tab_pgd(self, shape: Structure, walk: Walk, free: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's first misclassified point or else its best, and which are misclassified."""
        walk = walk._replace(low=walk.low * free, high=walk.high * free)
        result, found = walk.batch.x.clone(), torch.zeros_like(walk.y, dtype=torch.bool)
        rows, best = torch.arange(len(found), device=found.device), walk.batch.keeper()
        shift, votes, base = torch.zeros_like(result), torch.zeros_like(result), result.clone()
        if self.random_start:
            shift = shape.round(walk.low.lerp(walk.high, walk.batch.noise()))
        for step in range(self.steps + 1):
            if not len(rows):
                break
            point = walk.batch.clamp_(shape.point(walk.batch.x, shift))
            for group in shape.groups:
                point[:, group] = base[:, group]
            z, differentiate = walk.batch.linearise(point)
            gradient, going = differentiate(), z.max(1).indices == walk.y
            best.offer(point, z)
            if shape.groups:
                votes += gradient
                if (step + 1) % SWAP_EVERY == 0 or step + 1 == self.steps:
                    _swap(shape.groups, base, votes, free & going[:, None])
            direction = gradient.sign_().mul_(going[:, None])
            shift.addcmul_(direction, walk.stride).clamp_(walk.low, walk.high)
            if step == self.steps or going.sum() < 0.75 * len(rows):
                result[rows] = best.point
                found[rows], on = ~going, going.nonzero()[:, 0]
                walk, rows = walk.only(on), rows[on]
                best.keep_only(walk.batch, on)
                shift, votes, base, free = (
                    walk.batch.take(t, on) for t in (shift, votes, base, free)
                )
        return result, found


def _swap(groups: list[slice], point: Tensor, votes: Tensor, free: Tensor) -> None:
    """Give each free group the category with the most votes."""
    for group in groups:
        own = point[:, group]
        chosen = torch.zeros_like(own).scatter_(1, votes[:, group].max(1, True).indices, 1.0)
        point[:, group] = torch.where(free[:, group], chosen, own)
