"""The two checks of `benchmarks/sender.py`, on a few generated flows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks import captures, flow_meters
from benchmarks.packet_edits import Habits
from benchmarks.sender import SUBJECTS, Subject, Trial
from sage_builtin.meters import cicflowmeter
from sage_builtin.meters.choice import constraints_for

HEADERS, SMALL, LARGE, UNLIMITED = range(4)


def java(packets):
    """The original CICFlowMeter's lengths and gaps, as its source has them."""
    rows = []
    for number, flow in packets.groupby("flow"):
        ends = {"fwd": flow[~flow["reply"]], "bwd": flow[flow["reply"]]}
        twice = np.append(flow["payload"], flow["payload"].iloc[0])
        series = {"pkt_len": twice, "flow_iat": 1e6 * np.diff(flow["time"])}
        row = {"flow": number, "source": "", "flow_duration": series["flow_iat"].sum()}
        for way, own in ends.items():
            series |= {f"{way}_pkt_len": own["payload"], f"{way}_iat": 1e6 * np.diff(own["time"])}
            row |= {f"tot_{way}_pkts": len(own), f"totlen_{way}_pkts": own["payload"].sum()}
            row[f"{way}_header_len"] = (own["header"] - 20).sum()
            row[f"{way}_iat_tot"] = series[f"{way}_iat"].sum()
        for name, values in series.items():
            for statistic in ("min", "max", "mean"):
                row[f"{name}_{statistic}"] = getattr(values, statistic)() if len(values) else 0
            row[f"{name}_std"] = np.std(values, ddof=1) if len(values) > 1 else 0
        row["fwd_seg_size_min"] = ends["fwd"]["header"].min() - 20
        row["pkt_size_avg"] = twice.sum() / len(flow)
        row["fwd_act_data_pkts"] = (ends["fwd"]["payload"].iloc[1:] > 0).sum()
        row["init_fwd_win_byts"] = flow["window"].iloc[0] if flow["proto"].iloc[0] == 6 else -1
        if row["flow_duration"] <= 120e6:
            rows.append(row)
    return pd.DataFrame(rows).round(6)


JAVA = Subject(
    java,
    lambda columns: cicflowmeter.original(),
    source="source",
    needs=None,
    skipped="source",
    rounding=((".*", 1e-6, 1e-3),),
    habits=Habits(lambda flow, like: {}, length=lambda packet: packet.payload),
)
QUICK = SUBJECTS | {"cicflowmeter in Java": JAVA}


@cache
def trial(name):
    subject = QUICK[name]
    if needed := subject.needs and flow_meters.missing(subject.needs):
        pytest.skip(f"needs {needed}")
    return Trial(subject, captures.generated(25 if name == "cicflowmeter" else 60, seed=0))


CASES = [
    (name, level, "source" if subject.one_way else ends)
    for name, subject in QUICK.items()
    for level, ends in ((SMALL, "source"), (LARGE, "both"))
]
CASES += [(name, UNLIMITED, "source") for name in ("argus", "nfpcapd -B", "sequences")]


@pytest.mark.parametrize(("name", "level", "ends"), CASES)
def test_an_attacks_edits_give_the_predicted_row(name, level, ends):
    outcome = trial(name).predictions(level, ends)
    assert outcome.failures == 0, str(outcome)
    assert outcome.edited > 0.75
    assert len(outcome.wrong) > 0.9 * len(trial(name).rows)


@pytest.mark.parametrize(("name", "level", "ends"), [*CASES, ("argus", HEADERS, "source")])
def test_edits_anywhere_stay_inside_the_outer_box(name, level, ends):
    outcome = trial(name).boxes(level, ends)
    assert outcome.failures == 0, str(outcome)
    assert outcome.edited > 0.5
    assert len(outcome.wrong) > len(trial(name).rows) / 2


@pytest.mark.parametrize("name", QUICK)
def test_every_flow_can_gain_packets_bytes_and_time(name):
    assert trial(name).can_add(SMALL, "source") == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "level", "columns"),
    [
        ("argus", HEADERS, ["Dur", "SrcPkts", "SrcBytes", "SrcLoad", "DIntPkt", "dTtl"]),
        ("nfstream", HEADERS, ["src2dst_stddev_ps", "dst2src_psh_packets", "src2dst_syn_packets"]),
        ("cicflowmeter", LARGE, ["fwd_seg_size_min", "flow_iat_min", "idle_max"]),
        ("cicflowmeter in Java", HEADERS, ["pkt_len_std", "flow_iat_max"]),
    ],
)
def test_a_column_that_cannot_move_has_a_box_of_no_width(name, level, columns):
    for column, (low, high) in trial(name).region(level, "source").ranges(columns).items():
        assert np.array_equal(low, high, equal_nan=True), column


@pytest.mark.parametrize("name", [n for n, subject in QUICK.items() if not subject.only_tcp])
def test_the_rows_tell_which_meter_wrote_them(name):
    rows = trial(name).rows
    found, expected = constraints_for(rows, "auto", []).meter, QUICK[name].table(list(rows))
    assert (found.name, found.link, found.adds) == (expected.name, expected.link, expected.adds)


@pytest.mark.parametrize(
    "names",
    [
        ["Total Fwd Packets", "Total Length of Fwd Packets", "act_data_pkt_fwd", "CWE Flag Count"],
        ["Tot Fwd Pkts", "TotLen Fwd Pkts", "Fwd Act Data Pkts", "Fwd Blk Rate Avg"],
        [
            "Total Fwd Packet",
            "Fwd Packets Length Total",
            "FWD Init Win Bytes",
            "Fwd Bytes/Bulk Avg",
        ],
    ],
)
def test_cicflowmeter_knows_each_versions_spelling(names):
    meter = cicflowmeter.spelt(cicflowmeter.corrected(), names)
    assert [meter.moved[name] for name in names[:2]] == ["sent_packets", "sent_payload"]
    assert set(names) <= {*meter.moved, *meter.reach}
