"""A damaged results file gives a report or one message, and never a traceback."""

import json
import random

import pytest

from sage_bench.report import plots

JUNK = [None, True, -1, 0, 1e308, 10**30, "", "x", "worst", [], [None], [[1]], {}, {"a": {}}]
SCORES = {"none": [0.3, 0.31], "armour": [0.8, 0.81], "pick": [0.7, 0.72]}
REPORT = {
    "views": [{"kind": k, "title": "T"} for k in ("datasets", "latency", "averages")],
    "claims": [{"text": "C", "system": "pick", "rival": "armour"}],
}


def damage(node, draw):
    """Replace or remove one value, at a random depth."""
    key = draw.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and draw.random() < 0.85:
        damage(node[key], draw)
    elif draw.random() < 0.25:
        del node[key]
    else:
        node[key] = draw.choice(JUNK)


@pytest.mark.parametrize("name", ["report", "leaderboard"])
def test_fuzzed_results(make, command, tmp_path, monkeypatch, name):
    monkeypatch.setattr(plots, "save", lambda figure, path: None)
    path, statuses = tmp_path / "results.json", set()
    for seed in range(80):
        results = make(SCORES, ("transfer", "worst-case"), selectors=["pick"])
        results["suite"]["report"] = REPORT
        results = json.loads(json.dumps(results))
        damage(results, random.Random(seed))
        path.write_text(json.dumps(results))
        status, _, errors = command(name, path, "--out", tmp_path / "out")
        assert (status, errors) == (0, "") or (status, errors.count("\n")) == (2, 1), (seed, errors)
        assert status == 0 or str(path) in errors
        statuses.add(status)
    assert statuses == {0, 2}


@pytest.mark.parametrize(
    "content", [b"", b'{"format": 1, "sui', b"\xff\xfe", b"[" * 100_000, b"[]"]
)
def test_a_file_that_is_not_results(command, tmp_path, content):
    (tmp_path / "results.json").write_bytes(content)
    status, _, errors = command("report", tmp_path)
    assert status == 2 and "is not a results file" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


@pytest.mark.parametrize(
    ("change", "message"), [({}, "twice"), ({"attack": "new", "macro_f1": 81.0}, "macro_f1 = 81.0")]
)
def test_a_record_that_would_skew_an_average(make, command, tmp_path, change, message):
    results = make(SCORES)
    results["records"].append(results["records"][1] | change)
    (tmp_path / "results.json").write_text(json.dumps(results))
    status, _, errors = command("report", tmp_path)
    assert status == 2 and message in errors
