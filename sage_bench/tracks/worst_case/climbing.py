"""The stages that follow gradients: the system's own, or those of nets that resemble it."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from sage_bench.models.gradients.adaptive import adaptive_ascend
from sage_bench.models.gradients.objectives import Objective, Opposite, cross_entropy, margin
from sage_bench.models.gradients.signed import ascend
from sage_bench.tracks.worst_case.arena import Front
from sage_bench.tracks.worst_case.effort import Effort
from sage_bench.tracks.worst_case.system import finite

LEAKS = (0.3, 0.1, 0.6, 0.2, 1.0)


class Averaged(nn.Module):
    """The mean of a randomised detector over draws (Athalye et al., ICML 2018)."""

    def __init__(self, detector: nn.Module, draws: int):
        super().__init__()
        self.detector, self.draws = detector, draws

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self.detector(x.clone()) for _ in range(self.draws)]).mean(0)


def summit(
    front: Front, model: nn.Module, start: Tensor, aim: Objective, steps: int, early: bool = False
) -> Tensor:
    """AutoPGD's best points. If `early`, a row stops as soon as `model` gets it wrong."""
    y, size = front.y if early else None, 2 * front.threat.eps
    return adaptive_ascend(model, start, aim, front.box, steps, size, y=y, drop=early).x


def direct(front: Front, model: nn.Module, effort: Effort, targets: int = 0) -> None:
    """From the clean row: against any wrong class, then at each of the `targets` likeliest."""
    system = front.arena.system
    others = min(targets, system.classes - 1) if system.benign is None else 1
    for rank in [None, *range(others if system.classes > 2 else 0)]:
        if front := front.left():
            _attempt(front, model, front.x, _aim(front, model, rank), effort.steps)


def restart(front: Front, model: nn.Module, effort: Effort, restarts: int) -> None:
    """From many kinds of start, at the three likeliest classes in turn."""
    for turn in range(restarts):
        if front := front.left():
            aim = _aim(front, model, turn % min(3, front.arena.system.classes - 1))
            _attempt(front, model, random_start(front, model, aim, turn), aim, effort.steps)


def random_start(front: Front, model: nn.Module, aim: Objective, turn: int) -> Tensor:
    """Where an attempt begins. Plain random points seldom wake a ReLU that is mostly off.

    So even turns first climb a copy of the net whose ReLUs leak, and every fourth pushes the first
    layer in a random direction (after Tashiro et al., "Diversity can be Transferred", 2020).
    """
    layers = list(model) if type(model) is nn.Sequential else []
    kinds, eps = [type(layer) for layer in layers], front.threat.eps
    start = front.corner() if turn % 2 else front.inside()
    if nn.ReLU not in kinds or turn % 4 == 3:
        return start
    if turn % 2 == 0:
        leak = nn.LeakyReLU(LEAKS[turn // 2 % len(LEAKS)])
        leaky = nn.Sequential(*(leak if type(layer) is nn.ReLU else layer for layer in layers))
        return ascend(leaky, start, aim, front.box, 4, eps)
    first = nn.Sequential(*layers[: kinds.index(nn.ReLU)])
    way = front.arena.noise(*first(start.clone()).shape) - 0.5
    return ascend(first, start, lambda z: (z * way).sum(1), front.box, 1, 2 * eps)


def _aim(front: Front, model: nn.Module, rank: int | None) -> Objective:
    """The margin of the wrong class that `model` ranks at `rank`, or else of the best one.

    Where only the benign class will do, its margin and its probability take turns.
    """
    system = front.arena.system
    if rank is None or system.classes == 2 or (system.benign is not None and rank % 2):
        return system.margin(front.y)
    if system.benign is not None:
        return Opposite(cross_entropy(torch.full_like(front.y, system.benign)))
    wrong = finite(model, front.x).scatter(1, front.y[:, None], -torch.inf)
    return margin(front.y, wrong.argsort(dim=1, descending=True, stable=True)[:, rank])


def _attempt(front: Front, model: nn.Module, start: Tensor, aim: Objective, steps: int) -> None:
    system = front.arena.system
    early = model is system.detector and not system.random and system.benign is None
    front.offer(summit(front, model, start, aim, steps, early))


def decoys(front: Front, baseline: nn.Module, effort: Effort) -> None:
    """Rows perturbed as if they had another label, for systems that read it off the change."""
    classes, eps = front.arena.system.classes, front.threat.eps
    if front.arena.system.benign is not None:
        direct(front, baseline, effort)
    for shift in range(1, 1 + min(effort.targets, classes - 1)):
        for steps, size in (1, eps), (effort.steps // 2 + 1, eps / 4):
            if front := front.left():
                aim = cross_entropy((front.y + shift) % classes)
                front.offer(ascend(baseline, front.x, aim, front.box, steps, size))
