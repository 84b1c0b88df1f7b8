"""The sender against real flow meters, on Wedjat's packets under `$SAGE_BENCH_DATA`.

Flows are metered, edited packet by packet, and metered again. An attack's edits must give the row
that the sender predicts, and edits placed anywhere within a budget a row inside its outer box.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import sage_bench as sb
from benchmarks import captures, flow_meters, packet_edits
from benchmarks.captures import ACK, RST, SYN
from benchmarks.common import seed, show
from benchmarks.packet_edits import Flow, Habits, Packet
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.edits import Edits
from sage_builtin.datasets.sequences import measure
from sage_builtin.meters import argus, cicflowmeter, generated, netflow, nfstream

LONGEST_BURST = 25
"""Attacks with no limit try longer ones, which are too many packets to write."""


@dataclass(frozen=True)
class Subject:
    """A real meter, and our table of it. Columns are given by patterns."""

    run: Callable[[pd.DataFrame], pd.DataFrame]
    table: Callable[[list[str]], sb.Meter]
    source: str
    """The column with the address that it takes for the sender's."""
    needs: str | None
    skipped: str = ""
    """Addresses, ports and clocks, which are no features."""
    undetermined: str = ""
    """What attacks leave as it was, though their edits may move it."""
    rounding: tuple[tuple[str, float, float], ...] = ((".*", 1e-9, 1e-9),)
    """The relative and absolute error of its output. The first pattern that matches counts."""
    deviations: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Each with its mean and count. It sums squares in single precision and whole microseconds,
    so its rounding is in the variance, and may leave no root."""
    habits: Habits = field(default_factory=Habits)
    flows: int = 1_150
    """Enough that a thousand stay whole."""
    only_tcp: bool = False
    one_way: bool = False
    knows_packets: bool = False


def _on_file(meter: Callable[..., pd.DataFrame], *options: object) -> Callable:
    def run(packets: pd.DataFrame) -> pd.DataFrame:
        with tempfile.TemporaryDirectory() as folder:
            capture = captures.write(packets, Path(folder) / "flows.pcap")
            return meter(capture, *options)

    return run


def _sequences(packets: pd.DataFrame) -> pd.DataFrame:
    sized = packets.assign(size=packets["header"] + packets["payload"])
    return measure(sized).reset_index().assign(source="")


def _keeping_state(flow: Flow, like: Packet) -> dict[str, int]:
    sent = [packet.flags for packet in flow if not packet.reply]
    refused = len(sent) == 1 and any(packet.flags & RST for packet in flow)
    return {"flags": SYN} if set(sent) == {SYN} and not refused else {"flags": ACK, "window": 0}


def _but_the_handshake(packets: Flow) -> Flow:
    first = next((packet for packet in packets if packet.flags & ACK), None)
    return [packet for packet in packets if packet is not first]


_ARGUS = Subject(
    _on_file(flow_meters.argus),
    lambda columns: argus.argus(),
    "SrcAddr",
    "argus",
    skipped="(Start|Last|Idle)Time|...Addr|[SD]port|[sd]IpId",
    undetermined="...JitAct|Flgs|SrcWin",
    rounding=((".*(Pkts|Bytes?)", 0, 0), (".*", 1e-5, 2e-6)),
    deviations={"SrcJitter": ("SIntPkt", "SrcPkts"), "DstJitter": ("DIntPkt", "DstPkts")},
    habits=Habits(_keeping_state, _but_the_handshake),
    flows=1_600,
)
_NFDUMP = Subject(
    _on_file(flow_meters.nfpcapd, "-B"),
    lambda columns: netflow.nfdump(),
    "sa",
    "nfpcapd",
    skipped="t[ser]|[sd][ap]",
    rounding=(("td", 0, 0.001001), (".*", 0, 0)),
    habits=Habits(lambda flow, like: {}),
)
_NFSTREAM = Subject(
    _on_file(flow_meters.nfstream),
    lambda columns: nfstream.ip_bytes(),
    "src_ip",
    "nfstream",
    skipped="id|..._(ip|mac|oui|port)|.*_seen_ms",
    rounding=((".*_ms", 0, 1.000001), (".*", 1e-9, 1e-6)),
)
_SEQUENCES = Subject(
    _sequences,
    generated.sequences,
    "source",
    None,
    "source",
    only_tcp=True,
    rounding=((".*", 1e-7, 1e-7),),
    flows=2_400,
)
SUBJECTS = {
    "argus": _ARGUS,
    "argus, no extremes": replace(_ARGUS, skipped=f"{_ARGUS.skipped}|.*M..PktSz"),
    "nfpcapd -B": replace(_NFDUMP, undetermined="flg"),  # of merged records it shows one's
    "nfpcapd": replace(_NFDUMP, run=_on_file(flow_meters.nfpcapd), one_way=True),
    "nfstream": _NFSTREAM,
    "nfstream, frames": replace(
        _NFSTREAM, run=_on_file(flow_meters.nfstream, 0), table=lambda columns: nfstream.frames()
    ),
    "cicflowmeter": Subject(
        _on_file(flow_meters.cicflowmeter),
        lambda columns: cicflowmeter.python(),
        "src_ip",
        "cicflowmeter",
        skipped="timestamp|..._(ip|port)",
        undetermined=".*_(b|blk_rate)_avg",
        rounding=((".*", 1e-7, 1e-7),),
    ),
    "sequences": _SEQUENCES,
    "sequences, placed": replace(_SEQUENCES, knows_packets=True),
}


@dataclass(frozen=True)
class Outcome:
    wrong: pd.DataFrame
    """Each cell that fails, of the flows that the meter still gives one row and the same sender."""
    split: int
    turned: int
    edited: float
    """The share of the flows whose row changed."""
    details: dict[str, pd.DataFrame]

    @property
    def failures(self) -> int:
        return int(self.wrong.any(axis=1).sum())

    def __str__(self) -> str:
        counts = self.wrong.sum()
        return f"{self.failures} of {len(self.wrong)} flows fail: {counts[counts > 0].to_dict()}"


class Trial:
    """Real flows, as one meter sees them."""

    def __init__(self, subject: Subject, packets: pd.DataFrame):
        if subject.only_tcp:
            packets = packets[packets["proto"] == captures.TCP]
        phase = packets["flow"] * 377 % 1000 / 1e6  # flows begin anywhere in a millisecond
        flows = packet_edits.flows_of(packets.assign(time=packets["time"] + phase))
        self.subject = subject
        self.flows = {n: self._seen(flow) for n, flow in flows.items()}
        self.rows, _ = self._measure(self.flows)
        self.edited: dict[int, Flow] = {}
        """The packets of the last check, for a look at a flow that failed it."""

    def _seen(self, flow: Flow) -> Flow:
        return [packet for packet in flow if not (self.subject.one_way and packet.reply)]

    def _measure(self, flows: dict[int, Flow]) -> tuple[pd.DataFrame, int]:
        """The rows of the flows that stay whole and keep their sender, and how many lose it."""
        rows = self.subject.run(packet_edits.table_of({n: self._seen(f) for n, f in flows.items()}))
        rows = rows[~rows["flow"].duplicated(keep=False)].set_index("flow")
        turned = rows[self.subject.source] == str(captures.SERVER)
        skipped = [c for c in rows if re.fullmatch(self.subject.skipped, c)]
        return rows[~turned].drop(columns=skipped), int(turned.sum())

    @cached_property
    def space(self) -> sb.Space:
        return sb.Space.fit(self.rows, list(self.rows))

    def region(self, level: int, ends: str) -> Edits:
        table = self.subject.table(list(self.rows))
        stated = sb.fit_sender(sb.Sender(meter=table, ends=ends), self.rows)
        sender = CompiledSender.of(stated, self.rows)
        varying = self.rows.columns[self.rows.nunique() > 1]
        if unexplained := [c for c in varying if sender.mark(c) == "unexplained"]:
            raise ValueError(f"The table does not explain {unexplained}.")
        if self.subject.knows_packets:
            sender = replace(sender, packets=packet_edits.table_of(self.flows))
        x = torch.from_numpy(self.space.encode(self.rows))
        return Edits.of(sender, self.space, self.rows, x, level)

    def _outcome(
        self, wrong: pd.DataFrame, after: pd.DataFrame, turned: int, **details: pd.DataFrame
    ) -> Outcome:
        before = self.rows.loc[after.index]
        edited = ((after != before) & after.notna()).any(axis=1).mean()
        details |= {"before": before, "after": after}
        return Outcome(wrong, len(self.rows) - len(after) - turned, turned, edited, details)

    def predictions(self, level: int, ends: str) -> Outcome:
        """Random edits of the kinds that attacks try, against the rows that they should give."""
        seed(level)
        region = self.region(level, ends)
        point = _random_point(region)
        self.edited = {
            number: packet_edits.as_attacks_do(
                self.flows[number],
                {
                    e: v
                    for e, v, s in zip(region.names, edits, start, strict=True)
                    if _is_set(e, v, s)
                },
                region.sender.meter.adds,
                self.subject.habits,
            )
            for number, edits, start in zip(
                self.rows.index, point.T.tolist(), region.start.T.tolist(), strict=True
            )
        }
        after, turned = self._measure(self.edited)
        predicted = region.frame(self.rows, point).loc[after.index]
        wrong = pd.DataFrame({c: ~self._same(c, predicted, after) for c in after})
        stale = [c for c in after if re.fullmatch(self.subject.undetermined, c)]
        details = {"predicted": predicted, "stale": wrong[stale]}
        return self._outcome(wrong.drop(columns=stale), after, turned, **details)

    def _same(self, column: str, predicted: pd.DataFrame, measured: pd.DataFrame) -> pd.Series:
        ours, theirs = predicted[column], measured[column]
        same = (ours == theirs) | ours.isna() & theirs.isna()
        if column in self.subject.deviations:
            mean, count = self.subject.deviations[column]
            squares = ours**2 + measured[mean] ** 2 + self.rows[mean][ours.index].fillna(0) ** 2
            error = 2**-23 * (8 + measured[count]) * squares + 2e-6
            return same | ((ours**2 - theirs.fillna(0) ** 2).abs() <= error)
        if not pd.api.types.is_numeric_dtype(ours):
            return same
        errors = (e for pattern, *e in self.subject.rounding if re.fullmatch(pattern, column))
        return same | np.isclose(ours, theirs, *next(errors))

    def boxes(self, level: int, ends: str, repeat: int = 0) -> Outcome:
        """Random edits anywhere, against the outer box: in raw units, and as detectors see it."""
        region, rng = self.region(level, ends), np.random.default_rng([level, repeat])
        budget = list(region.sender.stated.levels.values())[level]
        self.edited = {
            number: packet_edits.anywhere(self.flows[number], budget, ends == "both", rng)
            for number in self.rows.index
        }
        after, turned = self._measure(self.edited)
        low, high = self.rows.copy(), self.rows.copy()
        numbers = [number.name for number in self.space.numbers]
        for name, edges in region.ranges(numbers).items():
            low[name], high[name] = (edge.expand(len(low)).numpy() for edge in edges)
        low, high = low.loc[after.index], high.loc[after.index]
        inside = (low[numbers] <= after[numbers]) & (after[numbers] <= high[numbers])
        wrong = ~inside & after[numbers].notna()
        kept, x = self.rows.index.get_indexer(after.index), self.space.encode(after)
        box = region.outer_box()
        lo, hi = (edge.numpy()[kept] for edge in (box.lo, box.hi))
        outside = (x < lo - 1e-6) | (x > hi + 1e-6)
        for name, columns in [*self.space.groups.items(), *self.space.marks.items()]:
            wrong[f"{name}, encoded"] = outside[:, columns].reshape(len(x), -1).any(1)
        return self._outcome(wrong, after, turned, low=low, high=high)

    def can_add(self, level: int, ends: str) -> list[float]:
        """The shares of the flows to which attacks can add packets, payload and time."""
        region = self.region(level, ends)
        moves = region.high > region.low
        kinds = (("packets",), ("payload", "padding", "largest"), ("gap", "wait"))
        return [
            float(moves[[edit.name in kind for edit in region.names]].any(0).double().mean())
            for kind in kinds
        ]


def _is_set(edit: tuple[str, str, int], amount: float, start: float) -> bool:
    return edit[0] not in ("ttl", "window") or amount != start


def _random_point(region: Edits) -> torch.Tensor:
    """Amounts of every magnitude, with a third of the edits left out. Captures fix two fields."""
    orders = torch.log1p((region.high - region.low) / region.units) * torch.rand_like(region.low)
    point = region.low + region.units * (1.1 * orders).expm1()
    point = point.where(torch.rand_like(point) > 1 / 3, region.start)
    for edit, amount, start in zip(region.names, point, region.start, strict=True):
        if edit.name in ("tos", "sequence"):
            amount.copy_(start)
        elif edit.name == "packets":
            amount.clamp_(max=LONGEST_BURST)
    return region.repair(point)


def _lines(name: str, trial: Trial) -> Iterator[list[object]]:
    for ends in ("source",) if trial.subject.one_way else ("source", "both"):
        for level, budget in enumerate(("headers", "small", "large", "unlimited")):
            exact, boxes = trial.predictions(level, ends), trial.boxes(level, ends)
            yield [
                *(name, ends, budget, f"{len(trial.rows):,}"),
                "/".join(f"{100 * share:.0f}" for share in trial.can_add(level, ends)),
                f"{100 * exact.edited:.0f}",
                f"{100 - 100 * exact.failures / len(exact.wrong):.1f}",
                exact.split + exact.turned,
                f"{100 * exact.details['stale'].any(axis=1).mean():.0f}",
                f"{boxes.failures} of {len(boxes.wrong):,}",
                *(boxes.split, boxes.turned),
            ]


def main() -> None:
    folder = Path(os.environ.get("SAGE_BENCH_DATA", "")) / "packets" / "wedjat"
    if not folder.is_dir():
        raise SystemExit("Set SAGE_BENCH_DATA to the folder that holds packets/wedjat/.")
    lines, absent = [], []
    for name, subject in SUBJECTS.items():
        if needed := subject.needs and flow_meters.missing(subject.needs):
            absent.append(f"{name} needs {needed}.")
        else:
            packets = captures.wedjat(subject.flows, 0, folder)
            lines += _lines(name, Trial(subject, packets))
    columns = ["Meter", "Ends", "Level", "Flows", "% can add packets, bytes, time", "% edited"]
    columns += ["% as predicted", "Split", "% stale", "Outside the box", "Split", "Turned"]
    note = (
        "Flows that the meter splits or turns round are outside the model. A stale flow differs in "
        "a column that the edits do not determine."
    )
    show("The sender against real meters", columns, lines, " ".join([note, *absent]))
