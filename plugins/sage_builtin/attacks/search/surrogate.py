from __future__ import annotations

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.search.gradients import random_start, run_apgd

ROUNDS = 8
BATCH = 256
WIDTHS = [96, 48]
HALVINGS = 3


class Surrogate(sb.SearchAttack):
    """Fit a net to the system's answers and attack that, in rounds.

    Papernot et al., "Practical Black-Box Attacks against Machine Learning", ASIA CCS 2017. Scores
    may lie, so the later rounds learn from labels only.
    """

    stage = "surrogate"

    steps: PositiveInt = 11
    """Gradient steps in one attempt."""
    updates: int = Field(default=150, gt=0, le=20_000)
    """The net's training steps in each of the eight rounds."""

    def attack(self, search: sb.Search) -> None:
        student, x, widest = Student(search), search.x, search.threats[-1]
        for reach in 4, 2, 1:
            box = widest.at(reach * widest.eps).box(x)
            student.ask(torch.where(search.noise(*x.shape) < 0.5, *box))
        for points in x, *search.points:
            student.ask(points)
        for turn in range(ROUNDS):
            if not any(search.downwards()):
                return
            student.learn(self.updates, soft=turn < ROUNDS // 2)
            for rows in search.downwards():
                loss = search.system.margin(rows.y)
                starts = [random_start(rows, student.net, loss, 2 * turn + i) for i in range(2)]
                trials = [run_apgd(rows, student.net, start, loss, self.steps) for start in starts]
                rows.offer(*trials)
                student.ask(trials[0])
                student.probe(rows, trials[1])


class Student:
    """The surrogate net, with every point that the system was asked about."""

    def __init__(self, search: sb.Search):
        self.search, device = search, search.x.device
        self.net = sb.Model().new_net(search.x.shape[1], WIDTHS, search.system.classes).to(device)
        self.adam = torch.optim.Adam(self.net.parameters(), fused=True)
        self.seen: list[Tensor] = []
        self.scores: list[Tensor] = []

    def ask(self, points: Tensor) -> Tensor:
        self.seen.append(points)
        self.scores.append(self.search.system.ask(points)[0])
        return self.scores[-1].argmax(1)

    @torch.enable_grad()
    def learn(self, updates: int, soft: bool) -> None:
        """If `soft`, from probabilities at a temperature that no scaling of the scores changes."""
        x, z = torch.cat(self.seen), torch.cat(self.scores).double().clamp(-1e30, 1e30)
        wanted = z.argmax(1)
        if soft:
            lead = z.topk(2).values.diff().abs()
            wanted = (z * 3 / lead.median().clamp(min=1e-30)).softmax(1).to(x.dtype)
        batches = (self.search.noise(updates, BATCH).sqrt() * len(x)).long().clamp(max=len(x) - 1)
        for update, rows in enumerate(batches):
            self.adam.param_groups[0]["lr"] = 0.01 * (1 - update / updates)
            self.adam.zero_grad()
            nn.functional.cross_entropy(self.net(x[rows]), wanted[rows]).backward()
            self.adam.step()

    def probe(self, rows: sb.ActiveRows, points: Tensor) -> None:
        """Learn where the answer changes on the way from each row through its point, and beyond."""
        reach, step = torch.full_like(points[:, :1], 2), 1.0
        for _ in range(HALVINGS):
            wrong = self.search.system.wrong(self.ask(rows.x.lerp(points, reach)), rows.y)
            reach, step = reach + torch.where(wrong, -step, step)[:, None] * 0.8, step / 2
