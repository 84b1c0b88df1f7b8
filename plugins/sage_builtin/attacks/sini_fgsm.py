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
        scales = [0.5**i for i in range(1, self.copies)]

        def work(batch: sb.AttackBatch) -> Tensor:
            return self.ascend(batch, threat, lambda _, ahead: batch.gradient(ahead, scales))

        return sb.in_batches(detector, x, sb.cross_entropy(y), threat, work)
