"""The settings that the built-in defenses have in common."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb

Net = TypeVar("Net", bound=nn.Module)
Epsilons = NonNegativeFloat | Annotated[list[NonNegativeFloat], Field(min_length=1)]


class Trained(sb.Defense):
    """A defense that trains a net of its own, by default as the suite's `[model]` says."""

    hidden: sb.Widths | None = None
    """The widths of the hidden layers, in place of the suite's."""
    epochs: PositiveInt | None = None
    """The most passes over the training rows, in place of the suite's."""
    learning_rate: PositiveFloat | None = None
    """Adam's step size, in place of the suite's."""
    balance: float | None = Field(default=None, ge=0, le=1)
    """How far rare classes are oversampled, from 0 to 1, in place of the suite's."""

    def train(self, task: sb.Task, model: Net, loss: sb.Loss, **options: Any) -> Net:
        """`task.fit` with this defense's settings."""
        own = self.model_dump(include=set(sb.Model.model_fields), exclude_none=True)
        return task.fit(model, loss, **{"static": True, **own, **options})


def threats(
    task: sb.Task, eps: float | list[float], norm: sb.Norm = "linf"
) -> Callable[[Tensor], sb.Threat]:
    """A function from a batch to its threat. Given several epsilons, each row draws its own."""
    if not isinstance(eps, list):
        threat = task.threat(eps, norm)
        return lambda x: threat
    threat, choices = task.threat(max(eps), norm), torch.tensor(eps, device=task.device)

    def draw(x: Tensor) -> sb.Threat:
        column = choices[torch.randint(len(choices), (len(x), 1), device=x.device)]
        return threat.at(column)

    return draw


def layers(net: nn.Module) -> list[nn.Module]:
    return list(net) if type(net) is nn.Sequential else [net]


@torch.no_grad()
def sharpen(net: nn.Module, factor: float, classes: int) -> nn.Module:
    """Multiply the net's scores by `factor`: in its last layer, if that is linear."""
    if type(last := layers(net)[-1]) is not nn.Linear:
        last = nn.Linear(classes, classes, bias=False).to(next(net.parameters()))
        net = nn.Sequential(net, last).train(net.training)
        nn.init.eye_(last.weight)
    for weight in last.parameters():
        weight.mul_(factor)
    return net


class Adversarial(Trained):
    """A defense that trains on rows found by signed gradient steps."""

    eps: Epsilons = 0.1
    """The training budget. Given a list, each row of each batch draws one."""
    norm: sb.Norm = "linf"
    """How `eps` is measured."""
    steps: PositiveInt = 10
    """The steps of the inner attack."""
    step_size: PositiveFloat | None = None
    """The length of a step; by default 2.5 eps / steps."""

    def worst(
        self, model: nn.Module, x: Tensor, aim: sb.Objective, threat: sb.Threat, near: bool = False
    ) -> Tensor:
        """Raise `aim` from a random point of the region, or from `near` the row itself."""
        region = threat.region(x)
        start = x.add(torch.randn_like(x), alpha=0.001) if near else region.sample()
        step_size = self.step_size or 2.5 / self.steps * threat.eps
        return sb.ascend(model, start, aim, region, self.steps, step_size)
