"""Zeek's conn.log, also as ToN-IoT and X-IIoTID have it."""

from __future__ import annotations

import sage_bench as sb
from sage_builtin.meters.tables import IDENTITY, anywhere, because, changed, only_if, renamed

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
UNCOUNTED = f'({TCP} and conn_state == "OTH" and orig_pkts + resp_pkts == 0)'
"""Its packets had bad checksums. Those that attacks add are SYNs, which Zeek does count."""
OPENING = f'({TCP} and conn_state in ("S0", "REJ") and orig_bytes == 0 or {UNCOUNTED})'
"""The sender's packets are one SYN and its repeats, so their payloads are the same stream bytes."""
ESTABLISHED = 'conn_state in ("SF", "S1", "S2", "S3", "RSTO", "RSTR")'


def _payload(side: str, opening: str) -> str:
    """Without a duration Zeek states none, and it follows from the IP bytes and usual headers."""
    rest = f"max({side}_ip_bytes - (52 if {TCP} else 28) * {side}_pkts, 0)"
    return f"{side}_bytes if duration > 0 or {opening} else {rest}"


def zeek(opening: str = OPENING, established: str = ESTABLISHED) -> sb.Meter:
    """Attacks keep `history` and `conn_state`: added packets repeat flags that the flow has shown,
    before it closes, and only a side that has sent data sends more. One SYN may carry some."""
    has_data = f"not {TCP} or orig_bytes > 0"
    return sb.Meter(
        name="zeek",
        checked="source",
        moved={
            "duration": "seconds",
            "orig_pkts": "sent_packets",
            "orig_ip_bytes": "sent_bytes",
            "orig_bytes": f"(sent_payload_max if {opening} else sent_payload) "
            "if seconds > 0 else 0",
            "resp_pkts": "reply_packets",
            "resp_ip_bytes": "reply_bytes",
            "resp_bytes": only_if(
                f"not {TCP} or resp_bytes > 0 or reply_payload == old(reply_payload)",
                "reply_payload if seconds > 0 else 0",
            ),
        },
        reads={
            "sent_payload": _payload("orig", opening),
            "reply_payload": _payload("resp", opening),
        },
        reach={
            **anywhere("history conn_state service"),
            # These come from sequence and acknowledgement numbers, which any packet may overstate.
            **{c: sb.Reach(low=c, when=TCP) for c in ("orig_bytes", "resp_bytes", "missed_bytes")},
        },
        becomes={
            "conn_state": {"S0": f"{UNCOUNTED} and sent_packets > 0"},
            "history": {"CS": f"{UNCOUNTED} and sent_packets > 0"},
        },
        unset=["duration", "orig_bytes", "resp_bytes"],
        fixed=because(IDENTITY, "proto ip_proto local_orig local_resp tunnel_parents")
        | because(IDENTITY, "id.orig_h id.resp_h id.resp_p"),
        tcp=TCP,
        allows={
            "packets": f'orig_pkts != 0 or {UNCOUNTED} and history == "C"',
            **dict.fromkeys(["payload", "padding"], has_data),
            "largest": f"{has_data} or {opening}",
            "replies": established,  # a SYN that follows a RST starts another connection
        },
        idle=f'(300 if {established} else 5) if {TCP} else 9 if service == "dns" else 60',
        timeout=f"5 if {opening} else 86400",
    )


def without_history() -> sb.Meter:
    """Where `conn_state` alone must stay, data may follow a SYN, whether or not it was refused."""
    return changed(
        zeek(),
        moved={
            "orig_bytes": "sent_payload if seconds > 0 else 0",
            "resp_bytes": "reply_payload if seconds > 0 else 0",
        },
        allows={
            **dict.fromkeys(["payload", "largest"], "0 < 1"),
            "packets": f"orig_pkts != 0 or {UNCOUNTED}",
            "padding": f"not {OPENING} or orig_pkts == 1",
            "replies": f'{ESTABLISHED} or conn_state == "REJ"',
        },
        timeout=f'5 if {TCP} and conn_state == "S0" or {UNCOUNTED} else 86400',
    )


