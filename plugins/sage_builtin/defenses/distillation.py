from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import sage_bench as sb
from sage_builtin.defenses.common import Trained, sharpen


class Distillation(Trained):
    """Train a student on a teacher's soft labels at a high temperature, and deploy it at 1.

    Papernot et al., "Distillation as a Defense to Adversarial Perturbations against Deep Neural
    Networks", IEEE S&P 2016. It saturates the softmax, which hides gradients and little else.
    """

    temperature: PositiveFloat = 100
    """What the scores of teacher and student are divided by while the student learns."""
    teacher_temperature: PositiveFloat | None = None
    """The temperature at which the teacher itself is trained; by default the same."""
    hard_weight: NonNegativeFloat = 0
    """The weight of the student's cross-entropy on the true labels, at its deployed scores."""

    def fit(self, task: sb.Task) -> nn.Module:
        # Both nets learn their scores over the teacher's temperature, and the student is scaled up
        # afterwards: the same losses, without the epochs that Adam would spend growing the weights.
        scale = self.teacher_temperature or self.temperature
        softening = scale / self.temperature
        teacher = self.train(task, task.new_model(self.hidden), sb.plain_loss).requires_grad_(False)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            scores = model(x)
            soft = sb.divergence(softening * teacher(x))(softening * scores).mean()
            return soft / softening**2 + self.hard_weight * cross_entropy(scale * scores, y)

        return sharpen(
            self.train(task, task.new_model(self.hidden), loss), scale, len(task.classes)
        )
