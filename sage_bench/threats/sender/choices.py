"""Which edits attacks try on each row, and how far: within its budget, its meter and its MTU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, inf

from sage_bench.threats.formulas.values import Values, value
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.limits import Allowance
from sage_bench.threats.sender.physics import LEAST_GAP, Edit, Edited, distinct, is_spread
from sage_bench.threats.sender.quantities import (
    FIELDS,
    HEADER,
    IS_TCP,
    MTU,
    OTHERS,
    SECONDS,
    Quantity,
)

BURSTS = 3
"""On meters that report a spread. With three, sizes and gaps can have nearly any mean, deviation
and extremes, so no detector can know the family by its shape."""
MOST_PACKETS, MOST_SECONDS = 100_000, 86_400
"""Where attacks stop when there is no limit."""
MARGIN = 0.99
"""The share of a meter's timeouts that attacks use."""


class Choice(NamedTuple):
    start: Tensor
    low: Tensor
    high: Tensor


def allowance(sender: CompiledSender, real: Values, level: int) -> Allowance:
    """A level's budget for each row."""
    packets, size = (
        torch.stack([real[end, "size", what] for end in sender.ends]).nansum(0)
        for what in ("count", "total")
    )
    own = [0 * size, size - sender.meter.link * packets, real[SECONDS].nan_to_num()]
    budget = list(sender.stated.levels.values())[level]
    keys = ("packets", "bytes", "seconds")
    most = [
        (budget.share * o).clamp(min=budget.amount(key)) for key, o in zip(keys, own, strict=True)
    ]
    most.append(torch.full_like(size, budget.spacing))
    headers = torch.where(real[IS_TCP] == 1, real[HEADER], 28)
    return Allowance(most[0].minimum((most[1] / headers).floor()), most[1].floor(), *most[2:])


def attainable(sender: CompiledSender, real: Values, budget: Allowance) -> Allowance:
    """The finite part of a budget that attacks use, which keeps the flow within its timeout."""
    packets = budget.packets.minimum((budget.bytes / real[HEADER]).floor()).clamp(max=MOST_PACKETS)
    left = MARGIN * (_limit(sender, real, "timeout") - real[SECONDS].nan_to_num())
    seconds = budget.seconds.minimum(left).clamp(0, MOST_SECONDS)
    packets = packets.minimum((seconds / LEAST_GAP).floor())
    return Allowance(packets, budget.bytes.clamp(max=2**40), seconds, budget.spacing)


def choices(
    sender: CompiledSender, real: Values, budget: Allowance, features: list[str]
) -> dict[Edit, Choice]:
    """The edits that can move these features. Which they are does not depend on rows or budget."""
    found = dict(_ranges(sender, real, budget, sender.quantities(features)))
    before = sender.edited(real, {})
    formulas = [sender.moved[name] for name in features if name in sender.moved]
    known = [value(formula, before, before).isfinite() for formula in formulas]
    open_to: dict[tuple[str, str], Tensor] = {}
    for edit, (start, low, high) in found.items():
        if edit[:2] not in open_to:
            allowed = high > low
            for kind in {edit.name, f"{edit.side}_{edit.name}"} & sender.conditions.keys():
                allowed = allowed & value(sender.conditions[kind], before, before)
            if edit.name not in (*FIELDS, "spacing") and sender.packets is None:
                after = sender.edited(real, _trial(edit, torch.ones_like(start)))
                for formula, was in zip(formulas, known, strict=True):
                    allowed = allowed & (value(formula, after, before).isfinite() | ~was)
            open_to[edit[:2]] = allowed
        allowed = open_to[edit[:2]]
        if edit.name in ("payload", "gap", "replies"):
            allowed = allowed & open_to["packets", edit.side]
        found[edit] = Choice(start, low.where(allowed, start), high.where(allowed, start))
    return found


def _trial(edit: Edit, one: Tensor) -> dict[Edit, Tensor]:
    """A little of this edit, with the packet that it needs."""
    if edit.name in ("padding", "largest", "wait"):
        return {edit: one}
    return {Edit("packets", edit.side): one, Edit("gap", edit.side): one * LEAST_GAP, edit: one}


