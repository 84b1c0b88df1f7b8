import io
import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import sage_bench as sb
from sage_bench.models.bounds import Proof
from sage_bench.models.bounds.crown import linear_margins
from sage_bench.models.bounds.intervals import through


def mlp(activation=nn.ReLU, widths=(4, 12, 10, 3)):
    parts = [p for a, b in itertools.pairwise(widths) for p in (nn.Linear(a, b), activation())]
    for layer in parts[::2]:
        nn.init.normal_(layer.weight, std=0.6)
    return nn.Sequential(*parts[:-1]).eval()


def normalised():
    norm = nn.BatchNorm1d(4)
    nn.init.normal_(norm.weight)
    norm(3 * torch.randn(50, 4) + 1)
    return nn.Sequential(norm, nn.Dropout(), nn.Sequential(nn.Identity(), mlp())).eval()


def ramped():
    ramps = sb.Ramps(torch.arange(12) % 4, torch.randn(12), torch.rand(12) + 0.01)
    return nn.Sequential(ramps, *mlp(widths=(12, 10, 3)))


class Handwritten(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.randn(4))
        self.hidden = nn.ModuleList([nn.Linear(4, 8), nn.Linear(8, 8)])
        self.out = mlp(widths=(8, 3))

    def forward(self, x):
        x = ((x - self.mean) / -0.5).clamp(-3, 3)
        for layer in self.hidden:
            x = functional.dropout(functional.relu(layer(x)), 0.5, self.training)
        return 10 * self.out(x)


NETS = {
    "relu": mlp,
    "tanh": lambda: mlp(nn.Tanh),
    "leaky": lambda: mlp(lambda: nn.LeakyReLU(0.1, inplace=True)),
    "normalised": normalised,
    "quantised": lambda: nn.Sequential(sb.Quantise(0.25), mlp()),
    "ramped": ramped,
    "squashed": lambda: nn.Sequential(mlp(), nn.Tanh()),
    "handwritten": lambda: Handwritten().eval(),
}


def margins(net, x, y):
    scores = net(x.clone()).detach().double()
    return scores.gather(1, y[:, None]) - scores


def bounds(net, box, y):
    layers = list(Proof.of(net, box.lo).layers)
    box = sb.Box(box.lo.double(), box.hi.double())
    with torch.no_grad():
        return sb.interval_margins(layers, box, y, rounding=True), linear_margins(layers, box, y)


@given(st.sampled_from(list(NETS)), st.integers(0, 999), st.sampled_from([1e-4, 0.01, 0.1, 0.5]))
def test_no_sampled_or_attacked_point_falls_below_the_bounds(kind, seed, eps):
    torch.manual_seed(seed)
    net, x = NETS[kind](), torch.randn(40, 4)
    y, box = sb.predict(net, x), sb.Threat.around(x, eps).box(x)
    interval, linear = bounds(net, box, y)
    corners = [
        box.lo.where(torch.tensor(c), box.hi) for c in itertools.product([True, False], repeat=4)
    ]
    attacked = sb.ascend(net, x, sb.margin(y), box, 10, eps / 4)
    proven = sb.certify(net, box, y)
    assert (linear >= interval - 1e-9).all()
    for point in [*corners, attacked, *(box.sample() for _ in range(10))]:
        assert (margins(net, point, y) >= linear).all()
        assert (sb.predict(net, point) == y)[proven].all()


@pytest.mark.parametrize("kind", NETS)
def test_bounds_are_exact_at_zero(kind):
    net, x, y = NETS[kind](), torch.randn(100, 4), torch.randint(3, (100,))
    for bound in bounds(net, sb.Box(x, x), y):
        assert (bound <= margins(net, x, y)).all()
        torch.testing.assert_close(bound, margins(net, x, y), atol=5e-3, rtol=0)
    clear = margins(net, x, y).abs().sort().values[:, 1] > 5e-3
    assert (sb.certify(net, sb.Box(x, x), y) == (sb.predict(net, x) == y))[clear].all()


def test_linear_bounds_are_exact_without_unstable_units_and_prove_more():
    net, x = mlp(nn.Identity), torch.randn(200, 4)
    y, box = sb.predict(net, x), sb.Threat.around(x, 0.1).box(x)
    weight = net[4].weight @ net[2].weight @ net[0].weight
    exact = margins(net, x, y) - 0.1 * (weight[y][:, None] - weight).abs().sum(2).detach()
    torch.testing.assert_close(bounds(net, box, y)[1], exact, atol=1e-3, rtol=0)
    net = mlp()
    y = sb.predict(net, x)
    assert sb.certify(net, box, y).sum() > Proof.of(net, x)(*box, y).sum() + 20


