"""What every native attack promises."""

import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_builtin.attacks import sage_attacks

NAMES = ["fgsm", "bim", "pgd", "apgd", "deepfool", "zoo", "sini-fgsm", "vni-fgsm", "cafa"]


@pytest.fixture(scope="module")
def task(make_task):
    torch.manual_seed(0)
    return make_task(epochs=15)


@pytest.fixture(params=NAMES)
def method(request):
    return sage_attacks()[request.param]()


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_stays_in_the_box_and_does_harm(method, task):
    x, y, threat = task.validation.x, task.validation.y, task.threat(0.5)
    clean = x.clone()
    rows = method.perturb(task.baseline, x, y, threat)
    assert torch.equal(x, clean)
    assert torch.equal(rows, threat.project(rows, x))
    assert torch.equal(rows[:, ~threat.mutable], x[:, ~threat.mutable])
    before, after = ((sb.predict(task.baseline, r) == y).float().mean() for r in (x, rows))
    assert after < before - 0.15


def test_no_budget_gives_the_clean_rows(method, task):
    x, y = task.validation.x, task.validation.y
    assert torch.equal(method.perturb(task.baseline, x, y, task.threat(0.0)), x)


@pytest.mark.parametrize("kind", ["constant", "detached", "labels", "noisy", "nan-gradient"])
def test_awkward_detectors_give_finite_rows(method, task, kind):
    net = task.baseline
    detector = {
        "constant": lambda x: torch.zeros(len(x), 3),
        "detached": lambda x: net(x).detach(),
        "labels": lambda x: nn.functional.one_hot(net(x).argmax(1), 3).float().log(),
        "noisy": lambda x: net(x) + torch.randn(len(x), 3),
        "nan-gradient": lambda x: net(x) + (0 * x[:, :1]).sqrt(),
    }[kind]
    x, y, threat = task.validation.x[:20], task.validation.y[:20], task.threat(0.1)
    rows = method.perturb(Wrapped(detector), x, y, threat)
    assert torch.equal(rows, threat.project(rows, x))


def test_a_seed_repeats_and_the_detector_is_untouched(method, task):
    net, x, y = task.baseline, task.validation.x, task.validation.y
    weights = [p.clone() for p in net.parameters()]
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append(method.perturb(net, x, y, task.threat(0.2)))
    assert torch.equal(*runs)
    assert all(map(torch.equal, weights, net.parameters()))
    assert all(p.grad is None and p.requires_grad for p in net.parameters())
