"""`load_dataset`, `train` and `evaluate` give what the command gives, with the rows in hand."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.plugins.registry import Registry

MODEL = {"hidden": [12], "epochs": 3, "learning_rate": 0.02}
TRACKS = {
    "transfer": {"test_eps": [0.2]},
    "white-box": {"eps": [0.2], "attacks": ["fgsm"]},
    "worst-case": {"eps": [0.2], "restarts": 1, "queries": 5},
    "evasion": {"queries": 16},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return sb.load_dataset("synthetic", seed=3, max_rows=1500, model=MODEL, cache_dir=cache)


@pytest.mark.parametrize("track", TRACKS)
def test_the_records_are_the_commands_and_the_rows_earn_them(data, track):
    detector = sb.train("trades", data, steps=2)
    replayed = {"attacks": ["fgsm"]} if track == "transfer" else {}
    results = sb.evaluate(detector, data, track, **TRACKS[track], **replayed)
    suite = {"datasets": [{"use": "synthetic", "max_rows": 1500}], "seeds": [3], "model": MODEL}
    suite |= replayed | {
        "defenses": [{"use": "trades", "steps": 2}],
        "tracks": {track: TRACKS[track]},
    }
    whole = sb.run(suite, cache_dir=data.options["cache_dir"])
    assert results.records == [record for record in whole.records if record.system == "trades"]
    assert all(step.cached for step in whole.timings if step.name == "trades")
    for record, rows in zip(results.records, results.attacked, strict=True):
        scores = sb.scores(detector, rows.x)
        scores[:, 0] += getattr(record, "threshold", 0)
        assert torch.equal(scores.argmax(1), rows.answer)
        assert (rows.answer == rows.y).double().mean() == pytest.approx(record.accuracy)
    assert len(results.outcomes()) == len(results.records) * len(data.test)


def test_any_module_is_scored_as_it_now_is(data):
    detector = sb.train("none", data)
    before = sb.evaluate(detector, data, "transfer").records[0]
    assert (
        sb.evaluate(copy.deepcopy(detector), data, "transfer").records[0].accuracy
        == before.accuracy
    )
    for parameter in detector[-1].parameters():
        parameter.data.neg_()
    assert sb.evaluate(detector, data, "transfer").records[0].accuracy == pytest.approx(
        1 - before.accuracy
    )


def test_a_mistake_is_one_error(data):
    with pytest.raises(sb.InputError, match="Did you mean 'evasion'"):
        sb.evaluate(sb.train("none", data), data, "evasin")
    with pytest.raises(sb.MethodError, match="gives 5 scores for 2 classes"):
        sb.evaluate(nn.Linear(data.space.width, 5), data, "transfer")


def test_a_defense_can_train_within_the_datasets_constraints(data):
    class Spy(sb.Defense):
        def fit(self, task):
            threat, rows = task.threat("small"), task.validation
            region = threat.region(rows.x)
            aim = sb.margin(1 - rows.y)  # these attacks are larger than benign flows already
            moved = sb.ascend(task.baseline, rows.x, aim, region, 3, threat.eps)
            assert torch.equal(moved[rows.y == task.benign], rows.x[rows.y == task.benign])
            assert region.contains(moved).all() and region.outer_box().contains(moved).all()
            assert not region.contains(rows.x - 1).any()
            before, after = (task.space.decode(x.numpy()) for x in (rows.x, moved))
            grown = (after["src_bytes"] - before["src_bytes"]).round()
            assert 0.9 < (grown / (before["src_bytes"] / 5).clip(lower=500)).max() < 1.001
            assert grown.min() >= 0
            assert np.allclose(
                after["src_mean"], after["src_bytes"] / after["src_packets"], rtol=0.01, atol=0.5
            )
            assert task.threat(0.1).constraints and len(task.threat(0.1).train) == len(task.train)
            return task.baseline

    assert isinstance(sb.train(Spy, data), nn.Module)


def test_every_defense_that_trains_the_suites_net_trains_a_resnet(tmp_path):
    model = {"use": "resnet", "hidden": [16], "width": 16, "epochs": 3, "learning_rate": 0.01}
    data = sb.load_dataset("synthetic", max_rows=1500, model=model, cache_dir=tmp_path)
    others = {"model", "forest", "gradient-boosting", "certified", "robust-trees"}
    methods = Registry().methods["defenses"].values()
    for name in (
        m.name for m in methods if m.name not in others and "bridges" not in m.cls.__module__
    ):
        detector = sb.train(name, data)
        assert any(isinstance(part, nn.BatchNorm1d) for part in detector.modules()), name
        assert (sb.predict(detector, data.test.x) == data.test.y).double().mean() > 0.65, name


def test_a_track_that_trains_in_its_own_way_still_scores_the_detector_given(data):
    detector = sb.train("pgd-at", data, eps=0.3, steps=2)
    results = sb.evaluate(detector, data, "published", attacks=["fgsm"], test_eps=[0.2])
    assert all(torch.equal(sb.predict(detector, rows.x), rows.answer) for rows in results.attacked)
    doubled = sb.evaluate(copy.deepcopy(detector).double(), data, "transfer")
    assert torch.equal(doubled.attacked[0].answer, sb.predict(detector, data.test.x))


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A file with a flood of duplicates, in the working folder."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"packets": random.integers(1, 20, 900), "ttl": random.integers(9, 99, 900)}
    )
    rows[:300] = 3, 64
    rows.assign(label=np.where(rows["ttl"] > 50, "normal", "bad")).to_csv("f.csv", index=False)
    return {"path": "f.csv", "label": "label", "model": MODEL, "cache_dir": "cache"}


def test_data_stays_the_file_that_was_loaded(table, tmp_path, monkeypatch):
    data = sb.load_dataset("table", **table)
    monkeypatch.chdir(tmp_path / "cache")
    (rows,) = sb.evaluate(sb.train("none", data), data, "transfer").attacked
    assert torch.equal(rows.source, data.test.source) and torch.equal(rows.x, data.test.x)
    with (tmp_path / "f.csv").open("a") as file:
        file.write("1,2,bad\n")
    with pytest.raises(sb.InputError, match="have changed"):
        sb.train("none", data)


def test_an_added_attack_copes_with_rows_that_control_little(table):
    stated = {"controlled": {"packets": {"grow": True}, "ttl": {"when": "packets < 3"}}}
    data = sb.load_dataset("table", **table, constraints=stated)
    results = sb.evaluate(sb.train("none", data), data, "evasion", queries=8, attacks=["zoo"])
    assert "zoo" in results.records[-1].found_by
    for wrong, message in [
        ({"name": "clean"}, "reserved"),
        ({"per_dataset": {"tabel": {}}}, "'table'"),
    ]:
        with pytest.raises(sb.InputError, match=message):
            sb.evaluate(sb.train("none", data), data, "evasion", attacks=[{"use": "pgd"} | wrong])
