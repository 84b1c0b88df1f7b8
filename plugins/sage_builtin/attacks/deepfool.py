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
        def work(batch: sb.AttackBatch) -> Tensor:
            result, point, true = batch.x.clone(), batch.x, y[batch.index]
            rows = torch.arange(len(true), device=x.device)
            for _ in range(self.steps):
                move = self.move(batch, point, true[rows])
                on = move.abs().sum(1).nonzero()[:, 0]
                if not len(on):
                    break
                point = batch.step(point, move, 1 + self.overshoot)
                if len(on) < 0.75 * len(rows):
                    result.index_copy_(0, rows, point)
                    batch, rows, point = batch.only(on), rows[on], batch.take(point, on)
            return result.index_copy_(0, rows, point)

        return sb.in_batches(detector, x, sb.margin(y), threat, work)

    def move(self, batch: sb.AttackBatch, point: Tensor, y: Tensor) -> Tensor:
        """The step to the nearest boundary, were the detector linear. 0 for a misclassified row."""
        z, gradient = batch.linearise(point)
        down, up = (batch.lo - point).sign_(), (batch.hi - point).sign_()
        nearest, best = torch.full_like(z[:, 0], torch.inf), torch.zeros_like(point)
        for shift in range(1, z.shape[1]):
            gap = sb.margin(y, (y + shift) % z.shape[1])
            w = gradient(gap)
            direction = w.sign().clamp_(down, up)  # never push against a face of the box
            if self.norm == "l2":
                direction = nn.functional.normalize(w * direction.abs(), dim=1)
            rate = w.mul_(direction).sum(1)
            distance = (gap(z).abs() / rate).masked_fill_(rate < 1e-12, torch.inf)
            best.lerp_(direction, (distance < nearest).to(best)[:, None])
            nearest = nearest.fmin(distance)
        going = (z.max(1).indices == y) & nearest.isfinite()
        return best.mul_(torch.where(going, nearest + 1e-4, 0)[:, None])
