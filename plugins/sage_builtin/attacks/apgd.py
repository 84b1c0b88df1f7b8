from functools import reduce

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb


class AutoPGD(sb.Attack):
    """PGD with momentum and a step that each row tunes for itself.

    Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
    Parameter-free Attacks", ICML 2020.
    """

    steps: PositiveInt = 100
    """How many steps to take from each start."""
    step_size: PositiveFloat | None = None
    """The first step in encoded units. By default twice epsilon."""
    restarts: PositiveInt = 1
    """How many starts to try. Each row keeps its best result."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        box, loss, size = threat.box(x), sb.cross_entropy(y), self.step_size or 2 * threat.eps
        attempts = (
            sb.adaptive_ascend(detector, box.sample(), loss, box, self.steps, size, y=y)
            for _ in range(self.restarts)
        )
        return reduce(sb.Best.merge, attempts).x
