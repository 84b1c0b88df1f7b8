import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.momentum import Nesterov


class VNIFGSM(Nesterov):
    """Nesterov steps, corrected by how the gradient varies around the row.

    Wang and He, "Enhancing the Transferability of Adversarial Attacks through Variance Tuning",
    CVPR 2021.
    """

    samples: PositiveInt = 20
    """How many neighbours each step samples."""
    beta: NonNegativeFloat = 1.5
    """How far the neighbours lie, in epsilons."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        loss, variance = sb.cross_entropy(y), torch.zeros_like(x)
        reach = self.beta * threat.eps * threat.mutable

        def direction(at: Tensor, ahead: Tensor) -> Tensor:
            nonlocal variance
            gradient = sb.slope(detector, ahead, loss).gradient
            way = gradient + variance
            near = (at + reach * (2 * torch.rand_like(at) - 1) for _ in range(self.samples))
            variance = sum(sb.slope(detector, p, loss).gradient for p in near) / self.samples
            variance = variance - gradient
            return way

        return self.climb(x, threat, direction)