def test_float32_cancellation_is_not_certified():
    """In real numbers the second score is 0.5; float32 loses it beside 1e8."""
    net = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 2))
    values = [[[1.0]], [1e8], [[0.0], [1.0]], [0.25, -1e8]]
    net.load_state_dict(dict(zip(net.state_dict(), map(torch.tensor, values), strict=True)))
    x, y = torch.tensor([[0.5]]), torch.tensor([1])
    assert sb.predict(net, x) != y
    assert not Proof.of(net, x)(x, x, y)


def test_intervals_match_art():
    from art.estimators.certification.interval import PyTorchIntervalDense

    theirs, ours, x = PyTorchIntervalDense(4, 6), nn.Linear(4, 6), torch.randn(9, 4)
    ours.load_state_dict({"weight": theirs.weight, "bias": theirs.bias})
    box = sb.Threat.around(x, 0.2).box(x)
    expected = theirs(torch.stack(box, 1))
    torch.testing.assert_close(torch.stack(through(ours, box, rounding=False), 1), expected)


class Wrapper(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.net, self.other, self.call = mlp(), mlp(), call

    def forward(self, x):
        return self.call(self, x)

    def certify(self, *_):
        raise AssertionError("The harness must not ask a detector for its own bounds.")


class Negated(nn.Linear):
    def forward(self, x):
        return -super().forward(x)


class Odd(torch.Tensor):
    pass


def tampered(change):
    net = mlp()
    change(net)
    return net


UNREADABLE = {
    "subclass": lambda: nn.Sequential(Negated(4, 3)),
    "hook": lambda: tampered(lambda n: n[0].register_forward_hook(lambda m, i, out: -out)),
    "pre-hook": lambda: tampered(lambda n: n.register_forward_pre_hook(lambda m, i: -i[0])),
    "forward": lambda: tampered(lambda n: setattr(n[1], "forward", torch.abs)),
    "tensor": lambda: tampered(
        lambda n: setattr(n[0], "weight", nn.Parameter(n[0].weight.data.as_subclass(Odd)))
    ),
    "gelu": lambda: mlp(nn.GELU),
    "falling": lambda: mlp(lambda: nn.LeakyReLU(-1)),
    "live dropout": lambda: Wrapper(lambda m, x: m.net(functional.dropout(x))),
    "batch statistics": lambda: nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), mlp()),
    "inner softmax": lambda: mlp(lambda: nn.Softmax(1)),
    "batch softmax": lambda: nn.Sequential(mlp(), nn.Softmax(0)),
    "noise": lambda: Wrapper(lambda m, x: m.net(x) + torch.randn(3)),
    "python noise": lambda: Wrapper(lambda m, x: m.net(x + random.random())),
    "branch": lambda: Wrapper(lambda m, x: m.net(x) if x.sum() > 0 else m.other(x)),
    "two faces": lambda: Wrapper(lambda m, x: (m.net if torch.is_tensor(x) else m.other)(x)),
    "square": lambda: Wrapper(lambda m, x: m.net(x * x)),
    "reciprocal": lambda: Wrapper(lambda m, x: m.net(1 / x)),
    "skip": lambda: Wrapper(lambda m, x: m.net(x) + m.other(x)),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_anything_else_gets_no_certificate(kind):
    x = torch.randn(20, 4)
    assert sb.certify(UNREADABLE[kind](), sb.Box(x, x), torch.zeros(20).long()) is None


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: m.net(x).detach(),
        lambda m, x: m.net(x).softmax(1),
        lambda m, x: functional.log_softmax(m.net(x) * 100, dim=-1),
    ],
)
def test_a_plain_wrapper_gets_its_nets_certificate(call):
    wrapper, x = Wrapper(call), torch.randn(100, 4)
    y, box = sb.predict(wrapper, x), sb.Threat.around(x, 0.1).box(x)
    proven = sb.certify(wrapper, box, y)
    assert 0 < proven.sum() < 100
    assert torch.equal(proven, sb.certify(wrapper.net, box, y))


def test_the_radius_of_a_linear_model_is_its_closed_form():
    net, x = nn.Linear(4, 2), torch.randn(200, 4)
    exact = (net(x).diff().abs()[:, 0] / net.weight.diff(dim=0).abs().sum()).detach().clamp(max=1)
    radius = sb.proven_radius(net, x, sb.Threat.around(x, 1.0))
    assert (radius <= exact).all()
    assert (radius > exact - 0.0011).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["quantised", "ramped"])
def test_the_radius_runs_in_onnx(kind):
    import onnxruntime

    net, x = NETS[kind](), torch.randn(50, 4)
    threat = sb.Threat.around(x, 0.5, -2, 2)

    class Radius(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.proof = net, Proof.of(net, x)

        def forward(self, x):
            return self.proof.radius(x, self.net(x).argmax(1), threat)

    file = io.BytesIO()
    axes = {"x": {0: "rows"}}
    torch.onnx.export(Radius(), x[:3], file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    (radius,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert radius.max() > 0.05
    np.testing.assert_allclose(radius, sb.proven_radius(net, x, threat), atol=1e-6)
