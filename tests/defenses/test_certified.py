from dataclasses import replace

import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_builtin.defenses.certified import Certified, loosened, place_ramps
from sage_builtin.defenses.trades import Trades


def test_it_proves_more_than_trades_and_no_attack_breaks_a_proof(make_task):
    task = make_task(epochs=20, learning_rate=0.01)
    x, y = task.validation.x, task.validation.y
    net, box = Certified(ramps=100).fit(task), task.threat(0.3).box(x)
    proven = sb.certify(net, box, y)
    rival = sb.proven_radius(Trades(eps=0.3, steps=3).fit(task), x, task.threat(0.3))
    assert proven.float().mean() > 0.7
    assert sb.proven_radius(net, x, task.threat(0.3)).mean() > rival.mean()
    for _ in range(3):
        attacked = sb.ascend(net, box.sample(), sb.margin(y), box, 20, 0.05)
        assert (sb.predict(net, attacked) == y)[proven].all()


def test_it_keeps_a_rare_class(make_task):
    task = make_task(epochs=15)
    x, y = task.validation.x, task.validation.y
    task = replace(task, train=task.train[(task.train.y != 2) | (task.train.source % 25 == 0)])
    recalls = [
        sb.certify(net, task.threat(0.2).box(x), y)[y == 2].float().mean()
        for net in (Certified(ramps=60).fit(task), Certified(ramps=60, balance=0).fit(task))
    ]
    assert recalls[0] > max(0.5, recalls[1] + 0.1)


def test_a_saturated_unit_learns_only_while_the_net_is_loosened():
    net = nn.Sequential(nn.Identity(), nn.Linear(1, 1), nn.Hardtanh(0, 1), nn.Identity())
    nn.init.constant_(net[1].bias, 9)
    x = torch.zeros(4, 1)
    with loosened(net, lambda: torch.tensor(1.0)):
        assert (net(x) == 1).all()
        assert torch.autograd.grad(net(x).sum(), net[1].bias)[0] > 0
    assert torch.autograd.grad(net(x).sum(), net[1].bias)[0] == 0


@pytest.mark.parametrize("eps", [0, 0.1])
def test_ramps_follow_the_rows_and_leave_no_column_out(eps):
    x = torch.randn(5000, 4)
    x[:, 1], x[:, 2], x[:, 3] = x[:, 1].exp() ** 3, 7, x[:, 3] > 3
    threat = sb.Threat(eps, x.amin(0), x.amax(0), torch.tensor([True, True, False, False]))
    ramps = place_ramps(x, threat.box(x), threat.lower, threat.mutable, 60, torch.sqrt)
    assert ramps.column.bincount()[2:].tolist() == [1, 1]
    assert len(ramps.column) == pytest.approx(60, abs=12)
    assert ramps.start[ramps.column == 1].median() < x[:, 1].max() / 100
    assert ramps(x).mean(0).abs().max() < 1e-5
    torch.testing.assert_close(ramps(x)[:, -1], x[:, 3] - x[:, 3].mean())
