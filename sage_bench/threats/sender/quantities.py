"""What meters measure of a flow's packets, and what the columns of a real row say of that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, inf, nan

MTU = 1500
TCP_HEADER, UDP_HEADER, LARGEST_HEADER = 40, 28, 80
"""In IP bytes. The largest is that of TCP with all its options."""
ENDS = ("sent", "reply")
SIDES = (*ENDS, "flow")
KINDS = ("size", "payload", "gap")
"""Of each packet: its bytes as the meter counts them, its payload, the seconds since the last."""
SPREAD = ("min", "max", "squares")
"""The statistics that depend on single packets. `squares` is the sum of the squared values."""


class Field(NamedTuple):
    """A header field: the values that are sure to work, and the most that it can hold."""

    least: float
    most: float
    largest: float
    tcp_only: bool


FIELDS = {
    "ttl": Field(30, 255, 255, False),  # hardly any path has 30 hops
    "tos": Field(0, 255, 255, False),
    "window": Field(1024, 65_535, 2**30, True),
    "sequence": Field(0, 2**32 - 1, 2**32 - 1, True),
    "filler": Field(0, 8, 8, False),  # no header's: the entropy of added payload, in bits a byte
}


class Quantity(NamedTuple):
    side: str
    kind: str
    statistic: str


HEADER = Quantity("flow", "header", "bytes")
"""The IP bytes of a packet with no payload. Where the protocol is unknown, they are TCP's."""
IS_TCP = Quantity("flow", "header", "tcp")
"""1, 0, or where the meter does not tell, NaN."""
OTHERS = Quantity("flow", "others", "total")
"""The sum of the counts over other connections, this one left out."""
REWRITTEN = "rewritten"
"""Of an end: how many of its own packets the attacker gave other flags. Attacks change none."""
SECONDS = Quantity("flow", "gap", "total")


def _names() -> dict[str, Quantity]:
    names = {"first_payload": Quantity("sent", "payload", "first")}
    for side in SIDES:
        prefix = "" if side == "flow" else f"{side}_"
        names[f"{prefix}packets"] = Quantity(side, "size", "count")
        for kind, total in zip(KINDS, ("bytes", "payload", "seconds"), strict=True):
            names[f"{prefix}{total}"] = Quantity(side, kind, "total")
            for statistic in ("min", "max", "mean", "std"):
                names[f"{prefix}{kind}_{statistic}"] = Quantity(side, kind, statistic)
        if side in ENDS:
            names[f"{prefix}packets_with_payload"] = Quantity(side, "payload", "nonzero")
            for field in (*FIELDS, REWRITTEN):
                names[f"{prefix}{field}"] = Quantity(side, "header", field)
    return names


QUANTITIES = _names()
"""By the names that formulas use. One without `sent_` or `reply_` is over both directions."""


def complete(
    read: Mapping[Quantity, Tensor], shape: tuple[int, ...], link: int, sample_deviation: bool
) -> dict[Quantity, Tensor]:
    """All that follows from the quantities which were read. What does not follow is NaN."""
    unknown = torch.full(shape, nan, dtype=torch.float64)
    known: dict = defaultdict(lambda: unknown, {key: v.expand(shape) for key, v in read.items()})

    def fill(key: tuple[str, str, str], value: Tensor | float, where: Tensor | bool = True) -> None:
        known[Quantity(*key)] = torch.where(known[key].isnan() & where, value, known[key])

    def packets(side: str) -> Tensor:
        return known[side, "size", "count"]

    known[HEADER] = torch.where(known[IS_TCP] == 0, UDP_HEADER, TCP_HEADER).double()
    fill(("reply", "size", "count"), packets("flow") - packets("sent"))
    fill(("reply", "size", "count"), 0.0, ("reply", "size", "count") not in read)
    fill(("flow", "size", "count"), packets("sent") + packets("reply"))
    for end in ENDS:
        fill((end, "header", REWRITTEN), 0.0)
    for side in SIDES:
        fill((side, "payload", "count"), packets(side))
        fill((side, "gap", "count"), (packets(side) - 1).clamp(min=0))
        for kind in KINDS:
            count = known[side, kind, "count"]
            fill((side, kind, "total"), known[side, kind, "mean"] * count)
            fill((side, kind, "total"), 0.0, count == 0)
            if side == "flow" and kind != "gap":
                fill((side, kind, "total"), sum(known[end, kind, "total"] for end in ENDS))
            total = known[side, kind, "total"]
            spread = known[side, kind, "std"] ** 2 * (count - int(sample_deviation))
            fill((side, kind, "squares"), total**2, (count <= 1) | (total == 0))
            fill((side, kind, "squares"), spread + total**2 / count)
            for extreme in ("min", "max"):
                fill((side, kind, extreme), total, (count <= 1) | (total == 0))
        headers = packets(side).nan_to_num() * (known[HEADER] + link)
        fill((side, "size", "total"), known[side, "payload", "total"] + headers)
        fill((side, "payload", "total"), (known[side, "size", "total"] - headers).clamp(min=0))
    for statistic in ("total", *SPREAD):
        alone = packets("reply") == 0
        fill(("sent", "gap", statistic), known["flow", "gap", statistic], alone)
        fill(("flow", "gap", statistic), known["sent", "gap", statistic], alone)
    for kind in KINDS[:2]:
        for statistic in SPREAD:
            parts = [(packets(end), known[end, kind, statistic]) for end in ENDS]
            fill(("flow", kind, statistic), pooled(statistic, parts))
    wanted = [*QUANTITIES.values(), OTHERS, IS_TCP]
    return {Quantity(*key): known[key] for key in [*wanted, *known]}


def pooled(statistic: str, parts: list[tuple[Tensor, Tensor]]) -> Tensor:
    """A statistic of `SPREAD` over several groups, each given as its count and its own."""
    empty = {"min": inf, "max": -inf}.get(statistic, 0.0)
    join = {"min": torch.minimum, "max": torch.maximum}.get(statistic, torch.add)
    result, *others = (torch.where(count == 0, empty, own) for count, own in parts)
    for other in others:
        result = join(result, other)
    return result.nan_to_num(nan, 0, 0) if empty else result
