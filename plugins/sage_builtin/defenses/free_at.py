import math

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import sage_bench as sb
from sage_builtin.defenses.common import Threatened, Tries
from sage_builtin.defenses.sender_attack import SenderAttack


class FreeAt(Threatened):
    """Replay each batch, and let every backward pass update both the net and the perturbation.

    Shafahi et al., "Adversarial Training for Free!", NeurIPS 2019.
    """

    eps: NonNegativeFloat | None = 0.1
    """The training budget."""
    replays: PositiveInt = 4
    """The passes over each batch. The suite's epochs are divided by this; its own are not."""
    step_size: PositiveFloat | None = None
    """How far one pass moves the perturbation; by default eps."""
    tries: Tries = 4
    """With `threat`: the new edits that each malicious row tries in an epoch; a multiple of 4."""

    def fit(self, task: sb.Task) -> nn.Module:
        losses = self._of_edits(task) if self.eps is None else self._of_steps(task, self.eps)
        loss, validate = losses
        epochs = self.epochs or math.ceil(task.model.epochs / self.replays)
        model = task.new_model(self.hidden)
        return self.train(task, model, loss, validate=validate, replays=self.replays, epochs=epochs)

    def _of_edits(self, task: sb.Task) -> tuple[sb.Loss, sb.Loss]:
        """Edits follow no gradient, so each replay chooses anew among those of the epoch."""
        worst = SenderAttack(task, self.levels(), self.tries)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            return cross_entropy(model(worst(model, x)), y)

        return loss, loss

    def _of_steps(self, task: sb.Task, eps: float) -> tuple[sb.Loss, sb.Loss]:
        threat, step_size = task.threat(eps), self.step_size or eps
        carried = torch.zeros_like(task.train.x)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            shift = carried[: len(x)]

            def move(gradient: Tensor) -> None:
                shift.add_(gradient.sign(), alpha=step_size).clamp_(-eps, eps)

            attacked = threat.project(x + shift, x).requires_grad_()
            attacked.register_hook(move)
            return cross_entropy(model(attacked), y)

        def validate(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            aim, box = sb.cross_entropy(y), threat.box(x)
            return aim(model(sb.ascend(model, x, aim, box, self.replays, step_size))).mean()

        return loss, validate
