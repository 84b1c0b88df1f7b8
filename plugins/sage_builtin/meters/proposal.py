"""A guess at the `columns` of an export that no known meter wrote, from their names and values."""

from __future__ import annotations

import re
from typing import NamedTuple

import pandas as pd

import sage_bench as sb
from sage_builtin.meters.choice import Chosen, constraints_for
from sage_builtin.meters.columns import TCP, UDP

FILLER = "(?:total|tot|sum|num|number|n|of|count|cnt|flow|conn|delta|from|ip)*"
SOURCE = "src|source|fwd|forward|orig|originator|client|initiator|c2s|toserver|src2dst|req|^s"
TARGET = "dst|dest|destination|bwd|backward|resp|responder|reply|rev|reverse|server|s2c|toclient"
TARGET += "|dst2src|^d"
OUT = "out|outbound|outgoing|sent|tx|up|upload"
IN = "in|inbound|incoming|received|recv|rcvd|rx|down|download"
"""These are as some host saw them, so the rows must tell which is the sender's."""
AMOUNTS = {
    "packets": "packets?|pkts?|pckts?|frames|n",
    "bytes": "bytes?|byts|octets?|b",
    "payload": "(?:payload|app|data)(?:bytes)?",
    "ttl": "ttl",
}
DURATION = "(?:duration|dur|elapsed|age)(?:time)?(?:in)?"
UNITS = {
    "seconds": "s|secs?|seconds",
    "milliseconds": "ms|msecs?|millis|milliseconds",
    "microseconds": "us|usecs?|micros|microseconds",
}


class Proposal(NamedTuple):
    constraints: dict[str, dict[str, str]]
    """The dataset's setting."""
    sound: bool
    """Whether the rows bear it out."""
    remarks: list[str]
    """What it amounts to, or else what is in doubt."""


def propose(features: pd.DataFrame) -> Proposal | None:
    """None if no column looks like a flow's packets or bytes."""
    numbers = features.select_dtypes("number")
    numbers = numbers.loc[:, numbers.max() > 0]
    columns, doubts = _amounts(numbers)
    if not any(key.endswith(("packets", "bytes", "payload")) for key in columns):
        return None
    columns |= _duration(numbers, doubts)
    for name in _called("(?:ip|l4|transport)?(?:pr|proto|protocol)(?:type|name|number)?", features):
        if features[name].astype(str).str.casefold().isin(TCP + UDP).mean() > 0.5:
            columns["protocol"] = name
    if len(columns.keys() - {"protocol"}) < 2:
        doubts.append("One column is too little to tell a flow by.")
    notes: list[str] = []
    try:
        sender = constraints_for(features, Chosen(columns=columns), notes)
    except sb.InputError as error:
        return Proposal({"columns": columns}, False, [str(error), *doubts])
    assert isinstance(sender, sb.Sender)
    if rest := [name for name in features if name not in sender.meter.moved | sender.meter.fixed]:
        listed = ", ".join(rest[:6]) + f" and {len(rest) - 6} more" * (len(rest) > 6)
        notes.append(f"Attacks leave these as they are, and proofs cannot rely on them: {listed}.")
    return Proposal({"columns": columns}, not doubts, doubts or notes)


def _called(pattern: str, frame: pd.DataFrame) -> list[str]:
    plain = {name: re.sub(r"[\s_.()\[\]-]", "", name.casefold()) for name in frame}
    return [name for name in frame if re.fullmatch(f"{FILLER}(?:{pattern}){FILLER}", plain[name])]


def _side(words: str, numbers: pd.DataFrame) -> dict[str, str]:
    """Of several columns for one amount, the largest counts the most of each packet."""
    found = {}
    for amount, names in AMOUNTS.items():
        pattern = f"(?:{words}){FILLER}(?:{names})|(?:{names}){FILLER}(?:{words})"
        if called := [name for name in _called(pattern, numbers) if len(name) > 2]:
            found[amount] = numbers[called].sum().idxmax()
    return found


def _amounts(numbers: pd.DataFrame) -> tuple[dict[str, str], list[str]]:
    def silent(side: dict[str, str]) -> float:
        """The end that begins a flow has sent a packet."""
        name = side.get("packets") or side.get("bytes")
        return float((numbers[name] == 0).mean()) if name else 1

    sent, reply, doubts = _side(SOURCE, numbers), _side(TARGET, numbers), []
    if not sent.keys() - {"ttl"}:
        sent, reply = sorted([_side(OUT, numbers), _side(IN, numbers)], key=silent)
        if reply and not silent(sent) < silent(reply) / 2:
            doubts.append("The rows do not show which end began each flow: that one is `sent_`.")
    elif "packets" in sent.keys() & reply.keys() and silent(sent) > silent(reply) + 0.05:
        doubts.append(f"{sent['packets']!r} is often 0, but `sent_` is the end that began a flow.")
    if not sent:
        return _side("", numbers), doubts
    sides = (("sent", sent), ("reply", reply))
    return {f"{end}_{key}": name for end, side in sides for key, name in side.items()}, doubts


def _duration(numbers: pd.DataFrame, doubts: list[str]) -> dict[str, str]:
    for unit, words in UNITS.items():
        for name in _called(f"(?:{DURATION}|time)(?:{words})|{unit}", numbers):
            return {unit: name}
    for name in _called(DURATION, numbers):
        cells = numbers[name].dropna()
        whole, usual = (cells % 1 == 0).all(), cells[cells > 0].median()
        if cells.max() <= 86_400 and ((cells == 0).mean() > 0.8 if whole else usual < 60):
            return {"seconds": name}
        doubts.append(f"Check the unit of {name!r}: `seconds`, `milliseconds` or `microseconds`.")
        return {"microseconds" if cells.quantile(0.99) > 3.6e6 else "milliseconds": name}
    return {}
