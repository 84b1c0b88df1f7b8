"""Edge-IIoTset, one packet a row. The sender can pad and delay; flags and codes are the attack."""

import sage_bench as sb
from sage_builtin.datasets.constraints.budgets import added, more

BIT = "floor(tcp.flags / {0}) - 2 * floor(tcp.flags / {1})"


def constraints() -> sb.Constraints:
    return sb.Constraints(
        controlled={
            "tcp.len": sb.Control(
                grow=True,
                budget=["(tcp.len + 40) / 5", "tcp.len + 40"],  # shares of the packet, with headers
                when="tcp.flags > 0",
            ),
            "http.content_length": more("http.content_length > 0"),
            "mqtt.len": more("mqtt.msgtype == 3"),
            "udp.time_delta": more("udp.time_delta > 0"),
        },
        derived={
            "tcp.connection.fin": BIT.format(1, 2),
            "tcp.connection.rst": BIT.format(4, 8),
            "tcp.flags.ack": BIT.format(16, 32),
            "mqtt.msgtype": "floor(mqtt.hdrflags / 16)",
        },
        relations=[
            f"{added('tcp.len')} >= {added('mqtt.len')} + {added('http.content_length')}",
            "mqtt.len > 0 implies mqtt.topic_len <= mqtt.len <= tcp.len - 2",
            "tcp.flags == 0 implies tcp.len == 0",
            "tcp.flags > 0 implies udp.time_delta + arp.opcode == 0",
        ],
        ranges={"tcp.len": (0, 65_495)},
        types={"udp.time_delta": "real"},
    )
