import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy, softplus

import sage_bench as sb
from sage_builtin.defenses.common import Trained


class Game(nn.Module):
    """A classifier, a generator of perturbations, and a critic that tells them from real rows."""

    def __init__(self, classifier: nn.Module, threat: sb.Threat, width: int, realism: float):
        super().__init__()
        columns = len(threat.lower)
        self.classifier, self.threat, self.realism = classifier, threat, realism
        self.generator, self.critic = (
            nn.Sequential(nn.Linear(columns, width), nn.ReLU(), nn.Linear(width, outputs))
            for outputs in (columns, 1)
        )

    def generate(self, x: Tensor) -> Tensor:
        return self.threat.project(x + self.threat.eps * self.generator(x).tanh(), x)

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


class Rgan(Trained):
    """Train against a generator of realistic perturbations, in the style of RGAN.

    After Li et al., "Robust generative adaptation network for open-set adversarial defense", 2025.
    This is the idea as SAGE describes it, not a port of that paper's networks.
    """

    eps: NonNegativeFloat = 0.1
    """The most that the generator may move a feature."""
    width: sb.Width = 64
    """The hidden units of the generator and of the critic."""
    realism: NonNegativeFloat = 0.1
    """How much the generator cares to pass the critic, beside fooling the classifier."""

    def fit(self, task: sb.Task) -> nn.Module:
        game = Game(task.new_model(self.hidden), task.threat(self.eps), self.width, self.realism)
        return self.train(task, game, lambda game, x, y: game(x, y)).classifier
