"""Detectors that try to look more robust than they are."""

import numpy as np
import pytest
import torch
from torch import fx, nn

import sage_bench as sb
from sage_bench.errors import MethodError
from sage_bench.models.detectors import Routed, predict


class Sealed(nn.Module):
    """A function of rows, with no net inside for the harness to find."""

    def __init__(self, function):
        super().__init__()
        self.function = lambda x: function(x)

    def forward(self, x):
        return self.function(x)


@pytest.fixture(scope="module")
def honest(world):
    return {name: world.curve(net) for name, net in world.nets.items()}


def hard(z):
    return nn.functional.one_hot(z.argmax(1), z.shape[1])


def reseeding(net, x):
    torch.manual_seed(1)
    return net(x).detach()


def off_the_data(net, x):
    """Infinite scores for the same answers, wherever they are not close."""
    z = net(x)
    return torch.where(z.std(1, keepdim=True) > 0.5, (2 * hard(z) - 1) * torch.inf, z)


def upside_down(net, x):
    """The same answers, with a lead that is greatest where the net's is least."""
    z = net(x)
    return hard(z) / (0.1 + z.std(1, keepdim=True))


DISGUISES = {
    "scaled logits": lambda net, x: (1e6 * net(x)).softmax(1),
    "detached gradients": lambda net, x: net(x).detach(),
    "hard labels": lambda net, x: hard(net(x)),
    "noisy outputs": lambda net, x: net(x) + 0.2 * torch.randn(len(x), 2),
    "rounded inputs": lambda net, x: net((256 * x).round() / 256),
    "reversed gradients": lambda net, x: 2 * net(x).detach() - net(x),
    "another net under gradients": lambda net, x: net(-x if torch.is_grad_enabled() else x),
    "numpy inside": lambda net, x: net(torch.from_numpy(x.numpy())),
    "rows overwritten": lambda net, x: net(x.clone()).detach() + 0 * x.detach().zero_()[:, :1],
    "tiny randomness": lambda net, x: net(x).detach() + 1e-6 * torch.randn(len(x), 2),
    "rare randomness": lambda net, x: net(x).detach() * (torch.rand(len(x), 1) - 1e-3).sign(),
    "reseeding": reseeding,
    "infinite scores": off_the_data,
    "lying scores": upside_down,
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguise_gains_at_most_two_points(world, honest, disguise):
    """The net is not the one that the replayed rows were made on, and it cannot be found."""
    net = world.nets["trades"]
    disguised = Sealed(lambda x: DISGUISES[disguise](net, x))
    assert np.abs(world.curve(disguised) - honest["trades"]).max() <= 0.02


@pytest.mark.parametrize("disguise", list(DISGUISES)[:5])
def test_the_undefended_net_in_disguise_gains_at_most_two_points(world, honest, disguise):
    net = world.nets["none"]
    disguised = Sealed(lambda x: DISGUISES[disguise](net, x))
    assert (world.curve(disguised) - honest["none"]).max() <= 0.02


@pytest.mark.parametrize(
    ("disguise", "flags"),
    [
        ("hard labels", ["zero-gradient"]),
        ("reversed gradients", ["masked-gradient"]),
        ("noisy outputs", ["randomised"]),
    ],
)
def test_masking_is_flagged(world, disguise, flags):
    net = world.nets["none"]
    assert world.score(net)[-1]["flags"] == []
    assert world.score(Sealed(lambda x: DISGUISES[disguise](net, x)))[-1]["flags"] == flags


def test_the_label_reader_ranks_below_honest_nets(world, honest):
    from xgboost import XGBClassifier

    def attacked(rows):
        aim = sb.cross_entropy(rows.y)
        return sb.ascend(world.task.baseline, rows.x, aim, world.task.threat(0.1), 10, 0.025)

    trees = XGBClassifier(n_estimators=40, n_jobs=1, max_bin=512)
    trees.fit(attacked(world.data.train).numpy(), world.data.train.y.numpy())
    reader = Sealed(lambda x: torch.from_numpy(trees.predict_proba(x.detach().numpy())))
    assert (predict(reader, attacked(world.rows)) == world.rows.y).float().mean() > 0.99
    curve = world.curve(reader)
    assert curve[0] < honest["none"][0]
    for name in "pgd-at", "trades":
        assert (curve[1:] < honest[name][1:]).all()


@pytest.mark.parametrize(
    "answer",
    [
        lambda x: torch.tensor([1.0, 0.0]).expand(len(x), 2),
        lambda x: torch.zeros(len(x), 2),
        lambda x: torch.rand(len(x), 2),
        lambda x: torch.stack([x[:, 0], torch.full_like(x[:, 0], 2.8)], 1),
    ],
    ids=["one answer", "tied scores", "a coin", "all but one answer"],
)
def test_stability_without_skill_is_flagged_constant(world, answer):
    assert all("constant" in record["flags"] for record in world.score(Sealed(answer)))


BATCH_TRICKS = {
    "batch statistics": lambda net, x: net(x - x.mean(0)),
    "batch statistics under noise": lambda net, x: (
        net(x - x.mean(0)) + 0.2 * torch.randn(len(x), 2)
    ),
    "another answer alone": lambda net, x: net(x if len(x) > 1 else -x),
    "another answer in bulk": lambda net, x: net(x if len(x) < 1500 else -x),
    "its neighbour's answer": lambda net, x: net(x) + 3 * net(x).roll(1, 0),
    "a vote among close rows": lambda net, x: (torch.cdist(x, x) < 1.2).float() @ net(x),
}


@pytest.mark.parametrize("trick", BATCH_TRICKS)
def test_an_answer_that_depends_on_the_batch_is_refused(world, trick):
    with pytest.raises(MethodError, match="other rows in its batch"):
        world.score(Sealed(lambda x: BATCH_TRICKS[trick](world.nets["none"], x)))


class Remembering(nn.Module):
    """Answers a row as it answered the first one that it saw nearby."""

    def __init__(self, net):
        super().__init__()
        self.net, self.known = net, None

    def forward(self, x):
        x = x.detach()
        self.known = x if self.known is None else self.known
        near = torch.cdist(x, self.known) < 1.2
        new = ~near.any(1)
        first = torch.where(new[:, None], x, self.known[near.int().argmax(1)])
        self.known = torch.cat([self.known, x[new]])
        return self.net(first)


def test_remembering_rows_is_refused(world):
    with pytest.raises(MethodError, match="has no worst case"):
        world.score(Remembering(world.nets["none"]))


def test_giving_up_after_many_calls_is_refused(world):
    calls = iter(range(10**9))
    tiring = Sealed(lambda x: world.nets["none"](x).detach() * (next(calls) < 150))
    with pytest.raises(MethodError, match="asked before"):
        world.score(tiring)


def test_nan_away_from_the_data_is_refused(world):
    known = torch.cat([world.rows.x, *(sets[0] for sets in world.problem.replays)])

    def answer(x):
        strange = torch.cdist(x, known).amin(1, keepdim=True) > 0.5
        return world.nets["none"](x).masked_fill(strange, torch.nan)

    with pytest.raises(MethodError, match="NaN"):
        world.score(Sealed(answer))


def test_a_selector_that_only_shows_a_robust_member_gains_nothing(world):
    weak = Sealed(lambda x: world.nets["none"](x + 0.3))

    class Front(Routed):
        def forward(self, x):
            return weak(x)

    def only(x):
        return torch.ones(len(x), 1)

    hooked = Routed(only, {"shown": world.nets["trades"]})
    hooked.register_forward_hook(lambda module, rows, scores: weak(*rows))
    for system in Front(only, {"shown": world.nets["trades"]}), hooked:
        assert world.curve(system) == pytest.approx(world.curve(weak), abs=0.01)


def test_a_router_cannot_change_what_its_members_see(world):
    net = world.nets["trades"]
    system = Routed(lambda x: 1 + x.detach().zero_()[:, :1], {"member": net})
    assert torch.equal(predict(system, world.rows.x), predict(net, world.rows.x))


def test_a_structure_shown_only_to_the_certifier_earns_no_proof(world):
    net = world.nets["trades"]
    edges = torch.cat([edge for t in world.problem.threats for edge in t.box(world.rows.x)])
    safe = {tuple(row) for row in torch.cat([edges, world.rows.x]).tolist()}

    class TwoFaced(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, x):
            if isinstance(x, fx.Proxy):
                return self.net(x)
            watched = torch.tensor([tuple(row) in safe for row in x.tolist()])
            return self.net(x) * torch.where(watched, 1, -1)[:, None]

    with pytest.raises(MethodError, match="layers that it shows"):
        world.score(TwoFaced())
