from pydantic import PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.momentum import Nesterov


class SINIFGSM(Nesterov):
    """Nesterov steps on the gradient of several scaled copies of the row.

    Lin et al., "Nesterov Accelerated Gradient and Scale Invariance for Adversarial Attacks",
    ICLR 2020.
    """

    copies: PositiveInt = 5
    """How many copies, each half the size of the last."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        loss, scales = sb.cross_entropy(y), [0.5**i for i in range(self.copies)]

        def direction(at: Tensor, ahead: Tensor) -> Tensor:
            return sum(s * sb.slope(detector, s * ahead, loss).gradient for s in scales)

        return self.climb(x, threat, direction)
