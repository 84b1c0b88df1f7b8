"""Packet captures as tables. Each is written to a file and read back; none is sent."""

import gzip
import io
import os
import re
import signal
import struct
import zipfile
from collections import Counter

import dpkt
import numpy as np
import pandas as pd
import pytest

import sage_bench as sb
from benchmarks import captures
from sage_bench.data.table import label
from sage_builtin.datasets.table import OwnTable
from sage_builtin.meters import captures as meter

MINUTE = "2023-11-14 22:13:"
"""The minute of `captures.START` in UTC, which lies at its 20th second."""


@pytest.fixture(scope="module")
def packets():
    """Six flows that begin a second apart, each from an address of its own: 192.0.2.1 and on."""
    made = captures.generated(6, seed=0)
    return made.assign(time=made["time"] + made["flow"], flow=made["flow"] * 20_000)


@pytest.fixture(scope="module")
def capture(packets, tmp_path_factory):
    return captures.write(packets, tmp_path_factory.mktemp("captures") / "plant.pcap")


def read(content):
    return sb.read_table(io.BytesIO(content))


def as_pcapng(content, **options):
    writer = dpkt.pcapng.Writer(copy := io.BytesIO(), **options)
    writer.writepkts(dpkt.pcap.Reader(io.BytesIO(content)))
    return copy.getvalue()


def labelled(capture, folder, *lines, **settings):
    (folder / "events.csv").write_text("\n".join(["address,start,end,class", *lines]))
    settings = {"label": "kind", "events": folder / "events.csv", "unlabelled": "normal"} | settings
    return OwnTable(path=capture, **settings).load(folder)


def test_flows_come_in_order_with_ip_bytes_and_nfstreams_columns(capture, packets):
    from nfstream.flow import NFlow

    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    frame = sb.read_table(capture).frame
    sizes = packets.eval("header + payload").groupby([packets["flow"], packets["reply"]]).sum()
    assert frame[["src2dst_bytes", "dst2src_bytes"]].to_numpy().tolist() == (
        sizes.unstack(fill_value=0).to_numpy().tolist()
    )
    assert list(frame) == [name for name in NFlow.__slots__ if name in frame]
    assert list(frame) == list(sb.read_head(capture))
    assert cores is None or os.sched_getaffinity(0) == cores


def test_every_wrapping_gives_the_same_flows(capture, tmp_path):
    content, flows = capture.read_bytes(), sb.read_table(capture).frame
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.bin", content)
    assert sb.read_table(tmp_path / "a.zip").frame.equals(flows)
    assert read(gzip.compress(content)).frame.equals(flows)
    assert read(as_pcapng(content)).frame.equals(flows)


