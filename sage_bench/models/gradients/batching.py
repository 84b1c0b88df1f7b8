"""Cutting rows into batches for an attack, and sharing those among torch's threads."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sage_bench.models.detectors import evaluating
from sage_bench.models.gradients.kernel import Kernel
from sage_bench.models.gradients.objectives import AttackLoss, Custom, Objective
from sage_bench.models.gradients.passes import DensePass, Layer, Pass, plain_layers
from sage_bench.threats.known import BatchRegion
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.regions import Ball, Box, Region
from sage_bench.threats.threat import Threat

T = TypeVar("T")

CPU_CELLS, GPU_CELLS = 700_000, 100_000_000
"""About how many activations a batch holds. On a CPU they should stay in cache."""
SMALL = 5_000_000
"""Multiplications in a forward pass below which waking a second thread costs more than it saves."""


def rows_from(
    detector: nn.Module,
    x: Tensor,
    objective: Objective,
    limits: Region | Threat,
    work: Callable[[Kernel], Tensor],
    *,
    once: bool = False,
) -> Tensor:
    """Run `work(kernel)` on each batch of `x`, and join the points that it gives into rows.

    `limits` is a box that `x` is first clamped to, or a threat around `x`, which is faster. Batches
    may run at the same time. Say `once` if `work` takes a single gradient: the rows are then not
    worth laying out anew.
    """
    result = x.new_empty(x.shape)

    def write(kernel: Kernel) -> None:
        point, rows = work(kernel), result[kernel.index]
        rows[:, : point.shape[0]] = point.T
        if kernel.frozen.shape[0]:
            rows[:, point.shape[0] :] = kernel.frozen.T

    spread(detector, x, objective, limits, write, once=once)
    return result


def spread(
    detector: nn.Module,
    x: Tensor,
    objective: Objective,
    limits: Region | Threat | None,
    work: Callable[[Kernel], T],
    *,
    once: bool = False,
    whole: bool = False,
) -> list[T]:
    """What `work` gives for each batch, with the detector in eval mode.

    Code that we cannot see into may hold state for each row, or draw random numbers, so only a
    plain net with a built-in objective is cut into batches, and then only unless `whole`.
    """
    layers = plain_layers(detector, x)
    region = limits.region(x) if isinstance(limits, Threat) and not limits.is_box else limits
    ball = region if isinstance(region, Ball) else None
    box: Any = region.box if isinstance(region, Ball | RawRegion | BatchRegion) else region
    x = ball.clamp(x) if ball else x
    loss = objective if isinstance(objective, AttackLoss) else Custom(objective, len(x))
    quick = layers is not None and loss is objective and not whole
    cuts = _cuts(x, layers) if layers and quick else [slice(None)]
    shared = x.is_cpu and len(cuts) > 1
    seeds = torch.randint(2**31, (len(cuts),)).tolist() if shared else [None] * len(cuts)

    def batch(index: slice, seed: int | None) -> T:
        with torch.inference_mode() if quick and x.is_cpu else torch.no_grad():
            point, lo, hi = _lay_out(x[index], box, index, quick and x.is_cpu and not ball, once)
            columns = lo.shape[0]
            point, frozen = point[:columns], point[columns:]
            net = DensePass(layers, columns, once) if layers else Pass(detector)
            own = loss.rows(index) if quick else loss
            generator = None if seed is None else torch.Generator().manual_seed(seed)
            return work(
                Kernel(
                    net,
                    own,
                    point,
                    lo,
                    hi,
                    frozen,
                    net.base(frozen),
                    index,
                    generator,
                    ball and ball.rows(index),
                )
            )

    if layers is None:
        with evaluating(detector):
            return [batch(slice(None), None)]
    threads = torch.get_num_threads()
    small = x.is_cpu and len(x) * sum(layer.weight.numel() for layer in layers) < SMALL
    if threads == 1 or not (shared or small):
        return list(map(batch, cuts, seeds))
    try:
        torch.set_num_threads(1)
        return list((_pool(threads, os.getpid()).map if shared else map)(batch, cuts, seeds))
    finally:
        torch.set_num_threads(threads)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Workers that each compute on one thread. A forked `process` needs its own."""

    def start() -> None:
        torch.get_num_threads()  # a thread's first call resets its count
        torch.set_num_threads(1)

    return ThreadPoolExecutor(threads, "attack", start)


def _cuts(x: Tensor, layers: list[Layer]) -> list[slice]:
    """Batches of about equal size. They depend on the shapes alone, never on the threads."""
    rows, cells = len(x), x.shape[1] + sum(layer.bias.numel() for layer in layers)
    count = math.ceil(rows / max((CPU_CELLS if x.is_cpu else GPU_CELLS) // cells, 512))
    if count <= 1:
        return [slice(None)]
    size = math.ceil(rows / (count + count % 2) / 32) * 32 + 16  # a power of two thrashes the cache
    return [slice(start, start + size) for start in range(0, rows, size)]


def _lay_out(
    x: Tensor, limits: Box | Threat | None, index: slice, trim: bool, once: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows and their limits as columns. If `trim`, the limits end at the last that can move."""

    def turn(rows: Tensor) -> Tensor:
        return rows.T if once else rows.T.contiguous()

    if limits is None:
        return turn(x), x.T, x.T
    if isinstance(limits, Threat):
        point = turn(x)
        lo, hi = limits.box(point.T)
    else:
        lo, hi = limits.rows(index)
        point = turn(x.clamp(lo, hi))
    if trim:
        moves = limits.mutable if isinstance(limits, Threat) else (hi - lo).sum(0)
        columns = max((i for i, move in enumerate(moves.tolist()) if move), default=0) + 1
        lo, hi = lo[:, :columns], hi[:, :columns]
    return point, turn(lo), turn(hi)
