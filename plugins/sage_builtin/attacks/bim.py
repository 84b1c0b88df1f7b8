from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.pgd import PGD
from sage_builtin.attacks.steps import Stepped


class BIM(Stepped):
    """Small signed gradient steps from the clean row.

    Kurakin, Goodfellow and Bengio, "Adversarial Examples in the Physical World", ICLR 2017.
    """

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        return PGD(**self.model_dump(), random_start=False).perturb(detector, x, y, threat)
