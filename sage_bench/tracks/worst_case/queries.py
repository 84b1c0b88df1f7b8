"""The searches that need no gradient: they read the system's scores, or only its labels."""

from __future__ import annotations

import torch
from torch import Tensor

from sage_bench.tracks.worst_case.arena import Front

SPELL = 20
"""Queries between two hearings of what a search has found."""


def by_scores(front: Front, start: Tensor, queries: int) -> None:
    """Random search, as in Square Attack (Andriushchenko et al., ECCV 2020), column by column.

    Some values are redrawn, ever fewer at a time. The change stays unless the margin falls, so on
    flat scores the search wanders instead of stopping.
    """
    fewest = min(2 / max(int(front.threat.mutable.sum()), 1), 0.5)
    point = front.box.clamp(start)
    for spell in torch.linspace(1, 0, queries).split(SPELL):
        level, hit = _ask(front, point)  # asked anew, so that one lucky draw ends no search
        found = point
        for left in spell.tolist():
            trial = _mutated(front, point, max(0.6 * left**3, fewest))
            reached, wrong = _ask(front, trial)
            better = reached >= level
            point, level = _take(better, trial, point), level.maximum(reached)
            found, hit = _take(wrong & (better | ~hit), trial, found), hit | wrong
        front[hit].offer(found[hit])
        keep = front.standing
        front, point = front[keep], point[keep]
        if not len(front):
            return


def by_labels(front: Front, donors: list[Tensor], queries: int) -> None:
    """Start at the first of `donors` that is answered wrongly, and pull it into the box.

    A move stays only if the answer is still wrong, as in the Boundary Attack (Brendel et al.,
    ICLR 2018). Values inside the box keep changing, which makes room for the others to come in.
    """
    point, lost = front.x, torch.zeros_like(front.y, dtype=torch.bool)
    for donor in donors:
        trial = torch.where(front.threat.mutable, donor, front.x)
        wrong = _ask(front, trial)[1] & ~lost
        point, lost = _take(wrong, trial, point), lost | wrong
    front, point = front[lost], point[lost]
    pull = torch.full_like(point[:, :1], 0.5)
    for spell in torch.arange(queries).split(SPELL):
        if not len(front):
            return
        for _ in spell:
            held = front.box.clamp(point)
            moved = torch.where(held == point, _mutated(front, held, 0.1), point)
            trial = torch.where(front.arena.noise(*point.shape) < pull, held, moved)
            trial = trial.lerp(front.box.clamp(trial), pull / 2)
            wrong = _ask(front, trial)[1]
            point = _take(wrong, trial, point)
            pull = (pull * torch.where(wrong, 1.5, 0.85)[:, None]).clamp(0.02, 1)
        front.offer(point)
        keep = front.standing
        front, point, pull = front[keep], point[keep], pull[keep]


def _ask(front: Front, points: Tensor) -> tuple[Tensor, Tensor]:
    """The margin at each point, and whether the answer is wrong."""
    system = front.arena.system
    z = system.ask(points)[0]
    return system.margin(front.y)(z.double()), system.wrong(z.argmax(1), front.y)


def _take(rows: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return torch.where(rows[:, None], new, old)


def _mutated(front: Front, point: Tensor, share: float) -> Tensor:
    """`point` with about `share` of its values redrawn: to an edge, inside, or as they were.

    Trees tell a value that flows really take from its closest neighbours, so the clean value
    gets a chance of its own.
    """
    drawn = front.arena.noise(*point.shape).div_(share)
    fresh = front.box.lo.lerp(front.box.hi, (4 * drawn - 1.25).clamp_(0, 1))
    return torch.where(drawn < 0.875, fresh, torch.where(drawn < 1, front.x, point))
