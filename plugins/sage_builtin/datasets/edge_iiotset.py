"""Edge-IIoTset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import sage_bench as sb
from sage_builtin.datasets.editions import Edition
from sage_builtin.datasets.official import ADDRESS, CLOCK, LABEL, PORT, Official
from sage_builtin.meters import tshark

if TYPE_CHECKING:
    import pandas as pd

HEADER = (
    "frame.time,ip.src_host,ip.dst_host,arp.dst.proto_ipv4,arp.opcode,arp.hw.size,"
    "arp.src.proto_ipv4,icmp.checksum,icmp.seq_le,icmp.transmit_timestamp,icmp.unused,"
    "http.file_data,http.content_length,http.request.uri.query,http.request.method,http.referer,"
    "http.request.full_uri,http.request.version,http.response,http.tls_port,tcp.ack,tcp.ack_raw,"
    "tcp.checksum,tcp.connection.fin,tcp.connection.rst,tcp.connection.syn,tcp.connection.synack,"
    "tcp.dstport,tcp.flags,tcp.flags.ack,tcp.len,tcp.options,tcp.payload,tcp.seq,tcp.srcport,"
    "udp.port,udp.stream,udp.time_delta,dns.qry.name,dns.qry.name.len,dns.qry.qu,dns.qry.type,"
    "dns.retransmission,dns.retransmit_request,dns.retransmit_request_in,mqtt.conack.flags,"
    "mqtt.conflag.cleansess,mqtt.conflags,mqtt.hdrflags,mqtt.len,mqtt.msg_decoded_as,mqtt.msg,"
    "mqtt.msgtype,mqtt.proto_len,mqtt.protoname,mqtt.topic,mqtt.topic_len,mqtt.ver,mbtcp.len,"
    "mbtcp.trans_id,mbtcp.unit_id,Attack_label,Attack_type"
)
DNN = Edition(
    "dnn",
    HEADER,
    parts={"DNN": (2_219_201, 1_615_643)},
    official_rows=2_219_201,
    files={"DNN-EdgeIIoT-dataset.csv": 1_217_413_981},
)
ML = Edition(
    "ml",
    HEADER,
    parts={"ML": (157_800, 24_301)},
    official_rows=157_800,
    files={"ML-EdgeIIoT-dataset.csv": 82_184_390},
)
CAPTURES = Edition("captures", HEADER, {**DNN.parts, **ML.parts}, DNN.official_rows)

ADDRESSES = ("ip.src_host", "ip.dst_host", "arp.src.proto_ipv4", "arp.dst.proto_ipv4")
CONTENT = (
    *("http.file_data", "http.request.full_uri", "http.request.uri.query"),
    *("tcp.options", "tcp.payload", "mqtt.msg"),
)
COUNTERS = (
    *("tcp.seq", "tcp.ack", "tcp.ack_raw", "tcp.checksum", "udp.stream"),
    *("icmp.seq_le", "icmp.checksum", "mbtcp.trans_id"),
)
FLAGS = (
    *("tcp.connection.fin", "tcp.connection.rst", "tcp.connection.syn", "tcp.connection.synack"),
    *("tcp.flags.ack", "http.response", "dns.retransmission", "dns.retransmit_request"),
    "mqtt.conflag.cleansess",
)
ONE_HOT = (
    *("http.request.method", "http.referer", "http.request.version", "dns.qry.name.len"),
    *("mqtt.conack.flags", "mqtt.protoname", "mqtt.topic"),
)


class EdgeIiotset(Official):
    """Packets of an IoT testbed with fourteen kinds of attack (Ferrag et al., IEEE Access 2022)."""

    origin = (
        "DNN-EdgeIIoT-dataset.csv or the smaller ML-EdgeIIoT-dataset.csv from IEEE DataPort "
        "(https://doi.org/10.21227/mbc1-1h68) or https://www.kaggle.com/datasets/"
        "mohamedamineferrag/edgeiiotset-cyber-security-dataset-of-iot-iiot"
    )
    meter = staticmethod(tshark.edge_iiotset)
    editions = (DNN, ML, CAPTURES)
    kind = "Attack_type"
    categories = (*ONE_HOT, *ADDRESSES, *CONTENT, "frame.time")
    spellings: ClassVar = {"OS_Fingerprinting": "Fingerprinting"}
    drops: ClassVar = {
        **dict.fromkeys(["frame.time", "icmp.transmit_timestamp"], CLOCK),
        **dict.fromkeys(ADDRESSES, ADDRESS),
        **dict.fromkeys(["tcp.srcport", "tcp.dstport", "udp.port"], PORT),
        **dict.fromkeys(CONTENT, "raw content, which names the attack tool"),
        **dict.fromkeys(COUNTERS, "a counter or checksum, which identifies the capture"),
        "Attack_label": LABEL,
    }

    edition: Literal["dnn", "ml", "captures"] | None = None
    """The authors' DNN file, their ML file, or the captures. By default the first that is there."""

    def wanted(self) -> Sequence[Edition]:
        return [edition for edition in self.editions if self.edition in (None, edition.name)]

    def repairs(self) -> dict[str, sb.Repair]:
        """An absent field is zero, spelt one way: the files' spellings tell the class."""
        names = [n for n in DNN.columns if n in ONE_HOT or n not in (*self.categories, self.kind)]
        return {name: sb.Repair(absent_is_zero=True, flag=name in FLAGS) for name in names}

    def notes(self, frame: pd.DataFrame) -> list[str]:
        impossible = sum(int((~frame[name].isin([0, 1])).sum()) for name in FLAGS if name in frame)
        notes = ["A missing cell is read as 0, the authors' value for an absent field."]
        if {"MITM", "DDoS_UDP"} & set(frame[self.kind].cat.categories):
            notes.append(
                "The authors' MITM and DDoS_UDP rows hold values under the wrong columns, which "
                f"makes them easy to tell. {impossible:,} flags that were not 0 or 1 are read as 0."
            )
        return notes
