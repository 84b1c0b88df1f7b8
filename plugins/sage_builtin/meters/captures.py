"""Packet captures as NFStream's flows. NFStream only ever reads a file that we have written."""

from __future__ import annotations

import os
import signal
import time
from collections import Counter
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import IO, TYPE_CHECKING, Any

import sage_bench as sb
from sage_builtin.meters import pcap

if TYPE_CHECKING:
    import pyarrow as pa

ADDRESSES, START = ("src_ip", "dst_ip"), "bidirectional_first_seen_ms"
WAYS = ("bidirectional", "src2dst", "dst2src")
TOTALS = ("first_seen_ms", "last_seen_ms", "duration_ms", "packets", "bytes")
SPREAD = ("min", "mean", "stddev", "max")
FLAGS = ("syn", "cwr", "ece", "urg", "ack", "psh", "rst", "fin")
COLUMNS = (
    *("id", "expiration_id"),
    *(f"{end}_{name}" for end in ("src", "dst") for name in ("ip", "mac", "oui", "port")),
    *("protocol", "ip_version", "vlan_id", "tunnel_id"),
    *(f"{way}_{name}" for way in WAYS for name in TOTALS),
    *(f"{way}_{how}_{what}" for what in ("ps", "piat_ms") for way in WAYS for how in SPREAD),
    *(f"{way}_{flag}_packets" for way in WAYS for flag in FLAGS),
)
CRASH = "its meter crashed, or ran out of memory"


def flows(stream: IO[bytes], skipped: Counter[str]) -> tuple[pa.Table | None, bool]:
    """The capture's flows in the order of their first packets, and whether it was cut short."""
    if find_spec("nfstream") is None:
        raise sb.InputError(
            "it is a packet capture, and making flows of it needs the extra pcap. In a clone of "
            'sage-bench, run: pip install ".[pcap]"'
        )
    with TemporaryDirectory(prefix="sage-bench-") as scratch:
        with (path := Path(scratch, "capture")).open("wb") as copy:
            packets, cut = pcap.copy_whole_packets(stream, copy)
        try:
            table = _worker().submit(_meter, path).result() if packets else None
        except BrokenExecutor:
            _worker.cache_clear()
            raise sb.InputError(f"NFStream cannot read it: {CRASH}.") from None
    if table is None and packets:
        raise sb.InputError(f"NFStream finds no IP flow in its {packets:,} packets.")
    if table is not None:
        metered = int(table["bidirectional_packets"].to_numpy().sum())
        skipped["packets are in no IP flow, such as ARP or later fragments"] += packets - metered
    return table, cut


@cache
def _worker() -> Any:
    """NFStream forks, pins its process to two cores and swallows Ctrl-C, so it gets its own."""
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(1, timeout=10)


def _meter(path: Path) -> pa.Table | None:
    import pyarrow as pa
    from nfstream import NFStreamer

    if hasattr(signal, "SIGCHLD"):
        _watch()
    # A list is never taken for an interface's name, and one meter gives one order.
    streamer = NFStreamer(
        [path], statistical_analysis=True, n_dissections=0, accounting_mode=1, n_meters=1
    )
    rows, pieces = map(attrgetter(*COLUMNS), streamer), []
    try:
        while piece := list(islice(rows, 20_000)):
            pieces.append(pa.table([*map(pa.array, zip(*piece, strict=True))], COLUMNS))
    except ValueError as error:
        raise sb.InputError(f"NFStream cannot read it: {error}.") from None
    except OverflowError:
        raise sb.InputError("the capture is damaged: a packet's time is impossible.") from None
    if not pieces:
        return None
    return pa.concat_tables(pieces, promote_options="permissive").sort_by(START)


@cache
def _watch() -> None:
    """NFStream would wait for ever on a meter that has died, so this process then ends too.

    A signal handler would miss a death that comes just before NFStream begins to wait.
    """

    def poll() -> None:
        while True:
            time.sleep(0.2)
            with suppress(ChildProcessError):
                if os.waitpid(-1, os.WNOHANG)[1] not in (0, signal.SIGTERM):  # NFStream's own way
                    os._exit(1)

    Thread(target=poll, daemon=True).start()


QUIRKS = [sb.Converter(begins=pcap.BEGINS, columns=COLUMNS, convert=flows)]
