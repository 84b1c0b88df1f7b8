"""Bridged methods on standardised rows with frozen columns, and their bad input."""

import math
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import sage_bench as sb
from sage_builtin import bridges

Preprocessor = bridges.sage_defenses()["art-preprocessor"]
NAMED = [name for name in bridges.sage_attacks() if "-" in name]
GENERAL = [
    ("art", "HopSkipJump", {"max_iter": 1, "max_eval": 20, "init_eval": 10, "norm": "inf"}),
    ("art", "SquareAttack", {"max_iter": 20}),
    ("art", "MomentumIterativeMethod", {"max_iter": 5, "eps_step": 0.3}),
    ("torchattacks", "MIFGSM", {"alpha": 0.3}),
    ("torchattacks", "Square", {"n_queries": 20}),
    ("torchattacks", "UPGD", {"steps": 5}),
]


@pytest.mark.parametrize("library", ["art", "torchattacks"])
@pytest.mark.parametrize("ranges", [True, False])
def test_epsilon_means_what_it_means_to_us(make, task, agree, library, ranges):
    x, y = task.validation.x.clone(), task.validation.y
    x[:3, 0] = torch.tensor([-9.0, 7.0, 40.0])  # outside the training range
    threat = task.threat(0.3) if ranges else sb.Threat.around(x, 0.3)
    ours, theirs = (
        make(name, steps=4, step_size=0.1, keep="last").perturb(task.baseline, x, y, threat)
        for name in ("bim", f"{library}-bim")
    )
    assert agree(ours, theirs, 1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {} if name.endswith("-fgsm") else {"steps": 12}) for name in NAMED]
    + [(name, {"attack": kind, "arguments": arguments}) for name, kind, arguments in GENERAL],
)
def test_it_does_harm_within_the_threat_and_repeats(make, task, success, name, settings):
    method, net, threat = make(name, **settings), task.baseline, task.threat(1.0)
    x, y = task.validation.x[:9], task.validation.y[:9]
    assert method.files(Path()) == []
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        np.random.seed(1)
        runs.append(method.perturb(net, x, y, threat))
    assert torch.equal(*runs)
    assert torch.equal(runs[0], threat.project(runs[0], x))
    assert success(net, runs[0], y) > success(net, x, y)
    assert all(p.grad is None and p.requires_grad for p in net.parameters())
    assert torch.equal(method.perturb(net, x, y, threat.at(0.0)), x)


def test_torchattacks_does_not_reseed_the_process(make, make_problem):
    problem, draws = make_problem(rows=10), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        make("torchattacks-apgd", steps=1).perturb(*problem)
        draws.append(torch.rand(3))
    assert not torch.equal(*draws)


def test_arts_deepfool_heals_no_row(make, make_problem):
    net, x, y, threat = make_problem(classes=2, rows=20, eps=math.inf)
    assert torch.equal(make("art-deepfool").perturb(net, x, 1 - y, threat), x)


@pytest.mark.parametrize("name", ["art-pgd", "torchattacks-pgd", "torchattacks-sini-fgsm"])
def test_a_detector_without_gradients_gives_finite_rows(make, make_problem, opaque, name):
    net, x, y, threat = make_problem(rows=10)
    rows = make(name, steps=2).perturb(opaque(lambda x: net(x).detach()), x, y, threat)
    assert rows.isfinite().all()


@pytest.mark.parametrize(
    ("name", "attack", "arguments", "message"),
    [
        ("art", "HopSkipJmp", {}, "Did you mean 'HopSkipJump'"),
        ("art", "importlib", {}, "has no 'importlib'"),
        ("torchattacks", "attack.Attack", {}, "has no 'attack.Attack'"),
        ("torchattacks", "PGD", {"step": 3}, "Did you mean 'steps'"),
        ("torchattacks", "PGD", {"eps": 0.3}, "the bridge sets 'eps'"),
        ("art", "FastGradientMethod", {"summary_writer": "out"}, "the bridge sets"),
        ("art", "DeepFool", {"max_iter": -1}, "must be a positive integer"),
        ("art", "DPatch", {}, "DPatch cannot run on rows"),
        ("torchattacks", "PGD", {"steps": "many"}, "PGD cannot run on rows"),
    ],
)
def test_bad_input_is_met_before_any_work(make, name, attack, arguments, message):
    with pytest.raises(sb.InputError, match=message):
        make(name, attack=attack, arguments=arguments).files(Path())


def test_a_missing_extra_gives_the_install_command(make, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchattacks", None)
    with pytest.raises(sb.InputError, match="pip install --no-deps torchattacks"):
        make("torchattacks-pgd").files(Path())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("FeatureSqueezing", {}),
        ("LabelSmoothing", {"max_value": 0.8}),
        ("Mixup", {}),
        ("ThermometerEncoding", {"num_space": 4}),
        ("SpatialSmoothing", {"window_size": 2, "apply_fit": True}),
    ],
)
def test_a_preprocessor_gives_a_detector(task, success, name, arguments):
    defense = Preprocessor(preprocessor=name, arguments=arguments, epochs=4, learning_rate=0.03)
    assert defense.files(Path()) == []
    detector = pickle.loads(pickle.dumps(defense.fit(task)))
    x, y = task.validation.x, task.validation.y
    assert success(detector, x, y) < 0.3
    assert sb.slope(detector, x, sb.margin(y)).gradient.any()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("FeatureSqeezing", {}, "Did you mean 'FeatureSqueezing'"),
        ("FeatureSqueezing", {"bits": 3}, "no argument 'bits'"),
        ("PixelDefend", {}, "cannot run on rows"),
    ],
)
def test_a_bad_preprocessor_is_met_before_any_work(name, arguments, message):
    with pytest.raises(sb.InputError, match=message):
        Preprocessor(preprocessor=name, arguments=arguments).files(Path())
