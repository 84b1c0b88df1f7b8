from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb


class BIM(sb.Attack):
    """Small signed gradient steps from the clean row.

    Kurakin, Goodfellow and Bengio, "Adversarial Examples in the Physical World", ICLR 2017.
    """

    steps: PositiveInt = 10
    """How many steps to take."""
    step_size: PositiveFloat | None = None
    """The step in encoded units. By default 2.5 epsilon / steps."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        size = self.step_size or 2.5 * threat.eps / self.steps
        return sb.ascend(detector, x, sb.cross_entropy(y), threat.box(x), self.steps, size)
