"""What the tables of several meters share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import sage_bench as sb

ADDED = "(sent_packets - old(sent_packets))"
DRAWN = "(reply_packets - old(reply_packets))"
DELAY = "(seconds - old(seconds))"
PADDING = "(sent_payload - old(sent_payload))"
UNKNOWN = "sqrt(-1)"
ANYTHING = "`no such column`"
"""A value that attacks avoid, and that proofs let be any."""
IDENTITY = "which connection it is"
CONTENT = "what the attack says, and the victim's answer to it"
NAME = re.compile(r'"[^"]*"|`(?P<quoted>[^`]+)`|(?<![\w.])(?P<bare>[A-Za-z_][\w.]*)')


def because(reason: str, columns: str) -> dict[str, str]:
    """Fixed columns, with spaces between them."""
    return dict.fromkeys(columns.split(), reason)


def anywhere(columns: str, **limits: Any) -> dict[str, sb.Reach]:
    return dict.fromkeys(columns.split(), sb.Reach(**limits))


def flag_count(column: str, flag: str, side: str, tcp: str) -> dict[str, sb.Reach]:
    """The packets of one end, or of the `"flow"`, that have a TCP flag. New ones may have any."""
    ends, packets = (
        (("sent", "reply"), "packets") if side == "flow" else ([side], f"{side}_packets")
    )
    low, high = column, f"{column} + {packets} - old({packets})"
    if flag in ("psh", "urg"):  # a connection works with or without them
        free = " + ".join(f"{end}_rewritten" for end in ends)
        low, high = f"max({column} - ({free}), 0)", f"min({high} + {free}, {packets})"
    elif flag in ("ece", "cwr"):  # the victim sets them too, once it is asked to
        low, high = "0", packets
    return {column: sb.Reach(low=low, high=high, when=tcp, free=True)}


def only_if(condition: str, formula: str) -> str:
    """The formula, but undetermined wherever the condition fails, so that attacks stay clear of
    that. Proofs still get the formula's range."""
    return f"({formula}) + sqrt(0 if {condition} else -1)"


def changed(meter: sb.Meter, **changes: Any) -> sb.Meter:
    """A variant of a meter. Tables and lists are added to, and a column keeps only its new mark."""
    tables = {key: new for key, new in changes.items() if isinstance(new, dict | list)}
    unmoved = {*changes.get("fixed", ())}
    for key, new in tables.items():
        old = getattr(meter, key)
        changes[key] = old | new if isinstance(new, dict) else old + new
    for key in ("moved", "reach"):
        table = changes.get(key, getattr(meter, key))
        changes[key] = {name: entry for name, entry in table.items() if name not in unmoved}
    return meter.model_copy(update=changes)


def renamed(meter: sb.Meter, names: Mapping[str, str]) -> sb.Meter:
    """The meter, for an export that has other names for these columns."""

    def formula(text: Any) -> Any:
        def spelt(match: re.Match[str]) -> str:
            name = match["quoted"] or match["bare"]
            return f"`{names[name]}`" if name in names else match[0]

        return NAME.sub(spelt, text) if isinstance(text, str) else text

    def columns(listed: Iterable[str]) -> list[str]:
        return [names.get(name, name) for name in listed]

    def reach(old: sb.Reach) -> sb.Reach:
        return sb.Reach(**{key: formula(text) for key, text in old})

    changes: dict[str, Any] = {
        "moved": dict(zip(columns(meter.moved), map(formula, meter.moved.values()), strict=True)),
        "reach": dict(zip(columns(meter.reach), map(reach, meter.reach.values()), strict=True)),
        "fixed": dict(zip(columns(meter.fixed), meter.fixed.values(), strict=True)),
    }
    changes |= {key: columns(getattr(meter, key)) for key in ("spaced", "unset")}
    changes |= {key: formula(getattr(meter, key)) for key in ("tcp", "idle", "timeout", "unpadded")}
    changes["expects"] = {formula(rows): formula(claim) for rows, claim in meter.expects.items()}
    changes["becomes"] = {
        names.get(name, name): {word: formula(text) for word, text in words.items()}
        for name, words in meter.becomes.items()
    }
    for key in ("reads", "allows"):
        changes[key] = {name: formula(text) for name, text in getattr(meter, key).items()}
    return meter.model_copy(update=changes)
