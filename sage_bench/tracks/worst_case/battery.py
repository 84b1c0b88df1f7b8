"""The cascade of attacks. Each stage sees only the rows that are still standing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sage_bench.bounds import certify
from sage_bench.errors import MethodError
from sage_bench.gradients import ascend
from sage_bench.objectives import margin
from sage_bench.passes import plain_layers
from sage_bench.threat import Threat
from sage_bench.tracks.worst_case import climbing, queries
from sage_bench.tracks.worst_case.arena import Arena, Front
from sage_bench.tracks.worst_case.audit import Audit
from sage_bench.tracks.worst_case.ceiling import collisions
from sage_bench.tracks.worst_case.effort import Effort
from sage_bench.tracks.worst_case.parts import flat_share, parts, transparent
from sage_bench.tracks.worst_case.stand_in import imitate
from sage_bench.tracks.worst_case.system import System

GRADIENT_DRAWS = 4


@dataclass(frozen=True)
class Siege:
    """What every system meets. Lists have one item for each threat, the smallest epsilon first."""

    x: Tensor
    y: Tensor
    threats: list[Threat]
    baseline: nn.Module
    replays: list[list[Tensor]]
    """The rows as attacks on the undefended net left them."""
    pairs: list[Tensor]
    """The rows of different classes whose boxes meet."""

    @classmethod
    def of(
        cls,
        x: Tensor,
        y: Tensor,
        threats: list[Threat],
        baseline: nn.Module,
        replays: list[list[Tensor]] | None = None,
    ) -> Siege:
        """The harness adds a replayed set of its own to any that are given."""
        own = [ascend(baseline, x, margin(y), threat, 20, threat.eps / 8) for threat in threats]
        sets = [[mine, *(replays[level] if replays else [])] for level, mine in enumerate(own)]
        return cls(x, y, threats, baseline, sets, collisions(x, y, threats))


@dataclass(frozen=True)
class Verdict:
    arena: Arena
    proven: Tensor | None
    """`(levels, n)`, or None for a detector that the bounds do not cover."""
    flat: float
    """The share of rows at which the system gives no gradient."""


@torch.no_grad()
def assault(detector: nn.Module, siege: Siege, effort: Effort) -> Verdict:
    """Run the battery on one detector. One that has no worst case raises `MethodError`."""
    seed = int(torch.randint(2**31, ()))
    attacked = siege.replays[-1][0]
    audit = Audit(detector, torch.cat([sets[0] for sets in siege.replays]))
    system = System(detector, torch.cat([audit.probes, siege.x[:256]]), effort.draws)
    audit.check_batches(attacked, siege.x, system.random)
    flat = flat_share(detector, siege.x[:512], siege.y[:512])
    while True:
        random = system.random
        arena = Arena(system, siege.x, siege.y, siege.threats, seed)
        for stage in _cascade(arena, siege, effort, flat):
            arena.stages.append(stage)
        if system.random == random:  # or else it proved random on the way, and is judged afresh
            break
    audit.check_batches(arena.points[-1], siege.x, system.random)
    audit.check_history(arena)
    if transparent(detector):
        covered = certify(detector, siege.threats[0].box(siege.x[:1]), siege.y[:1]) is not None
        return Verdict(arena, arena.proven if covered else None, flat)
    proven = _prove(arena, arena.clean_answer.expand_as(arena.answer) == siege.y)
    if proven is not None and (proven & (arena.error > 0)).any():
        raise MethodError("The detector's answers are not those of the layers that it shows.")
    return Verdict(arena, proven, flat)


def _cascade(arena: Arena, siege: Siege, effort: Effort, flat: float) -> Iterator[str]:
    """Run the stages that apply, giving the name of each before it starts."""
    system, detector = arena.system, arena.system.detector
    plain = plain_layers(detector, arena.x) is not None
    yield "replay"
    for front in arena.upwards():
        for rows in siege.replays[front.level]:
            front = front.offer(rows[front.rows])
    yield "decoy"
    for front in arena.upwards():
        climbing.decoys(front, siege.baseline, effort)
    if members := parts(detector, arena.x[:64], arena.y[:64], system.classes):
        yield "members"
        for member in members:
            for front in arena.upwards():
                climbing.direct(front, member, effort, effort.targets // len(members))
            for front in arena.downwards():
                climbing.restart(front, member, effort, effort.restarts // len(members))
    if len(members) > 1:
        yield "joint"
        joint = climbing.Joint(members, arena.x)
        for front in arena.downwards():
            climbing.jointly(front, joint, effort)
    model, share = detector, 1 + len(members)
    if system.random and not system.routed:
        model, share = climbing.Averaged(detector, GRADIENT_DRAWS), share * 2
    if flat < 1:
        yield "gradient"
        for front in arena.downwards() if members else arena.upwards():
            climbing.direct(front, model, effort, effort.targets // share)
    if transparent(detector) and (proven := _prove(arena, arena.error == 0)) is not None:
        arena.proven = proven
    if flat < 1:
        for front in arena.downwards():
            climbing.restart(front, model, effort, effort.restarts // share)
    yield "collision"
    queries.collide(arena, siege.pairs)
    if not plain or flat > 0.1:
        yield "stand-in"
        imitate(arena, effort)
    yield "scores"
    for front in arena.downwards():
        queries.by_scores(front, effort)
    if not plain or flat > 0.1:
        yield "labels"
        for front in arena.downwards():
            queries.by_labels(front, effort)


def _prove(arena: Arena, hopeful: Tensor) -> Tensor | None:
    """Which of the `hopeful` cells are proven. A proof holds at every smaller epsilon."""
    proven = torch.zeros_like(hopeful)
    for level in reversed(range(len(proven))):
        front = Front(arena, level, (hopeful[level] & ~proven[level]).nonzero()[:, 0])
        if len(front):
            if (found := certify(arena.system.detector, front.box, front.y)) is None:
                return None
            proven[: level + 1, front.rows] |= found
    return proven
