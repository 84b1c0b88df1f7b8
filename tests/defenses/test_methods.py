"""Each defense against the property that defines it."""

import copy
import math
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import nn
from torch.nn.functional import cross_entropy, kl_div
from torch.utils._python_dispatch import TorchDispatchMode

import sage_bench as sb
from sage_builtin.defenses import sage_defenses
from sage_builtin.defenses.common import Trained
from sage_builtin.defenses.rgan import Game


def make(name, **settings):
    return sage_defenses()[name].parse(settings, name)


def loss_of(defense, task):
    """The model and the loss that a defense hands to the shared loop last."""
    handed = []
    task = copy.copy(task)
    task.fit = lambda model, loss=None, **_: handed.append((model, loss)) or model
    defense.fit(task)
    return handed[-1]


def inputs_of(model):
    seen = []
    model.register_forward_pre_hook(lambda _, given: seen.append(given[0].detach()))
    return seen


def robust_accuracy(net, task, eps, aim=sb.margin):
    x, y = task.train.x, task.train.y
    attacked = sb.ascend(net, x, aim(y), task.threat(eps).box(x), 10, eps / 4)
    return (sb.predict(net, attacked) == y).float().mean()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pgd-at", {"eps": 0}),
        ("trades", {"eps": 0}),
        ("trades", {"beta": 0}),
        ("free-at", {"eps": 0}),
        ("interpolated-at", {"eps": 0, "mix": 0}),
        ("gaussian-augmentation", {"sigma": 0}),
    ],
)
def test_switched_off_it_gives_the_plain_loss(name, settings, make_task):
    task = make_task()
    (model, loss), x, y = loss_of(make(name, **settings), task), task.train.x, task.train.y
    torch.testing.assert_close(loss(model, x, y), cross_entropy(model(x), y))


@pytest.mark.parametrize("name", ["pgd-at", "interpolated-at", "trades", "free-at", "rslad"])
def test_it_beats_the_plain_net_under_white_box_pgd(name, make_task):
    task = make_task(learning_rate=0.02, epochs=12)
    hardened = robust_accuracy(make(name, eps=0.6).fit(task), task, 0.6)
    assert hardened > robust_accuracy(task.baseline, task, 0.6) + 0.03


def test_unmixed_interpolation_is_the_mean_of_the_clean_and_pgd_losses(make_task):
    task = make_task()
    x, y = task.train.x, task.train.y
    model, mixed = loss_of(make("interpolated-at", mix=0, eps=0.5), task)
    _, attacked = loss_of(make("pgd-at", steps=7, eps=0.5), task)
    torch.manual_seed(0)
    expected = (cross_entropy(model(x), y) + attacked(model, x, y)) / 2
    torch.manual_seed(0)
    torch.testing.assert_close(mixed(model, x, y), expected)


def test_trades_penalises_the_divergence_from_the_clean_answer(make_task):
    task = make_task()
    (_, loss), x, y = loss_of(make("trades", eps=0.5), task), task.train.x, task.train.y
    model, seen = task.baseline, inputs_of(task.baseline)
    value = loss(model, x, y)
    attacked = seen[-1]
    change = kl_div(model(attacked).log_softmax(1), model(x).softmax(1), reduction="batchmean")
    expected = cross_entropy(model(x), y) + 6 * change
    assert change > 0.02
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(v, model[0].weight) for v in (value, expected))
    )


def test_each_row_draws_one_of_several_epsilons(make_task):
    task = make_task()
    x, y = task.train.x, task.train.y
    worst = make("pgd-at", eps=[0, 0.1, 0.3]).inner_attack(task)
    moved = worst(task.baseline, x, sb.cross_entropy(y)) - x
    sizes, counts = moved.abs().amax(1).round(decimals=4).unique(return_counts=True)
    assert sizes.tolist() == pytest.approx([0, 0.1, 0.3])
    assert (counts > len(x) / 4).all()


def test_short_steps_limit_the_reach(make_task):
    task = make_task()
    x, y = task.train.x, task.train.y
    trades = make("trades", eps=0.3, step_size=0.01)
    moved = trades.inner_attack(task)(task.baseline, x, sb.cross_entropy(y), near=True) - x
    assert moved.abs().max() == pytest.approx(0.1, abs=0.005)


def test_free_training_replays_each_batch_within_the_budget(make_task):
    task = make_task(epochs=4, batch_size=600)
    model, passes = task.new_model(), []
    task.new_model = lambda hidden: model
    seen = inputs_of(model)
    model[0].weight.register_hook(passes.append)
    make("free-at", eps=0.2).fit(task)
    assert len(passes) == len(seen) == 4 * math.ceil(len(task.train) / 600)
    shifts = torch.stack(seen[1:4]) - seen[0]
    assert shifts.abs().max() == pytest.approx(0.2, abs=1e-5)
    assert not shifts[..., ~task.threat(0.2).mutable].any()


def test_augmentation_adds_noise_of_the_stated_deviation_in_training_only(make_task):
    task = make_task()
    (model, loss), x = loss_of(make("gaussian-augmentation", sigma=0.05), task), task.train.x
    seen = inputs_of(model)
    loss(model, x, task.train.y)
    noise, mutable = seen[0][len(x) :] - x, task.threat(1).mutable
    assert noise[:, mutable].std() == pytest.approx(0.05, rel=0.03)
    assert not noise[:, ~mutable].any()
    assert torch.equal(model(x), model(x))


