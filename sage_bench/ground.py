"""The ground that attacks walk on: a cache-sized batch of rows, their boxes and their loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from sage_bench.objectives import Aim, Custom, Objective
from sage_bench.passes import DensePass, Pass
from sage_bench.threat import Box, Threat

CELLS = {"cpu": 500_000, "cuda": 100_000_000}
"""About how many activations a batch holds. On a CPU they should stay in cache."""


@dataclass(frozen=True)
class Ground:
    """Some rows under attack. A point is `(columns, n)`, one column a row, like `x`.

    Points may leave out the last columns, if none of them can move. `lift` takes a point through
    the detector's first affine map, to an image; `lower` brings a gradient back from there.
    """

    net: Pass
    aim: Aim
    x: Tensor
    lo: Tensor
    hi: Tensor
    frozen: Tensor
    base: Tensor
    index: slice
    """Where the rows lie among those that `sweep` was given."""
    generator: torch.Generator | None

    def lift(self, point: Tensor) -> Tensor:
        return self.net.lift(point, self.base)

    def lower(self, gradient: Tensor) -> Tensor:
        return self.net.lower(gradient, len(self.x))

    def scores(self, point: Tensor) -> Tensor:
        return self.net.scores(self.lift(point))

    def pull(self, image: Tensor) -> Tensor:
        """The loss's gradient at an image."""
        z, back = self.net.run(image)
        return back(self.aim.gradient(z))

    def uphill(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The scores at `point`, and the sign of the loss's gradient there."""
        z, back = self.net.run(self.lift(point))
        return z, self.lower(back(self.aim.way(z))).sign_()

    def step(self, point: Tensor, way: Tensor, size: float | Tensor) -> Tensor:
        """`point + size * way`, held to the box. It overwrites `way`."""
        if isinstance(size, Tensor):
            return self.clamp_(torch.addcmul(point, way, size, out=way))
        return self.clamp_(torch.add(point, way, alpha=size, out=way))

    def clamp_(self, point: Tensor) -> Tensor:
        return point.clamp_(self.lo, self.hi)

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
        return replace(self, aim=aim, x=x, lo=lo, hi=hi, frozen=frozen, base=base)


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


def sweep(
    detector: nn.Module,
    x: Tensor,
    objective: Objective,
    limits: Box | Threat,
    work: Callable[[Ground], Tensor],
) -> Tensor:
    """Run `work(ground)` on each batch of `x`, and join the points that it gives into rows.

    `limits` is a box that `x` is first clamped to, or a threat around `x`, which is faster.
    """
    return spread(detector, x, objective, limits, lambda ground: (ground.rows(work(ground)),))[0]


def spread(
    detector: nn.Module,
    x: Tensor,
    objective: Objective,
    limits: Box | Threat | None,
    work: Callable[[Ground], tuple[Tensor, ...]],
    *,
    whole: bool = False,
) -> list[Tensor]:
    """Join what `work` gives for each batch. The batches of a plain net share torch's threads.

    Code that we cannot see into may hold state for each row, so any other detector or objective
    gets all rows at once. So does `work` if `whole`, and its points then hold every column.
    """
    dense = DensePass.of(detector, x)
    net = dense or Pass(detector)
    aim = objective if isinstance(objective, Aim) else Custom(objective, len(x))
    count = 1
    if dense and aim is objective and not whole:
        size = max(CELLS.get(x.device.type, CELLS["cuda"]) // dense.width, 512)
        count = max(math.ceil(len(x) / size), 1)
    on_cpu = x.device.type == "cpu"
    threads = min(torch.get_num_threads(), count) if on_cpu else 1
    seeds = torch.randint(2**31, (count,)).tolist() if on_cpu and count > 1 else None

    @torch.no_grad()
    def batch(number: int) -> tuple[Tensor, ...]:
        index = slice(len(x) * number // count, len(x) * (number + 1) // count)
        point, lo, hi = _lay_out(x[index], limits, index, bool(dense) and on_cpu and not whole)
        point, frozen = point[: len(lo)], point[len(lo) :]
        generator = torch.Generator().manual_seed(seeds[number]) if seeds else None
        own = aim.rows(index) if count > 1 else aim
        return work(Ground(net, own, point, lo, hi, frozen, net.base(frozen), index, generator))

    if count == 1:
        return list(batch(0))
    if threads == 1:
        parts = [batch(number) for number in range(count)]
    else:
        before = torch.get_num_threads()
        try:
            with ThreadPoolExecutor(threads, "sweep", torch.set_num_threads, (1,)) as pool:
                parts = list(pool.map(batch, range(count)))
        finally:
            torch.set_num_threads(before)
    return [torch.cat(part) for part in zip(*parts, strict=True)]


def _lay_out(
    x: Tensor, limits: Box | Threat | None, index: slice, trim: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows and their limits as columns. If `trim`, the limits end at the last that can move."""
    if limits is None:
        return x.T, x.T, x.T
    if isinstance(limits, Threat):
        point = x.T.contiguous()
        box = limits.box(point.T)
    else:
        box = limits.rows(index)
        point = box.clamp(x).T.contiguous()
    columns = len(point)
    if trim:
        moves = limits.mutable if isinstance(limits, Threat) else (box.hi - box.lo).sum(0)
        columns = max(moves.nonzero()[:, 0].tolist(), default=0) + 1
    return point, box.lo.T[:columns].contiguous(), box.hi.T[:columns].contiguous()
