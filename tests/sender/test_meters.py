"""The meters of the published datasets, of Suricata, and of columns that a suite names."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli
import torch

import sage_bench as sb
from sage_bench.cli import main
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_bench.evaluation import stages
from sage_bench.threats.sender.physics import Edit
from sage_bench.threats.valid import constrained
from sage_builtin.datasets import sage_datasets
from sage_builtin.datasets.table import OwnTable
from sage_builtin.meters import icsflow, joy, tshark, zeek
from sage_builtin.meters.choice import constraints_for

COLUMNS = {"sent_packets": "n_out", "sent_bytes": "b_out", "seconds": "dur"}
COLUMNS |= {"reply_packets": "n_in", "reply_bytes": "b_in"}


def export(header=40, rows=400):
    rng = np.random.default_rng(0)
    sent, reply = rng.integers(1, 30, rows), rng.integers(0, 9, rows)
    sizes = [
        n * header + rng.integers(0, 1 + n * rng.choice([0, 900], rows)) for n in (sent, reply)
    ]
    return pd.DataFrame(
        {
            **{"n_out": sent, "b_out": sizes[0], "n_in": reply, "b_in": sizes[1]},
            "dur": (rng.exponential(2, rows) * (sent + reply > 1)).round(6),
            "class": rng.choice(["normal", "scan"], rows),
        }
    )


def load(folder, frame, **settings):
    frame.to_csv(path := folder / "flows.csv", index=False)
    return stages.load(OwnTable.parse({"path": path, "label": "class"} | settings, "here"), folder)


def regions(data, rows):
    """Of these very rows, whatever a split would do with them."""
    frame, space = data.table.frame.iloc[rows], split(data, max_rows=5000).space
    x = torch.as_tensor(space.encode(frame[data.features])).float()
    return sb.regions(data, space, np.arange(len(data.y))[rows], x), frame


def region(data, rows=slice(None)):
    levels, frame = regions(data, rows)
    return levels[-1], frame


def tiny(meter, rows, ends="source"):
    frame = pd.concat([pd.DataFrame(rows)] * 40, ignore_index=True)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    frame["class"], frame["noise"] = ["normal", "scan"] * (len(frame) // 2), range(len(frame))
    table = sb.Table(frame, "class", "normal", constraints=sb.Sender(meter=meter, ends=ends))

    class Rows(sb.Dataset):
        def load(self, folder):
            return table

    return region(stages.load(Rows(), "."), slice(len(frame) // 40))


def edited(edits, frame, **amounts):
    """The rows after these edits of the source, or as much of them as each row allows."""
    point = edits.start.clone()
    for name, amount in amounts.items():
        point[edits.names.index(Edit(name))] = amount
    return edits.frame(frame, edits.repair(point))


def conn(*flows, history=True):
    names = "proto conn_state history duration orig_bytes resp_bytes orig_pkts orig_ip_bytes"
    frame = pd.DataFrame(flows, columns=[*names.split(), "resp_pkts", "resp_ip_bytes"])
    return frame if history else frame.drop(columns="history")


SYN = ("tcp", "S0", "S", np.nan, np.nan, np.nan, 1, 60, 0, 0)
REFUSED = ("tcp", "REJ", "Sr", 0.001, 0, 0, 1, 60, 1, 40)
DATAGRAM = ("udp", "S0", "D", np.nan, np.nan, np.nan, 1, 128, 0, 0)
SESSION = ("tcp", "SF", "ShADadFf", 1.0, 100, 200, 5, 368, 4, 416)


def test_zeek_keeps_its_history_and_its_timeouts():
    edits, frame = tiny(zeek.zeek(), conn(SYN, REFUSED, DATAGRAM, SESSION))
    rows = edited(edits, frame, packets=2, payload=10, gap=4, replies=2)
    assert rows["orig_pkts"].tolist() == [3, 3, 3, 7]
    assert rows["orig_bytes"].tolist() == [0, 0, 120, 120]
    assert rows["resp_pkts"].tolist() == [0, 1, 0, 6]
    assert rows["duration"][:2].between(4.9, 5).all()
    assert rows["duration"][2:].tolist() == pytest.approx([8, 9], abs=1e-5)
    padded = edited(edits, frame, largest=9)
    assert padded["orig_ip_bytes"].tolist()[:3] == [69, 69, 137]
    assert padded["orig_bytes"].isna().tolist() == [True, False, True, False]


def test_without_a_history_data_may_follow_a_refusal():
    flows = conn(REFUSED, SESSION, history=False)
    rows = edited(*tiny(*zeek.variants(list(flows)), flows), packets=2, payload=10, replies=2)
    assert rows.loc[0, ["orig_bytes", "resp_pkts", "resp_ip_bytes"]].tolist() == [20, 3, 120]


def entropy(payload):
    shares = np.array([*Counter(payload).values()]) / len(payload)
    return float(-(shares * np.log2(shares)).sum())


def test_joy_wraps_and_its_entropy_is_the_senders_choice():
    payload = b"GET /shell?cd+/tmp;wget HTTP/1.1\r\n" * 3
    flow = {"proto": 6, "bytes_out": len(payload), "bytes_in": 0, "num_pkts_out": 250}
    flow |= {"num_pkts_in": 1, "duration": 1, "entropy": entropy(payload)}
    flow["total_entropy"] = len(payload) * entropy(payload)
    edits, frame = tiny(joy.luflow(), [flow, flow], "both")
    assert edited(edits, frame, packets=10)["num_pkts_out"][0] == 4
    assert edited(edits, frame, padding=70_000).equals(edited(edits, frame))
    least, most = (edited(edits, frame, padding=1024, filler=bits).loc[0] for bits in (0, 8))
    assert least["entropy"] == pytest.approx(entropy(payload + bytes(1024)))
    assert 7.5 < most["entropy"] <= entropy(payload + bytes(range(256)) * 4)
    assert most["total_entropy"] == pytest.approx(most["entropy"] * most["bytes_out"])


def test_icsflow_repeats_arp_and_dilutes_flags_within_its_window():
    arp = {"protocol": "ARP", "duration": 0.100001, "sPackets": 2, "rPackets": 0}
    arp |= {"sBytesSum": 120, "sBytesMin": 60, "sBytesMax": 60, "sInterPacketAvg": 0.1}
    scan = arp | {"protocol": "IPV4-TCP", "sSynRate": 1, "sAckRate": 0, "sPshRate": 0, "sttl": 64}
    edits, frame = tiny(icsflow.icsflow(), [arp, scan], "both")
    rows = edited(edits, frame, packets=6, payload=5, gap=1, ttl=128)
    assert rows["sBytesSum"].tolist() == [480, 390]
    assert rows["sBytesMin"].tolist() == [60, 45]
    tcp_only = rows[["sSynRate", "sAckRate", "sPshRate", "sttl"]]
    assert tcp_only.loc[1].tolist() == [0.25, 0.75, 0.75, 128]
    assert tcp_only.loc[0].isna().all()
    assert rows["duration"].between(0.49, 0.5).all()


def test_single_packets_are_padded_or_held_back():
    names = ["tcp.flags", "tcp.len", "tcp.connection.rst", "mqtt.msgtype", "mqtt.len"]
    publish, refusal, datagram = (24, 30, 0, 3, 28, 0), (20, 0, 1, 0, 0, 0), (0, 0, 0, 0, 0, 2)
    packets = pd.DataFrame(
        [publish, refusal, datagram, datagram], columns=[*names, "udp.time_delta"]
    )
    rows = edited(*tiny(tshark.edge_iiotset(), packets), packets=3, padding=200, wait=5)
    assert rows["tcp.len"].tolist() == [230, 0, 0, 0]
    assert rows["mqtt.len"].tolist() == [227, 0, 0, 0]
    assert rows["udp.time_delta"].tolist() == [0, 0, 7, 7]


def test_suricata_is_known_by_its_records(tmp_path):
    def record(row):
        flow = {"pkts_toserver": row.n_out, "bytes_toserver": row.b_out, "age": int(row.dur)}
        flow |= {"pkts_toclient": row.n_in, "bytes_toclient": row.b_in, "alerted": False}
        flow |= {"state": "closed", "reason": "timeout", "start": "2024-01-01T10:00:00.1+0000"}
        tcp = {"tcp_flags": "1b", "syn": True, "psh": True, "state": "closed"}
        head = {"event_type": "flow", "proto": "TCP", "app_proto": "http", "class": row[-1]}
        return json.dumps(head | {"flow": flow, "tcp": tcp})

    (path := tmp_path / "eve.json").write_text("\n".join(map(record, export(60).itertuples())))
    data = stages.load(OwnTable(path=path, label="class"), tmp_path)
    assert data.constraints.meter.name == "suricata"
    assert "unexplained" not in map(data.constraints.mark, data.features)
    edits, frame = region(data, slice(20))
    rows = edited(edits, frame, packets=2, payload=46, gap=1.7)
    for column, more in {"flow.bytes_toserver": 200, "flow.age": 2}.items():
        assert (rows[column] - frame[column] == more).all()


@pytest.mark.parametrize(("header", "added"), [(0, 20), (40, 100), (54, 128)])
def test_the_rows_tell_what_bytes_count(tmp_path, header, added):
    edits, frame = region(load(tmp_path, export(header), constraints={"columns": COLUMNS}))
    rows = edited(edits, frame, packets=2, payload=10)
    assert (rows["b_out"] - frame["b_out"] == added).all()


@pytest.mark.parametrize(("unit", "factor"), [("milliseconds", 1e3), ("microseconds", 1e6)])
def test_other_columns_follow_the_named_ones(tmp_path, unit, factor):
    def follow(f):
        seconds = (f.dur / factor).replace(0, np.inf)
        return f.assign(
            all=f.b_out + f.b_in,
            mean=(f.b_out / f.n_out).round(2),
            load=8 * f.b_in / seconds,
            share=100 * f.n_out / (f.n_out + f.n_in),
            floored=f.b_in // f.b_out.clip(lower=1),
        )

    flows = follow(export().assign(dur=lambda f: (f.dur * factor).round()))
    columns = {unit if key == "seconds" else key: name for key, name in COLUMNS.items()}
    noise = np.random.default_rng(1).random(len(flows))
    data = load(tmp_path, flows.assign(noise=noise), constraints={"columns": columns})
    assert [n for n in data.features if data.constraints.mark(n) != "moved"] == ["noise"]
    edits, frame = region(data)
    rows = edited(edits, frame, packets=3, payload=11, gap=0.25, replies=1)
    assert (rows["dur"] - frame["dur"] == 0.75 * factor).all()
    pd.testing.assert_frame_equal(rows, follow(rows), atol=0.011)


@pytest.mark.parametrize("keys", [["sent_bytes"], ["sent_packets"], ["packets", "bytes"]])
def test_any_handful_is_enough(tmp_path, keys):
    columns = {key: "n_out" if "packets" in key else "b_out" for key in keys}
    edits, frame = region(load(tmp_path, export(), constraints={"columns": columns}))
    rows = edited(edits, frame, packets=2)
    for name in columns.values():
        assert (rows[name] - frame[name] == {"n_out": 2, "b_out": 80}[name]).all()


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"sent_pakets": "n_out"}, "no quantity 'sent_pakets'.*'sent_packets'"),
        ({"sent_packets": "n_otu"}, "columns.sent_packets: there is no column 'n_otu'.*'n_out'"),
        ({"sent_packets": "class"}, "'class' holds text"),
        ({"sent_packets": "n_out", "reply_packets": "N_OUT"}, "'n_out' is given as both"),
        ({"seconds": "dur", "milliseconds": "n_in"}, "the duration once"),
        ({"sent_packets": "b_out", "sent_bytes": "n_out"}, "swapped"),
        ({"sent_packets": "dur"}, "packets are whole numbers"),
        ({"seconds": "dur", "protocol": "class"}, "neither tcp nor udp"),
        ({}, "name some"),
    ],
)
def test_wrong_columns_get_one_clear_error(tmp_path, columns, said):
    with pytest.raises(sb.InputError, match=said):
        load(tmp_path, export(), constraints={"columns": columns})


@pytest.mark.parametrize(
    ("change", "in_force", "columns"),
    [
        (lambda f: f, True, COLUMNS),
        (
            lambda f: f.set_axis(
                ["IN Pkts", "IN Octets", "OutPkts", "OutOctets", "ms", "class"], axis=1
            ).rename(columns={"ms": "duration_ms"}),
            True,
            {"sent_packets": "IN Pkts", "sent_bytes": "IN Octets", "milliseconds": "duration_ms"}
            | {"reply_packets": "OutPkts", "reply_bytes": "OutOctets"},
        ),
        (
            lambda f: f[["n_out", "b_out", "class"]].set_axis(
                ["packets", "bytes", "class"], axis=1
            ),
            True,
            {"packets": "packets", "bytes": "bytes"},
        ),
        (lambda f: f[f.n_in > 0], False, COLUMNS),
        (lambda f: f.assign(n_out=f.n_out / 7), False, COLUMNS),
        (lambda f: f.set_axis([*"uvwxy", "class"], axis=1), False, dict.fromkeys(COLUMNS, "")),
    ],
)
def test_init_proposes_columns(tmp_path, monkeypatch, change, in_force, columns):
    monkeypatch.chdir(tmp_path)
    change(export()).to_csv("flows.csv", index=False)
    with pytest.raises(SystemExit) as stop:
        main(["init", "flows.csv", "--label", "class", "--out", "s.toml"])
    assert stop.value.code == 0
    text = Path("s.toml").read_text()
    suite = tomli.loads(text)
    assert ("evasion" in suite["tracks"]) == ("constraints" in suite["datasets"][0]) == in_force
    entry = tomli.loads(text.replace("# constraints =", "constraints ="))["datasets"][0]
    assert entry["constraints"] == {"columns": columns}


REAL = {
    "unsw-nb15": ("argus", 0.99),
    "wustl-iiot": ("argus", 0.99),
    "ton-iot": ("zeek", 0.95),
    "x-iiotid": ("zeek", 0.95),
    "edge-iiotset": ("tshark", 0.03),
    "luflow": ("joy", 0.99),
    "westermo": ("icsflow", 0.95),
    "other/conn.log.labeled": ("zeek", 0.95),
}
"""Each one's meter, and the least share of its malicious rows that can change."""
JOINED = ["http_user_agent", "http_request_body_len", "ssl_cipher", "weird_name"]


