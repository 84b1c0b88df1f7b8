"""Zeek's conn.log, also as ToN-IoT and X-IIoTID have it."""

from __future__ import annotations

import sage_bench as sb
from sage_builtin.meters.tables import CONTENT, IDENTITY, anywhere, because, changed, renamed

QUIRKS = [
    sb.Log(
        meter="Zeek",
        begins=r"#(separator |fields\t|types\t|close\t)|\d{9,10}\.\d+\tC[0-9A-Za-z]{5,}\t",
        header="#fields\t",
        restart="#separator ",
        for_a_tab="   ",  # before the label columns of IoT-23
    ),
    sb.SparseRecords(keys=("ts", "uid"), unset="-"),
]

TCP = 'proto == "tcp"'
OPENING = f'({TCP} and conn_state in ("S0", "REJ") and orig_bytes == 0)'
"""The sender's packets are one SYN and its repeats, so their payloads are the same stream bytes."""


def zeek() -> sb.Meter:
    """Added packets repeat flags that the flow has shown, so `history` and `conn_state` stay."""
    return sb.Meter(
        name="zeek",
        checked="source",
        moved={
            "duration": "seconds",
            "orig_pkts": "sent_packets",
            "orig_ip_bytes": "sent_bytes",
            "orig_bytes": f"(sent_payload_max if {OPENING} else sent_payload) "
            "if seconds > 0 else 0",
            "resp_pkts": "reply_packets",
            "resp_ip_bytes": "reply_bytes",
            "resp_bytes": "reply_payload",
        },
        reads={
            "sent_payload": f"orig_bytes if duration > 0 or {TCP} "
            "else max(orig_ip_bytes - 28 * orig_pkts, 0)"
        },
        reach={
            **anywhere("history conn_state"),
            "orig_bytes": sb.Reach(low="orig_bytes", high="sent_payload", when=TCP),
            "missed_bytes": sb.Reach(low="missed_bytes", when=TCP),
        },
        unset=["duration", "orig_bytes", "resp_bytes"],
        fixed=because(IDENTITY, "proto ip_proto local_orig local_resp tunnel_parents")
        | because(IDENTITY, "id.orig_h id.resp_h id.resp_p")
        | because(CONTENT, "service"),
        tcp=TCP,
        allows={
            **dict.fromkeys(["payload", "padding"], f"not {TCP} or orig_bytes > 0 or {OPENING}"),
            "replies": 'conn_state == "REJ" or conn_state == "SF" and orig_bytes > 0',
        },
        idle=f"300 if {TCP} else 60",
        timeout=f'5 if {TCP} and conn_state in ("S0", "REJ") else 86400',
    )


def ton_iot() -> sb.Meter:
    sides = (("orig", "src"), ("resp", "dst"))
    names = {f"{a}_{c}": f"{b}_{c}" for a, b in sides for c in ("pkts", "bytes", "ip_bytes")}
    answers = "dns_qclass dns_qtype dns_rcode dns_AA dns_RD dns_RA dns_rejected"
    return changed(renamed(zeek(), names), fixed=because(CONTENT, answers))
