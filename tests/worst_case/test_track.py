"""What the track records, and how it samples."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import nn

import sage_bench as sb
from sage_bench.models.detectors import Routed, predict
from sage_builtin.defenses.gaussian_noise import Noise
from sage_builtin.tracks.worst_case import track
from sage_builtin.tracks.worst_case.sampling import sample
from sage_builtin.tracks.worst_case.track import run_battery


def linear(world):
    """A linear net, and the least lead of each row's class at each epsilon, in closed form."""
    net = world.task.fit(world.task.new_model([])).requires_grad_(False)
    rows, layer = world.rows, net[0]
    weight, bias = (part[rows.y] - part[1 - rows.y] for part in (layer.weight, layer.bias))
    boxes = [threat.box(rows.x) for threat in world.problem.threats]
    return net, [(weight * box.lo).minimum(weight * box.hi).sum(1) + bias for box in boxes]


def test_a_linear_net_scores_its_closed_form_from_both_sides(world):
    net, leads = linear(world)
    for record, lead in zip(world.score(net)[1:], leads, strict=True):
        truth = (lead > 0).double().mean().item()
        assert record["accuracy"] == pytest.approx(truth)
        assert record["certified_accuracy"] == pytest.approx(truth)
        assert sum(record["broken"].values()) == (lead <= 0).sum()


def test_a_randomised_system_scores_its_expectation_not_its_unluckiest_draw(world):
    net, leads = linear(world)
    noisy, battery = nn.Sequential(net, Noise(2.0)), world.battery.model_copy(update={"draws": 32})
    # One run's score has a standard deviation of 0.004, so the mean of four is compared.
    runs = [world.score(noisy, battery, seed) for seed in range(4)]
    found = np.mean([[record["accuracy"] for record in records[1:]] for records in runs], 0)
    assert found == pytest.approx([norm.cdf(lead / 8**0.5).mean() for lead in leads], abs=0.02)
    for records in runs:
        assert all(record["certified_accuracy"] is None for record in records[1:])
        scores = [record["balanced_accuracy"] for record in records]
        assert scores == sorted(scores, reverse=True)


def test_a_selector_falls_wherever_its_router_can_be_steered_to_a_weak_member(world):
    """The router leaves its robust member only in a narrow band that no gradient points to."""
    net, rows = world.nets["trades"], world.rows
    wrong = nn.Sequential(net, nn.Linear(2, 2, bias=False))
    wrong[1].weight.data = -torch.eye(2)
    centre = rows.x[:, 0].median() + 0.15

    def router(x):
        return torch.eye(2)[((x[:, 0] - centre).abs() < 0.03).long()]

    search = run_battery(
        Routed(router, {"robust": net, "wrong": wrong}), world.problem, world.battery
    )
    reaches = (rows.x[:, 0] - centre).abs() < 0.2
    assert reaches.sum() > 30
    assert search.error[2, reaches].all()


def test_every_broken_row_has_a_point_in_its_box_that_the_system_gets_wrong(make_world):
    world = make_world(3)
    system = Routed(lambda x: torch.eye(3)[(x[:, 1] * 4).long() % 3], world.nets)
    search, rows = run_battery(system, world.problem, world.battery), world.rows
    assert (search.error.diff(dim=0) >= 0).all()
    for points, error, threat in zip(
        search.points, search.error, world.problem.threats, strict=True
    ):
        assert torch.equal(threat.project(points, rows.x), points)
        assert torch.equal(predict(system, points) != rows.y, error == 1)


def test_rare_classes_are_topped_up_and_weighted_back_down(world):
    y = torch.tensor([0] * 970 + [1] * 30)
    test = sb.Rows(world.rows.x[:1].repeat(1000, 1), y, torch.arange(1000))
    data = replace(world.data, test=test)
    assert sample(data, 1, "cpu").counts.tolist() == [1, 1]
    rows = sample(data, 100, "cpu")
    assert rows.counts.tolist() == [75, 25]
    benign = nn.Sequential(nn.Linear(rows.x.shape[1], 2)).requires_grad_(False)
    benign[0].weight.zero_()
    benign[0].bias.copy_(torch.tensor([1.0, 0.0]))
    problem = track.prepare(rows, data, [0.1], world.task.baseline, [])
    worst = track.score(benign, rows, problem, world.battery).records[-1]
    (ceiling,) = track.bound(problem, rows).records
    for record, prefix in (worst, ""), (worst, "certified_"), (ceiling, ""):
        assert record[f"{prefix}accuracy"] == pytest.approx(0.97)
        assert record[f"{prefix}balanced_accuracy"] == pytest.approx(0.5)
    assert worst["confusion"] == [[75, 0], [25, 0]]


def test_a_run_reports_bounds_and_a_name_changes_no_score(tmp_path):
    suite = tmp_path / "suite.toml"
    suite.write_text(
        """
        datasets = [{ use = "synthetic", max_rows = 1000 }]
        attacks = ["fgsm"]
        defenses = ["gaussian-noise", { use = "gaussian-noise", name = "a|b" }]
        model = { epochs = 2, hidden = [8] }
        [tracks.worst-case]
        eps = [0.2, 0.1]
        max_rows = 50
        restarts = 1
        queries = 5
        updates = 2
        draws = 4
        """
    )
    results = sb.run(suite, out=tmp_path / "out", cache_dir=tmp_path / "cache", jobs=1)
    assert not results.failures
    assert results.suite["tracks"]["worst-case"]["battery"] == 3
    scores = results.frame().pivot(index="eps", columns="system", values="balanced_accuracy")
    assert scores.index.tolist() == [0, 0.1, 0.2]
    assert np.array_equal(scores["a|b"], scores["gaussian-noise"])
    assert (scores["none"] <= scores["ceiling"]).iloc[1:].all()
    report = (tmp_path / "out" / "report.md").read_text()
    assert "Rows that each stage broke at epsilon 0.2" in report
    assert "randomised" in report


def benign_lead(net, box):
    """For a linear net: the most that the benign class can lead all others by, row by row."""
    from scipy.optimize import linprog

    weight, bias = (part.detach().double().numpy() for part in net[0].parameters())
    behind = np.column_stack([weight[1:] - weight[0], np.ones(len(bias) - 1)])
    cost = [0] * weight.shape[1] + [-1]
    ranges = ([*zip(lo, hi, strict=True), (None, None)] for lo, hi in zip(*box, strict=True))
    return np.array([-linprog(cost, behind, bias[0] - bias[1:], bounds=b).fun for b in ranges])


@pytest.mark.parametrize("hidden", [False, True], ids=["gradients", "none"])
def test_with_many_classes_the_detection_rate_is_that_of_an_exact_solver(make_world, hidden):
    world = make_world(4)
    net, rows = world.task.fit(world.task.new_model([])).requires_grad_(False), world.rows
    system = Routed(lambda x: torch.ones(len(x), 1), {"a": Detached(net)}) if hidden else net
    found = world.score(system, world.battery.model_copy(update={"queries": 200}))
    malicious = rows.x[rows.y > 0]
    for record, threat in list(zip(found[1:], world.problem.threats, strict=True))[2:]:
        truth = (benign_lead(net, threat.box(malicious)) < 0).mean()
        assert truth - 1e-9 <= record["detection_rate"] <= truth + 0.015
    matrix = np.array(record["confusion"])
    assert 1 - matrix[1:, 0].sum() / len(malicious) > truth + 0.03, "any wrong class would do"


class Detached(nn.Module):
    """A net's answers, with no gradient."""

    def __init__(self, net):
        super().__init__()
        self.ask = net.forward

    def forward(self, x):
        return self.ask(x).detach()
