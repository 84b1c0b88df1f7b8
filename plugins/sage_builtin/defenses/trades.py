from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import sage_bench as sb
from sage_builtin.defenses.common import Adversarial


class Trades(Adversarial):
    """Train on clean rows, and penalise any change of answer inside a row's box.

    Zhang et al., "Theoretically Principled Trade-off between Robustness and Accuracy", ICML 2019.
    """

    beta: NonNegativeFloat = 6
    """The weight of the penalty."""

    def fit(self, task: sb.Task) -> nn.Module:
        worst = self.inner_attack(task)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            clean = model(x)
            attacked = worst(model, x, sb.divergence(clean.detach()), near=True)
            change = sb.divergence(clean)(model(attacked)).mean()
            return cross_entropy(clean, y) + self.beta * change

        return self.train(task, task.new_model(self.hidden), loss)
