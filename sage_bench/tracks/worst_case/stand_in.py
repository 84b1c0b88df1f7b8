"""A differentiable copy of the system, learnt from its answers alone (Papernot et al., 2017)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from sage_bench.models.stepping import Adam
from sage_bench.tracks.worst_case.arena import Arena, Front
from sage_bench.tracks.worst_case.climbing import random_start, summit
from sage_bench.tracks.worst_case.effort import Effort

ROUNDS = 8
BATCH = 256
WIDTH = 96
HALVINGS = 3


class StandIn:
    """A net that learns from the system's labels, and from its scores where they can be trusted."""

    def __init__(self, arena: Arena):
        self.arena, width, device = arena, arena.x.shape[1], arena.x.device
        self.net = nn.Sequential(
            nn.Linear(width, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, WIDTH // 2),
            nn.ReLU(),
            nn.Linear(WIDTH // 2, arena.system.classes),
        ).to(device)
        self.adam = Adam(self.net.parameters(), torch.zeros((), device=device))
        self.seen: list[Tensor] = []
        self.scores: list[Tensor] = []

    def ask(self, points: Tensor) -> Tensor:
        self.seen.append(points)
        self.scores.append(self.arena.system.ask(points)[0])
        return self.scores[-1].argmax(1)

    @torch.enable_grad()
    def learn(self, updates: int, soft: bool) -> None:
        """If `soft`, from probabilities at a temperature that no scaling of the scores changes."""
        x, z = torch.cat(self.seen), torch.cat(self.scores).double().clamp(-1e30, 1e30)
        wanted = z.argmax(1)
        if soft:
            lead = z.topk(2).values.diff().abs()
            wanted = (z * 3 / lead.median().clamp(min=1e-30)).softmax(1).to(x.dtype)
        batches = (self.arena.noise(updates, BATCH).sqrt() * len(x)).long().clamp(max=len(x) - 1)
        for update, rows in enumerate(batches):
            self.adam.rate.fill_(0.01 * (1 - update / updates))
            self.adam.descend(nn.functional.cross_entropy(self.net(x[rows]), wanted[rows]))

    def probe(self, front: Front, points: Tensor) -> None:
        """Learn where the answer changes on the way from each row through its point, and beyond."""
        reach, step = torch.full_like(points[:, :1], 2), 1.0
        for _ in range(HALVINGS):
            wrong = self.arena.system.wrong(self.ask(front.x.lerp(points, reach)), front.y)
            reach, step = reach + torch.where(wrong, -step, step)[:, None] * 0.8, step / 2


def imitate(arena: Arena, effort: Effort) -> None:
    """Fit a stand-in and attack it, in rounds. Scores may lie, so later rounds use labels only."""
    stand_in, x, widest = StandIn(arena), arena.x, arena.threats[-1]
    for reach in 4, 2, 1:
        box = widest.at(reach * widest.eps).box(x)
        stand_in.ask(torch.where(arena.noise(*x.shape) < 0.5, *box))
    for points in x, *arena.points:
        stand_in.ask(points)
    for turn in range(ROUNDS):
        if not any(arena.downwards()):
            return
        stand_in.learn(effort.updates, soft=turn < ROUNDS // 2)
        for front in arena.downwards():
            aim, steps = arena.system.margin(front.y), effort.steps // 2 + 1
            starts = [random_start(front, stand_in.net, aim, 2 * turn + i) for i in range(2)]
            trials = [summit(front, stand_in.net, start, aim, steps) for start in starts]
            front.offer(*trials)
            stand_in.ask(trials[0])
            stand_in.probe(front, trials[1])
