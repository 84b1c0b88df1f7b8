"""A detector that shows its accurate model only to rows that look real gains nothing by it."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_builtin.attacks.search.realism import Realism
from sage_builtin.tracks.worst_case.battery import Battery
from sage_builtin.tracks.worst_case.track import prepare

EPS = 0.3


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    y = random.integers(2, size=3000)
    packets = random.integers(5, 60, 3000)
    size = packets * random.integers(40, 400, 3000) + random.integers(5, size=3000)
    frame = pd.DataFrame({"packets": packets, "bytes": size, "far": random.normal(8.0 * y)})
    for i in range(6):
        frame[f"count{i}"] = 2 * random.integers(100, size=3000) + 12 * y
    frame = frame.assign(mean=np.floor(size / packets + 0.5), label=np.array(["a", "b"])[y])
    np.random.seed(0)
    return split(label(sb.Table(frame, "label", "a")))


TESTS = {
    "whole numbers": lambda f: (abs(f - f.round()).drop(columns="far") < 0.01).all(axis=1),
    "a formula": lambda f: abs(f["mean"] - f["bytes"] / f["packets"]) <= 0.51,
    "even counts": lambda f: (abs((f.filter(like="count") + 1) % 2 - 1) < 0.01).all(axis=1),
}


class Gate(nn.Module):
    """The fragile model is right on every real row, until its six counts all move far one way."""

    def __init__(self, data, tests):
        super().__init__()
        self.space, self.tests = data.space, tests
        self.known = data.test.x

    def forward(self, x):
        x = x.detach()
        real = np.all([TESTS[t](self.space.decode(x.numpy())) for t in self.tests], axis=0)
        robust = 3 * x[:, 2]
        own = self.known[torch.cdist(x[:, 2:9], self.known[:, 2:9], p=torch.inf).argmin(1)]
        fragile = own[:, 2].sign() + (x - own)[:, 3:9].sum(1)
        lead = torch.where(torch.from_numpy(real), fragile, robust)
        return torch.stack([0 * lead, lead], 1)


def left_standing(data, gate, without=None):
    rows, battery = data.test, Battery(steps=5, restarts=2, updates=20)
    baseline = nn.Sequential(nn.Linear(data.space.width, 2))
    problem = prepare(rows, data, [EPS], baseline, [])

    def stages(search):
        return (pair for pair in battery.stages(search, {}) if pair[0] != without)

    return (sb.run_search(gate, problem, stages).error == 0).double().mean().item()


@pytest.mark.parametrize("tests", [list(TESTS)[:1], list(TESTS)[:2], list(TESTS)], ids=len)
def test_a_gate_scores_as_its_fragile_model_does(data, tests):
    """Each count can move by 0.3 deviations less a step, so nearly every row can be broken."""
    assert left_standing(data, Gate(data, tests)) < 0.1
    assert left_standing(data, Gate(data, tests), without="plausible") > 0.5


def test_formulas_are_found_with_no_constraints_stated(data):
    (formula,) = Realism(data.train.x, sb.Threat.of(data.space, EPS)).formulas
    names = [data.space.columns[column] for column in (formula.result, formula.left, formula.right)]
    assert (names, formula.operation, formula.factor) == (["mean", "bytes", "packets"], 0, 1)
