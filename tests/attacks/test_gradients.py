"""The hand-written gradients against autograd, and the detectors that must not get them."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, kl_div

import sage_bench as sb
from sage_bench.models.gradients import batching


def objectives(name, y, classes):
    """One of ours, and the same loss in plain torch."""
    target, reference, rows = (y + 1) % classes, torch.randn(len(y), classes), torch.arange(len(y))
    hot, p = nn.functional.one_hot(y, classes), reference.softmax(1)
    return {
        "cross-entropy": (sb.cross_entropy(y), lambda z: cross_entropy(z, y, reduction="none")),
        "margin": (sb.margin(y), lambda z: (z - 1e9 * hot).amax(1) - z[rows, y]),
        "targeted": (sb.margin(y, target), lambda z: z[rows, target] - z[rows, y]),
        "divergence": (
            sb.divergence(reference),
            lambda z: kl_div(z.log_softmax(1), p, reduction="none").sum(1),
        ),
        "custom": (lambda z: (z * reference).sum(1).sin(),) * 2,
    }[name]


@pytest.mark.parametrize("name", ["cross-entropy", "margin", "targeted", "divergence", "custom"])
@pytest.mark.parametrize(("classes", "hidden"), [(2, (16, 12)), (5, (16, 12, 8)), (3, ())])
@pytest.mark.parametrize("by_hand", [True, False])
def test_slope_and_ascend_match_autograd(
    make_problem, opaque, agree, monkeypatch, name, classes, hidden, by_hand
):
    monkeypatch.setattr(batching, "CPU_CELLS", 1)
    net, x, y, threat = make_problem(classes, 1100, hidden)
    ours, plain = objectives(name, y, classes)
    detector, box = net if by_hand else opaque(net), threat.box(x)
    box.lo[:, 7:], box.hi[:, 7:] = x[:, 7:], x[:, 7:]

    def gradient(point, loss):
        point = point.clone().requires_grad_()
        return torch.autograd.grad(loss(net(point)).sum(), point)[0]

    found = sb.slope(detector, x, ours)
    assert torch.allclose(found.scores, net(x), atol=1e-5)
    assert torch.allclose(found.loss, plain(net(x)), atol=1e-5)
    assert agree(found.gradient, gradient(x, plain), 1e-4)
    assert agree(gradient(x, ours), gradient(x, plain), 1e-4)
    point, size = x, torch.rand(len(x), 1) / 30
    for steps in (1, 2, 3):
        point = box.clamp(point + size * gradient(point, plain).sign())
        assert agree(sb.ascend(detector, x, ours, box, steps, size), point)


def test_divergence_trains_both_sides():
    a, b = torch.randn(2, 5, 3, requires_grad=True).unbind()
    plain = kl_div(b.log_softmax(1), a.log_softmax(1), reduction="sum", log_target=True)
    pairs = (torch.autograd.grad(loss, (a, b)) for loss in (sb.divergence(a)(b).sum(), plain))
    assert all(torch.allclose(*pair, atol=1e-6) for pair in zip(*pairs, strict=True))


@pytest.mark.parametrize("change", ["hook", "pre-hook", "global", "subclass", "patch", "no-bias"])
def test_a_net_that_is_not_what_it_seems_is_really_called(make_problem, request, change):
    net, x, y, _ = make_problem()

    class Negated(nn.ReLU):
        def forward(self, x):
            return -x

    if change == "hook":
        net.register_forward_hook(lambda module, given, output: -output)
    elif change == "pre-hook":
        net[2].register_forward_pre_hook(lambda module, given: -given[0])
    elif change == "global":
        hook = nn.modules.module.register_module_forward_hook(lambda m, given, output: 2 * output)
        request.addfinalizer(hook.remove)
    elif change == "subclass":
        net[1] = Negated()
    elif change == "patch":
        net[1].forward = torch.tanh
    else:
        net[0].bias = None
    assert torch.allclose(sb.slope(net, x, sb.margin(y)).scores, net(x))


def test_ascend_runs_in_eval_mode_and_gives_rows_to_train_on(make_problem, agree):
    net, x, y, threat = make_problem()
    dropping = nn.Sequential(nn.Dropout(0.5), net).train()
    net.eval()
    loss = sb.cross_entropy(y)
    rows = [sb.ascend(model, x, loss, threat, 3, 0.02) for model in (dropping, net)]
    assert agree(*rows)
    assert dropping[0].training and not net.training
    loss(net(rows[1].requires_grad_())).sum().backward()
    assert net[0].weight.grad.any()


def test_a_detector_that_overwrites_its_input_harms_nothing(make_problem, opaque):
    net, x, y, threat = make_problem()
    clean, spoiler = x.clone(), opaque(lambda rows: net(rows.detach().zero_()))
    assert torch.equal(sb.ascend(spoiler, x, sb.margin(y), threat, 1, 0.02), clean)
    assert torch.equal(x, clean)
