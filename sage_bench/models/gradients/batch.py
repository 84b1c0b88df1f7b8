"""The ground that attacks walk on: a cache-sized batch of rows, their boxes and their loss."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sage_bench.models.gradients.objectives import AttackLoss
from sage_bench.models.gradients.passes import Pass
from sage_bench.threats.regions import Ball


@dataclass(frozen=True)
class Ground:
    """Some rows under attack. A point is `(columns, n)`, one column a row, like `x`.

    Points may leave out the last columns, if none of them can move. `lift` takes a point through
    the detector's first affine map, to an image; `lower` brings a gradient back from there.
    """

    net: Pass
    aim: AttackLoss
    x: Tensor
    lo: Tensor
    hi: Tensor
    frozen: Tensor
    base: Tensor
    index: slice
    """Where the rows lie among those that `sweep` was given."""
    generator: torch.Generator | None
    ball: Ball | None = None
    """Under an L2 threat. Points then have all columns."""

    def lift(self, point: Tensor) -> Tensor:
        return self.net.lift(point, self.base)

    def lower(self, gradient: Tensor) -> Tensor:
        return self.net.lower(gradient)

    def scores(self, point: Tensor) -> Tensor:
        return self.net.scores(self.lift(point))

    def pull(self, image: Tensor) -> Tensor:
        """The loss's gradient at an image."""
        z, back = self.net.run(image)
        return back(self.aim.gradient(z))

    def uphill(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The scores at `point`, and the steepest way up from there."""
        z, back = self.net.run(self.net.lift(point, self.base))
        return z, self.steepest(self.net.lower(back(self.aim.way(z))))

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of length 1, in the threat's norm, that gains most. It overwrites `gradient`."""
        return gradient.copy_(self.ball.steepest(gradient.T).T) if self.ball else gradient.sign_()

    def step(self, point: Tensor, way: Tensor, size: float | Tensor) -> Tensor:
        """`point + size * way`, held to the box. It overwrites `way`."""
        if isinstance(size, Tensor):
            return self.clamp_(torch.addcmul(point, way, size, out=way))
        return self.clamp_(torch.add(point, way, alpha=size, out=way))

    def clamp_(self, point: Tensor) -> Tensor:
        return (
            point.copy_(self.ball.clamp(point.T).T) if self.ball else point.clamp_(self.lo, self.hi)
        )

    def climb(
        self, point: Tensor, steps: int, size: float | Tensor, keeper: Keeper | None = None
    ) -> Tensor:
        """Take signed steps and give the last point. `keeper` is offered every point reached."""
        for step in range(steps):
            z, way = self.uphill(point)
            if keeper and step:
                keeper.offer(point, z)
            point = self.step(point, way, size)
        if keeper:
            keeper.offer(point)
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

    def only(self, index: Tensor) -> Ground:
        """The ground of some of these rows."""
        x, lo, hi, frozen = (
            t.index_select(1, index) for t in (self.x, self.lo, self.hi, self.frozen)
        )
        aim, base = self.aim.rows(index), self.net.base(frozen)
        ball = self.ball and self.ball.rows(index)
        return replace(self, ball=ball, aim=aim, x=x, lo=lo, hi=hi, frozen=frozen, base=base)


class Keeper:
    """Holds each row's best point so far. Under cross-entropy a misclassified one comes first."""

    def __init__(self, ground: Ground):
        self.ground = ground
        self.point = ground.x.clone()
        self.merit = torch.full_like(ground.x[0], -torch.inf)

    def offer(self, point: Tensor, z: Tensor | None = None) -> None:
        merit = self.ground.aim.merit(self.ground.scores(point) if z is None else z)
        self.merit = torch.maximum(self.merit, merit)
        self.point.lerp_(point, merit.ge_(self.merit))  # exact at 0 and 1, and faster than `where`
