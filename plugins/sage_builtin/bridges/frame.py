"""A detector as an image library needs to see it."""

import math

import torch
from torch import Tensor, nn

import sage_bench as sb


class Frame(nn.Module):
    """The detector of rows that differ only in their `free` columns, which are all that it takes.

    It takes them as `(x - offset) / scale`, in `shape`, padded at the end. One scale serves all
    columns, so a budget stays a cube. Values beyond a column's limits count as on the limit.
    """

    def __init__(
        self,
        detector: nn.Module,
        row: Tensor,
        free: Tensor,
        limits: sb.Box,
        shape: tuple[int, ...],
        unit: bool,
    ):
        """`row` has the frozen values. With `unit`, everything within `limits` lies in [0, 1]."""
        super().__init__()
        self.ask = detector.__call__  # not a part of this module, so no library changes its mode
        self.row = nn.Parameter(row, requires_grad=False)  # libraries look here for the device
        self.free, self.limits, self.shape = free, limits, shape
        self.offset = limits.lo if unit else torch.zeros_like(limits.lo)
        self.scale = max((limits.hi - limits.lo).max().item(), 1.0) if unit else 1.0
        self.held = limits
        if unit:  # the library keeps its own limits, and its probes may cross them
            inside = limits.hi - limits.lo < self.scale
            self.held = sb.Box(limits.lo - math.inf, limits.hi.where(inside, math.inf))
        self.classes = sb.scores(detector, row[None]).shape[1]

    def pack(self, values: Tensor, padding: float = 0.5) -> Tensor:
        """From free columns `(n, free)` to the library's inputs."""
        room = (0, math.prod(self.shape) - len(self.free))
        scaled = (values - self.offset) / self.scale
        return nn.functional.pad(scaled, room, value=padding).view(-1, *self.shape)

    def unpack(self, change: Tensor) -> Tensor:
        """From a change of the library's inputs to that of the free columns."""
        return change.flatten(1)[:, : len(self.free)].to(self.row) * self.scale

    def forward(self, inputs: Tensor) -> Tensor:
        values = self.unpack(inputs) + self.offset
        zero = values - values.detach()  # carries the gradient past the clamp, or past its absence
        held = self.held.clamp(values.detach()) + zero
        rows = self.row.expand(len(held), -1).index_copy(1, self.free, held)
        return self.ask(rows) + 0 * zero[:, :1]
