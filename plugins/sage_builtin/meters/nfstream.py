"""NFStream, counting frames as it does by default, or IP bytes as it does on our captures."""

from __future__ import annotations

import sage_bench as sb
from sage_builtin.meters.captures import FLAGS
from sage_builtin.meters.tables import CONTENT, IDENTITY, anywhere, because, changed, flag_count

TCP = 'protocol == "6"'
WAYS = {"src2dst": "sent", "dst2src": "reply", "bidirectional": "flow"}
SPREAD = {"min": "min", "max": "max", "mean": "mean", "stddev": "std"}
BARE = f"{TCP} and src2dst_packets > 0"


def ip_bytes() -> sb.Meter:
    """`accounting_mode=1`. Times are cut to milliseconds first. Added packets are ACKs."""
    moved: dict[str, str] = {}
    reach: dict[str, sb.Reach] = {}
    for way, side in WAYS.items():
        of = "" if side == "flow" else f"{side}_"
        added = f"({of}packets - old({of}packets) if {TCP} else 0)"
        moved |= {
            f"{way}_packets": f"{of}packets",
            f"{way}_bytes": f"{of}bytes",
            f"{way}_duration_ms": f"round(1000 * {of}seconds)",
            f"{way}_ack_packets": f"{way}_ack_packets + {added}",
        }
        for name, statistic in SPREAD.items():
            gap = f"1000 * {of}gap_{statistic}"
            moved[f"{way}_{name}_ps"] = f"{of}size_{statistic}"
            moved[f"{way}_{name}_piat_ms"] = f"round({gap})" if name in ("min", "max") else gap
        for flag in FLAGS:
            reach |= flag_count(f"{way}_{flag}_packets", flag, side, TCP)
        reach |= anywhere(f"{way}_first_seen_ms {way}_last_seen_ms", free=True)
    return sb.Meter(
        name="nfstream",
        checked="packets",
        moved=moved,
        reach=reach
        | anywhere("expiration_id", low="-1", high="1")
        | anywhere("src_port", free=True),
        fixed=because(IDENTITY, "protocol ip_version vlan_id tunnel_id dst_port")
        | because(IDENTITY, "src_ip dst_ip src_mac dst_mac src_oui dst_oui")
        | because(CONTENT, "server_fingerprint content_type"),
        expects={f"{BARE} and src2dst_min_ps < 70": "src2dst_min_ps not in (0, 20, 32, 54, 66)"},
        tcp=TCP,
        tick=0.001,
        idle="120",
        timeout="1800",
        sample_deviation=True,
    )


def frames() -> sb.Meter:
    """`accounting_mode=0`."""
    expects = {
        BARE: "src2dst_bytes >= 54 * src2dst_packets",
        f"{BARE} and src2dst_min_ps < 70": "src2dst_min_ps >= 54",
    }
    return changed(ip_bytes(), link=14, least_frame=60).model_copy(update={"expects": expects})


def variants(columns: list[str]) -> list[sb.Meter]:
    """Where the rows fit both, the first counts. Our captures always have the statistics."""
    both = [ip_bytes(), frames()]
    return both if "src2dst_min_ps" in columns else both[::-1]
