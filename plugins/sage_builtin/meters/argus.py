"""Argus, under the column names of `ra`, and as UNSW-NB15 and WUSTL-IIoT have it."""

from typing import Any

import sage_bench as sb
from sage_builtin.meters.tables import (
    ADDED,
    CONTENT,
    IDENTITY,
    anywhere,
    because,
    changed,
    renamed,
)

TCP = 'Proto in ("tcp", "6")'
OPENING = f'({TCP} and (State in ("REQ", "ACC") or SrcPkts > 1 and SrcLoss == SrcPkts - 1))'
"""The sender has sent nothing but its SYN, which Argus counts as lost when it is repeated."""
UNPARSED = (
    f"({TCP} and (SrcBytes - SAppBytes < 54 * SrcPkts or DstBytes - DAppBytes < 54 * DstPkts))"
)
"""Once a flow begins with a RST, Argus takes TCP headers for payload, and reads none of them."""
REPEATS = f"({ADDED} if {OPENING} else 0)"


def _direction(end: str, long: str, short: str) -> sb.Meter:
    """The columns of one direction.

    Where a TCP direction has gaps with and without data in flight, `ra` mixes two units, and gives
    about 32 times their root mean square as the jitter.
    """
    jitter, gap, payload = f"{long}Jitter", f"{short.upper()}IntPkt", f"{short.upper()}AppBytes"
    mixed = f"({TCP} and {jitter} > 31 * {gap})"
    inflated = f"sqrt(1000 * {end}_gap_std ** 2 + 999 * {end}_gap_mean ** 2)"
    unmixed = f"sqrt(max({jitter} ** 2 - 999 * {gap} ** 2, 0) / 1000)"
    headers = f"(20 * ({end}_packets - {long}Pkts) if {UNPARSED} else 0)"
    most = f"1000.001 * ({inflated} if {TCP} else {end}_gap_std)"
    plain = f"not {TCP} or {OPENING}" if end == "sent" else f"not {TCP}"
    rounding = f"1e-6 * min({end}_rewritten, 1)"  # it is summed apart over both kinds of gap
    allows: dict[Any, str] = {
        f"{end}_padding": f"{plain} or {mixed} and not {short}MaxPktSz > 0",
        f"{end}_largest": f"{plain} or {short}MaxPktSz > 94",
    }
    return sb.Meter(
        name="argus",
        moved={
            f"{long}Pkts": f"{end}_packets",
            f"{long}Bytes": f"{end}_bytes",
            payload: f"{end}_payload + {headers}",
            f"{short}MeanPktSz": f"{end}_size_mean",
            f"{short}MinPktSz": f"{end}_size_min",
            f"{short}MaxPktSz": f"{end}_size_max",
            f"{long}Rate": f"max({end}_packets - 1, 0) / seconds",
            f"{long}Load": _load(end),
            gap: f"1000 * {end}_gap_mean",
            jitter: f"1000 * ({inflated} if {mixed} else {end}_gap_std)",
            f"{long}JitAct": f"1000 * {end}_gap_std if {plain} else max({long}JitAct, 0)",
            f"{short}Ttl": f"{end}_ttl",
            f"{short}Tos": f"{end}_tos",
            f"{long}Win": f"{end}_window",
            f"{long}TCPBase": f"{end}_sequence",
        },
        reads={
            f"{end}_payload": payload,
            f"{end}_gap_mean": f"{gap} / 1000",
            f"{end}_gap_std": f"({unmixed} if {mixed} else {jitter}) / 1000",
        },
        reach={
            jitter: sb.Reach(high=most, free=TCP, empty=True),  # rounding can leave no root
            f"{long}JitAct": sb.Reach(high=f"1000 * {end}_gap_max", free=TCP, empty=True),
            gap: sb.Reach(
                low=f"{gap} * (1 - {rounding})",
                high=f"{gap} * (1 + {rounding})",
                when=f"{TCP} and {gap} > 0",
                free=True,
            ),
            payload: _payload(payload, f"{end}_bytes", f"{long}Pkts"),
            f"{long}Loss": sb.Reach(high=f"{end}_packets", when=TCP, free=True),
        },
        allows=allows,
    )


def _load(end: str) -> str:
    return f"8 * ({end}_bytes - floor({end}_size_mean)) / seconds"


def _payload(column: str, size: str, packets: str) -> sb.Reach:
    low = f"max({column} - 60 * {packets}, 0) if {UNPARSED} else {column}"
    return sb.Reach(low=low, high=size, when=TCP)


