"""The meter of `synthetic`, and that of packet sequences."""

import sage_bench as sb
from sage_builtin.meters.tables import CONTENT, IDENTITY, anywhere, because


def synthetic() -> sb.Meter:
    return sb.Meter(
        name="synthetic",
        checked="source",
        moved={
            "duration": "seconds",
            "src_packets": "sent_packets",
            "dst_packets": "reply_packets",
            "src_bytes": "sent_bytes",
            "dst_bytes": "reply_bytes",
            "src_mean": "sent_size_mean",
            "dst_mean": "reply_size_mean",
            "rate": "packets / seconds",
            "src_ttl": "sent_ttl",
            "dst_ttl": "reply_ttl",
        },
        reach={
            **anywhere("state src_jitter"),
            **anywhere("syn_ack ack_data rtt", high="seconds", when='proto == "tcp"'),
            "src_loss": sb.Reach(low="src_loss", high="sent_packets"),
        },
        spaced=["host_flows", "service_flows"],
        fixed=because(IDENTITY, "proto") | because(CONTENT, "service"),
        tcp='proto == "tcp"',
    )


def sequences(columns: list[str]) -> sb.Meter:
    """TCP flows that sage-bench measured itself, in columns that are named as their quantities."""
    return sb.Meter(
        name="sequences", checked="packets", moved={name: name for name in columns}, tcp="0 < 1"
    )
