"""Flows as tables of packets, and header-only captures of them for real flow meters to read.

A table has one row per packet, and these columns:

| flow    | a number from 0 that names the flow                                       |
| time    | seconds from the flow's start, to the microsecond; ties keep their order  |
| reply   | whether the packet goes to the side that sent the first one               |
| proto   | 6 for TCP, 17 for UDP                                                     |
| header  | bytes of the IP and transport headers; beyond 40 they are TCP options     |
| payload | bytes after the headers                                                   |
| flags   | the TCP flags' byte                                                       |
| ttl     | the IP time to live                                                       |
| window  | the TCP window                                                            |
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS = ["flow", "time", "reply", "proto", "header", "payload", "flags", "ttl", "window"]
TCP, UDP = 6, 17
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
SHORTEST_FRAME = 60
FIRST_SEQUENCE = 1_000_000

# Every flow starts at this whole second, so a meter's clock runs as it would on a busy link.
START = 1_700_000_000

# Addresses are from the documentation ranges of RFC 5737. The client's end names the flow.
SERVER, SERVER_PORT = IPv4Address("198.51.100.1"), 443
_FIRST_CLIENT, _CLIENTS = IPv4Address("192.0.2.1"), 254
_FIRST_PORT, _PORTS = 40_000, 20_000
_CLIENT_MAC, _SERVER_MAC = bytes.fromhex("00005e005301"), bytes.fromhex("00005e005302")


def flow_of(source: str, source_port: int, destination: str, destination_port: int) -> int:
    """The flow that `write` gave these two ends, in either order."""
    if source == str(SERVER):
        source, source_port = destination, destination_port
    client = int(IPv4Address(source)) - int(_FIRST_CLIENT)
    return client * _PORTS + int(source_port) - _FIRST_PORT


def write(packets: pd.DataFrame, path: Path, *, padded: bool = False) -> Path:
    """Writes a pcap file of Ethernet frames, each cut after its headers.

    A frame's stated length is 14 bytes more than its IP packet's, and with `padded` at least
    60, as a receiver sees it. No TCP segment is lost, and only a SYN or FIN can be a repeat. A
    SYN's payload is not acknowledged.
    """
    _check(packets)
    timed = packets[COLUMNS].assign(time=(packets["time"] * 1e6).round()).astype("int64")
    streams: defaultdict[tuple[int, int], _Stream] = defaultdict(_Stream)
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for packet in timed.sort_values("time", kind="stable").itertuples(index=False):
            sequence = streams[packet.flow, packet.reply].send(packet.flags, packet.payload)
            frame = _frame(packet, sequence, streams[packet.flow, 1 - packet.reply].next)
            length = max(len(frame) + packet.payload, SHORTEST_FRAME if padded else 0)
            seconds, microseconds = divmod(packet.time, 1_000_000)
            file.write(struct.pack("<IIII", START + seconds, microseconds, len(frame), length))
            file.write(frame)
    return path


@dataclass
class _Stream:
    """The sequence numbers of one direction of a TCP flow."""

    next: int = FIRST_SEQUENCE + 1
    finished: bool = False

    def send(self, flags: int, payload: int) -> int:
        if flags & SYN:
            return FIRST_SEQUENCE
        if flags & FIN and self.finished and not payload:
            return self.next - 1
        sequence = self.next
        self.next += payload + bool(flags & FIN)
        self.finished |= bool(flags & FIN)
        return sequence


def _check(packets: pd.DataFrame) -> None:
    header, proto = packets["header"], packets["proto"]
    rules = {
        "a flow number that has an address": packets["flow"].between(0, _CLIENTS * _PORTS - 1),
        "a time of 0 or more": packets["time"] >= 0,
        "a TCP header of 40, 44, ... 80 bytes or a UDP header of 28": (
            (proto == TCP) & header.isin(range(40, 81, 4)) | (proto == UDP) & (header == 28)
        ),
        "a payload that fits an IP packet": packets["payload"].between(0, 65535 - header),
    }
    for rule, met in rules.items():
        if not met.all():
            raise ValueError(f"Every packet needs {rule}:\n{packets[~met].head(1)}")


def _frame(packet, sequence: int, acknowledged: int) -> bytes:
    client, port = divmod(packet.flow, _PORTS)
    ends = [
        (_CLIENT_MAC, (_FIRST_CLIENT + client).packed, _FIRST_PORT + port),
        (_SERVER_MAC, SERVER.packed, SERVER_PORT),
    ]
    macs, addresses, ports = zip(*(ends[::-1] if packet.reply else ends), strict=True)
    size = packet.header + packet.payload
    if packet.proto == TCP:
        numbers = sequence % 2**32, acknowledged % 2**32 if packet.flags & ACK else 0
        offset = (packet.header - 20) // 4 << 4
        fields = *ports, *numbers, offset, packet.flags, packet.window
        transport = struct.pack("!HHIIBBH4x", *fields).ljust(packet.header - 20, b"\x01")  # no-ops
    else:
        transport = struct.pack("!HHH2x", *ports, size - 20)
    ip = struct.pack("!BxH4xBB", 0x45, size, packet.ttl, packet.proto)
    checksum = -sum(struct.unpack("!9H", ip + b"".join(addresses))) % 0xFFFF
    link = macs[1] + macs[0] + b"\x08\x00"
    return link + ip + checksum.to_bytes(2) + b"".join(addresses) + transport


def wedjat(n: int, seed: int, folder: Path) -> pd.DataFrame:
    """`n` real flows, drawn evenly from the folder of Wedjat's packets and numbered from 0.

    The files have no windows, so each side of a TCP flow is given one.
    """
    rng = np.random.default_rng(seed)
    flows = pd.read_parquet(folder / "wedjat_flows.parquet", columns=["flow", "proto"])
    chosen = flows.sample(n, random_state=rng).assign(number=range(n))
    rows = pd.read_parquet(folder / "wedjat_packets.parquet").merge(chosen, on="flow")
    windows = rng.integers(1024, 65536, (n, 2))[rows["number"], rows["direction"]]
    packets = {
        "flow": rows["number"],
        "time": rows["time_us"] / 1e6,
        "reply": rows["direction"] == 1,
        "proto": rows["proto"],
        "header": (rows["ip_bytes"] - rows["payload_bytes"]).astype("int64"),
        "payload": rows["payload_bytes"].astype("int64"),
        "flags": rows["tcp_flags"].astype("int64"),
        "ttl": rows["ttl"].astype("int64"),
        "window": np.where(rows["proto"] == TCP, windows, 0),
    }
    return pd.DataFrame(packets).sort_values(["flow", "time"], kind="stable", ignore_index=True)


def generated(n: int, seed: int) -> pd.DataFrame:
    """`n` made-up flows: TCP sessions, refused and unanswered SYNs, and UDP, answered or not.

    No gap is longer than a second, so that no meter's idle timeout splits a flow.
    """
    rng = np.random.default_rng(seed)
    rows = []
    for flow in range(n):
        proto = TCP if rng.random() < 0.6 else UDP
        ttl = rng.choice([64, 128, 255], 2) - rng.integers(0, 20, 2)
        window = rng.integers(1024, 65536, 2) * (proto == TCP)
        microseconds = 0
        for reply, header, payload, flags in _tcp(rng) if proto == TCP else _udp(rng):
            fields = proto, header, payload, flags, ttl[int(reply)], window[int(reply)]
            rows.append((flow, microseconds / 1e6, reply, *fields))
            microseconds += int(10 ** rng.uniform(1, 6))
    return pd.DataFrame(rows, columns=COLUMNS)


def _tcp(rng: np.random.Generator) -> Iterator[tuple[bool, int, int, int]]:
    syn_header, header = (60, 52) if rng.random() < 0.5 else (52, 40)
    yield False, syn_header, 0, SYN
    fate = rng.choice(["unanswered", "refused", "open", "reset", "closed"], p=[0.1] * 4 + [0.6])
    if fate == "refused":
        yield True, 40, 0, RST | ACK
    if fate in ("unanswered", "refused"):
        return
    yield True, syn_header, 0, SYN | ACK
    yield False, header, 0, ACK
    for turn in range(rng.geometric(0.25)):
        reply = turn % 2 == 1
        for _ in range(rng.geometric(0.3 if reply else 0.7) - 1):
            yield reply, header, 1500 - header, ACK
        yield reply, header, int(2 ** rng.uniform(0, 10.4)), PSH | ACK
        yield not reply, header, 0, ACK
    if fate == "reset":
        yield False, 40, 0, RST | ACK
    elif fate == "closed":
        reply = bool(rng.integers(2))
        yield reply, header, 0, FIN | ACK
        yield not reply, header, 0, FIN | ACK
        yield reply, header, 0, ACK


def _udp(rng: np.random.Generator) -> Iterator[tuple[bool, int, int, int]]:
    answered = rng.random() < 0.6
    for _ in range(rng.geometric(0.4)):
        yield False, 28, int(rng.integers(12, 300)), 0
        if answered:
            yield True, 28, int(rng.integers(12, 1200)), 0
