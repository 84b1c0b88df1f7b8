from functools import reduce

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb


class PGD(sb.Attack):
    """Signed gradient steps from a random point within the budget.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks", ICLR 2018.
    """

    steps: PositiveInt = 40
    """How many steps to take from each start."""
    step_size: PositiveFloat | None = None
    """The step in encoded units. By default 2.5 epsilon / steps."""
    restarts: PositiveInt = 1
    """How many starts to try. Each row keeps its best result."""
    random_start: bool = True
    """Start at a random point of the budget, or else at the clean row."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        box, loss = threat.box(x), sb.cross_entropy(y)
        size = self.step_size or 2.5 * threat.eps / self.steps

        def attempt() -> sb.Best:
            start = box.sample() if self.random_start else x
            end = sb.ascend(detector, start, loss, box, self.steps, size)
            scores = sb.scores(detector, end)
            return sb.Best(end, loss(scores), scores.argmax(1) != y)

        return reduce(sb.Best.merge, (attempt() for _ in range(self.restarts))).x
