"""X-IIoTID, whose flows Zeek measured. The host's statistics are out of the sender's reach."""

import sage_bench as sb
from sage_builtin.datasets.constraints.budgets import added, count, more


def constraints() -> sb.Constraints:
    return sb.Constraints(
        controlled={
            "Scr_pkts": count("Scr_pkts", "Duration > 0"),
            "Scr_bytes": more("Scr_bytes > 0 and Scr_ip_bytes > 0"),
            "Scr_ip_bytes": more(),
            "Duration": more(),
        },
        derived={
            "total_bytes": "Scr_bytes + Des_bytes + Scr_ip_bytes + Des_ip_bytes",
            "total_packet": "Scr_pkts + Des_pkts",
            "paket_rate": "total_packet / Duration",
            "byte_rate": "total_bytes / Duration",
            "Scr_packts_ratio": "Scr_pkts / total_packet",
            "Des_pkts_ratio": "Des_pkts / total_packet",
            "Scr_bytes_ratio": "(Scr_bytes + Scr_ip_bytes) / total_bytes",
            "Des_bytes_ratio": "(Des_bytes + Des_ip_bytes) / total_bytes",
        },
        relations=[
            f"{added('Scr_ip_bytes')} >= {added('Scr_bytes')} + 28 * {added('Scr_pkts')}",
            "Scr_ip_bytes >= Scr_bytes + 28 * Scr_pkts",
            "28 * Scr_pkts <= Scr_ip_bytes <= 1500 * Scr_pkts",
            "Scr_bytes > 0 implies is_with_payload == 1",
        ],
    )
