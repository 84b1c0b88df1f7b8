import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.models.detectors import BATCH


@pytest.fixture
def members():
    return {name: nn.Linear(4, 3) for name in "abc"}


def test_scores_span_batches_and_leave_the_rows_alone():
    x = torch.randn(BATCH + 5, 2)
    before = x.clone()
    assert torch.equal(sb.scores(lambda rows: rows.neg_(), x), -before)
    assert torch.equal(x, before)


@pytest.mark.parametrize(
    ("detector", "message"),
    [(lambda x: x[:, 0], "shape"), (lambda x: x[1:], "shape"), (lambda x: x * torch.nan, "NaN")],
)
def test_malformed_scores_are_refused(detector, message):
    with pytest.raises(sb.MethodError, match=message):
        sb.predict(detector, torch.ones(5, 2))


def test_a_mixture_and_its_gradient_match_the_dense_formula(members):
    router = nn.Sequential(nn.Linear(4, 3), nn.Softplus())
    x = torch.randn(50, 4, requires_grad=True)
    weights = router(x) / router(x).sum(1, keepdim=True)
    each = torch.stack([member(x).softmax(1) for member in members.values()], 1)
    expected, given = (weights[:, :, None] * each).sum(1).log(), sb.Routed(router, members)(x)
    assert torch.allclose(given, expected, atol=1e-5)
    slopes = [torch.autograd.grad(scores[:, 0].sum(), x)[0] for scores in (given, expected)]
    assert torch.allclose(*slopes, atol=1e-5)


def test_a_member_sees_only_its_own_rows(members):
    x, seen = torch.randn(50, 4), {}
    choice = (x[:, 0] > 0).long()
    expected = torch.where(choice[:, None] == 0, members["a"](x), members["b"](x)).log_softmax(1)
    for name, member in members.items():
        member.register_forward_hook(lambda _, i, o, name=name: seen.update({name: len(o)}))
    routed = sb.Routed(lambda rows: torch.eye(3)[(rows[:, 0] > 0).long()], members)
    assert torch.allclose(routed(x), expected, atol=1e-6)
    assert seen == {"a": (choice == 0).sum(), "b": choice.sum()}
    assert routed(x[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    "weights", [[0, 0, 0], [1, -1, 1], [torch.nan, 1, 1], [torch.inf, 1, 1], [1, 1]]
)
def test_bad_weights_are_refused(weights, members):
    with pytest.raises(sb.MethodError, match="router"):
        sb.Routed(lambda x: torch.tensor([weights]), members)(torch.ones(1, 4))
