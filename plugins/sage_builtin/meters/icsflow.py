"""ICSFlow, the meter of Westermo's flows: all packets between two addresses within half a second.

Its `s` is the lesser address, not the end that began.
"""

import sage_bench as sb
from sage_builtin.meters.tables import IDENTITY, anywhere, because

TCP = 'protocol == "IPV4-TCP"'
PADS = 'protocol in ("IPV4-TCP", "IPV4-UDP")'
"""On other rows, such as ARP's, attacks repeat an end's smallest packet, and wait."""
WINDOW = "(seconds + 1e-6)"


def _rounded(formula: str) -> str:
    """To three decimals. A half goes to the even digit."""
    y = f"1000 * ({formula})"
    return f"round({y} - (0.1 if {y} - 2 * floor({y} / 2) == 0.5 else 0)) / 1000"


def _side(s: str, end: str) -> tuple[dict[str, str], dict[str, str], dict[str, sb.Reach]]:
    """One end's `moved`, `reads` and `reach`.

    Added TCP packets are ACKs that answer nothing, and whatever gains payload has PSH too.
    """
    packets, added = f"{end}_packets", f"({end}_packets - old({end}_packets))"
    moved = {f"{s}Packets": packets, f"{s}InterPacketAvg": f"{end}_gap_mean"}
    reads: dict[str, str] = {}
    reach: dict[str, sb.Reach] = {}
    for name, kind, total in (("Bytes", "size", "bytes"), ("Payload", "payload", "payload")):
        repeated = f"old({end}_{total}) + {added} * old({end}_{kind}_min)"
        moved[f"{s}{name}Sum"] = f"{end}_{total} if {PADS} else {repeated}"
        mean = f"{end}_{kind}_mean if {PADS} else ({repeated}) / {packets}"
        moved[f"{s}{name}Avg"], reads[f"{end}_{total}"] = mean, f"{s}{name}Sum"
        for extreme in ("Min", "Max"):
            quantity, column = f"{end}_{kind}_{extreme.lower()}", f"{s}{name}{extreme}"
            moved[column], reads[quantity] = f"{quantity} if {PADS} else old({quantity})", column
        reach |= anywhere(f"{s}{name}Min {s}{name}Max {s}{name}Avg {s}Load", when=f"not {PADS}")
        reach[f"{s}{name}Sum"] = sb.Reach(low=f"{s}{name}Sum", when=f"not {PADS}")
    moved[f"{s}Load"] = f"8 * ({moved[f'{s}BytesSum']}) / {WINDOW}"
    for column, field, most in ((f"{s}ttl", "ttl", 255), (f"{s}WinTCP", "window", 65_535)):
        mean = f"({end}_{field} * old({packets}) + round({end}_{field}) * {added}) / {packets}"
        moved[column], reads[f"{end}_{field}"] = f"min({mean}, {most})", column
    for flag in ("Ack", "Psh", "Urg", "Syn", "Fin", "Rst", "Fragment"):
        column = f"{s}{flag}Rate"
        own = f"old(round({column} * {packets}))"
        count = {"Ack": f"{own} + {added}", "Psh": f"{packets}_with_payload"}.get(flag, own)
        moved[column] = _rounded(f"max(min(({count}) / {packets}, 1), 0)")
        if flag in ("Syn", "Fin", "Rst"):
            high = _rounded(f"min(({own} + {added}) / {packets}, 1)")
            reach[column] = sb.Reach(low=moved[column], high=high, when=TCP)
        elif flag != "Fragment":
            reach[column] = sb.Reach(high="1", when=TCP, free=True)
    reads[f"{packets}_with_payload"] = f"round({s}PshRate * {s}Packets)"
    reach[f"{s}FragmentRate"] = sb.Reach(high="1")
    delays = f"{s}AckDelayMax {s}AckDelayMin {s}AckDelayAvg"
    return moved, reads, reach | anywhere(delays, high="seconds + 0.001", when=TCP)


def icsflow() -> sb.Meter:
    s, r = _side("s", "sent"), _side("r", "reply")
    moved, reads, reach = s[0] | r[0], s[1] | r[1], s[2] | r[2]
    # The loads were worked out before the duration was rounded.
    window = "8 * (sBytesSum + rBytesSum) / (sLoad + rLoad) if sLoad + rLoad > 0 else duration"
    return sb.Meter(
        name="icsflow",
        checked="source",
        moved={"duration": f"round(1e6 * {WINDOW}) / 1e6", **moved},
        reads={"seconds": f"max(({window}) - 1e-6, 0)", **reads},
        reach=reach,
        fixed=because(IDENTITY, "protocol sAddress rAddress"),
        tcp=TCP,
        allows={
            **dict.fromkeys(["payload", "padding", "largest"], PADS),
            "wait": "packets > 1 and not (sAckDelayMax >= 0 or rAckDelayMax >= 0)",
        },
        timeout=0.5,
    )
