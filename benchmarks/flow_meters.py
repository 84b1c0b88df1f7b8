"""Real flow meters, run on a capture that `captures.write` made.

Each function gives the meter's own table, with a `flow` column in front, in the order of flows
and then of time. A flow that the meter splits has several rows. The meters only read files.
"""

import importlib.util
import io
import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import pandas as pd

from benchmarks.captures import flow_of

ARGUS_FIELDS = """
    stime ltime saddr sport dir daddr dport proto state flgs dur runtime mean sum min max idle
    spkts dpkts pkts sbytes dbytes bytes sappbytes dappbytes appbytes
    smeansz dmeansz sminsz dminsz smaxsz dmaxsz
    sload dload load srate drate rate sloss dloss loss ploss
    sintpkt dintpkt sjit djit sjitact djitact
    sttl dttl swin dwin stcpb dtcpb tcprtt synack ackdat stos sdsb sipid dipid
"""

_PROGRAMS = {"argus": ["argus", "ra"], "nfpcapd": ["nfpcapd", "nfdump"]}


def missing(meter: str) -> str | None:
    """What a meter of `METERS` needs that is not installed, if anything."""
    if meter in _PROGRAMS:
        return next((f"the program {name}" for name in _PROGRAMS[meter] if not _find(name)), None)
    return None if importlib.util.find_spec(meter) else f"the Python package {meter}"


def argus(capture: Path) -> pd.DataFrame:
    """Argus's records as `ra` prints them, with no status reports to split a long flow."""
    with tempfile.TemporaryDirectory() as folder:
        records = Path(folder) / "records"
        # No settings file and no listening port; payload bytes, jitter and sizes are recorded.
        _run("argus", "-X", "-P", "0", "-A", "-J", "-Z", "-S", 60_000, "-r", capture, "-w", records)
        text = _run("ra", "-X", "-r", records, "-nn", "-u", "-c,", "-s", *ARGUS_FIELDS.split())
    table = pd.read_csv(io.StringIO(text))
    return _by_flow(table, ["SrcAddr", "Sport", "DstAddr", "Dport"], "StartTime")


def nfpcapd(capture: Path, *options: str) -> pd.DataFrame:
    """nfdump's CSV of nfpcapd's records: one direction a row, or both with `-b` or `-B`."""
    with tempfile.TemporaryDirectory() as folder:
        _run("nfpcapd", "-r", capture, "-w", folder)
        text = _run("nfdump", "-R", folder, "-o", "csv", *options)
    table = pd.read_csv(io.StringIO(text.partition("Summary")[0]))
    return _by_flow(table, ["sa", "sp", "da", "dp"], "ts")


def nfstream(capture: Path, mode: int = 1) -> pd.DataFrame:
    """NFStream's flows with statistics and no dissection. Mode 1 counts IP bytes, 0 frames."""
    from nfstream import NFStreamer

    streamer = NFStreamer(
        str(capture), statistical_analysis=True, n_dissections=0, accounting_mode=mode, n_meters=1
    )
    ends = ["src_ip", "src_port", "dst_ip", "dst_port"]
    return _by_flow(streamer.to_pandas(), ends, "bidirectional_first_seen_ms")


def cicflowmeter(capture: Path) -> pd.DataFrame:
    """The Python CICFlowMeter's CSV, with each flow metered as if it were alone in the capture.

    Its command expires flows by the wall clock and at every thousandth packet, which would cut
    them at chance points. It counts captured bytes, so frames are filled up with zeros.
    """
    from cicflowmeter.flow_session import FlowSession
    from scapy.layers.inet import IP
    from scapy.layers.l2 import Ether
    from scapy.utils import EDecimal, RawPcapReader

    class Frame(Ether):
        """The meter asks for a frame's length twenty times, and describes it for its log."""

        def __len__(self) -> int:
            return self.wirelen

        def __str__(self) -> str:
            return "a frame"

    flows = defaultdict(list)
    with RawPcapReader(str(capture)) as reader:
        for frame, record in reader:
            packet = Frame(frame.ljust(record.wirelen, b"\0"))
            packet.wirelen = record.wirelen
            packet.time = EDecimal(f"{record.sec}.{record.usec:06}")
            ip = packet[IP]
            flows[flow_of(ip.src, ip.sport, ip.dst, ip.dport)].append(packet)
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "flows.csv"
        for packets in flows.values():
            session = FlowSession(output_mode="csv", output=output)
            for packet in packets:
                session.process(packet)
            session.flush_flows()
            lines += output.read_text().splitlines()[1 if lines else 0 :]
    table = pd.read_csv(io.StringIO("\n".join(lines)))
    return _by_flow(table, ["src_ip", "src_port", "dst_ip", "dst_port"], "timestamp")


METERS = {meter.__name__: meter for meter in (argus, nfpcapd, nfstream, cicflowmeter)}


def _find(program: str) -> str | None:
    return shutil.which(program) or shutil.which(program, path="/usr/sbin")


def _run(program: str, *arguments: object) -> str:
    command = [_find(program) or program, *map(str, arguments)]
    environment = os.environ | {"TZ": "UTC"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    if done.returncode:
        raise RuntimeError(f"{program} ended with status {done.returncode}: {done.stderr}")
    return done.stdout


def _by_flow(table: pd.DataFrame, ends: list[str], start: str) -> pd.DataFrame:
    flows = [flow_of(*row) for row in table[ends].itertuples(index=False)]
    table = pd.concat([pd.Series(flows, name="flow"), table], axis=1)
    return table.sort_values(["flow", start], kind="stable", ignore_index=True)
