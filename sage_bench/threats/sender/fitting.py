"""Holding a meter's units and formulas to the real rows of a table."""

from __future__ import annotations

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from sage_bench.data.layout import match_names
from sage_bench.errors import InputError
from sage_bench.threats.formulas.values import Values, value
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.declaration import Sender
from sage_bench.threats.sender.physics import Edited
from sage_bench.threats.sender.quantities import ENDS, SECONDS

ENOUGH = 0.95
"""The share of the real rows that must meet a formula."""
MOST_ROWS = 100_000


def fit_sender(stated: Sender, frame: pd.DataFrame) -> Sender:
    """The sender with its `checks`. A column that fails its formula is unexplained from then on.

    Rows that cannot be this meter's, or that fail most formulas, raise `InputError`.
    """
    frame = frame.iloc[:: 1 + len(frame) // MOST_ROWS]
    sender, meter = CompiledSender.of(stated, frame), stated.meter
    if not sender.moved:
        raise InputError(f"no column is one that {meter.name} writes.")
    cells = sender.cells(frame)
    real = Edited(measured := sender.measure(cells, (len(frame),)), {}, meter)
    expected_of = {
        claim: (value(holds, real, real), value(rows, real, real))
        for claim, (rows, holds) in sender.expects.items()
    }
    for claim, (met, known) in (_units(measured) | expected_of).items():
        if (check := _check(claim, met, known)) and check["share"] < ENOUGH:
            raise InputError(
                f"these rows are not as {meter.name} writes them: {claim} in only "
                f"{check['share']:.0%} of them."
            )
    checks, failed = [], []
    for name, column in match_names(meter.moved, sender.moved).items():
        formula = sender.moved[column]
        sources = [tree.columns() for _, tree in sender.reads if column in tree.columns()]
        expected = value(formula, real, real)
        met = agrees(cells[column], expected, meter.tolerance)
        known = (cells[column] + expected).isfinite()
        check = _check(f"{column} == {meter.moved[name]}", met, known)
        if check and (check["share"] < 1 or not sources):  # a mere reading meets itself
            checks.append(check | {"used": check["share"] >= ENOUGH})
            failed += [name] * (check["share"] < ENOUGH)
    if 2 * len(failed) > len(checks):
        worst = min(checks, key=lambda check: check["share"])
        raise InputError(
            f"these rows are not as {meter.name} writes them: {len(failed)} of {len(checks)} "
            f"formulas fail, such as {worst['relation']}, met by {worst['share']:.0%} of them."
        )
    for name, column in match_names(meter.reach, sender.bounded).items():
        check = None if column in sender.moved else _within_reach(sender, column, real)
        if check and check["share"] < ENOUGH:
            checks.append(check | {"used": False})
            failed.append(name)
    changes: dict[str, Any] = {
        key: {name: entry for name, entry in getattr(meter, key).items() if name not in failed}
        for key in ("moved", "reach")
    }
    if _never_filled(measured, meter.least_frame):
        changes |= {"least_frame": 0, "filling": 0}
    if isinstance(meter.timeout, int | float):
        met = real[SECONDS] <= meter.timeout * 1.001
        if check := _check(f"seconds <= {meter.timeout:g}", met, real[SECONDS].isfinite()):
            checks.append(check | {"used": check["share"] >= 0.999})
            changes["timeout"] = meter.timeout if checks[-1]["used"] else None
    return stated.model_copy(update={"meter": meter.model_copy(update=changes), "checks": checks})


def agrees(cell: Tensor, expected: Tensor, tolerance: float) -> Tensor:
    return (cell - expected).abs() <= tolerance * expected.abs() + 2e-6


def _within_reach(sender: CompiledSender, column: str, real: Edited) -> dict[str, Any] | None:
    """A real cell is the result of no edit, so it lies within the limits of all edits."""
    low, high, when, *_ = sender.reach[column]
    cell = real[column]
    outside = torch.zeros_like(cell, dtype=torch.bool)
    for limit, sign in ((low, -1), (high, 1)):
        if limit:
            edge = value(limit, real, real)
            outside |= (sign * (cell - edge) > 0) & ~agrees(cell, edge, sender.meter.tolerance)
    known = cell.isfinite() & (value(when, real, real) if when else True)
    return _check(f"{column} is within its limits", ~outside, known)


def _never_filled(real: Values, least_frame: int) -> bool:
    """Whether the rows show, of both ends, frames that were captured without their filling."""

    def short(end: str) -> Tensor:
        count, total, least = (real[end, "size", s] for s in ("count", "total", "min"))
        return (count > 0) & (least.fmin(total / count) < least_frame)

    return all(short(end).any() for end in ENDS)


def _units(real: Values) -> dict[str, tuple[Tensor, Tensor]]:
    """What holds of any packets, and not of rows that were scaled or have another unit."""
    packets, size = (
        torch.cat([real[end, "size", what] for end in ENDS]) for what in ("count", "total")
    )
    return {
        "packets are whole numbers": ((packets % 1 == 0) & (packets >= 0), packets.isfinite()),
        "a packet has 20 bytes or more": (size >= 20 * packets, (packets > 0) & size.isfinite()),
        "the duration is 0 or more": (real[SECONDS] >= 0, real[SECONDS].isfinite()),
    }


def _check(relation: str, met: Tensor, known: Tensor) -> dict[str, Any] | None:
    if not (rows := int(known.sum())):
        return None
    return {"relation": relation, "rows": rows, "share": int((met & known).sum()) / rows}
