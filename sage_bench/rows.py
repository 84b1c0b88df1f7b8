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

    def to(self, device: torch.device | str) -> Rows:
        """A copy on `device` that shares no memory with these rows."""
        return Rows(*(part.to(device, copy=True) for part in (self.x, self.y, self.source)))
