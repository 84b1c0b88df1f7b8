import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.steps import Nesterov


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
        reach = (self.beta * threat.eps * threat.mutable).to(x)[:, None]

        def work(ground: sb.Ground) -> Tensor:
            last: list[Tensor] = []

            def direction(point: Tensor, ahead: Tensor) -> Tensor:
                way = gradient = ground.pull(ground.lift(ahead))
                if last:
                    way = gradient + self.nearby(ground, last[0], reach) - last[1]
                last[:] = point, gradient
                return ground.lower(way)

            return self.climb(ground, threat, direction)

        return sb.sweep(detector, x, sb.cross_entropy(y), threat, work)

    def nearby(self, ground: sb.Ground, point: Tensor, reach: Tensor) -> Tensor:
        """The mean gradient at random neighbours of `point`.

        Row i takes draws i to i + samples of one pool. Each row's neighbours are independent and
        uniform, for the price of one draw a row.
        """
        columns, rows = point.shape
        draws = ground.noise(columns, rows + self.samples).sub_(0.5).mul_(2 * reach[:columns])
        image, pool = ground.lift(point), ground.net.lift(draws)
        total = torch.zeros_like(image)
        for i in range(self.samples):
            total += ground.pull(image + pool[:, i : i + rows])
        return total.div_(self.samples)
