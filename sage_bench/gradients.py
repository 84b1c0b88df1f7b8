"""Gradients with respect to rows, shared by attacks and adversarial training."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sage_bench.threat import Box

Objective = Callable[[Tensor], Tensor]
"""From class scores `(n, classes)` to the loss `(n,)` that an attacker wants to raise."""


def cross_entropy(y: Tensor) -> Objective:
    return lambda scores: nn.functional.cross_entropy(scores, y, reduction="none")


def margin(y: Tensor, target: Tensor | None = None) -> Objective:
    """The score of `target`, or else of the best wrong class, less the true class's."""

    def loss(scores: Tensor) -> Tensor:
        true = scores.gather(1, y[:, None])[:, 0]
        if target is not None:
            return scores.gather(1, target[:, None])[:, 0] - true
        return scores.scatter(1, y[:, None], -torch.inf).amax(1) - true

    return loss


def divergence(reference: Tensor) -> Objective:
    """KL(softmax(reference) || softmax(scores))."""
    log_p = reference.log_softmax(1)
    return lambda scores: (log_p.exp() * (log_p - scores.log_softmax(1))).sum(1)


class Slope(NamedTuple):
    scores: Tensor
    loss: Tensor
    gradient: Tensor


def slope(detector: nn.Module, x: Tensor, objective: Objective) -> Slope:
    """Scores, loss and the loss's gradient at `x`. The detector's own gradients are untouched."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        scores = detector(x)
        loss = objective(scores)
        if not loss.requires_grad:
            return Slope(scores, loss, torch.zeros_like(x))
        (gradient,) = torch.autograd.grad(loss.sum(), x, materialize_grads=True)
    return Slope(scores.detach(), loss.detach(), gradient.nan_to_num(0.0))


def ascend(
    detector: nn.Module,
    start: Tensor,
    objective: Objective,
    box: Box,
    steps: int,
    step_size: float | Tensor,
) -> Tensor:
    """Take signed gradient steps from `start` inside `box`, in eval mode; give the last point.

    A `step_size` of shape `(n, 1)` gives each row its own, as training on several epsilons needs.
    """
    training = detector.training
    detector.eval()
    x = box.clamp(start.detach())
    for _ in range(steps):
        x = box.clamp(x + step_size * slope(detector, x, objective).gradient.sign())
    detector.train(training)
    return x
