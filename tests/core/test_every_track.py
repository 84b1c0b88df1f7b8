"""The same awkward detectors go through every track, and anyone can add a track or an attack."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.plugins.registry import Registry

DATA = {"datasets": [{"use": "synthetic", "max_rows": 1500}], "model": {"epochs": 3}}
TRACKS = {
    "transfer": {"test_eps": [0.1]},
    "published": {"test_eps": [0.1]},
    "white-box": {"eps": [0.1]},
    "worst-case": {"eps": [0.1], "restarts": 1, "queries": 5, "updates": 2, "draws": 4},
    "evasion": {"queries": 16},
}
AWKWARD = {
    "numpy": lambda net, x: net(torch.from_numpy(x.numpy())),
    "labels": lambda net, x: nn.functional.one_hot(net(x).argmax(1), 2),
    "noisy": lambda net, x: net(x) + 0.05 * torch.randn(len(x), 2),
    "overwrites": lambda net, x: net(x.clone()) + 0 * x.detach().zero_()[:, :1].clone(),
    "batch": lambda net, x: net(x - x.mean(0)),
}


class Wrapped(nn.Module):
    def __init__(self, net, how):
        super().__init__()
        self.net, self.how = net, how

    def forward(self, x):
        return AWKWARD[self.how](self.net, x)


class Awkward(sb.Defense):
    how: str

    def fit(self, task):
        return Wrapped(task.baseline, self.how)


def test_each_track_is_listed_here():
    assert set(Registry().methods["tracks"]) == set(TRACKS)


@pytest.mark.filterwarnings("ignore:.*failed")
@pytest.mark.parametrize("track", TRACKS)
def test_awkward_detectors_are_scored_and_cheats_are_refused(track, tmp_path):
    defenses = [{"use": Awkward, "name": how, "how": how} for how in AWKWARD]
    suite = DATA | {"attacks": ["fgsm"], "defenses": defenses, "tracks": {track: TRACKS[track]}}
    results = sb.run(suite | {"portfolio": []}, cache_dir=tmp_path)
    searches = track not in ("transfer", "published")
    assert {f.name for f in results.failures} == ({"batch"} if searches else set())
    assert all("other rows in its batch" in f.error for f in results.failures)
    clean = results.frame().query("attack == 'clean'").set_index("system")["accuracy"]
    alike = ["numpy", "overwrites", *["labels"] * (track != "evasion")]  # labels have no threshold
    assert np.allclose(clean[alike], clean["none"])
    assert clean["noisy"] == pytest.approx(clean["none"], abs=0.05)


PACKAGE = '''
import torch
from torch import nn
import sage_bench as sb

class Door(nn.Module):
    """Robust, but for one narrow band of the first column, in which every row passes."""
    def __init__(self, net):
        super().__init__()
        self.net = net
    def forward(self, x):
        found = self.net(x)
        door = ((x[:, self.column] * 100) % 1 - 0.37).abs() < 1e-5 * self.width
        return torch.where(door[:, None], found.new_tensor([9.0, 0.0]), found)

class Backdoored(sb.Defense):
    def fit(self, task):
        door = Door(task.baseline)
        door.column, door.width = task.space.columns.index("duration"), 2
        return door

class Key(sb.Attack):
    def perturb(self, detector, x, y, threat):
        column, moved = threat.space.columns.index("duration"), x.clone()
        moved[:, column] = ((x[:, column] * 100 - 0.37).ceil() + 0.37) / 100
        return moved

class Wide(sb.Model):
    factor: int = 2
    def new_net(self, inputs, hidden, classes):
        width = self.factor * hidden[0]
        return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, classes))

class Census(sb.Track):
    """How many parameters a system has, against a thousand."""
    title = "A census"
    metric = "thrift"
    def plan(self, steps):
        for system, detector in steps.systems.items():
            yield system, steps.step("evaluate", system, count, detector=detector)

def count(detector):
    width = next(detector.parameters()).shape[0]
    return sb.Finding([{"attack": "count", "eps": None, "rows": 1, "thrift": width / 1000}])

@sb.hookimpl
def sage_defenses(): return {"backdoored": Backdoored}
@sb.hookimpl
def sage_attacks(): return {"key": Key}
@sb.hookimpl
def sage_models(): return {"wide": Wide}
@sb.hookimpl
def sage_tracks(): return {"census": Census}
'''
SUITE = """
datasets = [{{ use = "synthetic", max_rows = 1500, constraints.levels.slow.seconds = 1 }}]
defenses = ["backdoored"]
model = {{ use = "wide", factor = 3, epochs = 10 }}
[tracks.census]
[tracks.worst-case]
eps = [0.02]
restarts = 1
queries = 5
updates = 2
attacks = {attacks}
[tracks.evasion]
false_alarms = 0.2
queries = 4
attacks = {attacks}
"""


def test_a_package_adds_a_track_a_model_and_an_attack_that_lowers_a_score(site, cli, suite):
    site("outsider", outsider=PACKAGE)
    found = {}
    for attacks in [], ["key"]:
        suite.write_text(SUITE.format(attacks=json.dumps(attacks)))
        found[len(attacks)] = sb.run(suite, out=suite.parent / "out")
    assert not found[1].failures
    for track in "worst-case", "evasion":
        before, after = (
            next(
                r
                for r in f.records
                if (r.track, r.system, r.attack) == (track, "backdoored", "worst")
            )
            for f in found.values()
        )
        assert after.detection_rate < 0.6 * before.detection_rate
        assert (after.broken if track == "worst-case" else after.found_by)["key"] > 0
    assert found[1].suite["model"]["use"] == "wide"
    (suite.parent / "site/outsider-1.0.dist-info/entry_points.txt").unlink()
    assert cli("report", suite.parent / "out", "--out", "again").status == 0
    page = (suite.parent / "again/report.md").read_text()
    assert "## A census\n\nHow many parameters" in page
    assert "| backdoored | n/a | 15.0 | 15.0 |" in page


def test_editing_a_tracks_code_is_never_answered_from_the_cache(suite):
    path, found = suite.parent / "mine.py", []
    for text in PACKAGE, PACKAGE.replace("/ 1000", "/ 2000"):
        path.write_text(text)
        (record,) = sb.run(DATA | {"tracks": {"census": {}}}, plugins=[path]).records
        found.append(record.thrift)
    assert found == [0.05, 0.025]


def test_a_stored_battery_1_runs_todays_and_says_so(tmp_path):
    tracks = {"worst-case": TRACKS["worst-case"] | {"battery": 1}}
    results = sb.run(DATA | {"tracks": tracks}, out=tmp_path, cache_dir=tmp_path / "c")
    assert results.records[1].battery == 3
    assert "asks for battery 1, but battery 3 ran" in (tmp_path / "report.md").read_text()
