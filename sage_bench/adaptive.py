"""Signed ascent that tunes its own step, row by row (Croce and Hein, ICML 2020)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sage_bench.gradients import slope
from sage_bench.objectives import Objective
from sage_bench.threat import Box


class Best(NamedTuple):
    """Each row's best point so far: a misclassified one first, then the highest loss."""

    x: Tensor
    loss: Tensor
    broken: Tensor

    def merge(self, other: Best) -> Best:
        """The better of two attempts, row by row."""
        take = torch.where(self.broken == other.broken, other.loss > self.loss, other.broken)
        return Best(
            torch.where(take[:, None], other.x, self.x),
            torch.where(take, other.loss, self.loss),
            self.broken | other.broken,
        )


def checkpoints(steps: int) -> dict[int, int]:
    """The steps after which the step size is reviewed, each with the length of its window."""
    window, at, found = max(22 * steps // 100, 1), 0, {}
    while (at := at + window) <= steps:
        found[at] = window
        window = max(window - max(3 * steps // 100, 1), 6 * steps // 100, 1)
    return found


def adaptive_ascend(
    detector: nn.Module,
    start: Tensor,
    objective: Objective,
    box: Box,
    steps: int,
    step_size: float,
    *,
    y: Tensor | None = None,
    drop: bool = False,
    penalty: Callable[[Tensor], Tensor] | None = None,
    repair: Callable[[Tensor], Tensor] | None = None,
    rewind: bool = True,
) -> Best:
    """Raise `objective` inside `box`, halving a row's step whenever its progress stalls.

    `step_size` is the first step, usually twice epsilon. With `y`, a misclassified point beats any
    other, and `drop` stops work on a row at its first one. `penalty(x)`, `(n,)` and 0 for a valid
    row, is taken off the loss, and only a valid row counts as broken. `repair(x)` follows each
    step. Both may be given any subset of the rows. `rewind` goes back to a row's highest loss when
    its step is halved.
    """
    everyone = len(start)
    rows = torch.arange(everyone, device=start.device)

    def loss_of(scores: Tensor) -> Tensor:
        full = scores.new_zeros(everyone, scores.shape[1])
        return objective(full.index_copy(0, rows, scores))[rows]

    def look(x: Tensor) -> tuple[Best, Tensor]:
        scores, loss, gradient = slope(detector, x, loss_of)
        broken = torch.zeros_like(rows).bool() if y is None else scores.argmax(1) != y[rows]
        if penalty is not None:
            _, cost, push = slope(nn.Identity(), x, penalty)
            loss, gradient, broken = loss - cost, gradient - push, broken & (cost <= 0)
        return Best(x, loss, broken), gradient

    def settle(x: Tensor) -> Tensor:
        return box.clamp(x) if repair is None else repair(box.clamp(x))

    x = before = settle(start.detach())
    now, gradient = look(x)
    best, result = now, Best(*(part.clone() for part in now))
    top_x, top_loss, top_gradient, reviewed = x, now.loss, gradient, now.loss
    size = torch.full_like(now.loss, step_size)
    rises, halved = torch.zeros_like(rows), torch.ones_like(now.broken)
    windows = checkpoints(steps)
    for step in range(1, steps + 1):
        if drop and best.broken.any():
            for whole, part in zip(result, best, strict=True):
                whole[rows] = part
            on = (~best.broken).nonzero()[:, 0]
            if not len(on):
                return result
            rows, x, before, gradient, size = (t[on] for t in (rows, x, before, gradient, size))
            top_x, top_loss, top_gradient = top_x[on], top_loss[on], top_gradient[on]
            reviewed, rises, halved, box = reviewed[on], rises[on], halved[on], box.rows(on)
            now, best = Best(*(t[on] for t in now)), Best(*(t[on] for t in best))
        aim = box.clamp(x + size[:, None] * gradient.sign())
        x, before = settle(aim if step == 1 else 0.75 * aim + 0.5 * x - 0.25 * before), x
        last = now.loss
        now, gradient = look(x)
        best, rises, higher = best.merge(now), rises + (now.loss > last), now.loss > top_loss
        top_x = torch.where(higher[:, None], x, top_x)
        top_gradient = torch.where(higher[:, None], gradient, top_gradient)
        top_loss = torch.where(higher, now.loss, top_loss)
        if step in windows:
            halved = (rises <= 0.75 * windows[step]) | (~halved & (top_loss <= reviewed))
            size, reviewed, rises = torch.where(halved, size / 2, size), top_loss, rises * 0
            if rewind:
                x = torch.where(halved[:, None], top_x, x)
                gradient = torch.where(halved[:, None], top_gradient, gradient)
    for whole, part in zip(result, best, strict=True):
        whole[rows] = part
    return result
