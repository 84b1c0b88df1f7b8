"""For `table`: each flow's class, from a file of addresses and times."""

from __future__ import annotations

import re
from datetime import datetime
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

import sage_bench as sb
from sage_builtin.meters.captures import ADDRESSES, START

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

Network = IPv4Network | IPv6Network
COLUMNS = ("address", "start", "end", "class")
YEAR_2200 = 7_258_118_400


class Event(NamedTuple):
    network: Network
    start: float
    end: float
    name: str


class Events:
    """Times that are no numbers are in the format `form`, and in `zone` unless they state one."""

    def __init__(self, paths: list[Path], layout: sb.Layout, form: str | None, zone: str | None):
        self.sheet = sb.read_table(paths, layout, categories=COLUMNS, others=False)
        self.events: list[Event] = []
        cells = self.sheet.frame[list(COLUMNS)].astype(object).fillna("")
        for row, (address, start, end, name) in enumerate(cells.itertuples(index=False)):
            try:
                if not name:
                    raise ValueError("it has no class")
                first = _milliseconds(start, form, zone) if start else -inf
                last = _milliseconds(end, form, zone) if end else inf
                if last < first:
                    raise ValueError("it ends before it starts")
                self.events.append(Event(_network(address), first, last, name))
            except ValueError as error:
                raise sb.InputError(f"events: {self.sheet.place(row)}: {error}.") from None

    def label(self, frame: pd.DataFrame, column: str) -> list[str]:
        """Add `column`, with the class of the first event that each flow matches. Gives notes."""
        import numpy as np
        import pandas as pd

        begins = frame[sb.find_column(START, frame, "events")]
        if begins.dtype == "category":
            raise sb.InputError(f"events: the flows' {begins.name!r} must hold numbers.")
        times, flows = begins.to_numpy(), _flows_of({e.network for e in self.events}, frame)
        names = list(dict.fromkeys(event.name for event in self.events))
        codes, disputed, idle = np.full(len(frame), -1), np.zeros(len(frame), bool), []
        for number, event in enumerate(self.events):
            rows, code = flows[event.network], names.index(event.name)
            rows = rows[(event.start <= times[rows]) & (times[rows] <= event.end)]
            codes[rows[codes[rows] < 0]] = code
            disputed[rows] |= codes[rows] != code
            if not len(rows):
                idle.append(number)
        if len(idle) == len(self.events):
            first, last = pd.to_datetime([begins.min(), begins.max()], unit="ms").floor("s")
            raise sb.InputError(
                f"events: no flow has the address and the time of one. The flows begin from "
                f"{first} to {last} UTC."
            )
        frame[column] = pd.Categorical.from_codes(codes, names)
        notes = list(self.sheet.notes)
        if idle:
            count = f"{len(idle):,} of {len(self.events):,} events"
            notes.append(f"{count} match no flow, first {self.sheet.place(idle[0])}.")
        if disputed.any():
            notes.append(f"{disputed.sum():,} flows match two classes, and take the first.")
        return notes


def _flows_of(networks: set[Network], frame: pd.DataFrame) -> dict[Network, np.ndarray]:
    """The rows that have an end in each network."""
    import numpy as np
    import pandas as pd

    ends = [frame[sb.find_column(name, frame, "events")].to_numpy(object) for name in ADDRESSES]
    host_of, texts = pd.factorize(np.concatenate(ends))
    try:
        hosts = [ip_address(text) for text in texts]
    except ValueError as error:
        raise sb.InputError(f"events: among the flows, {error}.") from None
    found = {}
    for network in networks:
        inside = np.array([*(host in network for host in hosts), False])
        found[network] = np.flatnonzero(inside[host_of].reshape(2, -1).any(0))
    return found


def _network(text: str) -> Network:
    try:
        return ip_network(text)
    except ValueError:
        raise ValueError(f"{text!r} is no IP address, nor a network such as 10.0.0.0/8") from None


def _milliseconds(text: str, form: str | None, zone: str | None) -> int:
    """A time since 1970, cut to the millisecond as NFStream cuts a packet's."""
    if re.fullmatch(r"\d+(\.\d+)?", text) and not form:
        if float(text) > YEAR_2200:
            raise ValueError(f"{text} is too large for seconds since 1970")
        return round(float(text) * 1e6) // 1000
    try:
        moment = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            f"{text!r} does not fit `time_format`"
            if form
            else f"{text!r} is neither seconds since 1970 nor like 2024-03-31 14:05:00. Set "
            '`time_format`, such as "%d/%m/%Y %H:%M:%S"'
        ) from None
    if not form and len(text) <= len("2024-03-31"):
        raise ValueError(f"{text!r} has no time of day")
    if moment.tzinfo is None:
        if zone is None:
            raise ValueError(
                f'{text!r} has no zone. Set `time_zone`, such as "UTC" or "Asia/Tokyo"'
            )
        moment = moment.replace(tzinfo=ZoneInfo(zone))
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise ValueError(f"the clocks changed around {text!r}. Add its offset, such as +01:00")
    return round(moment.timestamp() * 1e6) // 1000
