"""The settings that the built-in defenses have in common."""

from collections.abc import Callable
from typing import Annotated, Any, Protocol, Self, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.defenses.sender_attack import SenderAttack

Net = TypeVar("Net", bound=nn.Module)
Epsilons = NonNegativeFloat | Annotated[list[NonNegativeFloat], Field(min_length=1)]
Levels = str | Annotated[list[str], Field(min_length=1, max_length=20)]
Tries = Annotated[int, Field(gt=0, le=256, multiple_of=4)]

SENDER_EPOCHS = 20
"""Against a sender the loss keeps creeping down, so early stopping alone comes late."""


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


class Threatened(Trained):
    """A defense that trains within an epsilon, or else against the dataset's sender."""

    eps: Epsilons | None = 0.1
    """The training budget. Given a list, each row of each batch draws one."""
    threat: Levels | None = None
    """In place of `eps`, a level of the sender, such as "large". Of a list, each row draws one."""

    @model_validator(mode="before")
    @classmethod
    def _threat_replaces_eps(cls, given: Any) -> Any:
        named = isinstance(given, dict) and given.get("threat") is not None
        return {"eps": None, **given} if named else given

    @model_validator(mode="after")
    def _has_one_threat(self) -> Self:
        if (self.eps is None) == (self.threat is None):
            raise ValueError("give either `eps` or `threat`.")
        fields = type(self).model_fields
        needs, keys = (
            ("eps", ("norm", "steps", "step_size")) if self.levels() else ("threat", ("tries",))
        )
        for key in keys:
            if key in fields and getattr(self, key) != fields[key].default:
                raise ValueError(f"`{key}` applies only with `{needs}`.")
        return self

    def levels(self) -> list[str]:
        return [self.threat] if isinstance(self.threat, str) else list(self.threat or [])


def boxes(
    task: sb.Task, levels: list[str], of: Callable[[sb.Threat, Tensor], sb.Box]
) -> Callable[[Tensor], sb.Box]:
    """A function from a batch to a box `of` each row, at one of the levels, which the row draws."""
    stated = [task.threat(name) for name in levels]

    def draw(x: Tensor) -> sb.Box:
        drawn = torch.randint(len(stated), (len(x),)), torch.arange(len(x))
        edges = zip(*(of(threat, x) for threat in stated), strict=True)
        return sb.Box(*(torch.stack(edge)[drawn] for edge in edges))

    return draw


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


class InnerAttack(Protocol):
    def __call__(
        self, model: nn.Module, x: Tensor, aim: sb.Objective, near: bool = False
    ) -> Tensor:
        """Raise `aim` from a random point, or from `near` the row itself.

        A sender has its own aim, to pass as benign. A divergence would mostly find huge edits
        that make a row look worse.
        """


class Adversarial(Threatened):
    """A defense that trains on rows found by signed gradient steps, or by a search for edits."""

    norm: sb.Norm = "linf"
    """How `eps` is measured."""
    steps: PositiveInt = 10
    """The steps of the inner attack."""
    step_size: PositiveFloat | None = None
    """The length of a step; by default 2.5 eps / steps."""
    tries: Tries = 4
    """With `threat`: the new edits that each malicious row tries in an epoch; a multiple of 4."""

    def train(self, task: sb.Task, model: Net, loss: sb.Loss, **options: Any) -> Net:
        if self.threat and self.epochs is None:
            options.setdefault("epochs", min(task.model.epochs, SENDER_EPOCHS))
        return super().train(task, model, loss, **options)

    def inner_attack(self, task: sb.Task) -> InnerAttack:
        if self.eps is None:
            edited = SenderAttack(task, self.levels(), self.tries)
            return lambda model, x, aim, near=False: edited(model, x)
        draw = threats(task, self.eps, self.norm)

        def worst(model: nn.Module, x: Tensor, aim: sb.Objective, near: bool = False) -> Tensor:
            region = (threat := draw(x)).region(x)
            start = x.add(torch.randn_like(x), alpha=0.001) if near else region.sample()
            step_size = self.step_size or 2.5 / self.steps * threat.eps
            return sb.ascend(model, start, aim, region, self.steps, step_size)

        return worst