def _limit(sender: CompiledSender, real: Values, name: str) -> Tensor:
    before, none = Edited(real, {}, sender.meter), torch.full_like(real[OTHERS], inf)
    return (
        none.fmin(value(sender.conditions[name], before, before))
        if name in sender.conditions
        else none
    )


def _ranges(
    sender: CompiledSender, real: Values, budget: Allowance, used: set[Quantity]
) -> Iterator[tuple[Edit, Choice]]:
    zero, header = torch.zeros_like(real[OTHERS]), real[HEADER]
    spread, idle = any(map(is_spread, used)), MARGIN * _limit(sender, real, "idle")

    def upto(most: Tensor) -> Choice:
        return Choice(zero, zero, most.nan_to_num().clamp(min=0))

    for end in sender.ends:
        count = real[end, "size", "count"]
        silent_sends = end == "sent" and "packets" in sender.conditions
        for burst in range(BURSTS if {"min", "std"} & {q.statistic for q in used} else 1):
            yield Edit("packets", end, burst), upto(budget.packets * (~(count < 1) | silent_sends))
            yield Edit("payload", end, burst), upto(budget.bytes.clamp(max=MTU) - header)
            gap = budget.seconds.minimum(idle).clamp(min=LEAST_GAP)
            yield Edit("gap", end, burst), Choice(zero + LEAST_GAP, zero + LEAST_GAP, gap)
            if sender.packets is not None:
                yield Edit("place", end, burst), upto(count - 1)
        room = MTU - largest_packet(sender, real, end)
        padded = count - _limit(sender, real, "unpadded").nan_to_num(posinf=0)
        in_all = (MTU + sender.meter.link) * padded - real[end, "size", "total"]
        evenly = room * distinct(real, sender.meter, end)
        yield (
            Edit("padding", end),
            upto(budget.bytes.minimum(evenly.where(room.isfinite(), in_all))),
        )
        if spread:
            yield Edit("largest", end), upto(budget.bytes.minimum(room) * (count > 0))
        for name, field in FIELDS.items():
            if Quantity(end, "header", name) in used:
                own = real[end, "header", name]
                present = own.isfinite() & ~(count < 1) & ((own > 0) | (name != "ttl"))
                present &= (real[IS_TCP] == 1) | (not field.tcp_only)
                own = own.nan_to_num()
                edges = own.clamp(max=field.least), own.clamp(min=field.most)
                yield Edit(name, end), Choice(own, *(edge.where(present, own) for edge in edges))
    far_end_waits = len(sender.ends) == 2 and sender.packets is None
    packets = real["flow" if far_end_waits else "sent", "size", "count"]
    gaps = real["sent", "gap", "count"].clamp(min=1)
    longest = real["sent", "gap", "max"].fmax(real["sent", "gap", "total"] / gaps).nan_to_num()
    later = ~(packets <= 1) | ("wait" in sender.conditions)
    yield Edit("wait"), upto(budget.seconds.minimum(idle - longest) * later)
    if sender.packets is not None:
        last = (real["sent", "size", "count"] - 1).clamp(min=1)
        yield Edit("waits_at"), Choice(zero + 1, zero + 1, last)
    elif len(sender.ends) == 1:
        answers = (real["reply", "size", "count"] > 0) & (real[IS_TCP] == 1)
        yield Edit("replies"), upto(budget.packets * answers)
    if sender.spaced:
        yield Edit("spacing"), upto(budget.spacing * (real[OTHERS] > 0))


def largest_packet(sender: CompiledSender, real: Values, end: str) -> Tensor:
    """In IP bytes, where the row tells. A TCP header may have 20 bytes of options."""
    header = real[HEADER] + 20 * (real[IS_TCP] != 0)
    size = real[end, "size", "max"] - sender.meter.link
    return size.where(size.isfinite(), real[end, "payload", "max"] + header)
