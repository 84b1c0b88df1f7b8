"""What the edits that attacks try do to a flow's quantities, exactly.

Packets are added in bursts of one size and one gap, so that every real gap survives. The sender's
come before the flow's first packet, each followed by its gap, or after its last, each following
its gap. The far end's come where its first packet was, each followed by its gap, which delays all
the rest; at the least gap they take no time. A drawn reply has no payload and falls inside the
flow. Padding is the same on each packet, and the first of the largest may get more. A wait
lengthens the sender's longest gap or, if it has none, holds back the far end's first packet.

Where a row does not determine a quantity after some edit, that quantity is NaN, and the edit is not
tried on meters that report it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nan

from sage_bench.threats.sender.declaration import Meter
from sage_bench.threats.sender.quantities import ENDS, HEADER, SPREAD, Quantity, pooled

LEAST_GAP = 1e-6
NOTHING = torch.zeros((), dtype=torch.float64)


class Edit(NamedTuple):
    """One number of a sender's choice.

    A burst has `packets`, their `payload` and their `gap`. Besides, an end has its `padding` in
    all, the `largest` packet's extra padding, and its header fields. The sender also has a `wait`,
    the `replies` that it draws, and its `spacing`: the share of other connections that it avoids.
    """

    name: str
    side: str = "sent"
    burst: int = 0


class Edited(dict):
    """The quantities of real flows after `edits`, each worked out when it is first asked for.

    Any other key gives the real row's cell.
    """

    def __init__(self, real: Mapping[Any, Tensor], edits: Mapping[Edit, Tensor], meter: Meter):
        self.real, self.edits, self.meter = real, edits, meter

    def __missing__(self, key: Any) -> Tensor:
        self[key] = self._measure(*key) if isinstance(key, Quantity) else self.real[key]
        return self[key]

    def edit(self, name: str, side: str = "sent", burst: int = 0) -> Tensor:
        return self.edits.get(Edit(name, side, burst), NOTHING)

    def gap(self, burst: Edit) -> Tensor:
        gap = self.edit("gap", burst.side, burst.burst)
        return gap if burst.side == "sent" else gap * (gap > LEAST_GAP)

    def bursts(self, side: str) -> list[Edit]:
        return [e for e in self.edits if e.name == "packets" and side in (e.side, "flow")]

    def _measure(self, side: str, kind: str, statistic: str) -> Tensor:
        def of(other: str) -> Tensor:
            return self[Quantity(side, kind, other)]

        if kind == "header":
            return self.edits.get(Edit(statistic, side), self.real[side, kind, statistic])
        if statistic == "mean":
            return of("total") / of("count").clamp(min=1)
        if statistic == "std":
            spread = of("squares") - of("total") * of("mean")
            spread = spread.masked_fill(spread < 1e-14 * of("squares"), 0)  # only rounding is left
            freedom = of("count") - int(self.meter.sample_deviation)
            return (spread / freedom.clamp(min=1)).sqrt()
        own, added = self.own(side, kind, statistic), self._added(side, kind)
        match statistic:
            case "count":
                return sum((count for count, _ in added), own)
            case "total" if (side, kind) == ("flow", "gap"):  # drawn replies fall inside the flow
                return sum((count * gap.nan_to_num() for count, gap in added), own)
            case "total" | "squares":
                power = 1 + (statistic == "squares")
                return sum((_times(count, value**power) for count, value in added), own)
            case "nonzero":
                return sum((count * (value > 0) for count, value in added), own)
            case "first":
                for count, value in reversed(added if self.meter.adds == "first" else []):
                    own = torch.where(count > 0, value, own)
                return own
        return pooled(statistic, [(self.real[side, kind, "count"], own), *added])

    def _added(self, side: str, kind: str) -> list[tuple[Tensor, Tensor]]:
        """Each group of new packets: how many, and their size, payload or gap."""
        groups = [
            (self.edits[b], self.gap(b) if kind == "gap" else self.edit("payload", *b[1:]))
            for b in self.bursts(side)
        ]
        if kind == "gap" and self.meter.skips_ties:
            groups = [(count * (gap > 0), gap) for count, gap in groups]
        if side != "sent" and Edit("replies") in self.edits:
            groups.append((self.edit("replies"), NOTHING + (nan if kind == "gap" else 0)))
        if (side, kind, self.meter.adds) == ("sent", "gap", "last"):
            return self._after_the_end(groups)
        if kind == "size":
            header, least = self.real[HEADER] + self.meter.link, self.meter.least_frame
            return [(count, (payload + header).clamp(min=least)) for count, payload in groups]
        return groups

    def _after_the_end(self, bursts: list[tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
        """The sender's first new gap also spans the time from its last packet to the flow's."""
        tail = (self.own("flow", "gap", "total") - self.own("sent", "gap", "total")).clamp(min=0)
        for burst in self.bursts("reply"):
            tail = tail + self.edits[burst] * self.gap(burst)
        opened, first, rest = NOTHING, NOTHING, []
        for count, gap in bursts:
            opens = count.clamp(max=1) * (1 - opened)
            opened, first = opened + opens, first + opens * gap
            rest.append((count - opens, gap))
        return [(opened, first + tail), *rest]

    def own(self, side: str, kind: str, statistic: str) -> Tensor:
        """A statistic of the flow's own packets alone, once they are padded and delayed."""
        real = self.real[side, kind, statistic]
        if statistic == "count":
            return real
        if kind == "gap":
            return self._delayed(side, statistic)
        if side != "flow":
            return self._padded(side, kind, statistic)
        padding = sum((self._padding(end) + self.edit("largest", end) for end in ENDS), NOTHING)
        if statistic == "total":
            return real + padding
        parts = [(self.real[end, kind, "count"], self.own(end, kind, statistic)) for end in ENDS]
        return torch.where(padding > 0, pooled(statistic, parts), real)

    def _padding(self, side: str) -> Tensor:
        """As the meter counts it."""
        padding = self.edit("padding", side)
        if side == "sent" and self.meter.counts_first_twice:
            return padding + padding / distinct(self.real, self.meter, side).clamp(min=1)
        return padding

    def _padded(self, side: str, kind: str, statistic: str) -> Tensor:
        count, total, real = (self.real[side, kind, s] for s in ("count", "total", statistic))
        padding, extra = self._padding(side), self.edit("largest", side)
        if statistic == "total":
            return real + padding + extra
        each, largest = padding / count.clamp(min=1), self.real[side, kind, "max"]
        match statistic:
            case "squares":
                return real + each * (2 * total + padding) + _grown(largest + each, extra)
            case "nonzero":
                return torch.where(padding > 0, count, real + (extra > 0) * (largest == 0))
            case "first":
                return real + each + extra * (real == largest)
        return real + each + (extra if statistic == "max" else extra * (count == 1))

    def _delayed(self, side: str, statistic: str) -> Tensor:
        count, real, wait = (
            self.real[side, "gap", "count"],
            self.real[side, "gap", statistic],
            self.edit("wait"),
        )
        if side == "flow":
            if statistic == "total":
                return real + wait
            alone = self.real["reply", "size", "count"] == 0
            return torch.where(wait > 0, self._delayed("sent", statistic).where(alone, nan), real)
        if side == "reply":  # the wait may or may not fall between two replies
            return real.where((wait == 0) | (count == 0), nan)
        wait = wait * (count != 0)
        if statistic == "squares":
            real = real + _grown(self.real[side, "gap", "max"], wait)
        else:
            real = real + (wait * (count == 1) if statistic == "min" else wait)
        for burst in self.bursts("reply"):  # likewise the far end's burst between two sent packets
            slow = (self.edits[burst] > 0) & (self.gap(burst) > 0)
            real = real.where(~slow | (count == 0), nan)
        return real


def distinct(real: Mapping[Any, Tensor], meter: Meter, end: str) -> Tensor:
    """An end's packets, without the copy that some meters count."""
    return real[end, "size", "count"] - (meter.counts_first_twice and end == "sent") * 1


def _times(count: Tensor, value: Tensor) -> Tensor:
    """None of an unknown value is 0."""
    return torch.where(count == 0, 0, count * value) if value.isnan().any() else count * value


def _grown(value: Tensor, more: Tensor) -> Tensor:
    """What a sum of squares gains when one of its values grows."""
    return _times(more, 2 * value + more)


def is_spread(quantity: Quantity) -> bool:
    return quantity.statistic in (*SPREAD, "std", "first", "nonzero")
