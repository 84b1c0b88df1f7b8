"""What an attacker may change. A threat gives each row a region."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from sage_bench.errors import InputError
from sage_bench.threats.known import BatchRegion, Known
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.regions import Ball, Box, Region
from sage_bench.threats.valid import decoded

if TYPE_CHECKING:
    from sage_bench.data.rows import Rows
    from sage_bench.data.space import Space
    from sage_bench.threats.constraints.declaration import Constraints
    from sage_bench.threats.sender.declaration import Sender

Norm = Literal["linf", "l2"]


@dataclass(frozen=True)
class Threat:
    """The `mutable` columns may move by `eps`, within `lower` and `upper`, all in encoded units."""

    eps: Any
    """A number, or for training a tensor `(n, 1)` with one for each row."""
    lower: Tensor
    upper: Tensor
    mutable: Tensor
    space: Space | None = None
    """What the columns mean in raw units, where the rows come from a table."""
    train: Rows | None = None
    """The detector's training rows, for an attack that learns what real traffic looks like."""
    constraints: Constraints | Sender | None = None
    """What the dataset declares valid traffic to be, for an attack that keeps to it."""
    norm: Norm = "linf"
    """How `eps` is measured."""
    level: int | None = None
    """If it is given, the `constraints` bind at this level, and `eps` is their widest reach."""
    target: int | None = None
    """If it is given, an attack succeeds only where the answer is this class."""
    known: Known | None = None
    """At a level, a defense's own rows. Their regions are exact, and the benign ones stay."""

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

    def at(self, eps: Any) -> Threat:
        return replace(self, eps=eps)

    def within(self, region: RawRegion, level: int) -> Threat:
        """The threat of one level of the constraints, as wide as `region` is."""
        reach = torch.stack([(edge - region.x).abs().amax(0) for edge in region.box]).amax(0)
        return replace(self, eps=reach.max().item(), mutable=reach > 0, norm="linf", level=level)

    @property
    def is_box(self) -> bool:
        return self.level is None and self.norm == "linf"

    def region(self, x: Tensor) -> Region:
        """Where each row may go."""
        if self.level is not None:
            return self._at_level(x, self.level)
        if self.norm == "l2":
            return Ball(x, self.eps * torch.ones_like(x[:, :1]), self.box(x))
        return self.box(x)

    def box(self, x: Tensor) -> Box:
        """How far each cell may be set. A row outside the range is still inside its own box."""
        if self.level is not None:
            return self._at_level(x, self.level).box
        reach = torch.where(self.mutable, self.eps, 0.0).to(x.dtype)
        # Where its two limits cross, clamp gives the second.
        return Box((x - reach).clamp_(self.lower, x), self.upper.clamp(x, x + reach))

    def project(self, x_adv: Tensor, x: Tensor) -> Tensor:
        """Allowed rows near `x_adv`."""
        return self.region(x).clamp(x_adv)

    def valid(self, x: Tensor) -> RawRegion | None:
        """The valid rows around `x` at this level, or else the last. None if no feature moves."""
        if self.constraints is None or self.space is None:
            return None
        level = -1 if self.level is None else self.level
        exact = self.known and self.known.raw_region(x.detach(), level)
        return exact or decoded(self.constraints, self.space, x.detach(), level)

    def feasible(self, x: Tensor) -> RawRegion:
        """`valid`, for an attack that cannot do without."""
        if (found := self.valid(x)) is None:
            raise InputError(
                "an attack sets features, and no controlled column is one. `keep` some."
            )
        return found

    def _at_level(self, x: Tensor, level: int) -> RawRegion | BatchRegion:
        if self.known is None:
            return self.feasible(x)
        return self.known.region(x.detach(), level, self.feasible)
