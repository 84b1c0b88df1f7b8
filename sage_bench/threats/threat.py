"""What an attacker may change, and the one place where attacks are held to it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from sage_bench.data.rows import Rows
    from sage_bench.data.space import Space
    from sage_bench.threats.constraints.declaration import Constraints


class Box(NamedTuple):
    """The least and the most that each cell of some rows may become."""

    lo: Tensor
    hi: Tensor

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(self.lo, self.hi)

    def sample(self) -> Tensor:
        """A uniform random point of each row's box."""
        return self.clamp(torch.lerp(self.lo, self.hi, torch.rand_like(self.lo)))

    def rows(self, index: Tensor | slice) -> Box:
        return Box(self.lo[index], self.hi[index])


@dataclass(frozen=True)
class Threat:
    """Each `mutable` column may move by `eps`, within `lower` and `upper`, all in encoded units."""

    eps: float
    lower: Tensor
    upper: Tensor
    mutable: Tensor
    space: Space | None = None
    """What the columns mean in raw units, where the rows come from a table."""
    train: Rows | None = None
    """The detector's training rows, for an attack that learns what real traffic looks like."""
    constraints: Constraints | None = None
    """What the dataset declares valid traffic to be, for an attack that keeps to it."""

    @classmethod
    def of(cls, space: Space, eps: float, device: torch.device | str = "cpu") -> Threat:
        """The standard threat: numbers move within their training range, and categories stay."""
        lower, upper = (torch.as_tensor(edge, device=device) for edge in space.bounds)
        mutable = (torch.arange(space.width, device=device) < len(space.numbers)) & (lower < upper)
        return cls(eps, lower, upper, mutable, space)

    @classmethod
    def around(
        cls, x: Tensor, eps: float, lower: float = -math.inf, upper: float = math.inf
    ) -> Threat:
        """A threat for rows like `x` that come from no table: every column may move."""
        ones = x.new_ones(x.shape[1])
        return cls(eps, lower * ones, upper * ones, ones.bool())

    def with_categories(self) -> Threat:
        """The threat in which one-hot columns move as numbers do."""
        return replace(self, mutable=torch.ones_like(self.mutable))

    def without_range(self) -> Threat:
        """The threat in which values may leave their training range."""
        return replace(self, lower=self.lower - math.inf, upper=self.upper + math.inf)

    def at(self, eps: float) -> Threat:
        return replace(self, eps=eps)

    def box(self, x: Tensor) -> Box:
        """Where each row may go. A row outside the range is still inside its own box."""
        reach = torch.where(self.mutable, self.eps, 0.0).to(x.dtype)
        # Where its two limits cross, clamp gives the second.
        return Box((x - reach).clamp_(self.lower, x), self.upper.clamp(x, x + reach))

    def project(self, x_adv: Tensor, x: Tensor) -> Tensor:
        """The allowed rows nearest to `x_adv`."""
        return self.box(x).clamp(x_adv)
