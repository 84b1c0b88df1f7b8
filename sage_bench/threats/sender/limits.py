"""The least and most that any placement of edits within a budget makes of each quantity.

This is what proofs cover. Packets may be added anywhere, with any sizes and gaps, and each may
draw a reply with no payload. Any packet may be padded or held back. The flow, with those replies,
lasts no more than the budget longer, and its sender stays the one who began it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, inf

from sage_bench.threats.formulas.intervals import Interval
from sage_bench.threats.sender import quantities
from sage_bench.threats.sender.declaration import Meter
from sage_bench.threats.sender.quantities import FIELDS, IS_TCP, MTU, REWRITTEN, SECONDS, Quantity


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
    """What may be shared out among all its values, old or new."""
    least: Tensor
    bare: Tensor
    """The least and the most that a new value is without any of that growth."""
    most: Tensor
    """Any value."""
    loss: Tensor
    """What its old values may lose in all."""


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
            low, high, moves = self._field(key.side, key.statistic)
        else:
            (low, high), moves = self._range(*key), self.moves
            low = low.nan_to_num()
        if key.kind == "gap" and key.statistic != "count":  # gaps and the budget are rounded
            longest = self.real[SECONDS].maximum(self.real[key.side, "gap", "total"].nan_to_num())
            high = high.fmin(longest + self.seconds) + 3 * self.meter.tick
            low = (low - self.meter.tick).maximum(low.clamp(max=0))
        self[key] = Interval.around(low.where(moves, real), high.where(moves, real))
        return self[key]

    def _field(self, side: str, name: str) -> tuple[Tensor, Tensor, Tensor]:
        real, count = self.real[side, "header", name], self.real[side, "size", "count"]
        held, tcp = side in self.ends, self.real[IS_TCP] != 0
        if name == REWRITTEN:
            return real, count, held & tcp
        silent = (count == 0) & (self.budget.packets > 0)
        moves = (silent | held & (count != 0)) & (tcp | (not FIELDS[name].tcp_only))
        return real.clamp(max=0), real.clamp(min=FIELDS[name].largest), moves

    def _gaps(self, side: str) -> _Series:
        """A new packet may also lie where only the other side had any."""
        packets, total = self.budget.packets, self.real[side, "gap", "total"]
        zero, largest = torch.zeros_like(packets), self.real[side, "gap", "max"].fmin(total)
        outside = (self.real[SECONDS] - self._untied(side)[1]).clamp(min=0).where(packets > 0, 0)
        added = packets * (2 if side == "flow" else 1)
        most = largest.maximum(outside) + self.seconds
        return _Series(added, self.seconds + outside, zero, zero, most, zero)

    def _untied(self, side: str) -> tuple[Tensor, Tensor]:
        """The fewest gaps that a side's statistics can be of, and the seconds that those span.

        Where ties are skipped the row does not tell, but it takes many gaps to deviate widely.
        """
        count, total, squares = (self.real[side, "gap", s] for s in ("count", "total", "squares"))
        if not self.meter.skips_ties or side == "flow":
            return count, total
        fewest = (0.999 * count * squares / total**2).nan_to_num(1, 1).clamp(min=1).minimum(count)
        return fewest, total * fewest / count.clamp(min=1)

    def _sizes(self, side: str, kind: str) -> _Series:
        real, packets, meter = self.real, self.budget.packets, self.meter
        largest, zero = real[side, kind, "max"], torch.zeros_like(packets)
        held, answered = side in (*self.ends, "flow"), side != "sent" or len(self.ends) == 2
        growth = self.budget.bytes if held else zero
        header = torch.where(real[IS_TCP] == 1, quantities.TCP_HEADER, quantities.UDP_HEADER)
        if kind == "payload":
            filling = (meter.filling + quantities.UDP_HEADER - header).clamp(min=0)
            least, bare, cap = zero, zero + filling, MTU - header
        else:
            least, cap = zero + header + meter.link, zero + MTU + meter.link
            reply = torch.where(real[IS_TCP] == 0, least, quantities.LARGEST_HEADER + meter.link)
            own = (meter.least_frame - least).clamp(min=0) + meter.link  # its IP bytes are growth
            bare = reply.clamp(min=meter.least_frame) if answered else own
        bare = bare.where(packets > 0, 0)
        most = (largest.maximum(bare) + growth).clamp(max=cap).maximum(largest)
        loss = zero
        if meter.counts_first_twice and side != "reply":  # the copy may be of another packet
            first = real["sent", kind, "max"].fmin(real["sent", kind, "total"])
            growth, loss = 2 * growth + bare, (first - least).clamp(min=0).where(packets > 0, 0)
        return _Series(packets * (2 if side == "flow" else 1), growth, least, bare, most, loss)

    def _range(self, side: str, kind: str, statistic: str) -> tuple[Tensor, Tensor]:
        series = self._gaps(side) if kind == "gap" else self._sizes(side, kind)
        added, growth, least, bare, most, loss = series
        count, total, real = (self.real[side, kind, s] for s in ("count", "total", statistic))
        fewest, surely = self._untied(side) if kind == "gap" else (count, total - loss)
        low_mean = torch.minimum(*_means(surely, count, added, least))
        mean = total / count.clamp(min=1)
        high_mean = torch.maximum(*_means(mean * fewest + growth, fewest, added, bare))
        high_mean = high_mean.where(count > 0, growth + bare).fmin(most)
        if kind != "gap":
            high_mean = high_mean.fmin(mean + MTU + self.meter.link)
        smallest = self.real[side, kind, "min"]
        low_min = smallest.minimum(least).where((added > 0) | (kind == "gap"), smallest)
        match statistic:
            case "count":
                return count, count + added
            case "total":
                return surely, total + growth + (added * bare).nan_to_num(0, inf)
            case "mean":
                return low_mean, high_mean
            case "min":
                return low_min, (real + growth).where(count > 0, most).fmin(high_mean)
            case "max" if kind == "gap":
                return ((real - self.seconds) / (1 + added)).fmax(low_mean).minimum(real), most
            case "max":
                return real, most
            case "nonzero":
                copied = self.meter.counts_first_twice & (added > 0) & (real > 0)
                return real - copied.double(), (count + added).where(growth + bare > 0, real)
            case "first":
                return real.where(added == 0, 0), most.fmin(real.maximum(bare) + growth)
        low, high = self._deviation(side, kind, series, fewest)
        widest = (most - low_min.nan_to_num()) / (2**0.5 if self.meter.sample_deviation else 2)
        return low, high.fmin(widest)

    def _deviation(
        self, side: str, kind: str, series: _Series, fewest: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The root of a sum of squared deviations moves by no more than the values do in all.

        New sizes only add to that sum. A new packet within a gap lowers the squares of the gaps.
        """
        added, growth, least, bare, _, loss = series
        count, total, squares = (self.real[side, kind, s] for s in ("count", "total", "squares"))
        freedom, mean = fewest - int(self.meter.sample_deviation), total / count.clamp(min=1)
        if kind == "gap":
            own = (count - int(self.meter.sample_deviation)).clamp(min=1)
            blurred = (squares / own).sqrt() + 2 * self.meter.tick
            return torch.zeros_like(added), blurred + growth / freedom.clamp(min=1).sqrt()
        spread, change = (squares - total * mean).clamp(min=0), growth + loss
        low = (spread.sqrt() - change).clamp(min=0) / (freedom + added).clamp(min=1).sqrt()
        farthest = (mean - least.minimum(bare)).abs().maximum((mean - bare).abs())
        variance = torch.maximum(*_means(spread, freedom.clamp(min=0), added, farthest**2))
        high = variance.sqrt() + change / freedom.clamp(min=1).sqrt()
        return low, high.where(count > 0, inf)


def _means(total: Tensor, count: Tensor, added: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The mean with none and with all of the added values. With some, it lies between."""
    diluted = (total + added * value) / (count + added).clamp(min=1)
    return total / count.clamp(min=1), diluted.where(added < inf, value)
