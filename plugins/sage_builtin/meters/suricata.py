"""The `flow` records of Suricata's eve.json."""

import sage_bench as sb
from sage_builtin.meters.tables import IDENTITY, anywhere, because

TCP = 'proto == "TCP"'
ESTABLISHED = 'flow.state in ("established", "closed")'
HEXADECIMAL = ("tcp.tcp_flags", "tcp.tcp_flags_ts", "tcp.tcp_flags_tc")
"""Categories, though some of their values look like numbers."""


def suricata() -> sb.Meter:
    """Added packets repeat flags that the flow has shown, so its flags and states stay.

    Its age is the difference of two whole seconds, so attacks wait in whole seconds.
    """
    has_data = f'not {TCP} or tcp.psh == "T" or tcp.psh == 1 or flow.state == "new"'
    flags = " ".join(f"tcp.{flag}" for flag in ("syn", "fin", "rst", "ack"))
    return sb.Meter(
        name="suricata",
        checked="source",
        moved={
            "flow.pkts_toserver": "sent_packets",
            "flow.pkts_toclient": "reply_packets",
            "flow.bytes_toserver": "sent_bytes",
            "flow.bytes_toclient": "reply_bytes",
            "flow.age": "floor(seconds)",
        },
        reach={
            **anywhere("flow.state flow.reason flow.alerted flow.emergency flow.tx_cnt"),
            **anywhere("app_proto app_proto_ts app_proto_tc app_proto_orig app_proto_expected"),
            **anywhere(f"{flags} tcp.state tcp.ts_gap tcp.tc_gap", when=TCP),
            **anywhere("tcp.ts_max_regions tcp.tc_max_regions", when=TCP),
            **anywhere(" ".join(HEXADECIMAL), when=TCP, free=True),
            **anywhere("tcp.psh tcp.urg tcp.ecn tcp.cwr", when=TCP, free=True),
            "src_port": sb.Reach(high="65535", free=True),
        },
        fixed=because(IDENTITY, "event_type in_iface vlan proto ip_v src_ip dest_ip dest_port")
        | because(IDENTITY, "icmp_type icmp_code"),
        tcp=TCP,
        allows={**dict.fromkeys(["payload", "padding"], has_data), "replies": ESTABLISHED},
        link=14,
        least_frame=60,
        tick=1.0,
        idle=f"300 if {ESTABLISHED} else 30",
    )
