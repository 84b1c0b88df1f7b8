from pydantic import PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.steps import Nesterov


class SINIFGSM(Nesterov):
    """Nesterov steps on the gradient of several scaled copies of the row.

    Lin et al., "Nesterov Accelerated Gradient and Scale Invariance for Adversarial Attacks",
    ICLR 2020.
    """

    copies: PositiveInt = 5
    """How many copies, each half the size of the last."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        def work(ground: sb.Ground) -> Tensor:
            def direction(point: Tensor, ahead: Tensor) -> Tensor:
                image = ground.lift(ahead)
                total, origin = ground.pull(image), ground.net.origin(image)
                for i in range(1, self.copies):
                    total = total.add(ground.pull(origin.lerp(image, 0.5**i)), alpha=0.5**i)
                return ground.lower(total)

            return self.climb(ground, threat, direction)

        return sb.sweep(detector, x, sb.cross_entropy(y), threat, work)