@pytest.mark.parametrize("name", REAL)
def test_real_rows_meet_their_meter(name):
    if not (root := os.environ.get("SAGE_BENCH_TEST_DATA")):
        pytest.skip("SAGE_BENCH_TEST_DATA is not set")
    path, (meter, least) = Path(root, name), REAL[name]
    if path.is_file():
        dataset = OwnTable(path=path, label="label")
    else:
        dataset = sage_datasets()[name](keep=JOINED if name == "ton-iot" else [])
    data = stages.load(dataset, path)
    sender = data.constraints
    assert (sender.meter.name, data.table.sample) == (meter, name == "luflow")
    assert [n for n in data.features if sender.mark(n) == "unexplained"] == []
    assert all(check["used"] for check in sender.stated.checks)
    malicious = np.flatnonzero(data.y != data.benign)
    rows = malicious[:: 1 + len(malicious) // 1000]
    torch.manual_seed(0)
    levels, frame = regions(data, rows)
    for edits in levels[1:3]:
        box, x = edits.outer_box(), torch.stack([edits.sample() for _ in range(3)])
        assert ((box.lo - 1e-4 <= x) & (x <= box.hi + 1e-4)).all()
        assert (x != edits.x).any(2).any(0).float().mean() >= least
    again = edits.frame(frame, edits.repair(edits.low.lerp(edits.high, 0.1)))
    assert all(check["used"] for check in sb.fit_sender(sender.stated, again).checks)


@pytest.mark.parametrize(
    ("file", "label", "meter", "ends"),
    [
        ("x-iiotid/X-IIoTID.csv", "class2", "zeek", "source"),
        ("edge-iiotset/Normal.csv", "Attack_label", "tshark", "source"),
        ("luflow/2020.12.21.zip", "label", "joy", "both"),
        ("westermo/output_right.zip", "NST_M_Label", "icsflow", "both"),
    ],
)
def test_a_table_of_those_columns_gets_that_meter(file, label, meter, ends):
    if not (root := os.environ.get("SAGE_BENCH_TEST_DATA")):
        pytest.skip("SAGE_BENCH_TEST_DATA is not set")
    sender = OwnTable(path=Path(root, file), label=label).load(Path()).constraints
    assert (sender.meter.name, sender.ends) == (meter, ends)


def test_a_zeek_flow_of_bad_checksums_gains_a_syn():
    columns = "proto conn_state history duration orig_bytes resp_bytes orig_pkts orig_ip_bytes"
    rows = [("tcp", "OTH", "C", *[np.nan] * 3, 0, 0), ("tcp", "S0", "S", 3.0, 0, 0, 3, 180)] * 10
    frame = pd.DataFrame(rows, columns=columns.split()).assign(resp_pkts=0, resp_ip_bytes=0)
    frame["y"] = ["a", "b"] * 10
    data = constrained(label(sb.Table(frame, "y", constraints=constraints_for(frame, "zeek", []))))
    space = sb.Space.fit(frame, data.features)
    edits = sb.regions(data, space, np.arange(2), torch.from_numpy(space.encode(frame[:2])))[1]
    point = edits.start.clone()
    point[edits.names.index(("packets", "sent", 0))] = 2
    changed = edits.frame(frame[:2], point := edits.repair(point))
    assert changed[["conn_state", "history"]].to_numpy().tolist() == [["S0", "CS"], ["S0", "S"]]
    assert changed[["orig_pkts", "orig_ip_bytes"]].to_numpy().tolist() == [[2, 80], [5, 260]]
    x = edits.encode(edits.values(point))
    torch.testing.assert_close(x, torch.from_numpy(space.encode(changed)))
    assert edits.outer_box().contains(x).all()
