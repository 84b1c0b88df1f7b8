"""The Nesterov loop that SINI-FGSM and VNI-FGSM share."""

from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import sage_bench as sb


class Nesterov(sb.Attack):
    steps: PositiveInt = 10
    """How many steps to take."""
    step_size: PositiveFloat | None = None
    """The step in encoded units. By default epsilon / steps."""
    decay: NonNegativeFloat = 1.0
    """The share of the momentum that each step keeps."""

    def climb(
        self, x: Tensor, threat: sb.Threat, direction: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Follow `direction(point, point ahead)` with momentum."""
        box, size = threat.box(x), self.step_size or threat.eps / self.steps
        momentum = torch.zeros_like(x)
        for _ in range(self.steps):
            way = direction(x, x + size * self.decay * momentum) * threat.mutable
            momentum = self.decay * momentum + way / way.abs().mean(1, keepdim=True).clamp(1e-30)
            x = box.clamp(x + size * momentum.sign())
        return x
