"""CICFlowMeter: the original in Java, its corrected fork, and the one on PyPI.

The tables have the column names of PyPI's. `spelt` gives them those of any other version.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

import sage_bench as sb
from sage_builtin.meters.tables import (
    ADDED,
    DELAY,
    IDENTITY,
    UNKNOWN,
    anywhere,
    because,
    changed,
    flag_count,
    renamed,
)

WAYS = {"fwd": "sent", "bwd": "reply"}
SPREAD = ("min", "max", "mean", "std")
PAUSES = [f"{kind}_{statistic}" for kind in ("active", "idle") for statistic in SPREAD]
BULKS = [f"{way}_{name}_avg" for way in WAYS for name in ("byts_b", "pkts_b", "blk_rate")]
FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg", "cwr", "ece")
TCP = 'protocol == "6"'
SHORT = {
    **dict.fromkeys(["packets", "packet", "pkts"], "pkt"),
    **{"total": "tot", "length": "len", "totlen": "tot len", "byts": "bytes", "of": ""},
    **{"forward": "fwd", "backward": "bwd", "average": "avg", "variance": "var", "segment": "seg"},
    **{"b": "bulk", "blk": "bulk", "count": "cnt", "cwe": "cwr"},
    **{"source": "src", "destination": "dst"},
}


def _common(size: str, total: str, unit: str, tcp: str = TCP) -> sb.Meter:
    """What all versions share, given the quantity that is a length, and the units in a second."""
    moved = {"flow_duration": f"{unit} * seconds"}
    reach = anywhere("src_port", high="65535", free=True)
    for way, end in WAYS.items():
        moved |= {
            f"tot_{way}_pkts": f"{end}_packets",
            f"totlen_{way}_pkts": f"{end}_{total}",
            **{f"{way}_pkt_len_{s}": f"{end}_{size}_{s}" for s in SPREAD},
            f"{way}_iat_tot": f"{unit} * {end}_seconds",
            **{f"{way}_iat_{s}": f"{unit} * {end}_gap_{s}" for s in SPREAD},
            f"{way}_seg_size_avg": f"{end}_{size}_mean",
            f"{way}_pkts_s": f"{end}_packets / seconds",
            f"subflow_{way}_pkts": f"{end}_packets",
            f"subflow_{way}_byts": f"{end}_{total}",
            f"init_{way}_win_byts": f"{end}_window",
        }
        for flag in ("psh", "urg", "rst"):
            reach |= flag_count(f"{way}_{flag}_flags", flag, end, tcp)
        # A bulk is four packets with payload in a row. It lasts a microsecond at the least.
        most = (f"{end}_payload", f"min({end}_packets, {end}_payload)", f"1e6 * {end}_payload")
        for column, high in zip([c for c in BULKS if way in c], most, strict=True):
            reach[column] = sb.Reach(high=f"{high} if {end}_packets >= 4 else 0")
    moved |= {
        **{f"flow_iat_{s}": f"{unit} * gap_{s}" for s in SPREAD},
        **{f"pkt_len_{s}": f"{size}_{s}" for s in SPREAD},
        "pkt_len_var": f"{size}_std ** 2",
        "pkt_size_avg": f"{size}_mean",
        "flow_byts_s": f"{total} / seconds",
        "flow_pkts_s": "packets / seconds",
        "down_up_ratio": "reply_packets / sent_packets",
    }
    for flag in FLAGS:
        reach |= flag_count(f"{flag}_flag_cnt", flag, "flow", tcp)
    return sb.Meter(
        name="cicflowmeter",
        checked="source",
        moved=moved,
        reach=reach | anywhere("init_bwd_win_byts", high="65535", when=tcp),
        fixed=because(IDENTITY, "protocol src_ip dst_ip dst_port"),
        tcp=tcp,
    )


def _java(tcp: str) -> sb.Meter:
    """Payload and microseconds. A FIN may end a flow, so packets are added before its first.

    Attacks keep their gaps under the five seconds that count as idle.
    """
    header = f"(20 if {tcp} else fwd_seg_size_min)"
    headers = dict.fromkeys(
        ["fwd_header_len", "fwd_header_len_1"], f"fwd_header_len + {header} * {ADDED}"
    )
    options = {
        column: sb.Reach(low=f"20 * {count}", high=f"60 * {count}", when=tcp, free=True)
        for column, count in [
            *((column, "sent_packets") for column in headers),
            ("bwd_header_len", "reply_packets"),
            ("fwd_seg_size_min", "1"),
        ]
    }
    pauses = {
        column: sb.Reach(
            high=f"1e6 * {'gap_max' if 'idle' in column else 'seconds'} if gap_max > 5 else 0"
        )
        for column in PAUSES
    }
    return changed(
        _common("payload", "payload", "1e6", tcp),
        moved={
            **headers,
            "bwd_header_len": f"bwd_header_len + (20 if {tcp} else 8) * "
            "(reply_packets - old(reply_packets))",
            "fwd_seg_size_min": f"min({header}, fwd_seg_size_min) if {ADDED} > 0 "
            "else fwd_seg_size_min",
            "fwd_act_data_pkts": "sent_packets_with_payload - min(first_payload, 1)",
        },
        reads={
            f"{end}_bytes": f"totlen_{way}_pkts + 20 * tot_{way}_pkts + "
            f"max({way}_header_len, 20 * tot_{way}_pkts) if {tcp} else {UNKNOWN}"
            for way, end in WAYS.items()
        },
        reach=options | pauses,
        unset=["flow_byts_s", "flow_pkts_s"],
        adds="first",
        idle="5",
        timeout=120.0,
        sample_deviation=True,
    )


def _first_payload(formula: str) -> dict[str, str]:
    return {
        "first_payload": formula,
        "sent_packets_with_payload": f"fwd_act_data_pkts + min({formula}, 1)",
    }


def original() -> sb.Meter:
    """Lengths over both directions have the first packet twice. Flags are the first packet's.

    Added packets repeat those. For UDP, the length of a header is that of some TCP packet.
    """
    tcp = "init_fwd_win_byts >= 0"
    variance = (
        "payload_std ** 2 * (1 - 1 / packets) + (first_payload - payload_mean) ** 2 / (packets + 1)"
    )
    first = "pkt_size_avg * (tot_fwd_pkts + tot_bwd_pkts) - totlen_fwd_pkts - totlen_bwd_pkts"
    flags = " ".join([*(f"{flag}_flag_cnt" for flag in FLAGS), "fwd_psh_flags fwd_urg_flags"])
    return changed(
        _java(tcp),
        moved={
            "pkt_len_mean": "(payload + first_payload) / (packets + 1)",
            "pkt_size_avg": "(payload + first_payload) / packets",
            "pkt_len_var": variance,
            "pkt_len_std": f"sqrt({variance})",
            "down_up_ratio": "floor(reply_packets / sent_packets)",
            **dict.fromkeys([*BULKS, "bwd_psh_flags", "bwd_urg_flags"], "0"),
        },
        reads=_first_payload(f"max(round({first}), 0)"),
        reach={
            **anywhere(flags, high="packets", when=tcp, free=True),
            **anywhere("fwd_header_len fwd_header_len_1", high="60 * sent_packets", free=True),
            **anywhere("bwd_header_len", high="60 * reply_packets", free=True),
            **anywhere("fwd_seg_size_min", high="60", free=True),
            **anywhere(" ".join([*BULKS, "bwd_psh_flags", "bwd_urg_flags"]), high="0"),
        },
        filling=18,
        tolerance=0.01,  # the published files round large values to three digits
    )


def corrected() -> sb.Meter:
    """Added packets are SYNs where the flow has one, and otherwise ACKs.

    Of the first packet's payload it only matters whether there is any.
    """
    return changed(
        _java(TCP),
        moved={
            "syn_flag_cnt": f"syn_flag_cnt + {ADDED} * min(syn_flag_cnt, 1)",
            "ack_flag_cnt": f"ack_flag_cnt + ({ADDED} if {TCP} and syn_flag_cnt == 0 else 0) + "
            f"(reply_packets - old(reply_packets) if {TCP} else 0)",
            "subflow_fwd_pkts": "1 if reply_packets == 0 else 0",
            "subflow_bwd_pkts": "0",
            **{f"subflow_{w}_byts": f"floor({end}_payload / packets)" for w, end in WAYS.items()},
            "total_tcp_flow_time": f"total_tcp_flow_time + (1e6 * {DELAY} if {TCP} else 0)",
        },
        reads=_first_payload("fwd_pkt_len_min"),
        reach={
            **anywhere("icmp_code icmp_type", high="255", when='protocol == "1"'),
            **anywhere(
                "total_tcp_flow_time", when=f"{TCP} and total_tcp_flow_time != flow_duration"
            ),
        },
    )


def python() -> sb.Meter:
    """Frames and seconds. It gives no statistics of a single gap. Added packets are ACKs."""
    gaps = {"bwd_iat_tot": "reply_seconds"} | {f"bwd_iat_{s}": f"reply_gap_{s}" for s in SPREAD}
    meter = changed(
        _common("size", "bytes", "1"),
        checked="packets",
        moved={
            **{column: f"{name} if reply_packets > 2 else 0" for column, name in gaps.items()},
            **{f"{way}_header_len": f"20 * {end}_packets" for way, end in WAYS.items()},
            **dict.fromkeys([*PAUSES, "flow_iat_min", "fwd_iat_min"], "0"),
            "fwd_seg_size_min": "20",
            "fwd_act_data_pkts": "sent_packets_with_payload",
            "ack_flag_cnt": f"ack_flag_cnt + (packets - old(packets) if {TCP} else 0)",
        },
        reads={name: f"{c} if tot_bwd_pkts != 2 else {UNKNOWN}" for c, name in gaps.items()},
        allows={
            "largest": "syn_flag_cnt > 2 and fwd_pkt_len_max > 94",  # it is not the first packet
            "wait": "tot_fwd_pkts > 2",
        },
        link=14,
        least_frame=60,
        filling=18,
        counts_first_twice=True,
        timeout="90 if flow_duration < 90 else 120",
    )
    copied = {  # the first packet, which has a copy, may now be one with other flags
        column: reach.model_copy(
            update={"low": f"max({reach.low} - 1, 0)", "high": f"min({reach.high} + 1, packets)"}
        )
        for column, reach in meter.reach.items()
        if "_flag" in column
    }
    return changed(meter, reach=copied)


def _words(name: str) -> tuple[str, ...]:
    """What is the same in "Total Length of Fwd Packets" and "TotLen Fwd Pkts"."""
    short = (SHORT.get(word, word) for word in re.findall(r"[a-z]+|\d+", name.lower()))
    return tuple(sorted(" ".join(short).split()))


def spelt(meter: sb.Meter, columns: Iterable[str]) -> sb.Meter:
    """The meter under the names that these columns have."""
    spelling = {_words(name): name for name in columns if "`" not in name}
    own = [*meter.moved, *meter.reach, *meter.fixed]
    return renamed(
        meter, {name: spelling[_words(name)] for name in own if _words(name) in spelling}
    )


def variants(columns: list[str]) -> list[sb.Meter]:
    return [spelt(version(), columns) for version in (original, corrected, python)]
