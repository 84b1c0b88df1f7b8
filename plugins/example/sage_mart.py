"""MART as a sage-bench plugin, in a package of its own as a third party would publish it."""

import torch
from pydantic import Field

import sage_bench as sb


class Mart(sb.Defense):
    """Adversarial training that works hardest on the rows that the net gets wrong when clean.

    Wang et al., "Improving Adversarial Robustness Requires Revisiting Misclassified Examples",
    ICLR 2020.
    """

    eps: float = Field(default=0.1, ge=0)
    """The training epsilon."""
    steps: int = Field(default=10, ge=1)
    """Steps of the inner attack."""
    beta: float = Field(default=6.0, ge=0)
    """The weight of the term that keeps clean and attacked answers alike."""

    def fit(self, task: sb.Task) -> torch.nn.Module:
        threat = task.threat(self.eps)

        def loss(model: torch.nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            box = threat.box(x)
            x_adv = sb.ascend(
                model, box.sample(), sb.cross_entropy(y), box, self.steps, self.eps / 4
            )
            clean, attacked = model(x), model(x_adv)
            rival = attacked.softmax(1).scatter(1, y[:, None], 0.0).amax(1)
            boosted = sb.cross_entropy(y)(attacked) - torch.log(1.0001 - rival)
            doubt = 1 - clean.softmax(1).gather(1, y[:, None])[:, 0]
            return (boosted + self.beta * doubt * sb.divergence(clean)(attacked)).mean()

        return task.fit(task.new_model(), loss)


@sb.hookimpl
def sage_defenses() -> dict[str, type[sb.Defense]]:
    return {"mart": Mart}
