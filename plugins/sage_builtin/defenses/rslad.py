from typing import Literal

from pydantic import Field
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.defenses.common import Adversarial
from sage_builtin.defenses.trades import Trades


class Rslad(Adversarial):
    """Train a student to give a robust teacher's soft labels throughout each row's box.

    Zi et al., "Revisiting Adversarial Robustness Distillation", ICCV 2021.
    """

    teacher: Literal["trades", "undefended"] = "trades"
    """A TRADES net trained against the same threat, or the undefended net."""
    robust_weight: float = Field(default=5 / 6, ge=0, le=1)
    """The share of the loss that is taken on attacked rows."""

    def fit(self, task: sb.Task) -> nn.Module:
        if self.teacher == "undefended":
            teacher = task.baseline
        else:
            shared = set(Adversarial.model_fields) - {"steps", "step_size"}
            teacher = Trades(**self.model_dump(include=shared)).fit(task)
        worst = self.inner_attack(task)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            distance = sb.divergence(teacher(x).detach())
            attacked = worst(model, x, distance, near=True)
            return distance(model(x)).lerp(distance(model(attacked)), self.robust_weight).mean()

        return self.train(task, task.new_model(self.hidden), loss)