def test_the_generator_stays_in_the_box_and_raises_a_frozen_classifiers_loss(make_task):
    task = make_task(learning_rate=0.02)
    x, y, threat = task.train.x, task.train.y, task.threat(0.5)
    net = task.baseline.requires_grad_(False)
    game = Game(net, make("rgan", eps=0.5).move(task), task.space.width, 32, 0.1)
    task.fit(game, lambda game, x, y: game(x, y), warmup=99)
    made = game.generate(x).detach()
    assert torch.equal(made, threat.project(made, x))
    assert cross_entropy(net(made), y) > 2 * cross_entropy(net(x), y)


def test_distillation_only_hides_gradients(make_task):
    task = make_task(learning_rate=0.02)
    net = make("distillation").fit(task)
    cooled = copy.deepcopy(net).requires_grad_(False)
    for weight in cooled[-1].parameters():
        weight /= 100

    def textbook(y):
        return lambda scores: cross_entropy(scores, y, reduction="none")

    assert torch.equal(sb.predict(net, task.train.x), sb.predict(cooled, task.train.x))
    assert robust_accuracy(net, task, 1, textbook) > 0.5
    assert robust_accuracy(cooled, task, 1, textbook) < 0.2


def test_a_cool_teacher_gives_the_usual_distillation_loss(make_task):
    task, nets = make_task(), [nn.Linear(12, 3), nn.Sequential(nn.Linear(12, 3))]
    task.new_model = Mock(side_effect=nets)
    defense = make("distillation", temperature=4, teacher_temperature=1, hard_weight=0.5)
    (student, loss), x, y = loss_of(defense, task), task.train.x, task.train.y
    soft = kl_div(
        (student(x) / 4).log_softmax(1), (nets[0](x) / 4).softmax(1), reduction="batchmean"
    )
    torch.testing.assert_close(loss(student, x, y), 16 * soft + 0.5 * cross_entropy(student(x), y))


def test_rslad_reads_no_label_and_leaves_its_teacher_alone(make_task):
    task = make_task(epochs=2)
    before = copy.deepcopy(task.baseline.state_dict())
    shuffled = replace(task, train=replace(task.train, y=task.train.y.roll(1)))
    students = []
    for given in (task, shuffled):
        torch.manual_seed(0)
        students.append(make("rslad", teacher="undefended").fit(given).state_dict())
    torch.testing.assert_close(*students, atol=0, rtol=0)
    torch.testing.assert_close(task.baseline.state_dict(), before, atol=0, rtol=0)
    assert all(weight.grad is None for weight in task.baseline.parameters())


def test_squeezing_is_idempotent_and_matches_art(make_task):
    from art.defences.preprocessor import FeatureSqueezing

    task = make_task(epochs=1)
    squeeze, x = make("feature-squeezing", bits=3).fit(task)[0], task.train.x
    theirs, _ = FeatureSqueezing(tuple(task.space.bounds), bit_depth=3)(x.numpy())
    np.testing.assert_allclose(squeeze(x), theirs, atol=1e-5)
    squeezed = squeeze(3 * x)
    assert torch.equal(squeeze(squeezed), squeezed)
    assert max(len(column.unique()) for column in squeezed.T) == 8
    assert torch.equal(make("feature-squeezing", step=1).fit(task)[0](3 * x), (3 * x).round())


def test_output_noise_flips_answers_at_the_normal_rate(make_task):
    task = make_task(classes=2)
    task.undefended = nn.Identity()
    scores = torch.tensor([0.3, 0.0]).repeat(20_000, 1)
    flips = sb.predict(make("gaussian-noise").fit(task), scores).float().mean()
    assert flips == pytest.approx(norm.cdf(-0.3 / (0.2 * math.sqrt(2))), abs=0.008)
    assert torch.equal(make("gaussian-noise", sigma=0).fit(task)(scores), scores)


def test_own_settings_replace_the_suites(make_task):
    task = make_task(epochs=9)
    net = make("trades", hidden=[5], epochs=2).fit(task)
    assert [layer.out_features for layer in net[::2]] == [5, 3]
    assert task.epoch == 2


class Operations(TorchDispatchMode):
    """Records each tensor operation with its plain numbers, as a CUDA graph would."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        numbers = [a for a in (*args, *kwargs.values()) if isinstance(a, int | float)]
        self.seen.append((function.__name__.split(".")[0], numbers))
        return function(*args, **kwargs)


@pytest.mark.parametrize("name", [n for n, k in sage_defenses().items() if issubclass(k, Trained)])
def test_its_loss_can_be_replayed_on_a_gpu(name, make_task):
    task, records = make_task(), []
    epoch = task.epoch
    model, loss = loss_of(make(name), task)
    for step in range(2):
        rows = task.train[step::10]
        epoch.fill_(3 * step)
        model.zero_grad()
        with Operations() as operations:
            loss(model, rows.x[:64], rows.y[:64]).backward()
        records.append(operations.seen)
    assert records[0] == records[1]
    assert not {"_local_scalar_dense", "nonzero", "lift_fresh"} & dict(records[0]).keys()
