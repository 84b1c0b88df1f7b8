"""The searches that need no gradient: one reads scores, one only labels."""

from __future__ import annotations

import torch
from torch import Tensor

from sage_bench.objectives import margin
from sage_bench.tracks.worst_case.arena import Arena, Front
from sage_bench.tracks.worst_case.effort import Effort

DONORS = 8


def by_scores(front: Front, effort: Effort) -> None:
    """Random search, as in Square Attack (Andriushchenko et al., ECCV 2020), column by column.

    Some values jump to an edge of the box or inside it, ever fewer at a time. The change stays
    unless the margin falls, so on flat scores the search wanders instead of stopping.
    """
    arena = front.arena
    columns = max(int(front.threat.mutable.sum()), 1)
    point = front.x
    level = torch.full_like(point[:, 0], -torch.inf, dtype=torch.float64)
    for query in range(effort.queries):
        share = max(0.5 * (1 - query / effort.queries) ** 4, min(2 / columns, 0.5))
        trial = _mutated(front, point, 1.0 if query < effort.queries // 20 else share)
        reached = margin(front.y)(arena.system.ask(trial)[0].double())
        point = torch.where((reached >= level)[:, None], trial, point)
        level = level.maximum(reached)
        if (hit := reached >= 0).any():
            front[hit].offer(trial[hit])
            keep = front.standing
            front, point, level = front[keep], point[keep], level[keep]
            if not len(front):
                return


def by_labels(front: Front, effort: Effort) -> None:
    """Borrow a wrong answer from a nearby row, and pull that point into the box while it holds."""
    arena, mutable = front.arena, front.threat.mutable
    distance = torch.cdist(front.x, arena.x)
    distance[arena.clean_answer == front.y[:, None]] = torch.inf
    point, found = front.x, torch.zeros_like(front.y, dtype=torch.bool)
    for donor in distance.topk(min(DONORS, len(arena.x)), largest=False).indices.T:
        trial = torch.where(mutable, arena.x[donor], front.x)
        wrong = _wrong(front, trial) & ~found
        point, found = torch.where(wrong[:, None], trial, point), found | wrong
    front, point = front[found], point[found]
    pull = torch.full_like(point[:, :1], 0.5)
    for _ in range(effort.queries):
        if not len(front):
            return
        held = front.box.clamp(point)
        within = held == point
        moved = torch.where(within, _mutated(front, held, 0.1), point)
        drawn = arena.noise(*point.shape)
        trial = torch.where(drawn < pull, front.box.clamp(moved), moved)
        trial = trial.lerp(front.box.clamp(trial), pull / 2)
        wrong = _wrong(front, trial)
        point = torch.where(wrong[:, None], trial, point)
        pull = (pull * torch.where(wrong, 1.5, 0.85)[:, None]).clamp(0.02, 1)
        if (hit := wrong & (front.box.clamp(trial) == trial).all(1)).any():
            front[hit].offer(trial[hit])
            keep = front.standing
            front, point, pull = front[keep], point[keep], pull[keep]


def collide(arena: Arena, pairs: list[Tensor]) -> None:
    """Ask about points that two rows of different classes share: one of the two must fall."""
    for level, meeting in enumerate(pairs):
        box = arena.threats[level].box(arena.x)
        while len(meeting := meeting[(arena.error[level][meeting] == 0).all(1)]):
            before = arena.error[level].clone()
            chosen = meeting[arena.noise(len(meeting)).argsort()]
            chosen = _first_of_each(_first_of_each(chosen, 0), 1)
            shared = (box.lo[chosen].amax(1) + box.hi[chosen].amin(1)) / 2
            for rows in chosen.T:
                Front(arena, level, rows).offer(shared)
            if torch.equal(before, arena.error[level]):
                break


def _first_of_each(pairs: Tensor, side: int) -> Tensor:
    pairs = pairs[pairs[:, side].argsort(stable=True)]
    return pairs[pairs[:, side].diff(prepend=pairs.new_full((1,), -1)) > 0]


def _wrong(front: Front, points: Tensor) -> Tensor:
    return front.arena.system.ask(points)[0].argmax(1) != front.y


def _mutated(front: Front, point: Tensor, share: float) -> Tensor:
    """`point` with about `share` of its values redrawn: two in three land on an edge."""
    drawn = front.arena.noise(*point.shape).div_(share)
    place = (3 * drawn - 1).clamp_(0, 1)
    return torch.where(drawn < 1, front.box.lo.lerp(front.box.hi, place), point)
