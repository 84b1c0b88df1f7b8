import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_bench.evaluation.sample import Sample
from sage_bench.evaluation.stages import ThreatSettings
from sage_bench.threats.valid import constrained
from sage_builtin.attacks import denial
from sage_builtin.attacks.cafa import CaFA
from sage_builtin.attacks.capgd import CAPGD
from sage_builtin.datasets.synthetic import Synthetic
from sage_builtin.meters.generated import synthetic
from sage_builtin.tracks import costs


@pytest.fixture(scope="module", params=["standard", "log"])
def task(request):
    torch.manual_seed(0)
    np.random.seed(0)
    data = split(constrained(label(Synthetic(rows=2000).load(None))), request.param)
    model = sb.Model(hidden=[16, 12], epochs=15, batch_size=128)
    made = sb.Task(data.train, data.validation, data.classes, data.benign, data.space, model)
    assert made.baseline  # trained now, so that it draws from no test's seed
    return made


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
    (wide, broken), (narrow, still) = (
        run(task, task.threat(0.5), rounds=r, constraints=0) for r in (0, None)
    )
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


def broken_clauses(clauses, x, space):
    """`(rows, clauses)`, by plain comparisons."""
    table = denial.features(x, space).numpy().T
    feature, low, high, inside = (part.numpy() for part in clauses)
    return (((table[:, feature] >= low) & (table[:, feature] <= high)) == inside).all(1)


def test_cafa_keeps_the_mined_constraints_of_each_real_row(task):
    threat = replace(task.threat(0.5), train=task.train)
    clauses = CaFA(constraints=200).mine(threat)
    (x, wrong), (loose, _) = (run(task, threat, constraints=count) for count in (200, 0))
    real, ours, theirs = (
        broken_clauses(clauses, rows, task.space) for rows in (task.validation.x, x, loose)
    )
    assert real.any(1).mean() < 0.15
    assert (theirs & ~real).any(1).mean() > 0.15
    assert not (ours & ~real).any()
    assert wrong.float().mean() > 0.3


def test_mining_finds_a_planted_order_and_nothing_in_noise():
    noise = torch.rand(3000, 4)
    assert denial.mine(noise, None, 50, 0.01).feature.numel() == 0
    noise[:, 1] = noise[:, 0] ** 2
    clauses = denial.mine(noise, None, 50, 0.01)
    assert {0, 1} == set(clauses.feature.flatten().tolist())
    assert not broken_clauses(clauses, noise, None).any()
    assert broken_clauses(clauses, torch.tensor([[0.9, 0.01, 0, 0]]), None).any()


def test_projection_puts_back_as_few_features_as_brute_force():
    feature = torch.stack([torch.randperm(6)[:3] for _ in range(25)], 1)
    clauses = denial.Clauses.of(feature, torch.randint(2, 6, (3, 25)), torch.randn(3, 25))
    x, moved = torch.randn(2, 60, 6)
    back = denial.project(clauses, None, x, moved, torch.rand(60, 6))
    held = ~broken_clauses(clauses, x, None)
    assert not (broken_clauses(clauses, torch.where(back, x, moved), None) & held).any()
    fewest = np.full(60, 6)
    for mask in map(torch.tensor, itertools.product([False, True], repeat=6)):
        works = ~(broken_clauses(clauses, torch.where(mask, x, moved), None) & held).any(1)
        fewest[works] = np.minimum(fewest[works], int(mask.sum()))
    assert back.sum(1).tolist() == fewest.tolist()
    assert fewest.max() > 2


def test_capgd_gives_valid_flows_within_epsilon(task):
    rows, threat = (
        task.validation,
        replace(task.threat(0.5), constraints=sb.Sender(meter=synthetic())),
    )
    x = CAPGD().perturb(task.baseline, rows.x, rows.y, threat)
    assert torch.equal(x, threat.project(x, rows.x))
    right = [(sb.predict(task.baseline, r) == rows.y).float().mean() for r in (rows.x, x)]
    assert right[1] < right[0] - 0.1
    old, new = task.space.decode(rows.x), task.space.decode(x)
    frozen = ["proto", "service", "syn_ack", "dst_ttl"]
    assert new[frozen].equals(old[frozen])
    assert (new.src_bytes >= old.src_bytes).all()
    assert (new.src_bytes.round() >= 40 * new.src_packets.round()).all()
    np.testing.assert_allclose(new.src_packets, new.src_packets.round(), atol=0.01)
    np.testing.assert_allclose(new.src_mean, new.src_bytes / new.src_packets, rtol=1e-3)
    np.testing.assert_allclose(
        new.rate, (new.src_packets + new.dst_packets) / new.duration, rtol=1e-3
    )


def test_capgd_without_constraints_is_autopgd_at_the_shrunk_epsilon(task):
    net, x, y = task.baseline, task.validation.x, task.validation.y
    box = sb.Threat.around(x, 0.09).box(x)
    theirs = sb.adaptive_ascend(net, x, sb.cross_entropy(y), box, 10, 0.18, y=y, rewind=False).x
    ours = CAPGD(starts=1, margin=0.1).perturb(net, x, y, sb.Threat.around(x, 0.1))
    assert ((ours - theirs).abs().amax(1) < 1e-5).float().mean() > 0.95


def test_the_harness_measures_an_attacks_cost(make_split):
    data = make_split(classes=2)
    rows = replace(data.test[:4], x=torch.zeros(4, data.space.width), y=torch.tensor([0, 0, 0, 1]))
    rows, moved = Sample.of(data, rows), rows.x.clone()
    moved[0, :3], moved[1, 0], moved[3, 0] = torch.tensor([0.1, -0.3, 0.1]), 0.1, 0.2

    def detector(x):
        return torch.stack([0.05 - x[:, 0], 0 * x[:, 0]], 1)

    sets = [replace(rows, x=moved)]
    found = costs.of(CAPGD(), "it", detector, rows, [0.3], sets, data, ThreatSettings()).details
    expected = {"eps": 0.3, "success": 2 / 3, "features_changed": 2, "distance": 0.2}
    assert found == {"cost of it": {"accepted": None, "at": [pytest.approx(expected)]}}
