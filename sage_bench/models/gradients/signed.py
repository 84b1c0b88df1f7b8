"""A loss's gradient at some rows, and signed steps along it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sage_bench.models.gradients.batch import Ground
from sage_bench.models.gradients.batching import spread, sweep
from sage_bench.models.gradients.objectives import Objective
from sage_bench.threats.threat import Box, Threat


class Slope(NamedTuple):
    scores: Tensor
    loss: Tensor
    gradient: Tensor


def slope(detector: nn.Module, x: Tensor, objective: Objective) -> Slope:
    """Scores, loss and the loss's gradient at `x`. The detector's own gradients are untouched."""

    def work(ground: Ground) -> Slope:
        z, back = ground.net.run(ground.lift(ground.x))
        gradient = ground.lower(back(ground.aim.gradient(z)))
        return Slope(z.T.contiguous(), ground.aim.value(z), gradient.T)

    parts = spread(detector, x, objective, None, work, once=True)
    return Slope(*map(torch.cat, zip(*parts, strict=True)))


def ascend(
    detector: nn.Module,
    start: Tensor,
    objective: Objective,
    box: Box | Threat,
    steps: int,
    step_size: float | Tensor,
) -> Tensor:
    """Take signed gradient steps from `start` inside `box`, in eval mode; give the last point.

    A threat stands for its box around `start`. A `step_size` of shape `(n, 1)` gives each row its
    own, as training on several epsilons needs.
    """

    def work(ground: Ground) -> Tensor:
        size = step_size
        if isinstance(size, Tensor):
            size = size.expand(len(start), -1 if size.ndim else 1)[ground.index].T[: len(ground.x)]
        return ground.climb(ground.x, steps, size)

    return sweep(detector, start, objective, box, work, once=steps == 1)
