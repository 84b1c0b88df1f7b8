"""The generated flows."""

import sage_bench as sb
from sage_builtin.datasets.constraints.budgets import added, count, either_way, free, more


def constraints() -> sb.Constraints:
    return sb.Constraints(
        controlled={
            "src_packets": count("src_packets"),
            "src_bytes": more(),
            "duration": more(),
            "src_loss": count("src_packets"),
            "src_jitter": either_way(),
            "ack_data": more("ack_data > 0"),
            "src_ttl": free(),
        },
        derived={
            "src_mean": "src_bytes / src_packets",
            "dst_mean": "dst_bytes / dst_packets",
            "rate": "(src_packets + dst_packets) / duration",
            "rtt": "syn_ack + ack_data",
        },
        relations=[
            f"{added('src_loss')} <= {added('src_packets')}",
            f"{added('src_bytes')} >= 40 * {added('src_packets')}",
            "40 * src_packets <= src_bytes <= 1500 * src_packets",
            "src_loss <= src_packets",
            "rtt <= duration",
            "dst_packets == 0 implies dst_bytes + dst_ttl + rtt == 0",
        ],
        ranges={"src_ttl": (1, 255)},
    )