def argus() -> sb.Meter:
    """Attacks keep a flow's state, its handshake, and the kinds of gap that its jitter depends on.

    So added TCP packets repeat the SYN of a flow that is opening, and are otherwise ACKs with no
    window. Padding goes on any packet but an end's first ACK, and only if both kinds occur.
    """
    sent, reply = _direction("sent", "Src", "s"), _direction("reply", "Dst", "d")
    lost = f"(SrcLoss + DstLoss + {REPEATS})"
    return sb.Meter(
        name="argus",
        checked="packets",
        moved={
            **dict.fromkeys(["Dur", "RunTime", "Sum", "Min", "Max", "Mean"], "seconds"),
            **sent.moved,
            **reply.moved,
            "SIntPkt": "1000 * sent_gap_mean + 0 * seconds",  # any gap turns it from empty to 0
            "TotPkts": "packets",
            "TotBytes": "bytes",
            "TotAppByte": f"payload + (20 * (packets - old(packets)) if {UNPARSED} else 0)",
            "Rate": "(packets - 1) / seconds",
            "Load": f"{_load('sent')} + {_load('reply')}",
            "sDSb": "floor(sent_tos / 4)",
            "SrcLoss": f"SrcLoss + {REPEATS}",
            "Loss": f"Loss + {REPEATS}",
            "pLoss": f"100 * {lost} / (packets + {lost})",
        },
        reads=sent.reads | reply.reads | {"payload": "TotAppByte"},
        reach={
            **sent.reach,
            **reply.reach,
            "TotAppByte": _payload("TotAppByte", "bytes", "old(packets)"),
            # A SYN that also has PSH or URG opens a connection, but Argus misses the handshake.
            **anywhere("SynAck AckDat TcpRtt", high="seconds", when=TCP, free=True),
            **anywhere("State Dir Flgs", free=TCP),
            "Loss": sb.Reach(high="packets", when=TCP, free=True),
            "pLoss": sb.Reach(high="50", when=TCP, free=True),
            **anywhere("DstWin DstTCPBase", when=TCP),
        },
        fixed=because(IDENTITY, "Proto SrcAddr DstAddr Dport"),
        tcp=TCP,
        allows={
            **sent.allows,
            **reply.allows,
            "reply_packets": f"not {TCP}",
            "sent_window": f'not ({UNPARSED} or State == "REQ" and SrcPkts == 1)',  # it shows junk
            "reply_window": f"DstWin > 0 and not {UNPARSED}",  # it reads none from a RST
            "wait": "SrcPkts > 1 and not SynAck > 0",
        },
        unpadded=f"1 if {TCP} and not {OPENING} else 0",
        link=14,
        least_frame=60,
        skips_ties=True,
        timeout="60 if seconds < 60 else 3600",
    )


STATE_TTL = (
    '1 if state == "FIN" and sent_ttl in (62, 63, 254, 255) and dttl in (252, 253) else '
    '2 if state == "INT" and sent_ttl in (0, 62, 254) and dttl == 0 else '
    '3 if state == "CON" and (sent_ttl == 62 and dttl in (252, 253) '
    "or sent_ttl == 254 and dttl == 60) else 0 if sent_ttl != 254 else "
    '4 if state in ("ACC", "CON") and dttl == 252 else '
    '5 if state == "CLO" and dttl == 252 else '
    '6 if state == "REQ" and dttl == 0 else 0'
)
UNSW_NAMES = {"Dur": "dur", "Rate": "rate", "Proto": "proto", "State": "state"} | {
    f"{prefix}{name}": f"{side}{short}"
    for prefixes, side in ((("Src", "S", "s"), "s"), (("Dst", "D", "d"), "d"))
    for prefix in prefixes
    for name, short in {
        **{"Pkts": "pkts", "Bytes": "bytes", "Load": "load", "Loss": "loss", "Ttl": "ttl"},
        **{"IntPkt": "inpkt", "Jitter": "jit", "Win": "win", "TCPBase": "tcpb"},
    }.items()
}


def unsw_nb15() -> sb.Meter:
    """It counts IP bytes, cuts flows at a minute, and has windows that were clipped to a byte."""
    meter = renamed(argus(), UNSW_NAMES)
    return changed(
        meter,
        moved={
            "smean": "round(sent_size_mean)",
            "dmean": "round(reply_size_mean)",
            "swin": "min(sent_window, 255)",
            "dwin": "min(reply_window, 255)",
            "ct_state_ttl": STATE_TTL,
        },
        reads={"sent_window": "257 * swin", "reply_window": "257 * dwin"},
        reach={
            **{c: meter.reach[c].model_copy(update={"empty": False}) for c in ("sjit", "djit")},
            "ct_state_ttl": sb.Reach(high="6", free=True),
            "dwin": sb.Reach(high="255", when='proto == "tcp"'),
        },
        spaced=[
            *("ct_srv_src", "ct_srv_dst", "ct_dst_ltm", "ct_src_ltm", "ct_src_dport_ltm"),
            *("ct_dst_sport_ltm", "ct_dst_src_ltm", "ct_flw_http_mthd", "ct_ftp_cmd"),
        ],
        fixed=because(CONTENT, "service trans_depth response_body_len is_ftp_login")
        | because(IDENTITY, "is_sm_ips_ports"),
        link=0,
        least_frame=0,
        timeout=60.0,
    )


def wustl_iiot() -> sb.Meter:
    """It cuts flows at five seconds."""
    return changed(argus(), moved={"Mean": "floor(seconds)"}, timeout=5.0)
