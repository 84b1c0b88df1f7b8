"""The fast gradient kernel: a cache-sized batch of rows, transposed. Attacks get `AttackBatch`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sage_bench.models.gradients.objectives import AttackLoss
from sage_bench.models.gradients.passes import Pass
from sage_bench.threats.regions import Ball

Watcher = Callable[[Tensor, Tensor], None]
"""Takes a point and its logits."""


@dataclass(frozen=True)
class Kernel:
    """Some rows under attack. Points are transposed, `(columns, n)`, which is faster.

    Points may leave out the last columns, if none of them can move. `first_layer` takes a point
    through the detector's first affine map, and `input_gradient` brings a gradient back from there.
    """

    net: Pass
    loss: AttackLoss
    x: Tensor
    lo: Tensor
    hi: Tensor
    frozen: Tensor
    base: Tensor
    index: slice
    """Where the rows lie among those of all batches."""
    generator: torch.Generator | None
    ball: Ball | None = None
    """Under an L2 threat. Points then have all columns."""

    def first_layer(self, point: Tensor) -> Tensor:
        return self.net.first_layer(point, self.base)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return self.net.input_gradient(gradient)

    def scores(self, point: Tensor) -> Tensor:
        return self.net.scores(self.first_layer(point))

    def hidden_gradient(self, hidden: Tensor) -> Tensor:
        """The loss's gradient at the first layer's output."""
        z, back = self.net.run(hidden)
        return back(self.loss.gradient(z))

    def direction_at(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The scores at `point`, and the steepest direction from there."""
        z, back = self.net.run(self.net.first_layer(point, self.base))
        return z, self.steepest(self.net.input_gradient(back(self.loss.direction(z))))

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of length 1, in the threat's norm, that gains most. It overwrites `gradient`."""
        return gradient.copy_(self.ball.steepest(gradient.T).T) if self.ball else gradient.sign_()

    def step(self, point: Tensor, direction: Tensor, size: float | Tensor) -> Tensor:
        """`point + size * direction`, held to the box. It overwrites `direction`."""
        if isinstance(size, Tensor):
            return self.clamp_(torch.addcmul(point, direction, size, out=direction))
        return self.clamp_(torch.add(point, direction, alpha=size, out=direction))

    def clamp_(self, point: Tensor) -> Tensor:
        return (
            point.copy_(self.ball.clamp(point.T).T) if self.ball else point.clamp_(self.lo, self.hi)
        )

    def climb(
        self, point: Tensor, steps: int, size: float | Tensor, seen: Watcher | None = None
    ) -> Tensor:
        """Take signed steps and give the last point. `seen` is told of every point on the way."""
        for step in range(steps):
            z, direction = self.direction_at(point)
            if seen and step:
                seen(point, z)
            point = self.step(point, direction, size)
        return point

    def noise(self, *shape: int) -> Tensor:
        """Uniform in [0, 1). Draw from here, so that the number of threads changes nothing."""
        return self.x.new_empty(shape).uniform_(generator=self.generator)

    def sample(self) -> Tensor:
        """A uniform random point of each row's box."""
        return self.clamp_(self.lo.lerp(self.hi, self.noise(*self.x.shape)))

    def rows(self, point: Tensor) -> Tensor:
        """A point as whole rows, `(n, d)`."""
        return (torch.cat([point, self.frozen]) if len(self.frozen) else point).T.contiguous()

    def only(self, index: Tensor) -> Kernel:
        """The kernel for some of these rows."""
        x, lo, hi, frozen = (
            t.index_select(1, index) for t in (self.x, self.lo, self.hi, self.frozen)
        )
        loss, base = self.loss.rows(index), self.net.base(frozen)
        ball = self.ball and self.ball.rows(index)
        return replace(self, ball=ball, loss=loss, x=x, lo=lo, hi=hi, frozen=frozen, base=base)
