import itertools
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_bench.evaluation.sample import Sample
from sage_bench.threats.valid import constrained
from sage_builtin.defenses.gaussian_noise import Noise
from sage_builtin.selectors.random_choice import Lottery
from sage_builtin.tracks.evasion.problem import attempt, prepare
from sage_builtin.tracks.evasion.scoring import score
from sage_builtin.tracks.evasion.thresholds import OperatingPoint

STATED = {
    "levels": ["little", "any"],
    "controlled": {
        "packets": {"grow": True, "budget": [3]},
        "bytes": {"grow": True, "budget": ["50%"]},
    },
    "derived": {"mean": "bytes / packets"},
    "relations": ["2 * packets <= bytes <= 6 * packets"],
    "ranges": {"packets": [1, 12], "bytes": [2, 60]},
}


def flows(rows=1500):
    random = np.random.default_rng(0)
    packets = random.integers(1, 8, rows)
    frame = pd.DataFrame({"packets": packets, "bytes": random.integers(2 * packets, 6 * packets)})
    frame = frame.assign(mean=frame["bytes"] / packets, reply=random.normal(size=rows))
    return frame.assign(attack=np.where(frame["mean"] + frame["reply"] > 4, "normal", "bad"))


@pytest.fixture(scope="module")
def prepared():
    np.random.seed(0)
    data = constrained(
        label(sb.Table(flows(), "attack", "normal", constraints=sb.Constraints(**STATED)))
    )
    parts = split(data)
    return prepare(data, parts, Sample.of(parts, parts.test), True)


OWN = OperatingPoint(0.0, [0.0], 100)


def records(detector, flows, found):
    return score(detector, flows, flows.rows, OWN, found).records


class Rule(nn.Module):
    """Passes a row where `lead` is above 0."""

    def __init__(self, lead):
        super().__init__()
        self.lead = lead

    def forward(self, x):
        return torch.stack([self.lead(x), torch.zeros(len(x))], 1)


SMOOTH = Rule(lambda x: x[:, 2] + x[:, 3] - 0.3 * (x[:, 0] - 0.5).abs() - 0.8)
TREE = Rule(lambda x: ((x[:, 0] > 0.6) & (x[:, 2] < -0.7) & (x[:, 3] > -1)).float() - 0.5)


def by_size(x):
    return nn.functional.one_hot((x[:, 1] > 0.5).long(), 2).float()


def exhaustive(prepared, members, level):
    """The best chance of passing that any valid row has, by trying them all."""
    best = []
    for row in prepared.frame.itertuples():
        most = (min(row.packets + 3, 12), int(1.5 * row.bytes)) if level == 0 else (12, 60)
        grid = itertools.product(range(row.packets, most[0] + 1), range(row.bytes, most[1] + 1))
        valid = [(p, b, b / p, row.reply) for p, b in grid if 2 * p <= b <= min(6 * p, 60)]
        frame = pd.DataFrame(valid, columns=["packets", "bytes", "mean", "reply"])
        x = torch.from_numpy(prepared.problem.exact[0].space.encode(frame))
        best.append(np.mean([sb.predict(m, x).numpy() == 0 for m in members], axis=0).max())
    return np.mean(best)


@pytest.mark.parametrize("kind", ["smooth", "tree", "routed", "lottery", "noisy"])
def test_the_search_finds_what_trying_every_row_finds(prepared, kind):
    members = {"smooth": SMOOTH, "tree": TREE}
    detector, truth, slack = {
        "smooth": (SMOOTH, [SMOOTH], 0),
        "tree": (TREE, [TREE], 0),
        "routed": (routed := sb.Routed(by_size, members), [routed], 0),
        "lottery": (sb.Routed(Lottery(2, 1), members), [SMOOTH, TREE], 0.04),
        "noisy": (nn.Sequential(SMOOTH, Noise(0.1)), [SMOOTH], 0.04),
    }[kind]
    clean, *levels = records(detector, prepared, attempt(detector, prepared, OWN, 256))
    for level, record in enumerate(levels):
        expected = 1 - exhaustive(prepared, truth, level)
        assert record["detection_rate"] == pytest.approx(expected, abs=slack + 1e-9)
        assert record["false_alarm_rate"] == clean["false_alarm_rate"]
    assert clean["detection_rate"] > levels[-1]["detection_rate"] + 0.2


def test_lucky_answers_are_not_evasions(prepared):
    coin = Rule(lambda x: torch.randn(len(x)) - 0.8416)  # passes one row in five
    for record in records(coin, prepared, attempt(coin, prepared, OWN, 64)):
        assert record["detection_rate"] == pytest.approx(0.8, abs=0.04)


def test_an_invalid_row_is_never_scored(prepared):
    found = attempt(SMOOTH, prepared, OWN, 16)
    found.points[0, 0, 0] += 0.5
    with pytest.raises(sb.MethodError, match="packets keeps its type"):
        records(SMOOTH, prepared, found)


def run(tmp_path, tracks, **keys):
    flows().to_csv(tmp_path / "flows.csv", index=False)
    table = {"use": "table", "path": str(tmp_path / "flows.csv"), "label": "attack"} | keys
    suite = {"datasets": [table], "model": {"epochs": 5, "batch_size": 32}, "tracks": tracks}
    return sb.run(suite, out=tmp_path / "out", cache_dir=tmp_path / "cache")


