"""The least and most that any placement of edits within a budget makes of each quantity.

This is what proofs cover. Packets may be added anywhere, with any sizes and gaps, and each may
draw a reply with no payload. Any packet may be padded or held back. The flow, with those replies,
lasts no more than the budget longer.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, inf

from sage_bench.threats.formulas.intervals import Interval
from sage_bench.threats.sender import quantities
from sage_bench.threats.sender.declaration import Meter
from sage_bench.threats.sender.quantities import FIELDS, IS_TCP, MTU, SECONDS, Quantity


class Allowance(NamedTuple):
    """A budget for each row, infinite where there is no limit."""

    packets: Tensor
    bytes: Tensor
    seconds: Tensor
    spacing: Tensor


class _Series(NamedTuple):
    """How far one series of sizes or gaps can change."""

    added: Tensor
    growth: Tensor
    """Of its total."""
    least: Tensor
    """A new value."""
    most: Tensor
    """Any value."""


class Limits(dict):
    """An interval for each quantity, worked out when it is first asked for, and for each cell."""

    def __init__(
        self, real: Mapping[Any, Tensor], budget: Allowance, meter: Meter, ends: tuple[str, ...]
    ):
        self.real, self.budget, self.meter, self.ends = real, budget, meter, ends
        self.seconds = budget.seconds
        if isinstance(meter.timeout, int | float):
            left = meter.timeout - real[SECONDS]
            self.seconds = self.seconds.minimum(left.where(left >= 0, inf))
        self.moves = (budget.packets + budget.bytes + budget.seconds) > 0

    def __missing__(self, key: Any) -> Interval:
        real = self.real[key]
        if not isinstance(key, Quantity):
            return Interval.around(real, real)
        if key.kind == "header":
            field, tcp = FIELDS[key.statistic], self.real[IS_TCP] != 0
            held = (key.side in self.ends) & (tcp | (not field.tcp_only))
            silent = (self.real[key.side, "size", "count"] == 0) & (self.budget.packets > 0)
            low, high, moves = real.clamp(max=0), real.clamp(min=field.largest), held | silent
        else:
            (low, high), moves = self._range(*key), self.moves
        if key.kind == "gap" and key.statistic != "count":
            low, high = (low - self.meter.tick).maximum(low.clamp(max=0)), high + self.meter.tick
        self[key] = Interval.around(low.where(moves, real), high.where(moves, real))
        return self[key]

    def _series(self, side: str, kind: str) -> _Series:
        real, packets, meter = self.real, self.budget.packets, self.meter
        largest, zero = real[side, kind, "max"], torch.zeros_like(packets)
        held, answered = side in (*self.ends, "flow"), side != "sent" or len(self.ends) == 2
        added = packets * (2 if side == "flow" else 1)
        if kind == "gap":  # a new packet may also lie where only the other side had any
            outside = (real[SECONDS] - real[side, kind, "total"]).clamp(min=0)
            growth = self.seconds + outside.where(packets > 0, 0)
            return _Series(added, growth, zero, largest.fmin(real[side, kind, "total"]) + growth)
        growth = self.budget.bytes if held else zero
        if kind == "payload":
            cap = MTU - quantities.UDP_HEADER
            return _Series(added, growth, zero, (largest + growth).clamp(max=cap).maximum(largest))
        link = max(meter.link, meter.least_frame - quantities.UDP_HEADER)
        bare = quantities.LARGEST_HEADER + meter.link
        most = (largest + growth + link * held).clamp(max=MTU + meter.link).maximum(largest)
        if held and link:
            growth = growth + packets * link
        if answered:
            growth, most = growth + packets * bare, most.where(packets == 0, most.clamp(min=bare))
        least = torch.where(real[IS_TCP] == 1, quantities.TCP_HEADER, quantities.UDP_HEADER)
        return _Series(added, growth, zero + least + meter.link, most)

    def _range(self, side: str, kind: str, statistic: str) -> tuple[Tensor, Tensor]:
        added, growth, least, most = self._series(side, kind)
        count, total, real = (self.real[side, kind, s] for s in ("count", "total", statistic))
        diluted = ((total + added * least) / (count + added).clamp(min=1)).where(added < inf, least)
        low_mean = diluted.minimum(total / count.clamp(min=1))
        high_mean = ((total + growth) / count.clamp(min=1)).fmin(most)
        smallest = self.real[side, kind, "min"]
        low_min = smallest.minimum(least).where((added > 0) | (kind == "gap"), smallest)
        match statistic:
            case "count":
                return count, count + added
            case "total":
                return total, total + growth
            case "mean":
                return low_mean, high_mean
            case "min":
                return low_min, (real + growth).where(count > 0, most).fmin(high_mean)
            case "max":
                return (real.minimum(low_mean) if kind == "gap" else real), most
            case "nonzero":
                return real, (count + added).where(growth > 0, real)
            case "first":
                return torch.zeros_like(real), most
        # New values lower no sum of squared deviations, and padding its root by at most itself.
        root = (
            (self.real[side, kind, "squares"] - total**2 / count.clamp(min=1)).clamp(min=0).sqrt()
        )
        padding = self.budget.bytes if side in (*self.ends, "flow") else 0
        low = (root - padding).clamp(min=0) / (count + added).clamp(min=1).sqrt() * (kind != "gap")
        return low.nan_to_num(), (most - low_min) / 2**0.5
