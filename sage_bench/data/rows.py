"""Encoded rows with their classes."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rows:
    """Encoded rows `x` `(n, d)`, classes `y` `(n,)`, and each one's position in the rows read."""

    x: Tensor
    y: Tensor
    source: Tensor

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Tensor | slice) -> Rows:
        return Rows(self.x[index], self.y[index], self.source[index])

    def __add__(self, other: Rows) -> Rows:
        return Rows(
            torch.cat([self.x, other.x]),
            torch.cat([self.y, other.y]),
            torch.cat([self.source, other.source]),
        )

    def draw(self, balance: float = 0, count: int | None = None) -> Rows:
        """`count` rows, or as many as there are, in random order.

        A class of `n` rows gets a share of `n ** (1 - balance)`, its rows repeated as needed.
        """
        order = torch.randperm(len(self), device=self.y.device)
        if balance or count:
            count, order = count or len(self), order[self.y[order].argsort(stable=True)]
            edges = (self.y.bincount().double() ** -balance)[self.y[order]].cumsum(0)
            points = torch.randperm(count, device=order.device).double() + 0.5
            order = order[torch.searchsorted(edges, points / count * edges[-1])]
        return self[order]

    def to(self, device: torch.device | str) -> Rows:
        """A copy on `device` that shares no memory with these rows."""
        return Rows(*(part.to(device, copy=True) for part in (self.x, self.y, self.source)))
