from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy, softplus

import sage_bench as sb
from sage_builtin.defenses.common import Threatened, boxes

Move = Callable[[Tensor, Tensor], Tensor]
"""From rows and a share of each cell's reach, between -1 and 1, to the moved rows."""


class Game(nn.Module):
    """A classifier, a generator of perturbations, and a critic that tells them from real rows."""

    def __init__(self, classifier: nn.Module, move: Move, columns: int, width: int, realism: float):
        super().__init__()
        self.classifier, self.move, self.realism = classifier, move, realism
        self.generator, self.critic = (
            nn.Sequential(nn.Linear(columns, width), nn.ReLU(), nn.Linear(width, outputs))
            for outputs in (columns, 1)
        )

    def generate(self, x: Tensor) -> Tensor:
        return self.move(x, self.generator(x).tanh())

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """One loss whose gradient for each player is that of the player's own loss."""
        made = self.generate(x)
        opposed = 2 * made.detach() - made  # the same rows, with their gradient reversed
        errors = cross_entropy(self.classifier(torch.cat([x, opposed])), y.repeat(2))
        if not self.training:
            return errors
        telling = softplus(-self.critic(x)) + softplus(self.critic(made.detach()))
        fixed = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        passing = softplus(-functional_call(self.critic, fixed, made))
        return errors + (telling + self.realism * passing).mean() / 2


class Rgan(Threatened):
    """Train against a generator of realistic perturbations, in the style of RGAN.

    After Li et al., "Robust generative adaptation network for open-set adversarial defense", 2025.
    This is the idea as SAGE describes it, not a port of that paper's networks.
    """

    eps: NonNegativeFloat | None = 0.1
    """The most that the generator may move a feature."""
    width: sb.Width = 64
    """The hidden units of the generator and of the critic."""
    realism: NonNegativeFloat = 0.1
    """How much the generator cares to pass the critic, beside fooling the classifier."""

    def fit(self, task: sb.Task) -> nn.Module:
        net, columns = task.new_model(self.hidden), task.space.width
        game = Game(net, self.move(task), columns, self.width, self.realism)
        return self.train(task, game, lambda game, x, y: game(x, y)).classifier

    def move(self, task: sb.Task) -> Move:
        """A generator needs a gradient, so under a sender it sets cells within their limits."""
        if self.eps is not None:
            threat = task.threat(self.eps)
            return lambda x, share: threat.project(x + threat.eps * share, x)
        draw = boxes(task, self.levels(), sb.Threat.box)
        return lambda x, share: x.lerp(torch.where(share < 0, *draw(x)), share.abs())
