import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import sage_bench as sb
from sage_builtin.defenses.common import Adversarial


class InterpolatedAt(Adversarial):
    """Train on blends of clean rows and on blends of PGD rows, with blended labels.

    Lamb et al., "Interpolated Adversarial Training", AISec 2019.
    """

    steps: PositiveInt = 7
    """The steps of the inner attack."""
    mix: float = Field(default=1, ge=0, le=1)
    """The other row's share of a blend is uniform from 0 to this."""

    def fit(self, task: sb.Task) -> nn.Module:
        worst = self.inner_attack(task)

        def blended(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            if not model.training:  # epochs are judged on real rows, not on one lucky blend
                return cross_entropy(model(x), y)
            share = self.mix * torch.rand((), device=x.device)
            other = torch.rand(len(x), device=x.device).argsort()
            scores = model(x.lerp(x[other], share))
            return cross_entropy(scores, y).lerp(cross_entropy(scores, y[other]), share)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            attacked = worst(model, x, sb.cross_entropy(y))
            return (blended(model, x, y) + blended(model, attacked, y)) / 2

        return self.train(task, task.new_model(self.hidden), loss)