def ton_iot() -> sb.Meter:
    """It has fields of Zeek's other logs, which added bytes can fill in or make unreadable."""
    sides = (("orig", "src"), ("resp", "dst"))
    names = {f"{a}_{c}": f"{b}_{c}" for a, b in sides for c in ("pkts", "bytes", "ip_bytes")}
    names |= {"id.orig_h": "src_ip", "id.resp_h": "dst_ip", "id.resp_p": "dst_port"}
    chosen = (
        "src_port dns_query dns_RD ssl_version ssl_cipher ssl_resumed http_uri http_version "
        "http_user_agent http_orig_mime_types weird_name weird_addl weird_notice"
    )
    parsed = (
        "dns_qclass dns_qtype dns_rcode dns_AA dns_RA dns_rejected ssl_established ssl_subject "
        "ssl_issuer http_trans_depth http_method http_request_body_len http_response_body_len "
        "http_status_code http_resp_mime_types"
    )
    return changed(
        renamed(without_history(), names), reach=anywhere(parsed) | anywhere(chosen, free=True)
    )


X_IIOTID_NAMES = {"duration": "Duration", "proto": "Protocol", "service": "Service"} | {
    f"{side}_{column}": f"{theirs}_{column}"
    for side, theirs in (("orig", "Scr"), ("resp", "Des"))
    for column in ("pkts", "bytes", "ip_bytes")
}
HOST = (
    *("user_time", "nice_time", "system_time", "iowait_time", "ideal_time", "tps", "rtps", "wtps"),
    *("ldavg_1", "kbmemused", "num_proc/s", "num_cswch/s"),
)
"""The victim's load around the time of a flow, which follows the amount and pace of traffic."""


def x_iiotid() -> sb.Meter:
    """It has flags in place of `history`, and sums that count the payload twice.

    A fifth of its rows lack their counts, and go on lacking them.
    """
    opening = f"({TCP} and is_syn_only == 1 and Is_SYN_ACK + is_with_payload + orig_bytes == 0)"
    conn = renamed(zeek(opening, "Is_SYN_ACK == 1"), X_IIOTID_NAMES)
    sent, reply = (
        f"({conn.moved[f'{side}_bytes']}) + {end}_bytes"
        for side, end in (("Scr", "sent"), ("Des", "reply"))
    )
    timed = {
        "total_bytes": f"{sent} + {reply}",
        "paket_rate": "packets / seconds",
        "byte_rate": f"({sent} + {reply}) / seconds",
        "Scr_bytes_ratio": f"1 - ({reply}) / ({sent} + {reply})",
        "Des_bytes_ratio": f"({reply}) / ({sent} + {reply})",
    }
    counted = conn.moved | timed | {"total_packet": "packets"}
    counted |= {
        "Scr_packts_ratio": "sent_packets / packets",
        "Des_pkts_ratio": "reply_packets / packets",
    }
    tcp = conn.tcp
    flags = anywhere("is_syn_only Is_SYN_ACK is_pure_ack is_SYN_with_RST", high="1", when=tcp)
    events = (
        "Login_attempt Succesful_login File_activity Process_activity is_privileged "
        "read_write_physical.process anomaly_alert OSSEC_alert"
    )
    return changed(
        conn,
        moved={name: only_if("Scr_pkts >= 0", formula) for name, formula in counted.items()}
        | {"Duration": only_if("Scr_pkts >= 0 or Duration > 0", "seconds")},
        reads={"seconds": "Duration"}
        | {
            f"{end}_{quantity}": f"{side}_{column}"
            for side, end in (("Scr", "sent"), ("Des", "reply"))
            for quantity, column in (("packets", "pkts"), ("bytes", "ip_bytes"))
        },
        reach={
            **flags,
            "FIN or RST": flags["is_syn_only"],
            **anywhere(f"Conn_state is_with_payload Bad_checksum {events}", high="1"),
            **anywhere("total_bytes byte_rate", when=tcp),
            **anywhere("Scr_bytes_ratio Des_bytes_ratio", high="1", when=tcp),
            **anywhere(" ".join(f"Avg_{name} Std_{name}" for name in HOST) + " OSSEC_alert_level"),
            "Scr_port": sb.Reach(high="65535", free=True),
        },
        unset=list(timed),
        fixed=because(IDENTITY, "Scr_IP Des_IP Des_port"),
    )


def variants(columns: list[str]) -> list[sb.Meter]:
    """The datasets' other names are common ones, so each is known by one that is not."""
    has = sb.match_names(["history", "src_ip_bytes", "Scr_ip_bytes"], columns)
    if "Scr_ip_bytes" in has:
        return [x_iiotid()]
    if "src_ip_bytes" in has:
        return [ton_iot()]
    return [zeek() if "history" in has else without_history()]
