"""What the evasions changed, and under a sender, what they cost and their edits in words."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import sage_bench as sb

SPENT = ("added_packets", "added_bytes", "added_seconds")
FIELDS = {
    "ttl": "TTL",
    "tos": "type of service",
    "window": "window",
    "sequence": "sequence number",
    "filler": "entropy of the added bytes",
}


def of(region: sb.RawRegion, point: Tensor, evading: np.ndarray) -> dict[str, Any]:
    """The entries of one level's record."""
    rows = torch.from_numpy(evading).nonzero()[:, 0]
    region, point = region.rows(rows), point[:, rows]
    new, old = region.values(point), region.values(region.start)
    features = [number.name for number in region.space.numbers if number.name in region.moving]
    features += [category.name for category in region.space.categories]
    changed = {
        name: int((~torch.isclose(new[name], old[name], 0, 0, equal_nan=True)).sum())
        for name in features
        if name in new
    }
    found: dict[str, Any] = {"evasions": len(rows), "changed": changed}
    if not isinstance(region, sb.Edits):
        return found
    found["sender"] = region.VERSION
    if len(rows):
        spent = region.spent(point)
        order = np.lexsort([*spent.numpy()[::-1], (spent > 0).sum(0).numpy()])
        found["edits"] = dict(zip(SPENT, spent.median(1).values.tolist(), strict=True))
        found["edits"]["free"] = int((spent == 0).all(0).sum())
        for key, place in (("cheapest", 0), ("typical", len(rows) // 2)):
            one = order[[place]]
            found["edits"][key] = words(region.rows(one), point[:, one])[0]
    return found


def table(
    rows: pd.DataFrame, region: sb.RawRegion, point: Tensor, told: dict[str, Any]
) -> pd.DataFrame:
    """Lines for `evading-rows.csv`: the rows, what is `told` of them, and their edits.

    Whole numbers are written as such, and the dataset keeps any column named like ours.
    """
    if isinstance(region, sb.Edits):
        packets, size, seconds = region.spent(point).numpy()
        spent = packets.astype(np.int64), size.astype(np.int64), seconds.round(9)
        told = told | dict(zip(SPENT, spent, strict=True)) | {"edits": words(region, point)}
    numbers = rows.select_dtypes("floating")
    whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53) | numbers.isna()).all()
    rows = rows.astype(dict.fromkeys(whole.index[whole], "Int64"))
    taken = ("dataset", "seed", "system", *told)
    return rows.rename(columns={name: f"{name} (as read)" for name in taken}).assign(**told)


def words(region: sb.Edits, point: Tensor) -> list[str]:
    """Such as "2 packets of 52 bytes after the flow, 40 ms apart; TTL 64"."""
    said = []
    for numbers, starts, header in zip(
        point.T.tolist(), region.start.T.tolist(), region.header.tolist(), strict=True
    ):
        edits, parts = dict(zip(region.names, numbers, strict=True)), []
        for (edit, amount), start in zip(edits.items(), starts, strict=True):
            if amount == start or edit.name in ("payload", "gap", "place", "waits_at"):
                continue
            match edit.name:
                case "packets":
                    size, gap = (edits[edit._replace(name=name)] for name in ("payload", "gap"))
                    part = f"{_counted(amount, 'packet')} of {size + header:,.0f} bytes "
                    part += _place(region, edit, edits) + f", {duration(gap)} apart"
                case "padding":
                    part = f"{_counted(amount, 'byte')} of padding"
                case "largest":
                    part = f"{_counted(amount, 'byte')} more on the largest packet"
                case "wait":
                    part = f"a wait of {duration(amount)}"
                    part += _before(edits.get(edit._replace(name="waits_at")))
                case "replies":
                    part = f"{amount:,.0f} of them answered"
                case "spacing":
                    part = f"{amount:.0%} fewer connections nearby"
                case field:
                    part = f"{FIELDS[field]} {amount:,.0f}"
            parts.append(part + " at the far end" * (edit.side == "reply"))
        said.append("; ".join(parts))
    return said


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:,.6f}".rstrip("0").rstrip(".") + f" {unit}"


def _place(region: sb.Edits, burst: Any, edits: dict[Any, float]) -> str:
    if (place := edits.get(burst._replace(name="place"))) is not None:
        return _before(place).strip()
    if burst.side == "reply":
        return "before its first packet"
    return "before the flow" if region.sender.meter.adds == "first" else "after the flow"


def _before(place: float | None) -> str:
    return "" if place is None else f" before own packet {place + 1:.0f}"


def _counted(amount: float, thing: str) -> str:
    return f"{amount:,.0f} {thing}{'s' * (amount != 1)}"
