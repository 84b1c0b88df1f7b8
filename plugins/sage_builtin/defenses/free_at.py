import math

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import sage_bench as sb
from sage_builtin.defenses.common import Trained


class FreeAt(Trained):
    """Replay each batch, and let every backward pass update both the net and the perturbation.

    Shafahi et al., "Adversarial Training for Free!", NeurIPS 2019.
    """

    eps: NonNegativeFloat = 0.1
    """The training budget."""
    replays: PositiveInt = 4
    """The passes over each batch. The suite's epochs are divided by this; its own are not."""
    step_size: PositiveFloat | None = None
    """How far one pass moves the perturbation; by default eps."""

    def fit(self, task: sb.Task) -> nn.Module:
        threat, step_size = task.threat(self.eps), self.step_size or self.eps
        carried = torch.zeros_like(task.train.x)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            shift = carried[: len(x)]

            def move(gradient: Tensor) -> None:
                shift.add_(gradient.sign(), alpha=step_size).clamp_(-self.eps, self.eps)

            attacked = threat.project(x + shift, x).requires_grad_()
            attacked.register_hook(move)
            return cross_entropy(model(attacked), y)

        def validate(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            aim, box = sb.cross_entropy(y), threat.box(x)
            return aim(model(sb.ascend(model, x, aim, box, self.replays, step_size))).mean()

        epochs = self.epochs or math.ceil(task.model.epochs / self.replays)
        model = task.new_model(self.hidden)
        return self.train(task, model, loss, validate=validate, replays=self.replays, epochs=epochs)
