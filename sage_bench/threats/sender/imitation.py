"""The simplest edits that give a flow the counts, bytes, duration and header fields of another."""

from __future__ import annotations

from collections.abc import Iterable

from sage_bench.threats.formulas.values import Values
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.physics import Edit
from sage_bench.threats.sender.projection import Named
from sage_bench.threats.sender.quantities import ENDS, FIELDS, HEADER, OTHERS, SECONDS, Quantity


def traits(edits: Iterable[Edit]) -> list[Quantity]:
    sizes = [Quantity(end, "size", what) for end in ENDS for what in ("count", "total")]
    fields = [Quantity(edit.side, "header", edit.name) for edit in edits if edit.name in FIELDS]
    return [*sizes, SECONDS, OTHERS, *fields]


def imitate(wanted: Values, high: Named, sender: CompiledSender, real: Values) -> Named:
    """One burst for each end, and padding and a wait for what the bursts cannot carry.

    An edit is NaN where the other flow says nothing about it.
    """
    more = {key: (cells - real[key]).nan_to_num().clamp(min=0) for key, cells in wanted.items()}
    found = {Edit(q.statistic, q.side): v for q, v in wanted.items() if q.kind == "header"}
    seconds, header = more[SECONDS], real[HEADER] + sender.meter.link
    for end in sender.ends:
        packets, payload, gap = (Edit(name, end) for name in ("packets", "payload", "gap"))
        needs_one = (seconds > 0) & (high[Edit("wait")] == 0)
        count = more[end, "size", "count"].round().maximum(needs_one).minimum(high[packets])
        extra = more[end, "size", "total"] - count * header
        each = (extra / count + 1e-3).floor().nan_to_num(0, 0, 0).clamp(min=0)
        found |= {packets: count, payload: each.minimum(high[payload])}
        found[Edit("padding", end)] = extra - count * found[payload]
        found[gap] = (seconds / count).nan_to_num(0, 0, 0).minimum(high[gap])
        seconds = (seconds - count * found[gap]).clamp(min=0)
    found[Edit("wait")], found[Edit("replies")] = seconds, more["reply", "size", "count"]
    return found | {Edit("spacing"): 1 - wanted[OTHERS] / real[OTHERS]}
