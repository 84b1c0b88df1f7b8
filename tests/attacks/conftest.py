from itertools import pairwise

import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_builtin import attacks, bridges


class Opaque(nn.Module):
    """Any function as a detector. A net wrapped in this goes through autograd."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(scope="session")
def opaque():
    return Opaque


@pytest.fixture(scope="session")
def make():
    """Builds an attack from its registered name, as a suite would."""
    known = attacks.sage_attacks() | bridges.sage_attacks()
    return lambda name, **settings: known[name].parse(settings, name)


@pytest.fixture(scope="session")
def task(make_task):
    """Standardised rows with frozen columns, and a trained net."""
    torch.manual_seed(0)
    task = make_task(epochs=15)
    assert task.baseline
    return task


@pytest.fixture(scope="session")
def make_problem():
    """A random net, rows in [0, 1] with the classes that it gives them, and a threat."""

    def build(classes=3, rows=300, hidden=(16, 12), eps=0.05):
        torch.manual_seed(0)
        widths, layers = [10, *hidden, classes], []
        for a, b in pairwise(widths):
            layers += [nn.Linear(a, b), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight)
        net, x = nn.Sequential(*layers[:-1]).eval(), torch.rand(rows, 10)
        with torch.no_grad():
            net[-1].bias -= net(x).mean(0)
        return net, x, sb.predict(net, x), sb.Threat.around(x, eps, 0, 1)

    return build


@pytest.fixture(scope="session")
def agree():
    """Whether rows are equal, but for the odd one whose gradient is too near 0 to have a sign."""
    return lambda a, b, within=1e-5: ((a - b).abs().amax(1) <= within).float().mean() >= 0.99


@pytest.fixture(scope="session")
def success():
    return lambda net, rows, y: (sb.predict(net, rows) != y).float().mean().item()
