"""The regions of the rows that a defense learns from, made once from their raw rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sage_bench.data.rows import Rows
from sage_bench.data.space import BLOCK
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.regions import Box


@dataclass(frozen=True)
class Kept:
    """A region of many rows, whose boxes are computed once."""

    region: RawRegion

    @cached_property
    def outer_box(self) -> Box:
        return self.region.outer_box()


class Part(NamedTuple):
    """The rows at `places` of a batch are those at `among` in `kept`."""

    places: Tensor
    kept: Kept
    among: Tensor


@dataclass(frozen=True)
class BatchRegion:
    """The region of the rows `x`. One that is in none of the `parts` stays as it is."""

    x: Tensor
    parts: list[Part]

    def sample(self) -> Tensor:
        return self._filled(self.x, lambda part: part.kept.region.rows(part.among).sample())

    def clamp(self, x: Tensor) -> Tensor:
        return self._filled(
            self.x.expand_as(x),
            lambda part: part.kept.region.rows(part.among).clamp(x[..., part.places, :]),
        )

    def step(self, x: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        return self.clamp(x + size * gradient.sign())

    def contains(self, x: Tensor) -> Tensor:
        inside = (x == self.x).all(-1)
        for places, kept, index in self.parts:
            inside[..., places] = kept.region.rows(index).contains(x[..., places, :])
        return inside

    def outer_box(self) -> Box:
        return self._box(lambda kept: kept.outer_box)

    @property
    def box(self) -> Box:
        """How far an attack on encoded rows may set each cell."""
        return self._box(lambda kept: kept.region.box)

    def rows(self, index: Any) -> BatchRegion:
        chosen = torch.arange(len(self.x))[index.cpu() if isinstance(index, Tensor) else index]
        parts = []
        for part in self.parts:
            own = torch.full((len(self.x),), -1).index_put_((part.places,), part.among)[chosen]
            if len(places := (own >= 0).nonzero()[:, 0]):
                parts.append(Part(places, part.kept, own[places]))
        return BatchRegion(self.x[chosen], parts)

    def _box(self, of: Callable[[Kept], Box]) -> Box:
        lo = self._filled(self.x, lambda part: of(part.kept).lo[part.among])
        return Box(lo, self._filled(self.x, lambda part: of(part.kept).hi[part.among]))

    def _filled(self, x: Tensor, made: Callable[[Part], Tensor]) -> Tensor:
        x = x.clone(memory_format=torch.contiguous_format)
        for part in self.parts:
            x[..., part.places, :] = made(part).to(x)
        return x


class Known:
    """Some rows, of which only the malicious ones move. Encoded rows find their own among them."""

    def __init__(
        self,
        rows: Rows,
        benign: int | None,
        make: Callable[[Rows, int], RawRegion],
        likely: Callable[[], list[Rows]],
    ):
        """`make` gives some rows' region at a level. A batch is first sought among the `likely`."""
        moves = rows.y != (-1 if benign is None else benign)
        self.rows, self.malicious = rows[(~moves).argsort(stable=True)], int(moves.sum())
        self.make, self.likely = make, likely
        self._sources = self.rows.source.cpu().sort(stable=True)
        self._kept: dict[int, Kept] = {}

    def at(self, level: int) -> Kept:
        """The region of the malicious rows."""
        if level not in self._kept:
            self._kept[level] = Kept(self.make(self.rows[: self.malicious], level))
        return self._kept[level]

    def region(self, x: Tensor, level: int, decode: Callable[[Tensor], RawRegion]) -> BatchRegion:
        index, parts = self.find(x), []
        if len(own := ((index >= 0) & (index < self.malicious)).nonzero()[:, 0]):
            parts.append(Part(own, self.at(level), index[own]))
        if len(others := (index < 0).nonzero()[:, 0]):
            parts.append(Part(others, Kept(decode(x[others])), torch.arange(len(others))))
        return BatchRegion(x, parts)

    def raw_region(self, x: Tensor, level: int) -> RawRegion | None:
        """The same in raw units, if every row is known."""
        if ((index := self.find(x)) < 0).any():
            return None
        if (moves := index < self.malicious).all():
            return self.at(level).region.rows(index)
        made = self.make(self.rows[index], level)
        low, high = (edge.where(moves, made.start) for edge in (made.low, made.high))
        return replace(made, low=low, high=high)

    def find(self, x: Tensor) -> Tensor:
        """Each row's place in `rows`, or -1.

        Rows that are encoded alike can differ in their raw cells, and in their class. A slice of
        `likely` rows tells which is meant. Otherwise they take turns, the malicious ones first.
        """
        x = x.to(self.rows.x)
        for rows in self.likely():
            if (part := _slice_of(rows, x)) is not None:
                sources, places = self._sources
                at = torch.searchsorted(sources, part.source.cpu().contiguous())
                index = places[at.clamp(max=len(places) - 1)]
                if torch.equal(self.rows.x[index], x):
                    return index
        (keys, places), (wanted, order) = self._keys, _hashed(x).sort(stable=True)
        first, end = (torch.searchsorted(keys, wanted, right=right) for right in (False, True))
        turn = torch.arange(len(x)) - torch.searchsorted(wanted, wanted)
        at = (first + turn % (end - first).clamp(min=1)).clamp(max=len(keys) - 1)
        index = places[at][order.argsort()]
        return index.where((self.rows.x[index] == x).all(1).cpu(), -1)

    @cached_property
    def _keys(self) -> tuple[Tensor, Tensor]:
        return _hashed(self.rows.x).sort(stable=True)


def _slice_of(rows: Rows, x: Tensor) -> Rows | None:
    """The rows of which `x` is a view or, from the first on, a copy."""
    start, step = 0, 1
    if x.untyped_storage().data_ptr() == rows.x.untyped_storage().data_ptr():
        width = max(rows.x.stride(0), 1)
        start = (x.storage_offset() - rows.x.storage_offset()) // width
        step = max(x.stride(0) // width, 1)
    part = rows[start : start + step * len(x) : step]
    return part if torch.equal(part.x, x) else None


def _hashed(x: Tensor) -> Tensor:
    odd = torch.from_numpy(np.random.default_rng(0).integers(2**62, size=x.shape[1]) * 2 + 1)
    blocks = ((block + 0.0).cpu().contiguous().view(torch.int32) for block in x.split(BLOCK))
    return torch.cat([(block * odd).sum(1) for block in blocks])
