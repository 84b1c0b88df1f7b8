"""Edits to real packets, written apart from the sender's code so that they can judge it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

import sage_bench as sb
from benchmarks.captures import ACK, COLUMNS, PSH, TCP

MTU, URG = 1500, 32
ANY = sb.Budget(packets=60, bytes=60_000, seconds=100)
"""What stands for a budget with no limit."""


@dataclass
class Packet:
    """As in `captures`, but `time` is in microseconds."""

    time: int
    reply: bool
    proto: int
    header: int
    payload: int
    flags: int
    ttl: int
    window: int

    @property
    def room(self) -> int:
        return max(MTU - self.header - self.payload, 0)

    def bare(self, **changes: int) -> "Packet":
        """A packet of the same end with the least header and no payload."""
        return replace(self, **{"header": 40 if self.proto == TCP else 28, "payload": 0} | changes)


Flow = list[Packet]


class Habits(NamedTuple):
    """What a meter's table says of the edits that attacks try."""

    fields: Callable[[Flow, Packet], dict[str, int]] = lambda flow, like: {"flags": ACK}
    """Those of an added TCP packet, given the real flow and a packet of the same end."""
    padded: Callable[[Flow], Flow] = list
    """Which of an end's packets get padding."""
    length: Callable[[Packet], int] = lambda packet: packet.header + packet.payload
    """By which it is the largest."""


def flows_of(table: pd.DataFrame) -> dict[int, Flow]:
    flows: dict[int, Flow] = {}
    timed = table[COLUMNS].assign(time=(table["time"] * 1e6).round().astype(int))
    for number, *fields in timed.itertuples(index=False):
        flows.setdefault(number, []).append(Packet(*fields))
    return flows


def table_of(flows: Mapping[int, Flow]) -> pd.DataFrame:
    rows = [(n, *vars(packet).values()) for n, flow in flows.items() for packet in flow]
    table = pd.DataFrame(rows, columns=COLUMNS)
    return table.assign(time=table["time"] / 1e6)


def as_attacks_do(
    real: Flow, edits: Mapping[tuple[str, str, int], float], adds: str, habits: Habits
) -> Flow:
    """The flow after a point's edits, each named by what it is, its end and its burst."""
    flow = [replace(packet) for packet in real]
    ends = {"sent": [p for p in flow if not p.reply], "reply": [p for p in flow if p.reply]}
    sent, replies = ends.values()

    def amount(name: str, end: str = "sent", burst: int = 0) -> int:
        return round(edits.get((name, end, burst), 0) * (1e6 if name in ("gap", "wait") else 1))

    def new(end: str, **fields: int) -> Packet:
        like = ends[end][0 if adds == "first" else -1]
        return like.bare(**fields, **(habits.fields(real, like) if like.proto == TCP else {}))

    def bursts(end: str) -> Iterable[tuple[int, Packet, int]]:
        for burst in range(10):
            for _ in range(amount("packets", end, burst)):
                payload, gap = amount("payload", end, burst), amount("gap", end, burst)
                yield burst, new(end, payload=payload), gap

    def before(packet: Packet, added: Packet, gap: int) -> None:
        added.time, at = packet.time, _place(flow, packet)
        _delay(flow[at:], gap)
        flow.insert(at, added)

    for end, own in ends.items():
        if own:
            largest = max(own, key=habits.length)
            _pad(habits.padded(own), amount("padding", end))
            largest.payload += amount("largest", end)
        for field in ("ttl", "window"):
            if edits.get((field, end, 0)) is not None:
                for packet in own:
                    setattr(packet, field, amount(field, end))
    placed = ("waits_at", "sent", 0) in edits
    if wait := amount("wait"):
        longest = np.diff([p.time for p in sent]).argmax() + 1 if sent[1:] else None
        turn = amount("waits_at") if placed else longest
        _delay(flow[_place(flow, replies[0] if turn is None else sent[turn]) :], wait)
    for burst, packet, gap in bursts("reply"):
        turn = amount("place", "reply", burst)
        before(replies[turn], packet, gap if placed or gap > 1 else 0)
    for i, (burst, packet, gap) in enumerate(bursts("sent")):
        if placed or adds == "first":
            before(sent[amount("place", "sent", burst)], packet, gap)
        else:
            packet.time = flow[-1].time + gap
            flow.append(packet)
        if i < amount("replies"):
            flow.insert(_place(flow, packet) + 1, new("reply", time=packet.time))
    return flow


