"""What the attacks that take a fixed number of signed steps have in common."""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import sage_bench as sb


class Stepped(sb.Attack):
    steps: PositiveInt = 10
    """How many steps to take."""
    step_size: PositiveFloat | None = None
    """The step in encoded units. By default 2.5 epsilon / steps."""
    keep: Literal["best", "last"] = "best"
    """Which point of a row to give. The best is a misclassified one, then the highest loss."""

    def stride(self, eps: float) -> float:
        return self.step_size or 2.5 * eps / self.steps


class Nesterov(Stepped):
    step_size: PositiveFloat | None = None
    """The step in encoded units. By default epsilon / steps."""
    decay: NonNegativeFloat = 1.0
    """The share of the momentum that each step keeps."""

    def stride(self, eps: float) -> float:
        return self.step_size or eps / self.steps

    def ascend(
        self, batch: sb.AttackBatch, threat: sb.Threat, gradient: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Follow `gradient(point, point ahead)` with momentum."""
        point, size, best = batch.x, self.stride(threat.eps), batch.keeper()
        momentum, free = torch.zeros_like(point), threat.mutable[: point.shape[1]].to(point)
        for _ in range(self.steps):
            g = gradient(point, point.add(momentum, alpha=size * self.decay)) * free
            mean = g.abs().sum(1, keepdim=True).div_(len(threat.mutable)).clamp_(min=1e-30)
            momentum = g.div_(mean).add_(momentum, alpha=self.decay)
            point = batch.step(point, batch.steepest(momentum), size)
            if self.keep == "best":
                best.offer(point)
        return best.point if self.keep == "best" else point
