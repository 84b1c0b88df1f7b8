"""The L2 ball, against closed forms."""

import numpy as np
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_builtin.attacks import sage_attacks
from sage_builtin.tracks.worst_case.battery import Battery
from sage_builtin.tracks.worst_case.track import problem_of, run_battery


def ball(x, eps):
    threat = sb.Threat.around(x, eps)
    return sb.Threat(eps, threat.lower, threat.upper, torch.arange(x.shape[1]) > 0, norm="l2")


@pytest.fixture
def linear():
    """A linear net, rows, and each row's distance from its boundary in the columns that move."""
    net, x = nn.Sequential(nn.Linear(9, 2)).requires_grad_(False), torch.randn(400, 9)
    lead = net(x).diff()[:, 0]
    return net, x, (lead > 0).long(), lead.abs() / net[0].weight.diff(dim=0)[0, 1:].norm()


@pytest.mark.parametrize("hidden", [False, True])
def test_a_linear_net_falls_and_is_proven_exactly_at_its_distance(linear, hidden):
    net, x, y, distance = linear
    system = sb.Routed(lambda rows: torch.ones(len(rows), 1), {"a": net}) if hidden else net
    threats = [ball(x, eps) for eps in (0.3, 1.0)]
    search = run_battery(system, problem_of(x, y, threats, net), Battery(queries=20, updates=10))
    for level, threat in enumerate(threats):
        clear = (distance - threat.eps).abs() > 1e-3
        assert torch.equal((search.error[level] == 0)[clear], (distance > threat.eps)[clear])
        assert hidden or torch.equal(search.proven[level][clear], (distance > threat.eps)[clear])
        assert ((search.points[level] - x).norm(dim=1) <= threat.eps + 1e-4).all()
        assert torch.equal(search.points[level][:, 0], x[:, 0])


def test_no_attack_breaks_a_row_that_is_proven_in_a_ball():
    net = sb.Model().new_net(6, [12, 8], 3).requires_grad_(False)
    x = torch.randn(500, 6)
    net[-1].bias -= net(x).mean(0)
    y, threat = sb.predict(net, x), ball(x, 0.3)
    proven, boxed = sb.certify(net, threat.region(x), y), sb.certify(net, threat.box(x), y)
    broken = sb.predict(net, sb.attack(sage_attacks()["margin-apgd"](), net, x, y, threat)) != y
    assert broken.any() and not (proven & broken).any()
    assert (proven >= boxed).all() and proven.sum() > boxed.sum() + 50


@pytest.mark.parametrize("name", ["fgsm", "pgd", "apgd"])
def test_gradient_attacks_follow_the_norm(linear, name):
    net, x, y, distance = linear
    moved = sb.attack(sage_attacks()[name](), net, x, y, ball(x, 0.5))
    assert (moved - x).norm(dim=1).max() <= 0.5 + 1e-4
    assert (sb.predict(net, moved) != y)[distance < 0.48].all()


def test_the_ceiling_counts_only_balls_that_meet():
    x, y = torch.tensor([[0, 0, 0], [0, 0.9, 0.9], [0, 0.6, -0.6]]), torch.tensor([0, 1, 1])
    (pairs,) = sb.Problem(x, y, [ball(x, 0.5)]).collisions
    assert pairs.tolist() == [[0, 2]]
    assert sb.ceiling(pairs, np.ones(3)) == pytest.approx(2 / 3)


def test_a_run_trains_attacks_and_reports_in_l2(tmp_path):
    brief = {"eps": [0.5], "norm": "l2", "max_rows": 100, "restarts": 1, "queries": 5}
    suite = {"datasets": [{"use": "synthetic", "max_rows": 2000}], "model": {"epochs": 8}}
    suite |= {"defenses": [{"use": "pgd-at", "norm": "l2", "eps": 0.5, "steps": 3}]}
    results = sb.run(
        suite | {"tracks": {"worst-case": brief}}, out=tmp_path, cache_dir=tmp_path / "c"
    )
    worst = results.frame().query("attack == 'worst'").set_index("system")
    assert worst.loc["pgd-at", "accuracy"] > worst.loc["none", "accuracy"] + 0.1
    assert 0 < worst.loc["pgd-at", "certified_accuracy"] <= worst.loc["pgd-at", "accuracy"]
    assert "L2 eps 0.5" in (tmp_path / "report.md").read_text()


def test_an_attack_that_was_clipped_is_said_to_be(tmp_path):
    class Far(sb.Attack):
        def perturb(self, detector, x, y, threat):
            return x + 3 * threat.eps * threat.mutable

    suite = {"datasets": [{"use": "synthetic", "max_rows": 600}], "model": {"epochs": 1}}
    sb.run(suite | {"attacks": [Far, "fgsm"]}, out=tmp_path, cache_dir=tmp_path / "c")
    page = (tmp_path / "report.md").read_text()
    assert "far left the linf threat on up to 100%" in page
    assert "fgsm left" not in page
