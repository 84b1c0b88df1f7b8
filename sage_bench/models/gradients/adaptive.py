"""Signed ascent that tunes its own step, row by row (Croce and Hein, ICML 2020)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sage_bench.models.gradients.batching import spread
from sage_bench.models.gradients.kernel import Kernel
from sage_bench.models.gradients.objectives import Objective, trace
from sage_bench.models.gradients.passes import DensePass
from sage_bench.threats.regions import Region

Map = Callable[[Tensor], Tensor]


class Best(NamedTuple):
    """Each row's best point so far: a misclassified one first, then the highest loss."""

    x: Tensor
    loss: Tensor
    broken: Tensor

    def merge(self, other: Best) -> Best:
        """The better of two attempts, row by row."""
        take = _beats(other.loss, other.broken, self.loss, self.broken)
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
    box: Region,
    steps: int,
    step_size: float,
    *,
    y: Tensor | None = None,
    drop: bool = False,
    penalty: Map | None = None,
    repair: Map | None = None,
    rewind: bool = True,
) -> Best:
    """Raise `objective` inside `box`, halving a row's step whenever its progress stalls.

    `step_size` is the first step, usually twice epsilon. With `y`, a misclassified point beats any
    other, and `drop` stops work on a row soon after its first. `penalty(x)`, `(n,)` and 0 for a
    valid row, is taken off the loss, and only a valid row counts as broken. `repair(x)` follows
    each step. Both may be given any subset of the rows. `rewind` goes back to a row's highest loss
    when its step is halved.
    """

    def work(kernel: Kernel) -> Best:
        search = _Search(kernel, None if y is None else y[kernel.index], penalty, repair)
        return search.run(steps, step_size, drop, rewind)

    whole = penalty is not None or repair is not None
    parts = spread(detector, start, objective, box, work, whole=whole)
    return Best(*map(torch.cat, zip(*parts, strict=True)))


class _Search:
    """One batch's search. Every tensor attribute has one entry, or column, for each live row."""

    def __init__(self, kernel: Kernel, y: Tensor | None, penalty: Map | None, repair: Map | None):
        self.kernel, self.y, self.penalty, self.repair = kernel, y, penalty, repair
        self.x = self.before = self.settle(kernel.x.clone())
        self.look()
        self.top_x, self.top_direction, self.top = (
            self.x.clone(),
            self.direction.clone(),
            self.log_odds,
        )
        self.best_x, self.best, self.best_broken = self.x.clone(), self.log_odds, self.broken
        self.reviewed, self.rises = self.log_odds, torch.zeros_like(self.log_odds)
        self.scale, self.halved = torch.ones_like(self.log_odds), torch.ones_like(self.broken)
        self.rows = torch.arange(len(self.log_odds), device=self.x.device)

    def run(self, steps: int, size: float, drop: bool, rewind: bool) -> Best:
        whole, windows, results = self.kernel, checkpoints(steps), []
        steady = isinstance(whole.net, DensePass)
        for step in range(1, steps + 1):
            finished = self.best_broken if drop else torch.zeros_like(self.broken)
            if steady and step % 4 == 0:
                finished = finished | self.at_rest()
            if (drop or step % 4 == 0) and 8 * finished.sum() >= len(finished):
                results.append(self.retire(finished))
                if not len(self.rows):
                    break
            self.advance(size, first=step == 1)
            if step in windows:
                self.review(windows[step], rewind)
        results.append((self.rows, self.best_x, self.best, self.best_broken))
        rows, x, log_odds, broken = (torch.cat(part, -1) for part in zip(*results, strict=True))
        order = rows.argsort()
        loss = log_odds if self.penalty else whole.loss.from_log_odds(log_odds)
        return Best(whole.rows(x.index_select(1, order)), loss[order], broken[order])

    def settle(self, point: Tensor) -> Tensor:
        point = self.kernel.clamp_(point)
        return self.repair(self.kernel.rows(point)).T.contiguous() if self.repair else point

    def look(self) -> None:
        """Find the loss at `x`, its steepest direction, and which rows are broken."""
        kernel = self.kernel
        if self.penalty:
            z, back = kernel.net.run(kernel.first_layer(self.x))
            cost, push = trace(self.penalty, kernel.rows(self.x))
            gradient = (
                kernel.input_gradient(back(kernel.loss.gradient(z))) - push(torch.ones_like(cost)).T
            )
            self.log_odds, self.direction = kernel.loss.value(z) - cost, kernel.steepest(gradient)
        else:
            z, self.direction = kernel.direction_at(self.x)
            self.log_odds = kernel.loss.log_odds(z)
        if self.y is None:
            self.broken = torch.zeros_like(self.log_odds, dtype=torch.bool)
        else:
            self.broken = z.max(0).indices != self.y
        if self.penalty:
            self.broken &= cost <= 0

    def advance(self, size: float, first: bool) -> None:
        x, last = self.x, self.log_odds
        moved = self.kernel.clamp_(
            torch.addcmul(x, self.direction, self.scale, value=size, out=self.direction)
        )
        if not first:  # x + 0.75 (moved - x) + 0.25 (x - before)
            moved.lerp_(self.before.lerp(x, 2.0), 0.25)
        self.x, self.before = self.settle(moved), x
        self.look()
        self.rises = self.rises + (self.log_odds > last)
        higher = (self.log_odds > self.top).to(x.dtype)
        self.top_x.lerp_(self.x, higher)  # exact at 0 and 1, and faster than `where`
        self.top_direction.lerp_(self.direction, higher)
        self.top = torch.maximum(self.top, self.log_odds)
        better = _beats(self.log_odds, self.broken, self.best, self.best_broken)
        self.best_x.lerp_(self.x, better.to(x.dtype))
        self.best = torch.where(better, self.log_odds, self.best)
        self.best_broken = self.best_broken | self.broken

    def review(self, window: int, rewind: bool) -> None:
        self.halved = (self.rises <= 0.75 * window) | (~self.halved & (self.top <= self.reviewed))
        self.reviewed, self.rises = self.top, torch.zeros_like(self.rises)
        halved = self.halved.to(self.x.dtype)
        self.scale = self.scale * (1 - halved / 2)
        if rewind:
            self.x, self.direction = (
                self.x.lerp(self.top_x, halved),
                self.direction.lerp(self.top_direction, halved),
            )

    def at_rest(self) -> Tensor:
        """Rows at their top that no step of any size can move: more steps would change nothing."""
        pushed = self.kernel.clamp_(self.x + self.direction)
        moves = pushed.sub_(self.x).abs_().add_((self.before - self.x).abs_()).sum(0)
        return (moves == 0) & (self.log_odds >= self.top)

    def retire(self, finished: Tensor) -> tuple[Tensor, ...]:
        """Stop work on these rows, and give their results."""
        done, live = finished.nonzero()[:, 0], (~finished).nonzero()[:, 0]
        kept = (self.rows, self.best_x, self.best, self.best_broken)
        self.kernel = self.kernel.only(live)
        for name, state in vars(self).items():
            if isinstance(state, Tensor):
                setattr(self, name, state.index_select(-1, live))
        return tuple(part.index_select(-1, done) for part in kept)


def _beats(loss: Tensor, broken: Tensor, old_loss: Tensor, old_broken: Tensor) -> Tensor:
    return (broken > old_broken) | ((broken == old_broken) & (loss > old_loss))
