"""Attacks that follow gradients: the system's own, or those of a net that resembles it."""

from __future__ import annotations

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

import sage_bench as sb

LEAKS = (0.3, 0.1, 0.6, 0.2, 1.0)
GRADIENT_DRAWS = 4


class Averaged(nn.Module):
    """Expectation over transformation: a random detector's mean (Athalye et al., ICML 2018)."""

    def __init__(self, detector: nn.Module, draws: int):
        super().__init__()
        self.detector, self.draws = detector, draws

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self.detector(x.clone()) for _ in range(self.draws)]).mean(0)


class MarginAPGD(sb.SearchAttack):
    """AutoPGD on the margin of each likely class, from the row and from many kinds of start."""

    stage = "gradient"

    steps: PositiveInt = 20
    """Gradient steps in one attempt."""
    from_row: bool = True
    """Begin with attempts from the row itself."""
    targets: NonNegativeInt = 9
    """How many of a row's likeliest wrong classes those aim at, one by one."""
    restarts: NonNegativeInt = 16
    """Attempts from random starts."""

    def attack(self, search: sb.Search) -> None:
        """A model that costs several nets to ask gets as many times fewer attempts."""
        model, nets, system = search.differentiable, 1 + len(search.members), search.system
        if system.random and not system.routed:
            model, nets = Averaged(model, GRADIENT_DRAWS), nets * GRADIENT_DRAWS
        self.follow(model, nets, search, downwards=bool(search.members))

    def follow(self, model: nn.Module, nets: int, search: sb.Search, downwards: bool) -> None:
        for rows in (
            (search.downwards() if downwards else search.upwards()) if self.from_row else ()
        ):
            from_row(rows, model, self.steps, self.targets // nets)
        for rows in search.downwards():
            for turn in range(self.restarts // nets):
                if rows := rows.remaining():
                    loss = _loss(rows, model, turn % min(3, search.system.classes - 1))
                    _attempt(rows, model, random_start(rows, model, loss, turn), loss, self.steps)


class Decoy(sb.SearchAttack):
    """Perturb rows as if they had another label, against systems that read it off the change."""

    stage = "decoy"

    steps: PositiveInt = 20
    """Twice the steps of its longer attempt."""
    targets: PositiveInt = 9
    """How many other labels are tried."""

    def attack(self, search: sb.Search) -> None:
        classes, net = search.system.classes, search.problem.baseline or search.differentiable
        for rows in search.upwards():
            if search.system.benign is not None:
                from_row(rows, net, self.steps, 0)
            eps = rows.threat.eps
            for shift in range(1, 1 + min(self.targets, classes - 1)):
                for steps, size in (1, eps), (self.steps // 2 + 1, eps / 4):
                    if rows := rows.remaining():
                        loss = sb.cross_entropy((rows.y + shift) % classes)
                        rows.offer(sb.ascend(net, rows.x, loss, rows.region, steps, size))


def run_apgd(
    rows: sb.ActiveRows,
    model: nn.Module,
    start: Tensor,
    loss: sb.Objective,
    steps: int,
    early: bool = False,
) -> Tensor:
    """AutoPGD's best points. If `early`, a row stops as soon as `model` gets it wrong."""
    y, size = rows.y if early else None, 2 * rows.threat.eps
    return sb.adaptive_ascend(model, start, loss, rows.region, steps, size, y=y, drop=early).x


def from_row(rows: sb.ActiveRows, model: nn.Module, steps: int, targets: int) -> None:
    """From the clean row: against any wrong class, then at each of the `targets` likeliest."""
    system = rows.search.system
    others = min(targets, system.classes - 1) if system.benign is None else 1
    for rank in [None, *range(others if system.classes > 2 else 0)]:
        if rows := rows.remaining():
            _attempt(rows, model, rows.x, _loss(rows, model, rank), steps)


def random_start(rows: sb.ActiveRows, model: nn.Module, loss: sb.Objective, turn: int) -> Tensor:
    """Where an attempt begins. Plain random points seldom wake a ReLU that is mostly off.

    So even turns first climb a copy of the net whose ReLUs leak, and every fourth pushes the first
    layer in a random direction (after Tashiro et al., "Diversity can be Transferred", 2020).
    """
    layers = list(model) if type(model) is nn.Sequential else []
    kinds, eps = [type(layer) for layer in layers], rows.threat.eps
    start = rows.corner() if turn % 2 else rows.inside()
    if nn.ReLU not in kinds or turn % 4 == 3:
        return start
    if turn % 2 == 0:
        leak = nn.LeakyReLU(LEAKS[turn // 2 % len(LEAKS)])
        leaky = nn.Sequential(*(leak if type(layer) is nn.ReLU else layer for layer in layers))
        return sb.ascend(leaky, start, loss, rows.region, 4, eps)
    first = nn.Sequential(*layers[: kinds.index(nn.ReLU)])
    direction = rows.search.noise(*sb.scores(first, start).shape) - 0.5
    return sb.ascend(first, start, lambda z: (z * direction).sum(1), rows.region, 1, 2 * eps)


def logits(model: nn.Module, x: Tensor) -> Tensor:
    """Finite, so that their differences can be taken."""
    given = sb.scores(model, x)
    return (given if given.dtype == torch.float64 else given.float()).nan_to_num()


def _loss(rows: sb.ActiveRows, model: nn.Module, rank: int | None) -> sb.Objective:
    """The margin of the wrong class that `model` ranks at `rank`, or else of the best one.

    Where only the benign class will do, its margin and its probability take turns.
    """
    system = rows.search.system
    if rank is None or system.classes == 2 or (system.benign is not None and rank % 2):
        return system.margin(rows.y)
    if system.benign is not None:
        return system.cross_entropy(rows.y)
    wrong = logits(model, rows.x).scatter(1, rows.y[:, None], -torch.inf)
    return sb.margin(rows.y, wrong.argsort(dim=1, descending=True, stable=True)[:, rank])


def _attempt(
    rows: sb.ActiveRows, model: nn.Module, start: Tensor, loss: sb.Objective, steps: int
) -> None:
    system = rows.search.system
    early = model is system.detector and not system.random and system.benign is None
    rows.offer(run_apgd(rows, model, start, loss, steps, early))
