from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb


class DeepFool(sb.Attack):
    """Step to the nearest decision boundary, and just across it.

    Moosavi-Dezfooli, Fawzi and Frossard, "DeepFool: A Simple and Accurate Method to Fool Deep
    Neural Networks", CVPR 2016.
    """

    minimal: ClassVar[bool] = True

    steps: PositiveInt = 50
    """The most steps for one row."""
    overshoot: NonNegativeFloat = 0.02
    """How far to go past the boundary, as a share of the distance to it."""
    norm: Literal["linf", "l2"] = "linf"
    """The distance to keep small. The budget is always the threat's."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        def work(ground: sb.Ground) -> Tensor:
            result, point, true = ground.x.clone(), ground.x, y[ground.index]
            rows = torch.arange(len(true), device=x.device)
            for _ in range(self.steps):
                move = self.move(ground, point, true[rows])
                on = move.abs().sum(0).nonzero()[:, 0]
                if not len(on):
                    break
                point = ground.step(point, move, 1 + self.overshoot)
                if len(on) < 0.75 * len(rows):
                    result.index_copy_(1, rows, point)
                    ground, rows, point = ground.only(on), rows[on], point.index_select(1, on)
            return result.index_copy_(1, rows, point)

        return sb.sweep(detector, x, sb.margin(y), threat, work)

    def move(self, ground: sb.Ground, point: Tensor, y: Tensor) -> Tensor:
        """The step to the nearest boundary, were the detector linear. 0 for a misclassified row."""
        z, back = ground.net.run(ground.lift(point))
        down, up = (ground.lo - point).sign_(), (ground.hi - point).sign_()
        nearest, best_way = torch.full_like(z[0], torch.inf), torch.zeros_like(point)
        for shift in range(1, len(z)):
            gap = sb.margin(y, (y + shift) % len(z))
            w = ground.lower(back(gap.gradient(z)))
            way = w.sign().clamp_(down, up)  # never push against a face of the box
            if self.norm == "l2":
                way = nn.functional.normalize(w * way.abs(), dim=0)
            rate = w.mul_(way).sum(0)
            distance = (gap.value(z).abs() / rate).masked_fill_(rate < 1e-12, torch.inf)
            best_way.lerp_(way, (distance < nearest).to(way))
            nearest = nearest.fmin(distance)
        going = (z.max(0).indices == y) & nearest.isfinite()
        return best_way.mul_(torch.where(going, nearest + 1e-4, 0))