def _place(flow: Flow, packet: Packet) -> int:
    return next(i for i, other in enumerate(flow) if other is packet)


def _delay(packets: Flow, microseconds: int) -> None:
    for packet in packets:
        packet.time += microseconds


def _pad(packets: Flow, padding: int) -> None:
    """Evenly, as far as each has room."""
    for i, packet in enumerate(sorted(packets, key=attrgetter("room"))):
        share = min(padding // (len(packets) - i), packet.room)
        packet.payload, padding = packet.payload + share, padding - share


def anywhere(real: Flow, budget: sb.Budget, both: bool, rng: np.random.Generator) -> Flow:
    """The flow after random edits within `budget`: often all of it, or none, or very little."""
    flow = [replace(packet) for packet in real]
    own = [packet for packet in flow if both or not packet.reply]
    limit = {k: getattr(ANY, k) if v == "any" else v for k, v in budget}
    size = int(max(limit["bytes"], budget.share * sum(p.header + p.payload for p in own)))
    time = int(max(limit["seconds"] * 1e6, budget.share * (flow[-1].time - flow[0].time)))

    def some(most: int) -> int:
        magnitude = int((most + 1) ** rng.random())
        return min(int(rng.choice([0, 1, magnitude, rng.integers(most + 1), most, most])), most)

    def shared(whole: int, parts: int) -> list[int]:
        """Among all alike, or nearly all to one."""
        weights = rng.dirichlet(np.full(parts, rng.choice([0.02, 1, 1000])))
        return np.diff(np.round(np.cumsum([0, *weights]) * whole)).astype(int).tolist()

    lead, trail, waiting = shared(some(time), 3)
    for packet, wait in zip(own, shared(waiting, len(own)), strict=True):
        _delay(flow[_place(flow, packet) :], wait)
    _delay(flow, lead)
    start, end = flow[0].time - lead, flow[-1].time + trail

    def moment(first: int) -> int:
        near = flow[rng.integers(len(flow))].time + rng.integers(-1, 2)
        return int(
            np.clip(rng.choice([first, end, near, rng.integers(first, end + 1)]), first, end)
        )

    def insert(reply: bool, after: Packet | None) -> Packet:
        same = [p for p in real if p.reply == reply] or [replace(real[0], reply=True, ttl=57)]
        packet = same[-1].bare(time=moment(after.time if after else start))
        if packet.proto == TCP:
            packet.header += 4 * some(10)
            packet.flags = int(rng.choice([16] * 5 + [24, 24, 2, 17, 4, rng.integers(256)]))
            packet.window = int(rng.integers(65536))
        times = [p.time for p in flow]
        at = np.searchsorted(times, packet.time, rng.choice(["left", "right"]))
        flow.insert(max(at, _place(flow, after) + 1 if after else 0), packet)
        return packet

    added, draws = [], rng.choice([0, 0.5, 1])
    for _ in range(some(limit["packets"])):
        far = both and rng.random() < 0.5
        packet = insert(far, flow[0] if far else None)
        if packet.header > size:
            del flow[_place(flow, packet)]
            break
        added.append(packet)
        size -= packet.header
        if rng.random() < draws:
            insert(not far, packet)
    padded = [own, added or own, own + added][rng.integers(3)]
    for packet, padding in zip(padded, shared(some(size), len(padded)), strict=True):
        packet.payload += min(padding, packet.room)
    if rng.random() < 0.7:
        for packet in own + added:
            packet.ttl = int(rng.integers(1, 256))
            if packet.proto == TCP:
                packet.window = int(rng.integers(1, 65536))
                packet.flags ^= int(rng.choice([0, 0, PSH, URG]))
    return flow
