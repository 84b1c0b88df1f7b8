"""What every native attack promises."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.models.gradients import batching

NAMES = ["fgsm", "bim", "pgd", "apgd", "deepfool", "zoo", "sini-fgsm", "vni-fgsm", "cafa", "capgd"]


@pytest.fixture(params=NAMES)
def method(request, make):
    return make(request.param)


@pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def test_stays_in_the_box_and_does_harm(method, task, device):
    data, threat = task.validation.to(device), sb.Threat.of(task.space, 0.5, device)
    x, y, net = data.x, data.y, copy.deepcopy(task.baseline).to(device)
    clean = x.clone()
    rows = method.perturb(net, x, y, threat)
    assert torch.equal(x, clean)
    assert torch.equal(rows, threat.project(rows, x))
    assert torch.equal(rows[:, ~threat.mutable], x[:, ~threat.mutable])
    before, after = ((sb.predict(net, r) == y).float().mean() for r in (x, rows))
    assert after < before - 0.15


def test_no_budget_gives_the_clean_rows(method, task):
    x, y = task.validation.x, task.validation.y
    assert torch.equal(method.perturb(task.baseline, x, y, task.threat(0.0)), x)


@pytest.mark.parametrize("kind", ["constant", "detached", "labels", "noisy", "nan-gradient"])
def test_awkward_detectors_give_finite_rows(method, task, opaque, kind):
    net = task.baseline
    detector = {
        "constant": lambda x: torch.zeros(len(x), 3),
        "detached": lambda x: net(x).detach(),
        "labels": lambda x: nn.functional.one_hot(net(x).argmax(1), 3).float().log(),
        "noisy": lambda x: net(x) + torch.randn(len(x), 3),
        "nan-gradient": lambda x: net(x) + (0 * x[:, :1]).sqrt(),
    }[kind]
    x, y, threat = task.validation.x[:20], task.validation.y[:20], task.threat(0.1)
    rows = method.perturb(opaque(detector), x, y, threat)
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


@pytest.mark.parametrize("rows", [0, 1])
def test_no_row_or_one(method, task, rows):
    x, y = task.validation.x[:rows], task.validation.y[:rows]
    assert method.perturb(task.baseline, x, y, task.threat(0.1)).shape == x.shape


@pytest.mark.parametrize("frozen", [[0, 4, 9], list(range(10))])
def test_frozen_columns_stay_wherever_they_lie(method, make_problem, frozen):
    net, x, y, threat = make_problem(rows=40)
    mutable = threat.mutable.index_fill(0, torch.tensor(frozen), False)
    rows = method.perturb(net, x, y, replace(threat, mutable=mutable))
    assert torch.equal((rows != x).any(0), mutable)


def test_autograd_finds_the_same_rows(method, make_problem, opaque, success):
    net, x, y, threat = make_problem()
    results = []
    for detector in (net, opaque(net)):
        torch.manual_seed(1)
        results.append(method.perturb(detector, x, y, threat))
    assert success(net, results[0], y) == pytest.approx(success(net, results[1], y), abs=0.01)
    assert (results[0] - results[1]).abs().mean(1).median() < 1e-3


def test_the_number_of_threads_changes_nothing(method, make_problem, monkeypatch):
    net, x, y, threat = make_problem(rows=1100)
    monkeypatch.setattr(batching, "CPU_CELLS", 1)
    results = []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            torch.manual_seed(1)
            results.append(method.perturb(net, x, y, threat))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
    assert torch.equal(*results)
