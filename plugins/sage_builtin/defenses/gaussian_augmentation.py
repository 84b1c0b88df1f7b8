import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import sage_bench as sb
from sage_builtin.defenses.common import Trained


class GaussianAugmentation(Trained):
    """Train on each row and on a copy of it with fresh Gaussian noise.

    Zantedeschi et al., "Efficient Defenses Against Adversarial Attacks", AISec 2017.
    """

    sigma: NonNegativeFloat = 0.1
    """The deviation of the noise. Copies stay within the threat's range and columns."""

    def fit(self, task: sb.Task) -> nn.Module:
        anywhere = task.threat(torch.inf)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            noisy = anywhere.project(x.add(torch.randn_like(x), alpha=self.sigma), x)
            return cross_entropy(model(torch.cat([x, noisy])), y.repeat(2))

        return self.train(task, task.new_model(self.hidden), loss)
