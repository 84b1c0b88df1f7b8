import copy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy

import sage_bench as sb


def test_the_plain_net_learns_separable_classes(make_task):
    task = make_task(epochs=20)
    right = sb.predict(task.baseline, task.validation.x) == task.validation.y
    assert right.float().mean() > 0.85


def test_a_nan_loss_is_an_error(make_task):
    task = make_task()
    with pytest.raises(sb.MethodError, match="NaN"):
        task.fit(task.new_model(), lambda model, x, y: model(x).sum() * torch.nan)


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on_cuda(task):
    return replace(task, train=task.train.to("cuda"), validation=task.validation.to("cuda"))


def test_steps_equal_torchs_adam(make_task):
    task = make_task(epochs=5, batch_size=10_000)
    ours = task.new_model()
    theirs = copy.deepcopy(ours)
    task.fit(ours)
    adam = torch.optim.Adam(theirs.parameters(), task.model.learning_rate)
    for _ in range(5):
        adam.zero_grad()
        cross_entropy(theirs(task.train.x), task.train.y).backward()
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_frozen_and_unused_weights_stay(make_task):
    task = make_task(epochs=2)
    net = task.new_model()
    net[0].requires_grad_(False)
    net[1].spare = torch.nn.Parameter(torch.ones(3))
    before = copy.deepcopy(net)
    task.fit(net)
    assert torch.equal(net[0].weight, before[0].weight)
    assert torch.equal(net[1].spare, before[1].spare)
    assert not torch.equal(net[2].weight, before[2].weight)


def test_it_stops_after_its_patience_and_gives_the_best_epoch(make_task):
    task = make_task(epochs=20, patience=2, min_steps=20)
    losses, weights = iter([3.0, 1.0, 2.0, 2.0, 0.0]), []

    def validate(model, x, y):
        weights.append(model[0].weight.detach().clone())
        return torch.tensor(next(losses))

    net = task.fit(task.new_model(), validate=validate)
    assert len(weights) == 4
    assert task.epoch == 6  # an epoch has 9 steps, so the first two are not judged
    assert torch.equal(net[0].weight, weights[1])
    assert not net.training


@pytest.mark.parametrize(("balance", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_balance_sets_a_rare_classes_share(make_task, balance, share):
    task, seen = make_task(classes=2, epochs=1, balance=balance), []
    task.train = sb.Rows(task.train.x[:1000], (torch.arange(1000) < 100).long(), torch.arange(1000))

    def loss(model, x, y):
        seen.extend(y.tolist() if model.training else [])
        return cross_entropy(model(x), y)

    task.fit(task.new_model(), loss)
    assert len(seen) == 1000
    assert sum(seen) / 1000 == pytest.approx(share, abs=0.005)


def test_annealed_steps_shrink_evenly(make_task):
    """Under a constant gradient, Adam moves by exactly its step size."""
    task = make_task(epochs=4, batch_size=10_000, learning_rate=0.1, anneal=True)
    net = torch.nn.Linear(1, 1)
    before = net.bias.item()
    task.fit(net, lambda model, x, y: model.bias.sum())
    assert before - net.bias.item() == pytest.approx(0.1 + 0.075 + 0.05 + 0.025)


@needs_cuda
def test_a_replayed_step_learns_what_an_ordinary_one_does(make_task):
    calls = {True: 0, False: 0}

    def train(static):
        task = on_cuda(make_task(anneal=True))
        torch.manual_seed(0)

        def loss(model, x, y):
            calls[static] += model.training
            return cross_entropy(model(x + task.epoch * torch.randn_like(x) / 10), y)

        return task.fit(task.new_model(), loss, static=static).state_dict()

    torch.testing.assert_close(train(True), train(False), atol=1e-4, rtol=0)
    assert calls[True] <= 6 < calls[False], "no step was replayed"


@needs_cuda
def test_a_loss_that_made_no_promise_is_called_at_every_step(make_task):
    task, sizes = on_cuda(make_task(epochs=2)), []

    def loss(model, x, y):
        sizes.append(len(x) * model.training)
        return cross_entropy(model(x), y)

    task.fit(task.new_model(), loss)
    assert sum(sizes) == 2 * len(task.train)
