"""proven <= truth <= attacked <= ceiling, against exact solvers."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import sage_bench as sb
from benchmarks import exact
from sage_bench.evaluation.ceiling import ceiling, collisions
from sage_bench.models.bounds import certify
from sage_builtin.tracks.worst_case.battery import Battery
from sage_builtin.tracks.worst_case.track import problem_of, run_battery

TOKEN = Battery(steps=2, restarts=1, queries=2, updates=1)
seeds = st.integers(0, 10**6)


def small_problem(seed, rows, classes, width=2):
    torch.manual_seed(seed)
    x = torch.rand(rows, width).mul(8).round() / 8
    return x, torch.randint(classes, (rows,)), [sb.Threat.around(x, e, 0, 1) for e in (1 / 16, 0.2)]


def small_net(width, classes):
    return nn.Sequential(
        nn.Linear(width, 8), nn.ReLU(), nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, classes)
    )


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@settings(max_examples=5)
@given(seeds, st.integers(2, 4))
def test_no_attack_breaks_a_certified_row(seed, classes):
    x, _, threats = small_problem(seed, 60, classes, width=4)
    net = small_net(4, classes).requires_grad_(False)
    net[-1].bias -= net(x).mean(0)
    y = net(x).argmax(1)
    battery = Battery(steps=10, restarts=2, queries=10, updates=2)
    search = run_battery(Function(lambda x: net(x)), problem_of(x, y, threats, net), battery)
    assert search.proven is None, "the battery must not have skipped proven rows"
    proven = torch.stack([certify(net, threat.box(x), y) for threat in threats])
    assert proven.any() and search.error.any()
    assert not search.error[proven].any()


@settings(max_examples=8)
@given(seeds, st.integers(2, 4))
def test_no_deterministic_system_exceeds_the_ceiling(seed, classes):
    """Not even one that has learnt the test rows by heart and meets a token battery."""
    x, y, threats = small_problem(seed, 40, classes)
    by_heart = Function(
        lambda rows: torch.eye(classes)[y[(rows[:, None] - x).abs().amax(2).argmin(1)]]
    )
    problem = problem_of(x, y, threats, small_net(2, classes))
    standing = (run_battery(by_heart, problem, TOKEN).error == 0).numpy()
    for weights in np.ones(40), 1 / np.bincount(y)[y]:
        for level, pairs in enumerate(problem.collisions):
            assert np.average(standing[level], weights=weights) <= ceiling(pairs, weights) + 1e-12


@given(seeds, st.integers(2, 4))
def test_the_ceiling_is_sound_and_with_two_classes_exact(seed, classes):
    x, y, threats = small_problem(seed, 10, classes)
    weights = 1 / np.bincount(y)[y]
    choices = np.array(list(product([0, 1], repeat=10)))
    for threat, pairs in zip(threats, collisions(x, y, threats), strict=True):
        clash = (((x[:, None] - x).abs().amax(2) <= 2 * threat.eps) & (y[:, None] != y)).numpy()
        possible = choices[((choices @ clash) * choices).sum(1) == 0]
        best = (possible @ weights).max() / weights.sum()
        assert ceiling(pairs, weights) >= best - 1e-12
        assert classes > 2 or ceiling(pairs, weights) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_battery_finds_the_exact_worst_case(make_world, classes):
    world = make_world(classes)
    net, rows = world.nets["none"], world.rows
    search = run_battery(net, world.problem, Battery())
    lo, hi = world.problem.threats[-1].box(rows.x)
    truth = [exact.robust(net, lo[i], hi[i], int(rows.y[i]), 60) for i in range(0, len(rows), 6)]
    assert set(truth) == {True, False}
    assert (search.error[-1, ::6] == 0).tolist() == truth
    assert not (search.proven[-1, ::6] & ~torch.tensor(truth)).any()


def test_the_battery_nears_the_exact_worst_case_of_boosted_stumps(world):
    """Stumps add up column by column, so each column's worst value can be found alone."""
    from xgboost import XGBClassifier

    rows, train = world.rows, world.data.train
    jittered = train.x + 0.2 * torch.randn_like(train.x) * world.problem.threats[0].mutable
    trees = XGBClassifier(n_estimators=150, max_depth=1, learning_rate=0.8, n_jobs=1)
    booster = trees.fit(jittered.numpy(), train.y.numpy()).get_booster()

    def lead(x):
        return torch.from_numpy(booster.inplace_predict(x.detach().numpy(), predict_type="margin"))

    stumps = Function(lambda x: torch.stack([-lead(x), lead(x)], 1))
    left = run_battery(stumps, world.problem, Battery()).error[-1] == 0
    box, sign = world.problem.threats[-1].box(rows.x), 2 * rows.y - 1
    least = sign * lead(rows.x)
    for column, splits in booster.trees_to_dataframe().dropna(subset="Split").groupby("Feature"):
        values = torch.tensor([*splits.Split, -torch.inf], dtype=torch.float32)
        moved = rows.x.repeat(len(values), 1, 1)
        moved[:, :, int(column[1:])] = values[:, None]
        reached = lead(box.clamp(moved).flatten(0, 1)).view(len(values), -1)
        least = least + (sign * (reached - lead(rows.x))).amin(0)
    assert left[least > 0].all()
    assert (left & (least <= 0)).float().mean() <= 0.02
