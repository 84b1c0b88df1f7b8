"""A differentiable copy of the system, learnt from its answers alone (Papernot et al., 2017)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from sage_bench.objectives import margin
from sage_bench.stepping import Adam
from sage_bench.tracks.worst_case.arena import Arena
from sage_bench.tracks.worst_case.climbing import summit
from sage_bench.tracks.worst_case.effort import Effort

ROUNDS = 4
BATCH = 256
WIDTH = 96


def imitate(arena: Arena, effort: Effort) -> None:
    """Fit a net to the system's answers and attack it. Each round learns from the last one's."""
    x, system = arena.x, arena.system
    net = nn.Sequential(
        nn.Linear(x.shape[1], WIDTH),
        nn.ReLU(),
        nn.Linear(WIDTH, WIDTH // 2),
        nn.ReLU(),
        nn.Linear(WIDTH // 2, system.classes),
    ).to(x.device)
    adam = Adam(net.parameters(), torch.tensor(0.01, device=x.device))
    widest = arena.threats[-1]
    fresh = [x, *arena.points]
    for reach in 1, 2, 4:
        box = widest.at(reach * widest.eps).box(x)
        fresh += [torch.where(arena.noise(*x.shape) < 0.5, *box) for _ in range(2)]
    seen, answers = x[:0], arena.y[:0]
    for _ in range(ROUNDS):
        if not fresh:
            return
        asked = torch.cat(fresh)
        seen, answers = (
            torch.cat([seen, asked]),
            torch.cat([answers, system.ask(asked)[0].argmax(1)]),
        )
        _fit(net, adam, seen, answers, arena.noise(effort.updates, BATCH))
        fresh = []
        for front in arena.downwards():
            points = summit(front, net, front.inside(), margin(front.y), effort.steps // 2 + 1)
            front.offer(points)
            reach = 1 + 2 * arena.noise(len(front), 1)
            beyond = widest.at(3 * widest.eps).project(front.x.lerp(points, reach), front.x)
            fresh += [points, beyond]


@torch.enable_grad()
def _fit(net: nn.Module, adam: Adam, x: Tensor, answers: Tensor, noise: Tensor) -> None:
    batches = (noise * len(x)).long().clamp(max=len(x) - 1)
    for update, rows in enumerate(batches):
        adam.rate.fill_(0.01 * (1 - update / len(batches)))
        adam.descend(nn.functional.cross_entropy(net(x[rows]), answers[rows]))
