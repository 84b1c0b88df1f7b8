"""NetFlow, as nfdump prints it and under nProbe's names, which the NF-v2 datasets have."""

from __future__ import annotations

import sage_bench as sb
from sage_builtin.meters.tables import CONTENT, IDENTITY, anywhere, because


def nfdump() -> sb.Meter:
    """A row is one direction, or with `-B` both. Added packets repeat flags that it has shown."""
    return sb.Meter(
        name="netflow",
        checked="packets",
        moved={
            "td": "round(1000 * seconds) / 1000",
            "ipkt": "sent_packets",
            "ibyt": "sent_bytes",
            "opkt": "reply_packets",
            "obyt": "reply_bytes",
            "stos": "sent_tos",
        },
        reads={"seconds": "td"},
        reach=anywhere("flg", when='pr in ("TCP", "6")', free=True) | anywhere("sp", free=True),
        fixed=because(IDENTITY, "pr sa da dp in out sas das smk dmk dir nh nhb svln dvln ra exid"),
        tcp='pr in ("TCP", "6")',
        tick=0.001,
        idle="60",
        timeout="300",
    )


TCP = 'PROTOCOL == "6"'
SIZES = ("UP_TO_128", "128_TO_256", "256_TO_512", "512_TO_1024", "1024_TO_1514")


def nprobe() -> sb.Meter:
    """Its source is closed, so only the plainest columns have a formula."""
    retransmitted = {
        f"RETRANSMITTED_{way}_{unit}": sb.Reach(high=f"{end}_{quantity}", when=TCP)
        for way, end in (("IN", "sent"), ("OUT", "reply"))
        for unit, quantity in (("PKTS", "packets"), ("BYTES", "bytes"))
    }
    return sb.Meter(
        name="netflow",
        moved={
            "FLOW_DURATION_MILLISECONDS": "round(1000 * seconds)",
            "IN_PKTS": "sent_packets",
            "IN_BYTES": "sent_bytes",
            "OUT_PKTS": "reply_packets",
            "OUT_BYTES": "reply_bytes",
            "DURATION_IN": "round(1000 * sent_seconds)",
            "DURATION_OUT": "round(1000 * reply_seconds)",
            "TCP_WIN_MAX_IN": "sent_window",
            "TCP_WIN_MAX_OUT": "reply_window",
        },
        reach={
            **retransmitted,
            **anywhere(" ".join(f"NUM_PKTS_{size}_BYTES" for size in SIZES), high="packets"),
            **anywhere("LONGEST_FLOW_PKT SHORTEST_FLOW_PKT MIN_IP_PKT_LEN MAX_IP_PKT_LEN"),
            **anywhere("SRC_TO_DST_SECOND_BYTES DST_TO_SRC_SECOND_BYTES"),
            **anywhere("SRC_TO_DST_AVG_THROUGHPUT DST_TO_SRC_AVG_THROUGHPUT L7_PROTO"),
            **anywhere(
                "TCP_FLAGS CLIENT_TCP_FLAGS SERVER_TCP_FLAGS", high="255", when=TCP, free=True
            ),
            **anywhere("MIN_TTL MAX_TTL", high="255", free=True),
            **anywhere("L4_SRC_PORT DNS_QUERY_ID", high="65535", free=True),
            **anywhere("TCP_WIN_MAX_OUT", when=TCP),
            **anywhere("ICMP_TYPE ICMP_IPV4_TYPE DNS_QUERY_TYPE"),
        },
        fixed=because(IDENTITY, "PROTOCOL IPV4_SRC_ADDR IPV4_DST_ADDR L4_DST_PORT")
        | because(CONTENT, "DNS_TTL_ANSWER FTP_COMMAND_RET_CODE"),
        tcp=TCP,
        tick=0.001,
        idle="30",
        timeout="120",
    )
