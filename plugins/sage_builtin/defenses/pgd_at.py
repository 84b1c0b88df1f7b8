from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import sage_bench as sb
from sage_builtin.defenses.common import Adversarial


class PgdAt(Adversarial):
    """Train on the rows that PGD finds.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks", ICLR 2018.
    """

    def fit(self, task: sb.Task) -> nn.Module:
        worst = self.inner_attack(task)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            return cross_entropy(model(worst(model, x, sb.cross_entropy(y))), y)

        return self.train(task, task.new_model(self.hidden), loss)
