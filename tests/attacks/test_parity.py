"""Our attacks against ART's and torchattacks'. The bridges must not differ from either."""

import math

import pytest
import torch
import torchattacks
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from torch import nn

import sage_bench as sb

WALK = {"steps": 6, "step_size": 0.015, "keep": "last"}


def art(kind, **arguments):
    def run(net, x, y):
        classes = net[-1].out_features
        model = PyTorchClassifier(net, nn.CrossEntropyLoss(), (10,), classes, clip_values=(0, 1))
        attack = kind(model, batch_size=len(x), **arguments)
        return torch.from_numpy(attack.generate(x.numpy(), y.numpy()))

    return run


def ta(kind, *arguments, **keywords):
    def run(net, x, y):
        attack = kind(nn.Sequential(nn.Flatten(), net), *arguments, **keywords)
        return attack(x[:, None, None], y).flatten(1)

    return run


ART_WALK = {"eps": 0.05, "eps_step": 0.015, "max_iter": 6, "verbose": False}
TA_WALK = (0.05, 0.015, 6)
FROM_X = WALK | {"random_start": False}
EXACT = {
    "art-fgsm": ({}, art(evasion.FastGradientMethod, eps=0.05)),
    "art-bim": (WALK, art(evasion.BasicIterativeMethod, **ART_WALK)),
    "art-pgd": (FROM_X, art(evasion.ProjectedGradientDescent, **ART_WALK)),
    "torchattacks-fgsm": ({}, ta(torchattacks.FGSM, 0.05)),
    "torchattacks-bim": (WALK, ta(torchattacks.BIM, *TA_WALK)),
    "torchattacks-pgd": (FROM_X, ta(torchattacks.PGD, *TA_WALK, random_start=False)),
    "torchattacks-sini-fgsm": (WALK | {"copies": 3}, ta(torchattacks.SINIFGSM, *TA_WALK, m=3)),
    "torchattacks-vni-fgsm": (WALK | {"beta": 0}, ta(torchattacks.VNIFGSM, *TA_WALK, beta=0)),
}
ALIKE = {
    "art-pgd": (WALK, art(evasion.ProjectedGradientDescent, num_random_init=1, **ART_WALK)),
    "art-apgd": (
        {},
        art(evasion.AutoProjectedGradientDescent, eps=0.05, nb_random_init=1, verbose=False),
    ),
    "torchattacks-pgd": (WALK, ta(torchattacks.PGD, *TA_WALK)),
    "torchattacks-apgd": ({}, ta(torchattacks.APGD, eps=0.05, steps=100)),
    "torchattacks-vni-fgsm": (WALK | {"samples": 5}, ta(torchattacks.VNIFGSM, *TA_WALK, N=5)),
}


def both(bridge):
    return bridge.partition("-")[2], bridge


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("bridge", EXACT)
def test_the_same_rows(make, make_problem, agree, bridge, classes):
    net, x, y, threat = make_problem(classes)
    settings, peer = EXACT[bridge]
    expected = peer(net, x, y)
    for name in both(bridge):
        assert agree(make(name, **settings).perturb(net, x, y, threat), expected), name


@pytest.mark.parametrize("bridge", ALIKE)
def test_the_same_success_rate(make, make_problem, success, bridge):
    net, x, y, threat = make_problem(rows=1000)
    settings, peer = ALIKE[bridge]
    expected = success(net, peer(net, x, y), y)
    assert 0.2 < expected < 0.9
    for name in both(bridge):
        found = success(net, make(name, **settings).perturb(net, x, y, threat), y)
        assert found == pytest.approx(expected, abs=0.02), name


@pytest.mark.parametrize(
    ("bridge", "peer"),
    [
        ("art-deepfool", art(evasion.DeepFool, epsilon=0.02, verbose=False)),
        ("torchattacks-deepfool", ta(torchattacks.DeepFool)),
    ],
)
def test_deepfool_on_a_linear_model(make, make_problem, bridge, peer):
    net, x, _, _ = make_problem(classes=2, rows=40, hidden=())
    x = 0.35 + 0.3 * x
    y = sb.predict(net, x)
    expected = peer(net, x, y)
    for name in both(bridge):
        found = make(name, norm="l2").perturb(net, x, y, sb.Threat.around(x, math.inf))
        assert torch.allclose(found, expected, atol=1e-3), name
