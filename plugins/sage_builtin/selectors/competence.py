import math
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.selectors.routers import Router

BATCH = 256
FLOOR = 0.1  # keeps a row that no member can save from outweighing the others
CUTOFF = 0.2


class Gate(nn.Module):
    """Weighs the members by a net's softmax, leaving out those far below the favourite."""

    def __init__(self, net: nn.Sequential):
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        logits = self.net(x)
        return ((logits - logits.amax(1, keepdim=True)).exp() - CUTOFF).relu()


class Competence(sb.Selector):
    """Weigh each member by its chance of being right wherever an attacker can move the row.

    Competence in the sense of Cruz et al., "Dynamic classifier selection: recent advances and
    perspectives", 2018, but taken at its lowest over clean, attacked and decoy rows, and learnt by
    a net that is itself under attack. See docs/competence.md.
    """

    reach: Annotated[list[NonNegativeFloat], Field(min_length=1)] = Field(default=[0, 1, 2, 3])
    """The budgets to prepare for, as multiples of the epsilon that selectors learn at."""
    replay: float = Field(default=0, ge=0, le=1)
    """The share of the loss taken on replayed attacks as they are, whose labels it can read."""
    caution: float = Field(default=10, ge=1)
    """How many times more it costs to lose a row that the best static member holds."""
    hidden: sb.Width = 64
    """The width of the net's two ReLU layers."""
    steps: PositiveInt = 1000
    """The most batches to learn from. Few rows get fewer: 30 passes."""
    max_rows: PositiveInt = 20_000
    """The most source rows on which the members are attacked."""

    def fit(self, x: Tensor, outcomes: sb.Outcomes) -> Router:
        odds = balanced(outcomes.sources.y)
        rows = outcomes.sources[odds.multinomial(min(len(odds), self.max_rows))]
        threats = [outcomes.threat.at(outcomes.threat.eps * times) for times in self.reach]
        # One example for each budget and source row: its box, and which members hold it.
        boxes = sb.Box(*map(torch.cat, zip(*(t.box(rows.x) for t in threats), strict=True)))
        held = torch.cat([holds(outcomes, rows, threat) for threat in threats])
        odds = balanced(rows.y).repeat(len(threats))
        odds[held[:, outcomes.scores.mean(0).argmax()]] *= self.caution

        net = nn.Sequential(
            *(nn.Linear(x.shape[1], self.hidden), nn.ReLU()),
            *(nn.Linear(self.hidden, self.hidden), nn.ReLU()),
            nn.Linear(self.hidden, len(outcomes.members)),
        ).to(x.device)
        steps = min(self.steps, max(100, math.ceil(30 * len(rows) / BATCH)))
        optimiser = torch.optim.AdamW(net.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=steps)
        for batch in odds.multinomial(steps * BATCH, replacement=True).split(BATCH):
            box, loss = boxes.rows(batch), regret(held[batch])
            stride = 0.35 * (box.hi - box.lo).amax(1, keepdim=True)
            worst = sb.ascend(net, box.sample(), loss, box, 3, stride)
            value = loss(net(worst)).mean()
            if self.replay:
                seen = torch.randint(len(x), (BATCH,), device=x.device)
                replayed = regret(outcomes.correct[seen])(net(x[seen]))
                value = value.lerp(replayed.mean(), self.replay)
            optimiser.zero_grad()
            value.backward()
            optimiser.step()
            schedule.step()
        return Gate(net).requires_grad_(False).eval()


def balanced(y: Tensor) -> Tensor:
    """Weights under which every class counts the same."""
    return 1 / y.bincount()[y]


def regret(right: Tensor) -> sb.Objective:
    """From the net's logits to minus the log of the weight on the members that are `right`."""
    return lambda logits: -((logits.softmax(1) * right).sum(1) + FLOOR).log()


def holds(outcomes: sb.Outcomes, rows: sb.Rows, threat: sb.Threat) -> Tensor:
    """Whether each member is right on a row clean, replayed, as a decoy and attacked itself."""
    box = threat.box(rows.x)

    def push(detector: nn.Module, y: Tensor) -> Tensor:
        if not threat.eps:
            return rows.x
        return sb.ascend(detector, rows.x, sb.margin(y), box, 10, threat.eps / 4)

    other = (rows.y + torch.randint_like(rows.y, 1, outcomes.classes)) % outcomes.classes
    shared = [rows.x, push(outcomes.baseline, rows.y), push(outcomes.baseline, other)]

    def survives(member: nn.Module) -> Tensor:
        answers = [sb.predict(member, x) for x in (*shared, push(member, rows.y))]
        return (torch.stack(answers) == rows.y).all(0)

    return torch.stack([survives(member) for member in outcomes.members.values()], 1)
