from functools import reduce
from typing import Literal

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
    loss: Literal["cross-entropy", "margin", "dlr"] = "cross-entropy"
    """What to raise. DLR needs three classes; with two, the margin takes its place."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        region, loss, size = threat.region(x), self.objective(y), self.step_size or 2 * threat.eps
        attempts = (
            sb.adaptive_ascend(detector, region.sample(), loss, region, self.steps, size, y=y)
            for _ in range(self.restarts)
        )
        return reduce(sb.Best.merge, attempts).x

    def caveat(self, classes: int) -> str | None:
        replaced = self.loss == "dlr" and classes < 3
        return "The margin loss replaced DLR, which needs three classes." if replaced else None

    def objective(self, y: Tensor) -> sb.Objective:
        margin = sb.margin(y)

        def dlr(scores: Tensor) -> Tensor:
            if scores.shape[1] < 3:
                return margin(scores)
            top = scores.topk(3).values
            return margin(scores) / (top[:, 0] - top[:, 2] + 1e-12)

        if self.loss == "dlr":
            return dlr
        return margin if self.loss == "margin" else sb.cross_entropy(y)
