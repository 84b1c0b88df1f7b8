import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

import sage_bench as sb


class Noise(nn.Module):
    """Adds fresh Gaussian noise, in eval mode too."""

    def __init__(self, sigma: float):
        super().__init__()
        self.sigma = sigma

    def forward(self, scores: Tensor) -> Tensor:
        return scores + self.sigma * torch.randn_like(scores)


class GaussianNoise(sb.Defense):
    """Add Gaussian noise to the undefended net's scores, which hinders query attacks only.

    The `GaussianNoise` postprocessor of Nicolae et al., "Adversarial Robustness Toolbox", 2018.
    """

    sigma: NonNegativeFloat = 0.2
    """The deviation of the noise on each class score."""

    def fit(self, task: sb.Task) -> nn.Module:
        return nn.Sequential(task.baseline, Noise(self.sigma)).eval()
