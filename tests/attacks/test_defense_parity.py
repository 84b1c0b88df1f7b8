"""Our defenses against ART's and torchattacks'."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchattacks
from art.attacks.evasion import ProjectedGradientDescent
from art.defences import postprocessor, preprocessor, trainer
from art.estimators.classification import PyTorchClassifier
from torch import nn

import sage_bench as sb
from sage_builtin import bridges, defenses

DEFENSES = defenses.sage_defenses() | bridges.sage_defenses()


def classifier(net, task, rate=0.003):
    optimiser, shape = torch.optim.Adam(net.parameters(), rate), (task.space.width,)
    return PyTorchClassifier(net, nn.CrossEntropyLoss(), shape, len(task.classes), optimiser)


def training_loss(defense, task):
    """The loss that a defense hands to the training loop."""
    task = replace(task)
    task.fit = lambda model, loss, **options: loss
    return defense.fit(task)


def test_pgd_at_is_as_robust_as_arts(make_task, make, success):
    task, errors = make_task(epochs=6, learning_rate=0.01, patience=6), []
    x, y, threat = task.train.x, task.train.y, task.threat(0.4)
    for seed in range(3):
        torch.manual_seed(seed)
        ours = DEFENSES["pgd-at"](eps=0.4, steps=4, step_size=0.25).fit(task)
        theirs = task.new_model()
        trainer.AdversarialTrainerMadryPGD(
            classifier(theirs, task, 0.01), 6, 128, eps=0.4, eps_step=0.25, max_iter=4
        ).fit(x.numpy(), np.eye(3, dtype=np.float32)[y])
        nets = (ours, theirs.eval())
        errors.append([success(net, make("bim").perturb(net, x, y, threat), y) for net in nets])
    mine, arts = np.mean(errors, axis=0)
    assert mine == pytest.approx(arts, abs=0.03)


def test_trades_has_arts_loss(task, monkeypatch):
    x, y, net = task.validation.x, task.validation.y, copy.deepcopy(task.baseline)
    attacked = x + 0.3 * torch.randn_like(x)
    monkeypatch.setattr(DEFENSES["trades"], "inner_attack", lambda *_: lambda *a, **k: attacked)
    ours = training_loss(DEFENSES["trades"](beta=6), task)(net, x, y).item()
    model = classifier(net, task)
    attack = ProjectedGradientDescent(model)
    attack.generate = lambda *args, **keywords: attacked.numpy()
    arts = trainer.AdversarialTrainerTRADESPyTorch(model, attack, beta=6)
    total, _, rows = arts._batch_process(x.numpy(), np.eye(3, dtype=np.float32)[y])
    assert ours == pytest.approx(total / rows, rel=1e-4)


def test_trades_finds_the_rows_of_tpgd(make_problem):
    net, x, _, threat = make_problem()
    aim, inner = sb.divergence(net(x).detach()), DEFENSES["trades"](eps=threat.eps, step_size=0.01)
    task = SimpleNamespace(threat=lambda *_: threat)
    torch.manual_seed(1)
    theirs = torchattacks.TPGD(net, eps=threat.eps, alpha=0.01, steps=10)(x)
    torch.manual_seed(1)
    ours = inner.inner_attack(task)(net, x, aim, near=True)
    assert aim(net(ours)).mean().item() == pytest.approx(aim(net(theirs)).mean().item(), rel=0.03)


@pytest.mark.parametrize("name", ["gaussian-augmentation", "art-gaussian-augmentation"])
def test_gaussian_augmentation_has_arts_moments(task, name):
    x, seen = torch.zeros(4000, task.space.width), []
    loss = training_loss(DEFENSES[name](sigma=0.2), task)
    loss(lambda rows: seen.append(rows) or rows[:, :3], x, x[:, 0].long())
    arts = torch.from_numpy(preprocessor.GaussianAugmentation(0.2)(x.numpy())[0])
    assert seen[0].shape == arts.shape
    for moment in (torch.mean, torch.std):
        assert abs(moment(seen[0][:, :9]) - moment(arts[:, :9])) < 0.005


def test_gaussian_noise_has_arts_moments(task):
    x = task.train.x.repeat(4, 1)
    clean = sb.scores(task.baseline, x)
    ours = sb.scores(DEFENSES["gaussian-noise"](sigma=0.2).fit(task), x) - clean
    arts = torch.from_numpy(postprocessor.GaussianNoise(0.2)(clean.numpy().copy())) - clean
    for moment in (torch.mean, torch.std):
        assert abs(moment(ours) - moment(arts)) < 0.01


@pytest.mark.parametrize("name", ["feature-squeezing", "art-feature-squeezing"])
def test_feature_squeezing_gives_arts_rows(task, agree, name):
    squeeze, x = DEFENSES[name](bits=3, epochs=1).fit(task)[0], task.train.x
    arts = preprocessor.FeatureSqueezing(tuple(task.space.bounds), bit_depth=3)(x.numpy())[0]
    assert agree(squeeze(x), torch.from_numpy(arts))