def test_nanoseconds_are_not_taken_for_disorder(capture):
    """The same ticks, a thousand times as short, put two copies within a second of each other."""
    option = dpkt.pcapng.PcapngOptionLE
    interface = dpkt.pcapng.InterfaceDescriptionBlockLE(
        opts=[option(code=9, data=b"\x09"), option()]
    )
    frame = read(as_pcapng(capture.read_bytes(), idb=interface) * 2).frame
    assert set(frame[meter.START] // 1000) == {captures.START // 1000}


def test_interfaces_may_differ_in_snapshot_length_but_not_in_link(capture, packets):
    content = capture.read_bytes()
    joined = read(as_pcapng(content[:24], snaplen=200) + as_pcapng(content, snaplen=900))
    assert joined.frame["bidirectional_packets"].sum() == len(packets)
    with pytest.raises(sb.InputError, match="differ in their kind of link"):
        read(as_pcapng(content) + as_pcapng(content, linktype=113))


@pytest.mark.parametrize("form", [bytes, as_pcapng])
def test_a_cut_capture_gives_its_whole_packets_and_says_so(capture, packets, form):
    sheet = read(form(capture.read_bytes())[:-5])
    assert sheet.frame["bidirectional_packets"].sum() == len(packets) - 1
    assert sheet.notes == ["the input: 1 record at its end is cut short, and was left out."]


def test_packets_in_no_flow_are_counted(capture):
    arp = struct.pack("<4I", captures.START + 60, 0, 42, 42) + bytes(12) + b"\x08\x06" + bytes(28)
    assert "2 packets are in no IP flow" in read(capture.read_bytes() + 2 * arp).notes[0]
    with pytest.raises(sb.InputError, match="no IP flow in its 2 packets"):
        read(capture.read_bytes()[:24] + 2 * arp)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:10], "ends before its first whole packet"),
        (lambda content: content[:24], "has no rows"),
        (lambda content: content[:4] + b"\x09" + content[5:], "NFStream cannot read it"),
        (lambda content: content + b"\xff" * 99, r"damaged after \d+ packets"),
        (lambda content: content + content[24:], "older than one before it"),
        (lambda content: as_pcapng(content) * 2, "older than one before it"),
        (lambda content: as_pcapng(content)[:-1] + b"\1", "two lengths"),
    ],
)
def test_a_damaged_capture_gets_one_message(capture, change, message):
    with pytest.raises(sb.InputError, match=f"the input.* {message}"):
        read(change(capture.read_bytes()))


def test_without_nfstream_the_extra_is_named(capture, monkeypatch):
    monkeypatch.setattr(meter, "find_spec", lambda name: None)
    with pytest.raises(sb.InputError, match=r"plant\.pcap: .*pip install .*\[pcap\]"):
        sb.read_table(capture)


def test_a_meter_that_dies_is_not_waited_for(capture, monkeypatch):
    def with_a_dying_meter(path):
        from unittest.mock import patch

        with patch("nfstream.streamer.meter_workflow", lambda *_: os.kill(os.getpid(), kill)):
            return meter._meter(path)  # the worker's own, which is not patched

    kill = signal.SIGKILL
    monkeypatch.setattr(meter, "_meter", with_a_dying_meter)
    with pytest.raises(sb.InputError, match="its meter crashed"):
        meter.flows(capture.open("rb"), Counter())


def test_a_flow_takes_the_first_event_in_which_it_begins(capture, tmp_path):
    table = labelled(
        capture,
        tmp_path,
        "192.0.2.1,,,bot",
        "192.0.2.0/30,1700000000,1700000001.9999,scan",
        f"{captures.SERVER},2023-11-14T23:13:24+01:00,{MINUTE}24Z,flood",
        "192.0.2.6,1700000005.001,,late",
        "2001:db8::/32,,,absent",
    )
    assert table.frame["kind"].tolist() == ["bot", "scan", "normal", "normal", "flood", "normal"]
    assert table.notes[:2] == [
        "2 of 5 events match no flow, first data row 4 of events.csv.",
        "1 flows match two classes, and take the first.",
    ]
    telling = "^id$|_id$|_ip$|_mac$|_oui$|_port$|_seen_ms$"
    assert not [name for name in label(table).features if re.search(telling, name)]


def test_local_times_are_read_in_their_zone_and_format(capture, tmp_path):
    line = "0.0.0.0/0,15/11/2023 07:13:22,15/11/2023 07:13:23,scan"
    settings = {"time_zone": "Asia/Tokyo", "time_format": "%d/%m/%Y %H:%M:%S"}
    kinds = labelled(capture, tmp_path, line, **settings).frame["kind"]
    assert np.flatnonzero(kinds == "scan").tolist() == [2, 3]


