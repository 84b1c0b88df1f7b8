import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import sage_bench as sb
from sage_builtin.defenses.common import Epsilons, Threatened, boxes, layers, sharpen, threats

SPREAD = 4
"""Hidden units lie in [0, 1], so new scores need this factor to reach confident margins."""

PACE = 1.2
"""The part of `SPREAD` that stays outside the last layer in training, and so scales its steps."""

RISE = 0.3
"""The middle share of its stretch over which a ramp rises. On the rest, a box costs nothing."""

NOISE, LEAK = 0.3, 0.03
"""At first, the deviation of the noise on a unit's input, and a saturated unit's gradient."""

QUANTILES = 256


class Certified(Threatened):
    """Train a net of monotone ramps on its own interval bounds, so that robustness can be proven.

    Interval bound propagation (Gowal et al., 2018) with the generalised cross-entropy of Zhang and
    Sabuncu (NeurIPS 2018), which gives up the rows that cannot be made robust. Against a
    sender it trains on the outer boxes, and gives up only malicious rows.
    """

    eps: Epsilons | None = Field(default=[0.0, 0.1, 0.2, 0.3])
    """The training budgets. Each row of each batch draws one."""
    ramps: int = Field(default=400, ge=1, le=10_000)
    """About how many ramps the numeric columns share."""
    hidden: sb.Widths = Field(default=[64])
    """The widths of the hidden layers, whose units saturate at 0 and 1."""
    epochs: PositiveInt | None = None
    """By default 24, or fewer on a large table or where the suite allows fewer."""
    learning_rate: PositiveFloat = 0.01
    """Adam's first step size, which falls evenly to 0."""
    balance: float | None = Field(default=None, ge=0, le=1)
    """How far rare classes are oversampled: by default fully, if one is under half the largest."""
    give_up: float = Field(default=0.5, gt=0, le=1)
    """The loss is (1 - p ** give_up) / give_up: cross-entropy near 0, the chance of error at 1."""
    warm: float = Field(default=0.25, gt=0, le=1)
    """The share of training over which the budgets grow from 0."""

    def proves(self) -> float | None:
        """Nothing, if it was trained against a sender."""
        return (max(self.eps) if isinstance(self.eps, list) else self.eps) or None

    def fit(self, task: sb.Task) -> nn.Module:
        bounds = Levels(task, self.levels()) if self.eps is None else Balls(task, self.eps)
        sizes = task.train.y.bincount()
        balance = float(2 * sizes.min() < sizes.max()) if self.balance is None else self.balance
        sample = task.train.draw(balance, 10_000).x
        ramps = bounds.ramps(sample, self.ramps)
        rest = layers(sb.Model().new_net(len(ramps.column), self.hidden, len(task.classes)))
        net = nn.Sequential(ramps, *(nn.Hardtanh(0, 1) if type(p) is nn.ReLU else p for p in rest))
        net.to(task.device)
        sharpen(net, SPREAD / PACE, len(task.classes))
        for layer in list(net)[1:-1:2]:
            nn.init.constant_(layer.get_parameter("bias"), 0.5)  # half way between the limits
        usual = min(24, task.model.epochs, max(6, math.ceil(1_400_000 / len(task.train))))
        epochs = self.epochs or usual

        def loss(model: nn.Sequential, x: Tensor, y: Tensor) -> Tensor:
            grown = (task.epoch / (self.warm * epochs)).clamp(max=1)
            worst = -PACE * bounds.margins(model, x, y, grown)
            log_p = -cross_entropy(worst, y, reduction="none")
            kept = (self.give_up * log_p).exp()
            if self.threat and task.benign is not None:
                # A benign row that is given up scores so high that it takes the threshold along.
                kept = torch.where(y == task.benign, 1 + self.give_up * log_p, kept)
            return (1 - kept.mean()) / self.give_up

        with loosened(net, lambda: 1 - task.epoch / epochs):
            self.train(task, net, loss, epochs=epochs, warmup=epochs, anneal=True, balance=balance)
        return sharpen(net, PACE, len(task.classes))


