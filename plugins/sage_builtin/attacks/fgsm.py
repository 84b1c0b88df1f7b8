from torch import Tensor, nn

import sage_bench as sb


class FGSM(sb.Attack):
    """One step of epsilon along the sign of the gradient.

    Goodfellow, Shlens and Szegedy, "Explaining and Harnessing Adversarial Examples", ICLR 2015.
    """

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        return sb.ascend(detector, x, sb.cross_entropy(y), threat, 1, threat.eps)
