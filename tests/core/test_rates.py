"""Detection and false-alarm rates speak of a file's flows, however its duplicates were split."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest, norm

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_bench.evaluation import metrics, stages
from sage_bench.evaluation.sample import Sample
from sage_bench.guard.export import export

BLOCKS = {0.0: 0.55, 1.0: 0.2, 9.0: 0.05}
"""Sizes that many benign flows share, and their shares. The last looks like an attack."""


def flooded(rows, seed):
    random = np.random.default_rng(seed)
    attack = random.random(rows) < 0.4
    size = random.normal(np.where(attack, 8, 4), 1.5)
    block = random.choice([*BLOCKS, np.nan], rows, p=[*BLOCKS.values(), 0.2])
    size = np.where(attack | np.isnan(block), size, block)
    kind = np.where(attack, "attack", "normal")
    return pd.DataFrame({"size": size, "twice": 2 * size, "label": kind})


def above(limit, parts, rows):
    return (parts.space.decode(rows.x.numpy())["size"] > limit).to_numpy(int)


@pytest.mark.parametrize(("hits", "trials"), [(0, 25), (3, 40), (99, 100), (60, 60)])
def test_the_interval_is_clopper_and_pearsons(hits, trials):
    expected = binomtest(hits, trials).proportion_ci()
    assert metrics.interval(hits / trials, trials) == pytest.approx(list(expected))


def test_intervals_cover_the_true_rate_of_a_flooded_file():
    truth, covered, skewed = 0.05 + 0.2 * norm.sf(5.5, 4, 1.5), [], []
    for seed in range(60):
        parts = split(label(sb.Table(flooded(4000, seed), "label", "normal")))
        rows = stages.sample(parts, ["test"], None, "cpu")
        record = rows.scores(above(5.5, parts, rows))
        low, high = record["false_alarm_rate_interval"]
        covered.append(low <= truth <= high)
        assert high - low < 0.07
        assert record["rows"] == np.sum(record["confusion"]) == len(parts.test)
        skewed.append(record["confusion"][0][1] / sum(record["confusion"][0]))
    assert np.mean(covered) >= 0.93
    assert np.mean(skewed) > 1.5 * truth, "the test rows alone would do, so the test is too easy"


def test_every_track_agrees_with_the_guard_on_new_flows(tmp_path):
    flooded(8000, 0).to_csv(tmp_path / "flows.csv", index=False)
    table = {"use": "table", "path": str(tmp_path / "flows.csv"), "label": "label"}
    table["constraints"] = {"controlled": {"size": {}}}
    brief = {"eps": [0.1], "max_rows": 400, "restarts": 1, "queries": 5}
    suite = {"datasets": [table], "model": {"epochs": 10, "learning_rate": 0.02}}
    suite["tracks"] = {"transfer": {}, "worst-case": brief, "evasion": {"queries": 8}}
    results = sb.run(suite, out=tmp_path / "run", cache_dir=tmp_path / "cache")
    new = flooded(50_000, 1)
    clean = [record.model_dump() for record in results.records if record.attack == "clean"]
    assert len(clean) == 3
    for record in clean:
        export(tmp_path / "run", "none", tmp_path / "guard", with_threshold="threshold" in record)
        alarms = sb.Guard.load(tmp_path / "guard").predict(new)["prediction"] == "attack"
        truth = alarms.groupby(new["label"]).mean()
        for rate, kind in ("false_alarm_rate", "normal"), ("detection_rate", "attack"):
            low, high = record[f"{rate}_interval"]
            assert abs(record[rate] - truth[kind]) < high - low < 0.15  # four standard errors


def test_a_users_own_test_rows_give_their_own_rate_and_count():
    frame = flooded(3000, 0)
    parts = split(label(sb.Table(frame, "label", "normal", test=np.arange(3000) >= 2800)))
    rows = stages.sample(parts, ["test"], None, "cpu")
    record, benign = rows.scores(above(5.5, parts, rows)), frame[2800:].query("label == 'normal'")
    assert record["false_alarm_rate"] == pytest.approx((benign["size"] > 5.5).mean())
    assert record["false_alarm_rate_distinct"] == benign["size"].nunique()


def test_flows_that_no_row_stands_for_widen_the_interval():
    parts = split(label(sb.Table(flooded(4000, 0), "label", "normal")))
    rows = Sample.of(parts, parts.test[parts.test.y == 1])
    low, high = rows.rates(above(5.5, parts, rows))["false_alarm_rate_interval"]
    assert (low, high) == pytest.approx((0.05, 0.25), abs=0.025)


def test_rows_that_are_encoded_apart_do_not_overlap():
    random = np.random.default_rng(0)
    pairs = random.permutation(100 * 100)
    frame = pd.DataFrame({"size": pairs % 100, "service": [f"s{k}" for k in pairs // 100]})
    frame = frame[frame["service"].str[1:].astype(int) < 60].reset_index(drop=True)
    frame["label"], test = random.choice(["a", "b"], 6000), np.arange(6000) >= 5000
    parts = split(label(sb.Table(frame, "label", test=test)))
    assert (parts.overlap, parts.distinct) == (0, len(torch.unique(parts.test.x, dim=0)))
    assert parts.distinct == 1000


def test_a_rare_spelling_of_a_common_value_stays_with_its_duplicates():
    frame = pd.DataFrame({"size": np.arange(8000) % 2000, "proto": "tcp"})
    frame.loc[:3, "proto"], frame["label"] = "TCP", np.where(frame["size"] % 2, "a", "b")
    assert split(label(sb.Table(frame, "label"))).overlap == 0


def test_a_real_log_with_floods_has_one_false_alarm_rate_whatever_the_seed(data_dir, tmp_path):
    path = data_dir / "other" / "conn.log.labeled"
    suite = {
        "seeds": [0, 1, 2],
        "datasets": [{"use": "table", "path": str(path), "label": "label"}],
    }
    results = sb.run(suite | {"model": {"epochs": 10}}, out=tmp_path, cache_dir=tmp_path / "cache")
    benign = sb.read_table(path).frame["label"] == "Benign"
    for record in results.records:
        export(tmp_path, "none", tmp_path / "guard", seed=record.seed)
        answers = sb.Guard.load(tmp_path / "guard").predict(path)["prediction"]
        low, high = record.false_alarm_rate_interval
        assert low <= (answers[benign] != "Benign").mean() <= high < low + 0.15
