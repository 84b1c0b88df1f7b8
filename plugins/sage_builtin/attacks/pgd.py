from pydantic import PositiveInt
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.steps import Stepped


class PGD(Stepped):
    """Signed gradient steps from a random point within the budget.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks", ICLR 2018.
    """

    steps: PositiveInt = 40
    """How many steps to take from each start."""
    restarts: PositiveInt = 1
    """How many starts to try. Each row keeps its best result."""
    random_start: bool = True
    """Start at a random point of the budget, or else at the clean row."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        def work(batch: sb.AttackBatch) -> Tensor:
            best, size = batch.keeper(), self.stride(threat.eps)
            for _ in range(self.restarts):
                start = batch.sample() if self.random_start else batch.x
                if self.keep == "best":
                    batch.ascend(start, self.steps, size, best)
                else:
                    best.offer(batch.ascend(start, self.steps, size))
            return best.point

        return sb.in_batches(detector, x, sb.cross_entropy(y), threat, work)
