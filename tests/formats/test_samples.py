"""Files that a release wrote open whole in every later one. `tests/guard` opens the guard."""

import json
from pathlib import Path

import sage_bench as sb
from sage_bench.engine.suite import load
from sage_bench.plugins.registry import Registry

HERE = Path(__file__).parent
STORED = json.loads((HERE / "sample-1-results.json").read_text())


def holds(whole, part):
    """Whether `whole` has all of `part`, and perhaps more keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_suite_of_format_1_means_what_it_meant():
    suite = load(HERE / "sample-1.toml", Registry()).dump()
    assert suite["tracks"]["worst-case"]["battery"] == 3  # it names none, so it gets today's
    suite["tracks"]["worst-case"]["battery"] = 1
    assert holds(suite, STORED["suite"])


def test_results_of_format_1_keep_every_field_and_can_be_drawn(cli, tmp_path):
    path = HERE / "sample-1-results.json"
    assert holds(sb.Results.load(path).model_dump(mode="json"), STORED)
    assert cli("report", path, "--out", tmp_path).status == 0
    assert cli("leaderboard", path, "--out", tmp_path).status == 0
    assert "pgd-at-2" in (tmp_path / "report.md").read_text()
    assert "pgd-at-2" in (tmp_path / "leaderboard.md").read_text()
