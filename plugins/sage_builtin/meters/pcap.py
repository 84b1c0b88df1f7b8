"""The framing of pcap and pcapng files. NFStream reads on past a fault in it, and says nothing."""

import struct
from collections.abc import Iterator
from typing import IO

import sage_bench as sb

BEGINS = rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|M<\xb2\xa1|\xa1\xb2<M|\n\r\r\n.{4}(M<\+\x1a|\x1a\+<M)"
SECTION = b"\n\r\r\n"
INTERFACE, RESOLUTION = 1, 9
"""In pcapng, the block that describes an interface, and its option for the unit of time."""
PACKETS = {2: "H2xII", 6: "III"}
"""The blocks that hold a packet, and how each begins with its interface and its time."""
LONGEST_PACKET, LONGEST_BLOCK = 2**18, 2**24
"""The limits of libpcap."""
LATE = 1
"""NFStream moves a packet that is out of order to the latest time. This many seconds may pass."""
Records = Iterator[tuple[bytes, float | None]]
"""The pieces of a file. A packet has its time."""


def copy_whole_packets(source: IO[bytes], copy: IO[bytes]) -> tuple[int, bool]:
    """How many packets were copied, and whether `source` ends in the middle of another."""
    start, packets, latest = source.read(4), 0, 0.0
    try:
        for record, time in (_blocks if start == SECTION else _records)(start, source):
            copy.write(record)
            if time is not None:
                packets, latest = packets + 1, max(latest, time)
                if latest - time > LATE:
                    raise sb.InputError(
                        f"packet {packets:,} is {latest - time:,.0f} s older than one before it. "
                        "Sort the capture by time, as Wireshark's reordercap does."
                    )
    except EOFError:
        if not packets:
            raise sb.InputError("the capture ends before its first whole packet.") from None
        return packets, True
    except (ValueError, struct.error) as error:
        raise sb.InputError(f"the capture is damaged after {packets:,} packets: {error}.") from None
    return packets, False


def _records(start: bytes, source: IO[bytes]) -> Records:
    order, tick = ">" if start.startswith(b"\xa1") else "<", 1e-9 if b"M" in start else 1e-6
    yield start + _exactly(source, 20), None
    while head := source.read(16):
        head += _exactly(source, 16 - len(head))
        seconds, ticks, size = struct.unpack(f"{order}III4x", head)
        if not 0 < size <= LONGEST_PACKET:
            raise ValueError(f"the next claims {size:,} bytes")
        yield head + _exactly(source, size), seconds + ticks * tick


def _blocks(start: bytes, source: IO[bytes]) -> Records:
    block = start + _exactly(source, 8)
    order, links = "<" if block[8:] == b"M<+\x1a" else ">", set()
    ticks: list[float] = []
    while block:
        block += _exactly(source, 12 - len(block))
        kind, size = struct.unpack_from(f"{order}II", block)
        if size % 4 or not 12 <= size <= LONGEST_BLOCK:
            raise ValueError(f"the next block claims {size:,} bytes")
        block, time = block + _exactly(source, size - 12), None
        if block[-4:] != block[4:8]:
            raise ValueError("the next block has two lengths")
        if block.startswith(SECTION):
            ticks = []
        elif kind == INTERFACE:
            ticks.append(_tick(block, order))
            links.add(block[8:10])
            if len(links) > 1:
                raise sb.InputError(
                    "its interfaces differ in their kind of link, and NFStream reads only one. "
                    "Save each interface's packets in a file of its own."
                )
            block = block[:12] + bytes(4) + block[16:]  # libpcap needs one snapshot length for all
        elif kind in PACKETS:
            interface, high, low = struct.unpack_from(order + PACKETS[kind], block, 8)
            if interface >= len(ticks):
                raise ValueError("the next is of no interface")
            time = (high << 32 | low) * ticks[interface]
        yield block, time
        block = source.read(12)


def _tick(interface: bytes, order: str) -> float:
    """The unit of an interface's times, in seconds."""
    at = 16
    while at + 8 < len(interface):
        option, size, power = struct.unpack_from(f"{order}HHB", interface, at)
        if option == RESOLUTION:
            return 2.0 ** (128 - power) if power >= 128 else 10.0**-power
        at += 4 + size + -size % 4
    return 1e-6


def _exactly(source: IO[bytes], size: int) -> bytes:
    if len(data := source.read(size)) < size:
        raise EOFError
    return data
