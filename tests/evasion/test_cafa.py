from dataclasses import replace

import numpy as np
import pytest
import torch

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_builtin.attacks.cafa import CaFA
from sage_builtin.datasets.synthetic import Synthetic


@pytest.fixture(scope="module", params=["standard", "log"])
def task(request):
    torch.manual_seed(0)
    np.random.seed(0)
    data = split(label(Synthetic(rows=2000).load(None)), request.param)
    model = sb.Model(hidden=[16, 12], epochs=15, batch_size=128)
    return sb.Task(data.train, data.validation, data.classes, data.benign, data.space, model)


def run(task, threat, **settings):
    torch.manual_seed(0)
    rows = task.validation
    x = sb.attack(CaFA(**settings), task.baseline, rows.x, rows.y, threat)
    return x, sb.predict(task.baseline, x) != rows.y


def test_whole_numbers_stay_whole_and_categories_stay(task):
    x, _ = run(task, task.threat(0.5))
    before, after = task.space.decode(task.validation.x), task.space.decode(x)
    whole = ["src_packets", "dst_packets", "src_loss", "src_ttl", "host_flows"]
    assert (after[whole] - after[whole].round()).abs().max().max() < 0.01
    assert (after[whole].round() != before[whole].round()).any().all()
    assert after[["proto", "service", "state"]].equals(before[["proto", "service", "state"]])


def test_tabcwl0_keeps_every_success_and_never_changes_more(task):
    (wide, broken), (narrow, still) = (run(task, task.threat(0.5), rounds=r) for r in (0, None))
    wide, narrow = ((x != task.validation.x).sum(1) for x in (wide, narrow))
    assert torch.equal(broken, still)
    assert (narrow <= wide).all()
    assert narrow[broken].sum() < 0.5 * wide[broken].sum()


def test_it_finds_the_fewest_features_on_a_linear_model():
    net = torch.nn.Sequential(torch.nn.Linear(5, 2))
    net[0].weight.data = torch.tensor([[0.0] * 5, [0.1, 4, 0.2, -3, 0.3]])
    net[0].bias.data = torch.tensor([6.0, 0])
    x, y = torch.zeros(1, 5), torch.zeros(1, dtype=torch.long)
    found = sb.attack(CaFA(random_start=False), net, x, y, sb.Threat.around(x, 1.0))
    assert sb.predict(net, found) == 1
    assert found[0].nonzero()[:, 0].tolist() == [1, 3]


def test_freed_categories_are_swapped_whole(task):
    threat = task.threat(0.1)
    x, broken = run(task, replace(threat, mutable=torch.ones_like(threat.mutable)))
    for group in task.space.groups.values():
        assert set(x[:, group].unique().tolist()) == {0, 1}
        assert (x[:, group].sum(1) == 1).all()
    assert (x != task.validation.x)[:, ~threat.mutable].any()
    assert broken.sum() > run(task, threat)[1].sum()
