"""A loss's gradient at some rows, and signed steps along it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sage_bench.models.gradients.batching import rows_from, spread
from sage_bench.models.gradients.kernel import Kernel
from sage_bench.models.gradients.objectives import Objective
from sage_bench.threats.known import BatchRegion
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.regions import Region
from sage_bench.threats.threat import Threat


class Slope(NamedTuple):
    scores: Tensor
    loss: Tensor
    gradient: Tensor


def slope(detector: nn.Module, x: Tensor, objective: Objective) -> Slope:
    """Scores, loss and the loss's gradient at `x`. The detector's own gradients are untouched."""

    def work(kernel: Kernel) -> Slope:
        z, back = kernel.net.run(kernel.first_layer(kernel.x))
        gradient = kernel.input_gradient(back(kernel.loss.gradient(z)))
        return Slope(z.T.contiguous(), kernel.loss.value(z), gradient.T)

    parts = spread(detector, x, objective, None, work, once=True)
    return Slope(*map(torch.cat, zip(*parts, strict=True)))


def ascend(
    detector: nn.Module,
    start: Tensor,
    objective: Objective,
    region: Region | Threat,
    steps: int,
    step_size: float | Tensor,
) -> Tensor:
    """Take steepest steps from `start` inside `region`, in eval mode, and give the last point.

    A threat stands for its region around `start`. A `step_size` of shape `(n, 1)` gives each row
    its own, as training on several epsilons needs.
    """

    def work(kernel: Kernel) -> Tensor:
        size = step_size
        if isinstance(size, Tensor):
            size = size.expand(len(start), -1 if size.ndim else 1)[kernel.index].T[: len(kernel.x)]
        return kernel.climb(kernel.x, steps, size)

    last = rows_from(detector, start, objective, region, work, once=steps == 1)
    if isinstance(region, Threat) and region.level is not None:
        return region.project(last, start)
    return region.clamp(last) if isinstance(region, RawRegion | BatchRegion) else last
