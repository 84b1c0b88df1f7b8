"""The cascade of attacks. Each stage sees only the rows that are still standing."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from sage_bench.errors import MethodError
from sage_bench.models.bounds import Proof, certify
from sage_bench.models.gradients.objectives import margin
from sage_bench.models.gradients.passes import plain_layers
from sage_bench.models.gradients.signed import ascend
from sage_bench.threats.threat import Threat
from sage_bench.tracks.worst_case import climbing, neighbours, portfolio, queries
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
    audit = Audit(detector, torch.cat([sets[0] for sets in reversed(siege.replays)]))
    system = System(detector, torch.cat([audit.probes, siege.x[:256]]), effort.draws)
    audit.check_batches(siege.replays[-1][0], siege.x)
    sample = slice(None, None, 1 + len(siege.x) // 512)
    flat = flat_share(detector, siege.x[sample], siege.y[sample])
    while True:
        random = system.random
        arena = Arena(system, siege.x, siege.y, siege.threats, seed)
        proven = _cascade(arena, siege, effort, flat)
        if system.random == random:  # or else it proved random on the way, and is judged afresh
            break
    audit.check_batches(arena.points[-1], siege.x)
    audit.check_history(siege.x)
    if proven is not None and (proven & (arena.error > 0)).any():
        raise MethodError("The detector's answers are not those of the layers that it shows.")
    return Verdict(arena, proven, flat)


@torch.no_grad()
def evade(verdict: Verdict, siege: Siege, effort: Effort, benign: int) -> Arena:
    """Run the battery again, on from its `verdict`, until malicious rows pass as benign."""
    system = copy.copy(verdict.arena.system)
    system.benign = benign
    arena = Arena(system, siege.x, siege.y, siege.threats, int(torch.randint(2**31, ())))
    arena.proven = verdict.arena.proven | (siege.y == benign)  # neither is attacked
    replays = [[own, *sets] for own, sets in zip(verdict.arena.points, siege.replays, strict=True)]
    _cascade(arena, replace(siege, replays=replays), effort, verdict.flat)
    return arena


def _cascade(arena: Arena, siege: Siege, effort: Effort, flat: float) -> Tensor | None:
    """Run the stages that apply, and give the proven cells."""
    system, detector = arena.system, arena.system.detector
    arena.begin("replay")
    for front in arena.upwards():
        front.offer(*(rows[front.rows] for rows in siege.replays[front.level]))
    arena.begin("decoy")
    for front in arena.upwards():
        climbing.decoys(front, siege.baseline, effort)
    members = parts(detector, arena.x[:64], arena.y[:64], system.classes)
    _attack_members(arena, members, effort)
    model, share = detector, 1 + len(members)  # a dearer model gets `share` times fewer attempts
    if system.random and not system.routed:
        model, share = climbing.Averaged(detector, GRADIENT_DRAWS), share * GRADIENT_DRAWS
    if flat < 1:
        arena.begin("gradient")
        for front in arena.downwards() if members else arena.upwards():
            climbing.direct(front, model, effort, effort.targets // share)
    # A proof spares a row further attack only if no code of a plugin's could belie it.
    trusted = transparent(detector)
    hopeful = (
        arena.error == 0 if trusted else (arena.clean_answer == arena.y).expand_as(arena.error)
    )
    proven = _prove(arena, hopeful) if system.benign is None else None
    if trusted and proven is not None:
        arena.proven |= proven
    if flat < 1:
        for front in arena.downwards():
            climbing.restart(front, model, effort, effort.restarts // share)
    arena.begin("collision")
    neighbours.collide(arena, siege.pairs)
    _query(arena, effort, hidden=flat > 0.1 or plain_layers(detector, arena.x) is None)
    return proven


def _attack_members(arena: Arena, members: list[nn.Module], effort: Effort) -> None:
    for member in members:
        arena.begin("members")
        for front in arena.upwards():
            climbing.direct(front, member, effort, effort.targets // len(members))
        for front in arena.downwards():
            climbing.restart(front, member, effort, effort.restarts // len(members))
    if len(members) > 1:
        arena.begin("joint")
        joint = portfolio.Joint(members, arena.x)
        for front in arena.downwards():
            portfolio.jointly(front, joint, effort)


def _query(arena: Arena, effort: Effort, hidden: bool) -> None:
    """The stages without gradients. Some are only for a system that may have `hidden` its own."""
    lenders = effort.queries // 25 + 1
    if hidden:
        arena.begin("stand-in")
        imitate(arena, effort)
    arena.begin("neighbours")
    neighbours.borrow(arena, lenders)
    arena.begin("scores")
    for front in arena.downwards():
        queries.by_scores(front, neighbours.widened(front), effort.queries)
    if hidden:
        arena.begin("labels")
        for order in (1,) if arena.system.routed else (1, -1):  # a router is dear to ask
            for front in arena.downwards():
                queries.by_labels(front, neighbours.donors(front)[::order], effort.queries)
    arena.begin("neighbours")
    neighbours.borrow(arena, lenders)


def _prove(arena: Arena, hopeful: Tensor) -> Tensor | None:
    """Which of the `hopeful` cells are proven. A proof holds at every smaller epsilon."""
    if Proof.of(arena.system.detector, arena.x[:256]) is None:
        return None
    proven = torch.zeros_like(hopeful)
    for level in reversed(range(len(proven))):
        front = Front(arena, level, (hopeful[level] & ~proven[level]).nonzero()[:, 0])
        if len(front):
            if (found := certify(arena.system.detector, front.box, front.y)) is None:
                return None
            proven[: level + 1, front.rows] |= found
    return proven
