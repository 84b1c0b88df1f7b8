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
        reach = (self.beta * threat.eps * threat.mutable).to(x)

        def work(batch: sb.AttackBatch) -> Tensor:
            last: list[Tensor] = []

            def tuned(point: Tensor, ahead: Tensor) -> Tensor:
                total = gradient = batch.gradient(ahead)
                if last:  # the variance at the point before
                    total = gradient + batch.mean_gradient(last[0], reach, self.samples) - last[1]
                last[:] = point, gradient
                return total

            return self.ascend(batch, threat, tuned)

        return sb.in_batches(detector, x, sb.cross_entropy(y), threat, work)
