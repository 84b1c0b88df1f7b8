"""Argus, under the column names of `ra`, and as UNSW-NB15 and WUSTL-IIoT have it."""

import sage_bench as sb
from sage_builtin.meters.tables import (
    ADDED,
    CONTENT,
    DRAWN,
    IDENTITY,
    anywhere,
    because,
    changed,
    renamed,
)

TCP = 'Proto in ("tcp", "6")'


def _direction(end: str, long: str, short: str) -> tuple[dict[str, str], dict[str, str]]:
    """The columns of one direction, and how its gaps' deviation is read.

    Where a TCP direction has gaps with and without data in flight, `ra` mixes two units, and gives
    about 32 times their root mean square as the jitter.
    """
    jitter, gap = f"{long}Jitter", f"{short.upper()}IntPkt"
    mixed = f"({TCP} and {jitter} > 31 * {gap})"
    squares = f"1000 * {end}_gap_std ** 2 + 999 * {end}_gap_mean ** 2"
    moved = {
        f"{long}Pkts": f"{end}_packets",
        f"{long}Bytes": f"{end}_bytes",
        f"{short.upper()}AppBytes": f"{end}_payload",
        f"{short}MeanPktSz": f"{end}_size_mean",
        f"{short}MinPktSz": f"{end}_size_min",
        f"{short}MaxPktSz": f"{end}_size_max",
        f"{long}Rate": f"max({end}_packets - 1, 0) / seconds",
        f"{long}Load": f"8 * ({end}_bytes - floor({end}_size_mean)) / seconds",
        gap: f"1000 * {end}_gap_mean",
        jitter: f"1000 * (sqrt({squares}) if {mixed} else {end}_gap_std)",
        f"{short}Ttl": f"{end}_ttl",
        f"{short}Tos": f"{end}_tos",
        f"{long}Win": f"{end}_window",
        f"{long}TCPBase": f"{end}_sequence",
    }
    unmixed = f"sqrt(max({jitter} ** 2 - 999 * {gap} ** 2, 0) / 1000)"
    return moved, {f"{end}_gap_std": f"({unmixed} if {mixed} else {jitter}) / 1000"}


def argus() -> sb.Meter:
    (sent, sent_reads), (reply, reply_reads) = (
        _direction(*names) for names in (("sent", "Src", "s"), ("reply", "Dst", "d"))
    )
    return sb.Meter(
        name="argus",
        checked="packets",
        moved={
            **dict.fromkeys(["Dur", "RunTime", "Sum", "Min", "Max", "Mean"], "seconds"),
            **sent,
            **reply,
            "TotPkts": "packets",
            "TotBytes": "bytes",
            "TotAppByte": "payload",
            "Rate": "(packets - 1) / seconds",
            "Load": f"{sent['SrcLoad']} + {reply['DstLoad']}",
            "sDSb": "floor(sent_tos / 4)",
        },
        reads=sent_reads | reply_reads,
        reach={
            **anywhere("SrcJitter DstJitter SrcJitAct DstJitAct", high="32000 * seconds"),
            **anywhere("SynAck AckDat TcpRtt", high="seconds", when=TCP),
            "SrcLoss": sb.Reach(low="SrcLoss", high="sent_packets", when=TCP),
            "DstLoss": sb.Reach(low="DstLoss", high=f"DstLoss + {DRAWN}", when=TCP),
            "Loss": sb.Reach(low="Loss", high=f"Loss + SrcPkts + {ADDED} + {DRAWN}", when=TCP),
            "pLoss": sb.Reach(high="100", when=TCP),
            "DstWin": sb.Reach(when=TCP),
            **anywhere("State Dir Flgs"),
        },
        fixed=because(IDENTITY, "Proto SrcAddr DstAddr Dport"),
        tcp=TCP,
        link=14,
        least_frame=60,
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
    return changed(
        renamed(argus(), UNSW_NAMES),
        moved={
            "smean": "round(sent_size_mean)",
            "dmean": "round(reply_size_mean)",
            "swin": "min(sent_window, 255)",
            "dwin": "min(reply_window, 255)",
            "ct_state_ttl": STATE_TTL,
        },
        reads={"sent_window": "257 * swin", "reply_window": "257 * dwin"},
        reach={
            "ct_state_ttl": sb.Reach(high="6"),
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
