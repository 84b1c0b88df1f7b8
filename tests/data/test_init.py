"""`sage-bench init`."""

import json

import numpy as np
import pandas as pd
import pytest
import tomli
from scipy.stats import norm

import sage_bench as sb
from sage_bench.cli import main
from sage_bench.data.table import label
from sage_bench.engine import suite
from sage_bench.plugins.registry import Registry
from sage_builtin.datasets.synthetic import flows


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def read(path):
    return label(suite.load(path, Registry()).datasets[0].build().load(path.parent))


def test_the_suite_runs_as_it_is(command, tmp_path):
    flows(300, 0).assign(host="10.0.0.1").to_csv("flows.csv")
    assert command("init", "flows.csv", "--label", "Kind", "--out", "suites/plant.toml")[0] == 0
    entry = tomli.loads((tmp_path / "suites/plant.toml").read_text())["datasets"][0]
    assert (entry["path"], entry["benign"]) == ("../flows.csv", "normal")
    assert entry["drop"] == ["Unnamed: 0", "host"]
    (tmp_path / "short.toml").write_text('extend = "suites/plant.toml"\nmodel.epochs = 1')
    code, output = command("run", "short.toml", "--out", "run", "--cache-dir", "cache", "--jobs", 1)
    assert code == 0, output
    records = json.loads((tmp_path / "run/results.json").read_text())["records"]
    assert {"none", "sage"} < {r["system"] for r in records if r["track"] == "worst-case"}


def test_deleting_a_line_overrules_a_drop(command, tmp_path):
    flows(200, 0).assign(port=[80, 443] * 100).to_csv("flows.csv", index=False)
    command("init", "flows.csv", "--label", "kind", "--out", "s.toml")
    out = tmp_path / "s.toml"
    assert "port" not in read(out).features
    out.write_text(out.read_text().replace('    "port",  # a port number\n', ""))
    assert "port" in read(out).features


def test_text_from_the_file_stays_text(command, tmp_path):
    odd = 'a"\nseeds = [7]\\ {{ 1 }} \x7f é😀'
    frame = flows(200, 0).rename(columns={"rate": odd}).replace({"scan": odd}).astype(object)
    frame.loc[5, "duration"] = odd
    frame.to_csv("flows.csv", index=False)
    assert command("init", "flows.csv", "--label", "kind", "--out", "s.toml")[0] == 0
    data = read(tmp_path / "s.toml")
    assert odd in data.features
    assert odd in data.classes
    assert data.table.frame["duration"].isna().sum() == 1


def test_a_file_with_no_header_needs_columns(command, tmp_path):
    frame = flows(200, 0)
    frame.to_csv("flows.csv", index=False, header=False)
    words = ["init", "flows.csv", "--label", "kind", "--out", "s.toml"]
    code, output = command(*words)
    assert (code, (tmp_path / "s.toml").exists()) == (2, False)
    assert "--columns" in output
    assert command(*words, "--columns", ",".join(frame), "--set", "target=two-class")[0] == 0
    assert read(tmp_path / "s.toml").describe()["classes"] == {"normal": 110, "attack": 90}


def test_nothing_is_overwritten(command, tmp_path):
    (tmp_path / "s.toml").write_text("mine")
    assert command("init", "flows.csv", "--label", "kind", "--out", "s.toml")[0] == 2
    assert (tmp_path / "s.toml").read_text() == "mine"


def test_benign_repeats_and_no_attack_is_suggested(command, tmp_path):
    kinds = ["web", "backup", "mail", "flood", "flood"] * 60
    flows(300, 0).assign(kind=kinds).to_csv("flows.csv", index=False)
    assert command("init", "flows.csv", "--label", "kind", "--out", "none.toml")[0] == 0
    lines = (tmp_path / "none.toml").read_text().splitlines()
    assert not any("benign =" in line and "flood" in line for line in lines)
    harmless = ["--benign", "web", "--benign", "backup", "--benign", "m*"]
    assert command("init", "flows.csv", "--label", "kind", *harmless, "--out", "s.toml")[0] == 0
    assert read(tmp_path / "s.toml").y.tolist() == [0, 0, 0, 1, 1] * 60


def test_a_wrapped_counter_costs_the_suite_no_accuracy(command, tmp_path):
    random = np.random.default_rng(0)
    attack = random.random(4000) < 0.5
    sent = random.lognormal(5 + 2 * attack, 0.4).round()
    rows = pd.DataFrame({"sent": sent, "noise": random.random(4000), "label": attack.astype(int)})
    rows.loc[:7, "sent"] = 2**32 - 1
    rows.to_csv("flows.csv", index=False)
    assert command("init", "flows.csv", "--label", "label", "--out", "s.toml")[0] == 0
    written = tomli.loads((tmp_path / "s.toml").read_text())
    kept = {key: written[key] for key in ("datasets", "scaling", "model")}
    (record,) = sb.run(kept, cache_dir="cache").records
    assert record.accuracy > norm.cdf(1 / 0.4) - 0.02  # Bayes's accuracy
