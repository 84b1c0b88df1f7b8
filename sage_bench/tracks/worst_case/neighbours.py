"""The stages in which rows learn from each other."""

from __future__ import annotations

import torch
from torch import Tensor

from sage_bench.tracks.worst_case.arena import Arena, Front

DONORS = 6
PASSES = 4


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


def borrow(arena: Arena, lenders: int) -> None:
    """Try what broke the nearest rows: their points, their changes, and crosses of the two.

    A hole in a tree or a router is rarely one row's alone. Rows that fall pass it on in turn.
    """
    for front in arena.upwards():
        fresh = torch.arange(len(arena.x), device=arena.x.device)
        for turn in range(PASSES):
            level = min(front.level + (turn == 0), len(arena.threats) - 1)
            points, standing = arena.points[level].clone(), arena.error[front.level] < 0.5
            near = fresh[_nearest(front, points[fresh], arena.answer[level, fresh], lenders)]
            changed = front.x + (points[near] - arena.x[near])
            crossed = torch.where(arena.noise(*changed.shape) < 0.5, points[near], changed)
            for trials in points[near], changed, crossed:
                front.offer(*trials)
            if turn:
                fresh = (standing & (arena.error[front.level] >= 0.5)).nonzero()[:, 0]
            if not (front := front.left()) or not len(fresh):
                break


def widened(front: Front) -> Tensor:
    """What has harmed each row most at the next larger epsilon."""
    return front.arena.points[min(front.level + 1, len(front.arena.threats) - 1), front.rows]


def donors(front: Front) -> list[Tensor]:
    """Points outside each row's box that may be answered wrongly, the likeliest first."""
    known, answers = front.arena.points[-1], front.arena.answer[-1]
    near = _nearest(front, known, answers, DONORS)
    return [widened(front), *known[near]]


def _nearest(front: Front, points: Tensor, answers: Tensor, most: int) -> Tensor:
    """Indices `(k, n)` of the nearest `points` whose `answers` would be wrong for each row."""
    found = []
    for x, y in zip(front.x.split(1024), front.y.split(1024), strict=True):
        right = ~front.arena.system.wrong(answers, y[:, None])
        distance = torch.cdist(x, points).masked_fill_(right, torch.inf)
        found.append(distance.topk(min(most, len(points)), largest=False).indices)
    return torch.cat(found).T


def _first_of_each(pairs: Tensor, side: int) -> Tensor:
    pairs = pairs[pairs[:, side].argsort(stable=True)]
    return pairs[pairs[:, side].diff(prepend=pairs.new_full((1,), -1)) > 0]