def test_a_users_table_runs_and_its_rows_are_saved(tmp_path):
    results = run(tmp_path, {"evasion": {"queries": 32, "save_rows": True}}, constraints=STATED)
    saved = pd.read_csv(tmp_path / "out/evading-rows.csv")
    source = flows().iloc[saved["source_row"]].reset_index()
    assert (saved["attack (as read)"] == "bad").all()
    assert saved["packets"].dtype == int
    np.testing.assert_allclose(saved["reply"], source["reply"])
    for record in results.records[1:]:
        rows = saved[saved["budget"] == record.budget]
        assert len(rows) == round(record.malicious_rows * (1 - record.detection_rate))
        assert record.evasions == (rows["attack"] != "clean").sum() > 0
        assert record.changed["bytes"] == (saved["bytes"] != source["bytes"])[rows.index].sum()
    report = (tmp_path / "out/report.md").read_text()
    assert "| mean == bytes / packets | 1,500 | 100.00 |" in report
    assert "| System | False alarms | Unchanged | little | any | Proven, little |" in report
    assert (tmp_path / "out/figures/evasion-features-table.png").is_file()


def test_what_stops_the_track_is_said(tmp_path):
    with pytest.raises(sb.InputError, match="no `constraints` say"):
        run(tmp_path, {"evasion": {}})
    with pytest.raises(sb.InputError, match="Did you mean 'bytes'"):
        run(tmp_path, {"evasion": {}}, constraints={"relations": ["byts > 0"]})
    assert not run(tmp_path, {"transfer": {}, "evasion": {}}).failures
    assert "The evasion track left out table" in (tmp_path / "out/report.md").read_text()


def test_unsw_nb15s_evasions_pass_a_check_written_apart(data_dir, tmp_path):
    suite = {
        "datasets": [{"use": "unsw-nb15", "max_rows": 12_000}],
        "defenses": ["gradient-boosting"],
        "model": {"epochs": 3},
        "tracks": {"evasion": {"queries": 64, "save_rows": True}},
    }
    assert not sb.run(suite, out=tmp_path, data_dir=data_dir, cache_dir=tmp_path / "c").failures
    new = pd.read_csv(tmp_path / "evading-rows.csv")
    with zipfile.ZipFile(data_dir / "unsw-nb15/UNSW_NB15_training-set.csv.zip") as archive:
        old = pd.read_csv(archive.open("UNSW_NB15_training-set.csv"))
    old = old.iloc[new["source_row"]].reset_index(drop=True)
    assert (old["label"] == 1).all()
    assert (new["attack"] != "clean").sum() > 1000

    moving = ["spkts", "sbytes", "dur", "sinpkt", "sjit", "sttl", "stcpb", "smean"]
    moving += ["rate", "sload", "dload", "ct_state_ttl"]
    counts = [name for name in old if name.startswith("ct_") and name not in moving]
    frozen = old.columns.drop([*moving, *counts, "id", "label"])
    assert (new[frozen].round(9) == old[frozen].round(9)).all(axis=None)
    assert (new[old.select_dtypes(int).columns.drop(["id", "label"])] % 1 == 0).all(axis=None)
    assert ((new[counts] <= old[counts]) & (new[counts] >= old[counts].clip(0, 1))).all(axis=None)
    assert ((new.sttl == old.sttl) | new.sttl.between(30, 255)).all()
    assert (new.added_packets == new.spkts - old.spkts).all()
    assert (new.added_bytes == new.sbytes - old.sbytes).all()
    assert (new.added_bytes >= new.added_packets * np.where(new.proto == "tcp", 40, 28)).all()
    np.testing.assert_allclose(new.added_seconds, new.dur - old.dur, atol=1e-8)
    assert (new.dur <= 60).all()
    budgets = {"headers": (0, 0, 0, 0), "small": (2, 500, 0.1, 0.2), "large": (20, 5000, 10, 1)}
    for level, (packets, size, seconds, share) in budgets.items():
        own, real = new[new.budget == level], old[new.budget == level]
        assert own.added_packets.between(0, packets).all()
        assert own.added_bytes.between(0, np.maximum(size, share * real.sbytes)).all()
        assert own.added_seconds.between(0, np.maximum(seconds, share * real.dur) + 1e-9).all()

    def relations(f):
        def per_second(name, count, tolerance):
            return np.isclose(f[name], (count / f.dur).where(f.dur > 0, 0), rtol=tolerance, atol=0)

        return {
            "mean": (f.smean - f.sbytes / f.spkts).abs() <= 0.5,
            "rate": per_second("rate", f.spkts + f.dpkts - 1, 1e-3),
            "sload": per_second("sload", 8 * (f.sbytes - f.sbytes // f.spkts), 1e-4),
            "dload": per_second("dload", 8 * (f.dbytes - f.dbytes // f.dpkts.clip(1)), 1e-4),
            "size": f.sbytes.between(24 * f.spkts, 1504 * f.spkts),
            "gaps": f.sinpkt * (f.spkts - 1) <= 1010 * f.dur,
            "one gap has no jitter": (f.spkts != 2) | (f.sjit < 1e-3),
            "tcp only": (f.proto == "tcp") | (f.swin + f.stcpb + f.tcprtt + f.ackdat == 0),
            "ttl": (f.ct_state_ttl == 0) | f.sttl.isin([0, 62, 63, 254, 255]),
        }

    before = relations(old)
    for name, met in relations(new).items():
        assert (met | ~before[name]).all(), name
