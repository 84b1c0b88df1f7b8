"""The meter of any export, from a handful of its columns that a suite names."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

import sage_bench as sb
from sage_builtin.meters import derived
from sage_builtin.meters.derived import Term
from sage_builtin.meters.tables import IDENTITY

UNITS = {"seconds": 1, "milliseconds": 1000, "microseconds": 1_000_000}
SIDES = ("sent_", "reply_", "")
TCP, UDP = ("tcp", "6", "6.0"), ("udp", "17", "17.0")
MOST_ROWS = 20_000


def check_keys(columns: Mapping[str, str]) -> None:
    """What can be told without the file."""
    measured = [name for name in sb.QUANTITIES if not name.endswith(("_filler", "_rewritten"))]
    for key in columns:
        if key not in (keys := list(dict.fromkeys([*measured, *UNITS, "protocol"]))):
            raise ValueError(
                f"columns: there is no quantity {key!r}. {sb.nearest_choice(key, keys)}"
            )
    if (units := [key for key in columns if key in UNITS])[1:]:
        raise ValueError(f"columns: give the duration once, not as {' and '.join(units)}.")
    if not columns.keys() - {"protocol"}:
        raise ValueError("columns: name some, such as sent_packets, sent_bytes and seconds.")


def meter_of(columns: Mapping[str, str], frame: pd.DataFrame) -> tuple[sb.Meter, list[str]]:
    """The meter, and notes on what the rows told of it. Other times are in the duration's unit."""
    frame = frame.iloc[:: 1 + len(frame) // MOST_ROWS]
    columns = _spelt(columns, frame)
    protocol = columns.pop("protocol", None)
    unit = next((UNITS[key] for key in columns if key in UNITS), 1)
    columns = {"seconds" if key in UNITS else key: column for key, column in columns.items()}
    numbers = frame.select_dtypes(["number", "bool"]).astype(float)
    cells = {name: c.where(np.isfinite(c)).to_numpy() for name, c in numbers.items()}
    sizes = _mean_sizes(columns, cells)
    payload = _is_payload(sizes) and not any("payload" in key for key in columns)
    framed = not payload and _is_framed(sizes)
    if payload:
        columns = {
            key.replace("bytes", "payload").replace("size", "payload"): column
            for key, column in columns.items()
        }
    moved, reads, tick = {}, {}, 1e-6
    for key, column in columns.items():
        timed, places = "gap" in key or "seconds" in key, derived.decimals(cells[column])
        formula = f"{unit} * {key}" if timed and unit > 1 else key
        if key.endswith("seconds") and places is not None:
            formula = derived.rounded(f"{formula} + 1e-{places + 4}", places, "floor")
            tick = max(tick, 10**-places / unit)
        elif (timed or key.endswith(("mean", "std"))) and places is not None:
            formula = derived.rounded(formula, places, "round")
        moved[column], reads[key] = formula, f"`{column}`" + f" / {unit}" * timed
    terms = derived.candidates(_counts(columns, moved, cells))
    settled = {protocol, *(column for key, column in columns.items() if not key.endswith("mean"))}
    others = {c: derived.formula_for(cells[c], terms) for c in cells if c not in settled}
    found = {column: formula for column, formula in others.items() if formula}
    meter = sb.Meter(
        name="columns",
        moved=moved | found,
        reads=_assumed(reads) | reads,
        fixed={protocol: IDENTITY} if protocol else {},
        tcp=_is_tcp(frame[protocol]) if protocol else None,
        link=14 * framed,
        least_frame=60 * framed,
        tick=tick,
    )
    counted = "payload alone" if payload else "Ethernet frames" if framed else "IP packets"
    notes = [f"By their values, the columns of bytes count {counted}."] * bool(len(sizes))
    if more := [column for column in found if column not in moved]:
        notes.append(f"These follow from the named columns, and move with them: {', '.join(more)}.")
    return meter, notes


def _spelt(columns: Mapping[str, str], frame: pd.DataFrame) -> dict[str, str]:
    keys: dict[str, str] = {}
    for key, name in columns.items():
        column = sb.find_column(name, frame, f"columns.{key}")
        if column in keys:
            raise sb.InputError(f"columns: {column!r} is given as both {keys[column]} and {key}.")
        if key != "protocol" and not pd.api.types.is_numeric_dtype(frame[column]):
            hint = sb.nearest_choice(column, frame.select_dtypes("number"))
            raise sb.InputError(f"columns.{key}: {column!r} holds text, not numbers. {hint}")
        if frame[column].isna().all():
            raise sb.InputError(f"columns.{key}: {column!r} is empty.")
        keys[column] = key
    return {key: column for column, key in keys.items()}


def _mean_sizes(columns: Mapping[str, str], cells: Mapping[str, np.ndarray]) -> np.ndarray:
    """Of each side of each row that has packets. Without their count, the sender's total serves."""
    sizes = [np.empty(0)]
    for side in SIDES:
        total, count = columns.get(f"{side}bytes"), columns.get(f"{side}packets")
        if total and count:
            some = cells[count] > 0
            sizes.append(mean := cells[total][some] / cells[count][some])
            if ((mean > 0) & (mean < 1)).sum() > (mean >= 1).sum():
                raise sb.InputError(
                    f"columns: most rows have fewer bytes in {total!r} than packets in {count!r}. "
                    "Are the two swapped?"
                )
        elif total and side != "reply_":
            sizes.append(cells[total])
    return (joined := np.concatenate(sizes))[np.isfinite(joined)]


def _is_payload(sizes: np.ndarray) -> bool:
    """No IP packet is under 20 bytes."""
    return bool((sizes < 20).sum() > len(sizes) / 100)


def _is_framed(sizes: np.ndarray) -> bool:
    """Bare TCP packets have 40 to 60 IP bytes, and in a frame 54 to 74."""
    unframed = (sizes < 42) | np.isin(sizes, [44, 48, 52])
    return bool(unframed.sum() <= len(sizes) / 1000 and (sizes <= 74).any())


def _counts(
    columns: Mapping[str, str], moved: Mapping[str, str], cells: Mapping[str, np.ndarray]
) -> dict[str, Term]:
    """The totals that are named, and their sums over both directions."""
    known: dict[str, Term] = {}
    for name in ("packets", "bytes", "payload"):
        own = {key: cells[columns[key]] for side in SIDES if (key := side + name) in columns}
        if f"sent_{name}" in own and f"reply_{name}" in own:
            own = {name: own[f"sent_{name}"] + own[f"reply_{name}"]} | own
        known |= {key: Term(key, values) for key, values in own.items()}
    if column := columns.get("seconds"):
        known["seconds"] = Term(moved[column], cells[column])
    return known


def _assumed(reads: Mapping[str, str]) -> dict[str, str]:
    """Totals with no direction are the sender's. An end has at least the packets its bytes need."""
    assumed = {}
    if not any(key.startswith(SIDES[:2]) and key.endswith("packets") for key in reads):
        totals = reads.keys() & {"packets", "bytes", "payload"}
        assumed = {f"sent_{name}": reads[name] for name in sorted(totals)}
    for side, least in (("sent_", 1), ("reply_", 0)):
        known = assumed | dict(reads)
        total = known.get(f"{side}bytes") or known.get(f"{side}payload")
        if total and not known.keys() & {f"{side}packets", "packets"}:
            mean = known.get(f"{side}size_mean") or known.get(f"{side}payload_mean")
            count = f"round({total} / {mean})" if mean else f"ceil({total} / 1460)"
            assumed[f"{side}packets"] = f"max({count}, {least})"
    return assumed


def _is_tcp(column: pd.Series) -> str:
    spelt = {str(word): str(word).strip().casefold() for word in column.dropna().unique()}
    if not {*TCP, *UDP} & {*spelt.values()}:
        raise sb.InputError(
            f"columns.protocol: {column.name!r} holds neither tcp nor udp, nor 6 or 17. "
            "Leave `protocol` out."
        )
    words = ["6", *(word for word, plain in spelt.items() if plain in TCP)]
    return " or ".join(f'`{column.name}` == "{word}"' for word in words)
