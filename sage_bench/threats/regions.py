"""Where a threat lets each of some rows go. Attacks, training, judging and proofs all ask this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor


class Region(Protocol):
    """One set of points for each of `n` rows. Points are encoded rows, `(n, d)`."""

    def sample(self) -> Tensor:
        """A random point of each row's set."""

    def clamp(self, x: Tensor) -> Tensor:
        """Points of the sets near `x`, which may be `(k, n, d)`."""

    def step(self, x: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Go `size` from `x` in the steepest direction, and stay inside."""

    def contains(self, x: Tensor) -> Tensor:
        """Whether each point is in its row's set, `(n,)`."""

    def outer_box(self) -> Box:
        """A box around every point of each set, for proofs."""

    def rows(self, index: Any) -> Region:
        """The sets of some of the rows."""


class Box(NamedTuple):
    """The least and the most that each cell of some rows may become: an L-infinity ball."""

    lo: Tensor
    hi: Tensor

    def sample(self) -> Tensor:
        """A uniform random point of each row's box."""
        return self.clamp(torch.lerp(self.lo, self.hi, torch.rand_like(self.lo)))

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(self.lo, self.hi)

    def step(self, x: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        return self.clamp(x + size * gradient.sign())

    def contains(self, x: Tensor) -> Tensor:
        return ((self.lo <= x) & (x <= self.hi)).all(-1)

    def outer_box(self) -> Box:
        return self

    def rows(self, index: Any) -> Box:
        return Box(self.lo[index], self.hi[index])

    def between(self, other: Box) -> Tensor:
        """A point that both boxes contain, where they have one."""
        return (self.lo.maximum(other.lo) + self.hi.minimum(other.hi)) / 2

    def least(self, forms: Tensor) -> Tensor:
        """The least value `(n, k)` of each of the linear `forms` `(n, k, d)`."""
        return _dot(forms.relu(), self.lo) + _dot(forms.clamp(max=0), self.hi)

    def double(self) -> Box:
        return Box(self.lo.double(), self.hi.double())


@dataclass(frozen=True)
class Ball:
    """The points of `box` within the L2 distance `radius`, `(n, 1)`, of `centre`."""

    centre: Tensor
    radius: Tensor
    box: Box

    def sample(self) -> Tensor:
        """In a random direction, at a distance that is uniform by volume."""
        free = self.box.lo < self.box.hi
        share = torch.rand_like(self.radius) ** (1 / free.sum(1, keepdim=True).clamp(min=1))
        return self.step(self.centre, torch.randn_like(self.centre), share * self.radius)

    def clamp(self, x: Tensor) -> Tensor:
        x = self.box.clamp(x)
        distance = (x - self.centre).norm(dim=-1, keepdim=True)
        nearer = self.centre + (x - self.centre) * (self.radius / distance.clamp(min=1e-30))
        return torch.where(distance > self.reach, self.box.clamp(nearer), x)

    def step(self, x: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        return self.clamp(x + size * self.steepest(gradient))

    def steepest(self, gradient: Tensor) -> Tensor:
        """The gradient on the columns that can move, at length 1."""
        free = gradient * (self.box.lo < self.box.hi)
        free = free / free.abs().amax(-1, keepdim=True).clamp(min=1e-30)  # or its squares underflow
        return torch.nn.functional.normalize(free, dim=-1)

    def contains(self, x: Tensor) -> Tensor:
        near = (x - self.centre).norm(dim=-1, keepdim=True) <= self.reach
        return self.box.contains(x) & near[..., 0]

    def outer_box(self) -> Box:
        return self.box

    def rows(self, index: Any) -> Ball:
        return Ball(self.centre[index], self.radius[index], self.box.rows(index))

    def between(self, other: Ball) -> Tensor:
        """Two balls of one radius that meet do so half way."""
        return (self.centre + other.centre) / 2

    def least(self, forms: Tensor) -> Tensor:
        """A lower bound `(n, k)` on the linear `forms` `(n, k, d)`, by Cauchy and Schwarz."""
        lengths = _dot(forms.square(), (self.box.lo < self.box.hi).to(forms)).sqrt()
        own = _dot(forms, self.centre) - 1.00001 * self.reach * lengths
        return own.maximum(self.box.least(forms))

    def double(self) -> Ball:
        return Ball(self.centre.double(), self.radius.double(), self.box.double())

    @property
    def reach(self) -> Tensor:
        """The radius, and what float32 may add to it in rounding a point."""
        moving = self.centre * (self.box.lo < self.box.hi)
        return self.radius * (1 + 1e-5) + 2**-23 * moving.norm(dim=-1, keepdim=True)


def _dot(forms: Tensor, values: Tensor) -> Tensor:
    return torch.einsum("nkw,nw->nk", forms, values)
