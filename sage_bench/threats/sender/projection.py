"""From any numbers to edits that can be sent: whole packets, bytes and ticks, within a budget."""

from __future__ import annotations

from torch import Tensor

from sage_bench.threats.formulas.values import Values
from sage_bench.threats.sender.choices import largest_packet
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.limits import Allowance
from sage_bench.threats.sender.physics import LEAST_GAP, NOTHING, Edit, distinct
from sage_bench.threats.sender.quantities import FIELDS, HEADER, MTU

Named = dict[Edit, Tensor]
TIMES = ("gap", "wait")
PAYLOADS = ("payload", "padding", "largest")
FRACTIONAL = (*TIMES, "spacing")


def total(edits: Named, names: tuple[str, ...]) -> Tensor:
    """The sum of these edits. A burst's `payload` and `gap` count once for each of its packets."""
    return sum(
        (
            amount * edits[edit._replace(name="packets")]
            if edit.name in ("payload", "gap")
            else amount
            for edit, amount in edits.items()
            if edit.name in names
        ),
        NOTHING,
    )


def project(
    edits: Named, start: Named, budget: Allowance, sender: CompiledSender, real: Values
) -> None:
    """In place, for edits within their own limits. Those that overdraw shrink in proportion."""

    def shrink(names: tuple[str, ...], used: Tensor, most: Tensor, step: float = 1) -> None:
        share = (most.clamp(min=0) / used).nan_to_num(1).clamp(max=1) / step
        for edit, amount in edits.items():
            if edit.name in names:
                amount.mul_(share).add_(1e-6).floor_().mul_(step)

    for edit, amount in edits.items():
        if edit.name in FIELDS:
            works = amount.round().clamp(min=FIELDS[edit.name].least)
            amount.copy_(works.where(amount != start[edit], amount))
        elif edit.name == "spacing":
            amount.round_(decimals=2)
        elif edit.name not in FRACTIONAL:
            amount.round_()
    shrink(("packets",), total(edits, ("packets",)), budget.packets)
    packets, seconds = total(edits, ("packets",)), total(edits, TIMES)
    shrink(PAYLOADS, total(edits, PAYLOADS), budget.bytes - packets * real[HEADER])
    least_gaps = LEAST_GAP * packets * (seconds > budget.seconds)
    shrink(TIMES, seconds, budget.seconds - least_gaps, sender.meter.tick)
    for edit, amount in edits.items():
        if edit.name in ("payload", "gap", "place"):
            amount.mul_(edits[edit._replace(name="packets")] > 0)
        if edit.name == "gap":
            amount.clamp_(min=LEAST_GAP)
        elif edit.name == "replies":
            amount.clamp_(max=packets)
        elif edit.name == "largest":  # the spread of sizes shows, so each packet gets the same
            padding = edits[edit._replace(name="padding")]
            count = distinct(real, sender.meter, edit.side).nan_to_num().clamp(min=1)
            room, each = MTU - largest_packet(sender, real, edit.side), (padding / count).floor()
            padding.copy_(padding.where(room.isnan(), each * count))
            amount.clamp_(max=(room - each).nan_to_num().clamp(min=0))
