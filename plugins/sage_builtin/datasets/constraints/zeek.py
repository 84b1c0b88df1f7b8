"""Zeek's conn.log. The attacker is the originator, and the connection's history stays."""

import sage_bench as sb
from sage_builtin.datasets.constraints.budgets import added, count, more

SIGNATURE = ("orig_pkts", "orig_ip_bytes", "resp_pkts")


def constraints() -> sb.Constraints:
    return sb.Constraints(
        controlled={
            "orig_pkts": count("orig_pkts", "duration > 0 and orig_pkts > 0"),
            "orig_bytes": more("orig_bytes > 0"),
            "orig_ip_bytes": more(),
            "duration": more(),
        },
        relations=[
            f"{added('orig_ip_bytes')} >= {added('orig_bytes')} + 28 * {added('orig_pkts')}",
            "orig_ip_bytes >= orig_bytes + 28 * orig_pkts",
            "orig_ip_bytes <= orig_bytes + 120 * orig_pkts",
            "28 * orig_pkts <= orig_ip_bytes <= 1500 * orig_pkts",
            "resp_pkts == 0 implies resp_ip_bytes == 0",
        ],
        types={"duration": "real"},
    )
