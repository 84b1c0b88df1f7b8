"""Single packets under the field names of Wireshark, as Edge-IIoTset has them."""

import sage_bench as sb
from sage_builtin.meters.tables import IDENTITY, PADDING, anywhere, because

TCP = "tcp.flags > 0"
ANSWER = "(tcp.connection.synack + http.response > 0 or tcp.connection.rst > 0 and tcp.flags != 4)"
"""The victim's packets are labelled as the attack too. These plainly are such."""
PARSED = (
    "http.content_length http.request.method http.response http.tls_port dns.qry.qu dns.qry.type "
    "dns.retransmission dns.retransmit_request dns.retransmit_request_in mqtt.conack.flags "
    "mqtt.len mqtt.msg_decoded_as mqtt.msgtype mqtt.topic mqtt.topic_len mqtt.msg mbtcp.len "
    "mbtcp.unit_id dns.qry.name dns.qry.name.len http.file_data tcp.payload"
)
"""Padding can give a packet these fields, or make them unreadable."""
CHOSEN = (
    "icmp.unused icmp.seq_le icmp.checksum icmp.transmit_timestamp http.referer "
    "http.request.version http.request.full_uri http.request.uri.query mqtt.conflag.cleansess "
    "mqtt.conflags mqtt.hdrflags mqtt.proto_len mqtt.protoname mqtt.ver mbtcp.trans_id "
    "tcp.options tcp.checksum"
)
"""A sender can set these otherwise, and its attack still works."""


def edge_iiotset() -> sb.Meter:
    """A row is one packet, so attacks add none. They pad TCP, in a message's body if it has one,
    and hold UDP back. Rows whose values lie under the wrong columns are left alone."""
    framed = f"mqtt.len + (1 if mqtt.len < 128 else 2) + {PADDING}"
    published = f"{framed} - (1 if {framed} <= 128 else 2)"  # its length takes a byte or two
    return sb.Meter(
        name="tshark",
        moved={
            "tcp.len": f"sent_payload if {TCP} else tcp.len",
            "udp.time_delta": "seconds",
            "http.content_length": f"http.content_length + min(http.content_length, 1) * {PADDING}",
            "mqtt.len": f"{published} if mqtt.msgtype == 3 else mqtt.len",
        },
        reads={"sent_packets": "1", "sent_payload": f"tcp.len if {TCP} else 0"},
        reach={
            **anywhere(PARSED),
            **anywhere(CHOSEN, free=True),
            **anywhere("tcp.connection.fin tcp.flags.ack", high="1", when=TCP, free=True),
            "tcp.flags": sb.Reach(high="4095", when=TCP, free=True),
            "udp.time_delta": sb.Reach(),  # holding back the packet before shortens it
        },
        fixed=because(IDENTITY, "arp.opcode arp.hw.size")
        | because(
            "which step of a connection the packet is",
            "tcp.connection.syn tcp.connection.synack tcp.connection.rst",
        ),
        tcp=TCP,
        allows={
            "packets": "1 < 0",
            "padding": f"{TCP} and not {ANSWER} and not (mqtt.msgtype > 0 and mqtt.msgtype != 3)",
            "wait": "udp.time_delta > 0 and tcp.len + tcp.flags == 0",
        },
    )
