from __future__ import annotations

import torch
from pydantic import PositiveInt
from torch import Tensor

import sage_bench as sb

PASSES = 4


class Neighbours(sb.SearchAttack):
    """Try what broke the nearest rows: their points, their changes, and crosses of the two.

    A hole in a tree or a router is rarely one row's alone. Rows that fall pass it on in turn.
    """

    stage = "neighbours"

    count: PositiveInt = 9
    """How many neighbours each row learns from."""

    def attack(self, search: sb.Search) -> None:
        for rows in search.upwards():
            fresh = torch.arange(len(search.x), device=search.x.device)
            for turn in range(PASSES):
                level = min(rows.level + (turn == 0), len(search.threats) - 1)
                points, standing = search.points[level].clone(), search.error[rows.level] < 0.5
                near = fresh[nearest(rows, points[fresh], search.answer[level, fresh], self.count)]
                changed = rows.x + (points[near] - search.x[near])
                crossed = torch.where(search.noise(*changed.shape) < 0.5, points[near], changed)
                for trials in points[near], changed, crossed:
                    rows.offer(*trials)
                if turn:
                    fresh = (standing & (search.error[rows.level] >= 0.5)).nonzero()[:, 0]
                if not (rows := rows.remaining()) or not len(fresh):
                    break


def nearest(rows: sb.ActiveRows, points: Tensor, answers: Tensor, most: int) -> Tensor:
    """Indices `(k, n)` of the nearest `points` whose `answers` would be wrong for each row."""
    found = []
    for x, y in zip(rows.x.split(1024), rows.y.split(1024), strict=True):
        right = ~rows.search.system.wrong(answers, y[:, None])
        distance = torch.cdist(x, points).masked_fill_(right, torch.inf)
        found.append(distance.topk(min(most, len(points)), largest=False).indices)
    return torch.cat(found).T