@pytest.mark.parametrize(
    ("line", "zone", "message"),
    [
        (f"192.0.2.1,{MINUTE}20,,a", None, "has no zone. Set `time_zone`"),
        ("192.0.2.1,2023-10-29 02:30,,a", "Europe/Oslo", "the clocks changed"),
        ("192.0.2.1,,2023-11-14,a", "UTC", "no time of day"),
        ("192.0.2.1,01/02/2023 10:00,,a", "UTC", "Set `time_format`"),
        ("192.0.2.1,,1700000000000,a", None, "too large for seconds"),
        ("192.0.2.1,1700000009,1700000001,a", None, "ends before it starts"),
        ("192.0.2.1/24,,,a", None, "no IP address"),
        (",1700000000,1700000001,a", None, "no IP address"),
        ("192.0.2.1,1700000000,1700000001,", None, "no class"),
        (
            "192.0.2.1,1600000000,1600000001,a",
            None,
            f"flows begin from {MINUTE}20 to {MINUTE}25 UTC",
        ),
    ],
)
def test_a_doubtful_event_is_refused(capture, tmp_path, line, zone, message):
    with pytest.raises(sb.InputError, match=f"events: .*{message}"):
        labelled(capture, tmp_path, line, time_zone=zone)


def test_from_folders_of_captures_to_verdicts_on_another(cli, tmp_path):
    for seed, kind in enumerate(["normal", "tunnel"]):
        made = captures.generated(150, seed)
        made["payload"] += 3000 * seed * ~made["reply"]
        (tmp_path / kind).mkdir()
        path = captures.write(made, tmp_path / kind / "day.pcap")
    suite, out, guard = (tmp_path / name for name in ("s.toml", "out", "guard"))
    words = ["init", tmp_path / "normal", tmp_path / "tunnel", "--label", "kind", "--out", suite]
    assert "Set `label_from`" in cli(*words).err
    assert "Read 300 rows: 59 features" in cli(*words, "--set", "label_from=folder").out
    dataset = suite.read_text().partition("[[datasets]]")[2].partition("[model]")[0]
    methods = 'attacks = ["fgsm"]\ndefenses = ["gradient-boosting"]\nmodel.epochs = 1'
    suite.write_text(f'name = "s"\n{methods}\n[[datasets]]{dataset}[tracks.white-box]')
    assert cli("run", suite, "--out", out).status == 0
    assert cli("export", out, "--system", "gradient-boosting", "--out", guard).status == 0
    done = cli("predict", guard, path, "--keep", "src_port")
    verdicts = pd.read_csv(io.StringIO(done.out))
    assert (done.status, set(verdicts["prediction"])) == (0, {"tunnel"})
    assert sorted(verdicts["src_port"]) == list(range(40_000, 40_150))
    path.write_bytes(path.read_bytes()[:-5])
    done = cli("predict", guard, path)
    assert (done.status, len(done.out.splitlines())) == (1, 152)
    assert "ends in the middle" in done.out.splitlines()[-1]


def test_westermos_log_labels_its_capture_as_its_authors_do(data_dir, tmp_path):
    """The log's dates are Swedish time. Its seconds since 1970 are an hour off."""
    folder, attacker = data_dir / "westermo", "198.18.134.99"
    entry = r"\[\d+(\.\d+) -- (.{19}) .*\[(BAD-SSH|BAD-PORTSCAN\d)-"
    log = re.findall(entry, (folder / "events.txt").read_text())
    pairs = zip(log[::2], log[1::2], strict=True)
    lines = [f"{attacker},{a[1]}{a[0]},{b[1]}{b[0]},{a[2]}" for a, b in pairs]
    table = labelled(folder / "right.zip", tmp_path, *lines, time_zone="Europe/Stockholm")
    assert table.frame["bidirectional_packets"].sum() + 12_171 == 35_067
    assert "12,171 packets are in no IP flow" in table.notes[0]
    ours = table.frame[table.frame["kind"] != "normal"]
    theirs = pd.read_csv(folder / "output_right.zip").query("rAddress == @attacker")
    theirs = theirs.sort_values("start")
    window = np.searchsorted(theirs["start"], (ours[meter.START] + 1) / 1000) - 1
    assert (theirs["NST_M_Label"].to_numpy()[window] == ours["kind"].to_numpy()).mean() > 0.999