class Balls:
    """What training needs of some epsilons."""

    def __init__(self, task: sb.Task, eps: float | list[float]):
        self.draw = threats(task, eps)

    def ramps(self, x: Tensor, count: int) -> sb.Ramps:
        """Their density is the square root of the edges', which serves both bulk and tail."""
        threat = self.draw(x)
        return place_ramps(x, threat.box(x), threat.lower, threat.mutable, count, torch.sqrt)

    def margins(self, net: nn.Sequential, x: Tensor, y: Tensor, grown: Tensor) -> Tensor:
        threat = self.draw(x)
        return sb.interval_margins(net, threat.at(threat.eps * grown).box(x), y)


class Levels:
    """Likewise of a sender's outer boxes, whose sides are anything from 1e-9 to 1e9 long."""

    def __init__(self, task: sb.Task, names: list[str]):
        self.draw = boxes(task, names, lambda threat, x: threat.region(x).outer_box())
        self.standard = sb.Threat.of(task.space, 0, task.device)

    def ramps(self, x: Tensor, count: int) -> sb.Ramps:
        """They follow the edges' quantiles, also in the numbers that the sender cannot move."""
        lower, upper, numbers = self.standard.lower, self.standard.upper, self.standard.mutable
        box = sb.Box(*(edge.clamp(lower - 1, upper + 1) for edge in self.draw(x)))
        return place_ramps(x, box, lower, numbers, count, torch.sign)

    def margins(self, net: nn.Sequential, x: Tensor, y: Tensor, grown: Tensor) -> Tensor:
        """A box grows behind the ramps, where no side is longer than 1."""
        ramps, *rest = net
        own = ramps(x)
        box = sb.Box(*(own.lerp(ramps(edge), grown) for edge in self.draw(x)))
        return sb.interval_margins(rest, box, y)


def loosened(net: nn.Sequential, strength: Callable[[], Tensor]) -> ExitStack:
    """Within this context hidden units are noisy, and learn even from rows that saturate them."""

    def shake(_: nn.Module, __: Any, z: Tensor) -> Tensor:
        return z + NOISE * strength() * torch.randn_like(z)

    def leak(_: nn.Module, z: tuple[Tensor], unit: Tensor) -> Tensor:
        return unit + LEAK * strength() * (z[0] - z[0].detach())

    hooks = ExitStack()
    for layer in list(net)[1:-1]:
        hooks.enter_context(
            layer.register_forward_hook(shake if type(layer) is nn.Linear else leak)
        )
    return hooks


def place_ramps(
    x: Tensor,
    box: sb.Box,
    lower: Tensor,
    spread: Tensor,
    count: int,
    weight: Callable[[Tensor], Tensor],
) -> sb.Ramps:
    """About `count` ramps along the `spread` columns, and one from `lower` on each other.

    A robust threshold lies just outside a box, so ramps go where the edges of the boxes of `x` are.
    The stretch between two of their quantiles gets a share by the `weight` of its length.
    """
    edges = torch.cat(box).sort(0).values
    marks = edges[torch.linspace(0, len(edges) - 1, QUANTILES + 1).long()].T.cpu()
    masses = nn.functional.pad(weight(marks.diff().clamp(max=1)).cumsum(1), (1, 0))
    spread = spread.cpu()
    shares = (count * masses[:, -1] / masses[spread, -1].sum()).nan_to_num().round().clamp(1, count)
    parts = []
    for column, (mark, mass) in enumerate(zip(marks, masses, strict=True)):
        cuts = torch.linspace(0, 1, int(shares[column]) + 1) * mass[-1]
        knots = mark[torch.searchsorted(mass, cuts)].unique()
        if len(knots) == 1 or not spread[column]:
            knots = lower[column].cpu() + torch.arange(2)
        stretch, rise = knots.diff().clamp(max=2), RISE if spread[column] else 1
        starts = knots[:-1] + stretch * (1 - rise) / 2
        parts.append((torch.full((len(starts),), column), starts, stretch * rise))
    ramps = sb.Ramps(*map(torch.cat, zip(*parts, strict=True))).to(x.device)
    ramps.floor -= ramps(x).mean(0)  # centred inputs keep the first layer out of saturation
    return ramps
