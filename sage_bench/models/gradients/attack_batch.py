"""What an attack with a loop of its own works on. Its points are `(n, columns)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sage_bench.models.gradients.batching import rows_from
from sage_bench.models.gradients.kernel import Kernel
from sage_bench.models.gradients.objectives import AttackLoss, Objective
from sage_bench.threats.threat import Threat


def in_batches(
    detector: nn.Module,
    x: Tensor,
    objective: Objective,
    threat: Threat,
    work: Callable[[AttackBatch], Tensor],
) -> Tensor:
    """Run `work` on each batch of `x`, perhaps at the same time, and join the points it gives."""
    return rows_from(detector, x, objective, threat, lambda kernel: work(AttackBatch(kernel)).T)


class AttackBatch:
    """Some rows `x`, their limits `lo` and `hi`, and the detector and loss to attack.

    Points leave out the last columns if none of those can move. `index` says which rows these are.
    """

    def __init__(self, kernel: Kernel):
        self._kernel, self.index = kernel, kernel.index
        self.x, self.lo, self.hi = kernel.x.T, kernel.lo.T, kernel.hi.T

    def logits(self, point: Tensor) -> Tensor:
        return self._kernel.scores(point.T).T

    def gradient(self, point: Tensor, scales: Sequence[float] = ()) -> Tensor:
        """Of the loss at `point`, plus that of the loss at each `scale * point`."""
        kernel = self._kernel
        hidden = kernel.first_layer(point.T)
        total, origin = kernel.hidden_gradient(hidden), kernel.net.origin(hidden)
        for scale in scales:
            total = total.add(kernel.hidden_gradient(origin.lerp(hidden, scale)), alpha=scale)
        return kernel.input_gradient(total).T

    def mean_gradient(self, point: Tensor, reach: Tensor, samples: int) -> Tensor:
        """The mean gradient at uniform random points within `reach` of each column of `point`.

        Row i takes draws i to i + samples of one pool. Each row's draws are independent, for the
        price of one draw a row.
        """
        kernel, (rows, columns) = self._kernel, point.shape
        draws = kernel.noise(columns, rows + samples).sub_(0.5).mul_(2 * reach[:columns, None])
        hidden, pool = kernel.first_layer(point.T), kernel.net.first_layer(draws)
        total = torch.zeros_like(hidden)
        for i in range(samples):
            total += kernel.hidden_gradient(hidden + pool[:, i : i + rows])
        return kernel.input_gradient(total.div_(samples)).T

    def linearise(self, point: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        """The logits at `point`, and a function that gives any built-in loss's gradient there.

        By default it gives a positive multiple of that of the batch's own loss. It is good until
        the batch is next asked.
        """
        kernel = self._kernel
        z, back = kernel.net.run(kernel.first_layer(point.T))

        def gradient(loss: AttackLoss | None = None) -> Tensor:
            weights = kernel.loss.direction(z) if loss is None else loss.gradient(z)
            return kernel.input_gradient(back(weights)).T

        return z.T, gradient

    def differences(self, point: Tensor, shifts: Tensor) -> Tensor:
        """`loss(point + shift) - loss(point - shift)` for each of `shifts`, `(n, shifts)`."""
        net, loss = self._kernel.net, self._kernel.loss.value
        hidden, probes = self._kernel.first_layer(point.T), net.first_layer(shifts.T).split(1, 1)
        return torch.stack(
            [loss(net.scores(hidden + p)) - loss(net.scores(hidden - p)) for p in probes]
        ).T

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of length 1, in the threat's norm, that gains most: for a box, the sign."""
        return self._kernel.steepest(gradient.T.clone()).T

    def step(self, point: Tensor, direction: Tensor, size: float) -> Tensor:
        """`point + size * direction`, held to the threat. It overwrites `direction`."""
        return self._kernel.step(point.T, direction.T, size).T

    def clamp_(self, point: Tensor) -> Tensor:
        return self._kernel.clamp_(point.T).T

    def ascend(self, point: Tensor, steps: int, size: float, best: Keeper | None = None) -> Tensor:
        """The last point of steepest steps. `best` is offered every point reached."""
        last = self._kernel.climb(point.T, steps, size, best._offer if best else None).T
        if best:
            best.offer(last)
        return last

    def keeper(self) -> Keeper:
        return Keeper(self._kernel)

    def noise(self, columns: int | None = None) -> Tensor:
        """Uniform in [0, 1), like a point or for `columns`. The number of threads changes none."""
        return (
            self._kernel.noise(columns) if columns else self._kernel.noise(*self._kernel.x.shape).T
        )

    def sample(self) -> Tensor:
        """A random point within the threat for each row."""
        return self._kernel.sample().T

    def only(self, index: Tensor) -> AttackBatch:
        return AttackBatch(self._kernel.only(index))

    @staticmethod
    def take(points: Tensor, index: Tensor) -> Tensor:
        """`points[index]`, laid out in memory as the batch is."""
        return (
            points.index_select(0, index) if points.ndim < 2 else points.T.index_select(1, index).T
        )


class Keeper:
    """Holds each row's best point so far. Under cross-entropy a misclassified one comes first."""

    def __init__(self, kernel: Kernel):
        self._kernel, self._point = kernel, kernel.x.clone()
        self._score = torch.full_like(kernel.x[0], -torch.inf)

    @property
    def point(self) -> Tensor:
        return self._point.T

    def offer(self, point: Tensor, logits: Tensor | None = None) -> None:
        self._offer(point.T, self._kernel.scores(point.T) if logits is None else logits.T)

    def keep_only(self, batch: AttackBatch, index: Tensor) -> None:
        """Go on with some of the rows, which are those of `batch`."""
        self._kernel, self._score = batch._kernel, self._score[index]
        self._point = self._point.index_select(1, index)

    def _offer(self, point: Tensor, z: Tensor) -> None:
        score = self._kernel.loss.rank_score(z)
        self._score = torch.maximum(self._score, score)
        self._point.lerp_(point, score.ge_(self._score))  # exact at 0 and 1, and beats `where`
