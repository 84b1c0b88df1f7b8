"""Regions that are stated in raw units, in which a point is some numbers and the row follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sage_bench.data.space import LARGEST, Space
from sage_bench.threats.formulas.values import Values
from sage_bench.threats.regions import Box


@dataclass(frozen=True)
class RawRegion(ABC):
    """Its own points are `(numbers, ..., n)`, on the CPU and in float64.

    The methods of a `Region` take and give encoded rows.
    """

    space: Space
    x: Tensor
    """The real rows, encoded."""
    start: Tensor
    """The point that changes nothing."""
    low: Tensor
    high: Tensor

    @property
    @abstractmethod
    def moving(self) -> list[str]:
        """The columns that a point can change."""

    @property
    @abstractmethod
    def box(self) -> Box:
        """How far an attack on encoded rows may set each cell. The harness makes a point of it."""

    @property
    def units(self) -> Tensor:
        """The least step that matters for each of a point's numbers, `(numbers, n)`."""
        return (self.high - self.low) / 10_000

    @abstractmethod
    def rows(self, index: Any) -> Self: ...

    @abstractmethod
    def outer_box(self) -> Box: ...

    @abstractmethod
    def traits(self, point: Tensor) -> Tensor:
        """What another row could imitate of each row at its point, `(traits, n)`."""

    @abstractmethod
    def towards(self, traits: Tensor) -> Tensor:
        """The points that give the rows these traits, before they are projected."""

    @abstractmethod
    def locate(self, x: Tensor) -> Tensor:
        """Likewise the points of encoded rows `(..., n, d)`."""

    @abstractmethod
    def project(self, point: Tensor) -> Tensor:
        """A point near each that is within its budget. It may still fail `meets`."""

    @abstractmethod
    def values(self, point: Tensor) -> Values:
        """The raw columns that the points give."""

    @abstractmethod
    def meets(self, new: Values) -> Tensor:
        """Which of these raw rows are valid."""

    @abstractmethod
    def frame(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        """The table `real`, with a point written into it."""

    @abstractmethod
    def faults(self, real: pd.DataFrame, point: Tensor) -> pd.DataFrame:
        """Which rules each point breaks. This judge shares no state with any search."""

    def penalty(self, new: Values) -> Tensor:
        """How far rows are from being valid, with a gradient."""
        return torch.zeros((), dtype=torch.float64)

    def repair(self, point: Tensor) -> Tensor:
        """A valid point near each: its projection, or where that fails, the real row."""
        point = self.project(point)
        return torch.where(self.meets(self.values(point)), point, self._like(self.start, point))

    def sample(self) -> Tensor:
        point = self.low.lerp(self.high, torch.rand_like(self.low))
        return self.encode(self.values(self.repair(point)))

    def clamp(self, x: Tensor) -> Tensor:
        return self.encode(self.values(self.repair(self.locate(x))))

    def step(self, x: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        return self.clamp(x + size * gradient.sign())

    def contains(self, x: Tensor) -> Tensor:
        return torch.isclose(self.clamp(x), x, rtol=1e-4, atol=1e-5).all(-1)

    def encode(self, new: Mapping[str, Tensor]) -> Tensor:
        """Rows as the detector takes them, `(..., n, width)`."""
        moving, columns, cells = {name for name in self.moving if name in new}, [], []
        shape = np.broadcast_shapes(self.x.shape[:1], *(new[name].shape for name in moving))
        for i, number in enumerate(self.space.numbers):
            if number.name in moving:
                raw = new[number.name].nan_to_num(number.fill)
                raw = raw.sign() * raw.abs().log1p() if number.log else raw
                columns.append(i)
                cells.append(((raw - number.centre) / number.scale).float().expand(shape))
                if number.gaps:
                    columns.append(self.space.marks[number.name])
                    cells.append(new[number.name].isnan().float().expand(shape))
        x = self.x.expand(*shape, -1).clone(memory_format=torch.contiguous_format)
        if cells:
            x[..., columns] = torch.stack(cells).clamp(-LARGEST, LARGEST).movedim(0, -1).to(x)
        return x

    def _between(self, edges: Mapping[str, Sequence[Tensor]]) -> Box:
        """The box around the real rows and these least and most raw values."""
        lo, hi = (self.encode({name: pair[i] for name, pair in edges.items()}) for i in (0, 1))
        return Box(lo.minimum(self.x), hi.maximum(self.x))

    def _decode(self, x: Tensor, cells: Values) -> Values:
        """The real `cells`, as the encoded rows `x` have them. An unchanged one stays exact."""
        x, real = x.detach().cpu(), self.x.cpu()
        found = {key: own.expand(x.shape[:-1]) for key, own in cells.items()}
        for i, number in enumerate(self.space.numbers):
            if number.name in cells:
                with np.errstate(over="ignore"):
                    raw = torch.from_numpy(number.decode(x[..., i].numpy()))
                found[number.name] = found[number.name].where(x[..., i] == real[:, i], raw)
        return found

    @staticmethod
    def _like(edge: Tensor, point: Tensor) -> Tensor:
        """`(numbers, n)`, in a shape that broadcasts to `point`."""
        return edge.view(len(point), *[1] * (point.ndim - 2), -1)
